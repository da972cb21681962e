"""Is one forecaster better than another? Diebold and Mariano's test, and Holm's correction."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

LEAST_WINDOWS = 10


class Comparison(NamedTuple):
    difference: float  # the mean loss, less the reference's
    statistic: float
    p_value: float  # two-sided; NaN if there are too few windows


def diebold_mariano(
    differences: Float[np.ndarray, " windows"], horizon: int, lags: int | None = None
) -> Comparison:
    """Tests whether loss differences, in time order, have mean 0. NaN marks an unscored window.

    Overlapping horizons and persistent errors correlate the differences, so their variance is a
    Newey-West estimate, over max(2 horizon, 1.3 sqrt(n)) lags unless `lags` is given. So many
    lags make the estimate noisy; the p-value allows for that with Student's t, whose degrees of
    freedom are those of the Bartlett window.
    """
    seen = ~np.isnan(differences)
    count = int(seen.sum())
    mean = float(differences[seen].mean()) if count else np.nan
    if count < max(LEAST_WINDOWS, 2 * horizon):
        return Comparison(mean, np.nan, np.nan)
    if not differences[seen].any():
        return Comparison(0.0, 0.0, 1.0)
    if lags is None:
        lags = min(max(2 * horizon, int(1.3 * count**0.5)), count - 1)
    centred = np.where(seen, differences - mean, 0)
    # With Bartlett weights, the estimate is the mean square of sums over lags + 1 neighbours.
    totals = np.cumsum(np.pad(centred, (lags + 1, lags)))
    variance = np.sum((totals[lags + 1 :] - totals[: -lags - 1]) ** 2) / (lags + 1) / count
    with np.errstate(divide="ignore"):
        statistic = float(mean / np.sqrt(variance / count))
    share = (lags + 1) / count
    kept = 1 - share + share**2 / 3  # of the variance, after subtracting the sample's own mean
    p_value = 2 * special.stdtr(1.5 / share, -abs(statistic) * kept**0.5)
    return Comparison(mean, statistic, float(p_value))


def holm(p_values: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Adjusted p-values, which bound the chance of any false positive among all the tests."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def half_interval(values: Float[np.ndarray, " seeds"]) -> float:
    """Half the width of the 95% interval of a mean over seeds. NaN for one seed."""
    if len(values) < 2:
        return np.nan
    return float(special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5)
