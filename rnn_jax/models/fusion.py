"""Limits XLA's fusion on CPU, where it repeats a long chain of cheap steps in every reader."""

from typing import TypeVar

import jax

T = TypeVar("T")


def computed_once(arrays: T) -> T:
    """The same arrays, and their gradients, stored before anything reads them."""
    return jax.lax.optimization_barrier(arrays) if jax.default_backend() == "cpu" else arrays
