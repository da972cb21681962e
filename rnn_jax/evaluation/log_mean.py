"""Under data.transform=log, turns a forecast of the logarithm into one of the mean.

exp(mean of log y) is the median of a log-normal y, and far below the mean of a skewed one. The
factor between them is estimated on validation, like Duan's (1983) smearing factor, but as a ratio
of sums, so that the many small values of a series do not inflate its large ones.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

FACTORS = "calibration/mean_factors"  # their name among the weights
_FEW_WINDOWS = 10  # with this many independent windows, a step's own factor counts for half

Forecasts = Float[np.ndarray, "windows horizon targets"]


def mean_factors(
    forecast: Forecasts, actual: Forecasts, series: np.ndarray, count: int
) -> Float[np.ndarray, "series horizon targets"]:
    """From positive NumPy or JAX values, with NaN for an actual value that does not count.

    No series has a say in another's factor, which would be far off for a calmer one.
    """
    xp = forecast.__array_namespace__()
    seen = ~xp.isnan(actual)

    def sums(x: Any, steps: tuple[int, ...]) -> np.ndarray:
        x = xp.where(seen, x, 0.0)
        total = xp.zeros((count, *x.shape[1:]))
        if xp is np:
            own, starts = np.unique(series, return_index=True)  # windows are in series order
            total[own] = np.add.reduceat(x, starts)
        else:
            total = total.at[series].add(x)
        return total.sum(axis=steps, keepdims=True)

    def ratios(steps: tuple[int, ...]) -> np.ndarray:
        # A bias on validation is that stretch's own, and is not carried into later forecasts.
        bias = sums(xp.log(actual / forecast), steps) / sums(1, steps)
        ratio = sums(actual, steps) / sums(forecast * xp.exp(bias)[series], steps)
        return xp.nan_to_num(ratio, nan=1, posinf=1)

    with np.errstate(all="ignore"):  # a diverged forecast gives no factor
        by_step, overall = ratios(()), ratios((1,))
    independent = xp.maximum(sums(1, ()) - 1, 0) / actual.shape[1]
    return xp.maximum(overall + independent / (independent + _FEW_WINDOWS) * (by_step - overall), 1)
