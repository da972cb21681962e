"""Under data.transform=log, turns a forecast of the logarithm into one of the mean.

exp(mean of log y) is the median of a log-normal y, and far below the mean of a skewed one. The
factor between them is estimated on validation, like Duan's (1983) smearing factor, but as a ratio
of sums, so that the many small values of a series do not inflate its large ones.
"""

import numpy as np
from jaxtyping import Float

FACTORS = "calibration/mean_factors"  # their name among the weights
_FEW_WINDOWS = 10  # with this many independent windows, a step's own factor counts for half

Forecasts = Float[np.ndarray, "windows horizon targets"]


def mean_factors(
    forecast: Forecasts, actual: Forecasts, series: np.ndarray, count: int
) -> Float[np.ndarray, "series horizon targets"]:
    """From positive values in series order, with NaN for an actual value that does not count.

    No series has a say in another's factor, which would be far off for a calmer one.
    """
    own, starts, place = np.unique(series, return_index=True, return_inverse=True)
    seen = ~np.isnan(actual)

    def sums(x: np.ndarray, steps: tuple[int, ...]) -> np.ndarray:
        return np.add.reduceat(np.where(seen, x, 0), starts).sum(axis=steps, keepdims=True)

    def ratios(steps: tuple[int, ...]) -> np.ndarray:
        # A bias on validation is that stretch's own, and is not carried into later forecasts.
        bias = sums(np.log(actual / forecast), steps) / sums(np.ones(()), steps)
        ratio = sums(actual, steps) / sums(forecast * np.exp(bias)[place], steps)
        return np.nan_to_num(ratio, nan=1, posinf=1)

    with np.errstate(all="ignore"):  # a diverged forecast gives no factor
        by_step, overall = ratios(()), ratios((1,))
    independent = np.maximum(sums(np.ones(()), ()) - 1, 0) / actual.shape[1]
    factors = np.ones((count, *actual.shape[1:]))
    factors[own] = overall + independent / (independent + _FEW_WINDOWS) * (by_step - overall)
    return np.maximum(factors, 1)
