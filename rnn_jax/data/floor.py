"""A series that was never negative in a long history is not forecast below zero."""

import numpy as np
from jaxtyping import Float

from rnn_jax.io.series import Dataset

_LONG_HISTORY = 30  # observed values
_MANY_ZEROS = 5  # show sooner that a series stops at zero


def floors(dataset: Dataset) -> Float[np.ndarray, "steps targets"]:
    """The least forecast from each origin: 0, or minus infinity."""
    targets, starts = dataset.values[:, : len(dataset.targets)], dataset.bounds[dataset.series]

    def so_far(flags: np.ndarray) -> np.ndarray:
        totals = flags.cumsum(axis=0, dtype=np.int32)
        return totals - (totals - flags)[starts]

    is_telling = (so_far(targets >= 0) >= _LONG_HISTORY) | (so_far(targets == 0) >= _MANY_ZEROS)
    is_bounded = (so_far(targets < 0) == 0) & is_telling
    return np.where(is_bounded, np.float32(0), np.float32(-np.inf))
