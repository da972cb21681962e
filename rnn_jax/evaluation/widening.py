"""Widens the quantiles of a head that needs no offsets, once training has made them too narrow.

One factor stretches them all about the median, so it holds for any series, unit and level.
"""

import numpy as np
from jaxtyping import Float

from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import gather_targets

WIDENING = "calibration/widening"  # its name among the weights
BAND = (0.1, 0.5, 0.9)
_FACTORS = np.geomspace(1, 4, 57)
_FEW_WINDOWS = 10  # with this many independent windows, validation's factor counts for half
_MOST_VALUES = 100_000

Band = Float[np.ndarray, "windows 3 horizon targets"]


def widening_for(band: Band, problem: Problem, before: Band | None = None) -> float:
    """From validation's quantiles at `BAND`.

    What the weights `before` training needed there too is that stretch's own, and is not kept.
    """
    factor = _best_factor(band, problem) / (1 if before is None else _best_factor(before, problem))
    count = problem.independent_windows("valid")
    return max(factor, 1) ** (count / (count + _FEW_WINDOWS))


def _best_factor(band: Band, problem: Problem) -> float:
    """That with the least pinball loss."""
    actual, seen = gather_targets(problem.arrays, problem.spec, problem.origins.valid)
    seen = seen & problem.counted["valid"][problem.series_of("valid"), None]
    values = np.stack([actual[seen], *(own[seen] for own in band.swapaxes(0, 1))])
    if values.shape[1] > _MOST_VALUES:
        values = values[:, np.random.default_rng(0).integers(values.shape[1], size=_MOST_VALUES)]
    y, low, median, high = values

    def loss(factor: float) -> float:
        lower, upper = (median + factor * (edge - median) for edge in (low, high))
        return float(np.sum(BAND[0] * (upper - lower) + abs(y - np.clip(y, lower, upper))))

    return float(min(_FACTORS, key=loss))
