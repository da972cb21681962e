"""Fast, trustworthy sweeps of recurrent forecasters. See docs/python.md for this interface."""

import importlib
from typing import TYPE_CHECKING, Any

from rnn_jax.errors import InputError, TrialsFailed

if TYPE_CHECKING:
    from rnn_jax.api import Predictor, fit, forecast, load, sweep

__all__ = ["InputError", "Predictor", "TrialsFailed", "fit", "forecast", "load", "sweep"]


def __getattr__(name: str) -> Any:
    """Loads the interface on first use, so that importing a part needs neither JAX nor Hydra."""
    if name in __all__:
        return getattr(importlib.import_module("rnn_jax.api"), name)
    raise AttributeError(f"module 'rnn_jax' has no attribute '{name}'")
