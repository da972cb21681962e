"""Scales a window by its own recent past, where the training part gives its series no scale.

In a panel, that is a series which starts late, was constant in training, or has moved far since.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rnn_jax.data.scale import FAR
from rnn_jax.io.series import Dataset

Array = Any  # a JAX or a NumPy array

_LEAST_SPAN = 32


class LocalScale(NamedTuple):
    """For the window that ends at each step. Where it is not used, centre is 0 and spread is 1."""

    used: Bool[Array, "steps variables"]
    centre: Float[Array, "steps variables"]
    spread: Float[Array, "steps variables"]  # 0 for a constant stretch, which forecasts itself

    def apply(self, values: Float[Array, "batch time columns *rest"], origins: Array) -> Array:
        _, centre, spread = self.at(origins, values)
        return (values - centre) / (spread + (spread == 0))

    def undo(self, values: Float[Array, "batch time columns"], origins: Array) -> Array:
        _, centre, spread = self.at(origins, values)
        return values * spread + centre

    def at(self, origins: Array, like: Array) -> "LocalScale":
        """These windows' rows, in a shape that broadcasts to `like`."""
        rows = (array[origins, None, : like.shape[2]] for array in self)
        return LocalScale(*(row.reshape(row.shape + (1,) * (like.ndim - 3)) for row in rows))


def local_scale(
    dataset: Dataset,
    values: Float[np.ndarray, "steps variables"],
    unscaled: Bool[np.ndarray, "series variables"],
    history: int,
    kind: str,
) -> LocalScale | None:
    """From `values` as the training part's scaler leaves them. None if no window needs it."""
    strays = np.logical_or.reduceat(np.abs(values) > FAR, dataset.bounds[:-1])
    if not (unscaled | strays).any():
        return None
    used = np.zeros(values.shape, bool)
    centres, spreads = np.zeros(values.shape, np.float32), np.ones(values.shape, np.float32)
    for series, variable in np.argwhere(unscaled | strays):
        own = np.s_[dataset.bounds[series] : dataset.bounds[series + 1], variable]
        recent = pd.Series(values[own]).ffill().rolling(max(history, _LEAST_SPAN), min_periods=1)
        mean, deviation = recent.mean(), recent.std(ddof=0)
        low, high = recent.min(), recent.max()
        centre, spread = (low, high - low) if kind == "minmax" else (mean, deviation * (high > low))
        if unscaled[series, variable]:
            used[own] = True
        else:
            used[own], spread = np.hypot(mean, deviation) > FAR, np.maximum(spread, 1)
        centres[own] = np.where(used[own], centre.fillna(0), 0)
        spreads[own] = np.where(used[own], spread.fillna(0), 1)
    return LocalScale(used, centres, spreads) if used.any() else None
