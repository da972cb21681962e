"""Finds the line that made a NaN. JAX's own check would only point at the compiled loop."""

import logging
from collections.abc import Callable
from typing import Any

import jax

from rnn_jax.compiler import numerics
from rnn_jax.errors import users_line


def is_debugging() -> bool:
    """Under JAX_DEBUG_NANS, JAX_DISABLE_JIT or --debug. Ask in the user's own thread."""
    asked = jax.config.jax_debug_nans or jax.config.jax_disable_jit  # type: ignore[attr-defined]
    return asked or logging.getLogger("rnn_jax").isEnabledFor(logging.DEBUG)


def first_nan(function: Callable[..., Any], *arguments: Any) -> FloatingPointError | None:
    """Runs it one operation at a time. A NaN in our code may come of an infinity in a part."""
    found = None
    for infinities in (False, True):
        try:
            with numerics(eager=True), jax.debug_nans(True), jax.debug_infs(infinities):
                function(*arguments)
        except FloatingPointError as error:
            found = error
            if users_line(error):
                break
    return found
