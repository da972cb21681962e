"""Limits XLA's fusion on CPU, where it repeats a long chain of cheap steps in every reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import jax

T = TypeVar("T")

_as_on_cpu = ContextVar("as_on_cpu", default=False)


def computed_once(arrays: T) -> T:
    """The same arrays, and their gradients, stored before anything reads them."""
    on_cpu = _as_on_cpu.get() or jax.default_backend() == "cpu"
    return jax.lax.optimization_barrier(arrays) if on_cpu else arrays


@contextmanager
def as_on_cpu() -> Iterator[None]:
    """Traces the CPU's program, whatever the platform."""
    token = _as_on_cpu.set(True)
    try:
        yield
    finally:
        _as_on_cpu.reset(token)
