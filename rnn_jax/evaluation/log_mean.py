"""Under data.transform=log, turns a forecast of the logarithm into one of the mean.

exp(mean of log y) is the median of a log-normal y, and far below the mean of a skewed one. The
factor between them is estimated on validation, like Duan's (1983) smearing factor, but as a ratio
of sums, so that the many small values of a series do not inflate its large ones.
"""

import numpy as np
from jaxtyping import Float

FACTORS = "calibration/mean_factors"  # their name among the weights
_POOLED_WINDOWS = 10  # a series with this many independent windows trusts its own factor by half

Forecasts = Float[np.ndarray, "windows horizon targets"]


def mean_factors(
    forecast: Forecasts, actual: Forecasts, series: np.ndarray, count: int
) -> Float[np.ndarray, "series horizon targets"]:
    """From positive values in series order, with NaN for an actual value that does not count."""
    own, starts = np.unique(series, return_index=True)
    seen = ~np.isnan(actual)

    def by_series(x: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.where(seen, x, 0), starts)

    with np.errstate(all="ignore"):  # a diverged forecast gives no factor
        windows = by_series(np.ones(()))
        # A bias on validation is that stretch's own, and is not carried into later forecasts.
        bias = by_series(np.log(actual / forecast)).sum(axis=0) / windows.sum(axis=0)
        ratios = by_series(actual) / by_series(forecast * np.exp(bias))
        ratios = np.nan_to_num(ratios, nan=1, posinf=1)
        pooled = np.nan_to_num((windows * ratios).sum(axis=0) / windows.sum(axis=0), nan=1)
    independent = np.maximum(windows - 1, 0) / actual.shape[1]
    factors = np.tile(pooled, (count, 1, 1))
    factors[own] += independent / (independent + _POOLED_WINDOWS) * (ratios - pooled)
    return np.maximum(factors, 1)
