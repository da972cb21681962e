"""Autocorrelation, and the periods that it shows."""

import numpy as np

from rnn_jax.io.step import Step

MOST_STEPS = 100_000  # the latest steps are enough to find periods


def autocorrelation(values: np.ndarray, lags: int) -> np.ndarray:
    """The correlation at lags 0 to `lags`, each over the pairs in which both values are known."""
    seen = ~np.isnan(values)
    centred = np.where(seen, values - values[seen].mean(), 0) if seen.any() else seen * 0.0
    size = 1 << (len(values) + lags).bit_length()

    def lagged_sums(x: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.abs(np.fft.rfft(x, size)) ** 2, size)[: lags + 1]

    covariance = lagged_sums(centred) / np.maximum(lagged_sums(seen * 1.0).round(), 1)
    return covariance / covariance[0] if covariance[0] > 0 else np.zeros(lags + 1)


def find_periods(parts: list[np.ndarray], step: Step) -> tuple[int, ...]:
    """The periods of some series, shortest first: calendar cycles if they show, else peaks."""
    parts = [part[-MOST_STEPS:] for part in parts[:: len(parts) // 50 + 1]]
    lags = int(np.median([len(part) for part in parts])) // 2
    if lags < 4:
        return ()
    curve = np.mean([autocorrelation(_detrended(part), lags) for part in parts], axis=0)
    noise = 3 / np.sqrt(sum(map(len, parts)))
    periods: list[int] = []

    def stands_out(lag: int, margin: float) -> bool:
        """Is the correlation higher than half a cycle earlier, at the same shorter phase?"""
        unit = periods[-1] if periods and lag <= 14 * periods[-1] else 1
        half = max(1, round(lag / 2 / unit)) * unit
        return bool(curve[lag] > noise and curve[lag] - curve[half] > margin)

    for cycle in step.cycles:
        if cycle <= lags and stands_out(cycle, 0.01 if cycle < 400 else 0.1):
            periods.append(cycle)
    if periods:
        return tuple(periods)
    rise = curve - np.minimum.accumulate(curve)
    is_peak = np.r_[False, (curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:]), False]
    peaks = np.flatnonzero(is_peak & (rise > 0.2) & (curve > max(0.3, noise)))
    peaks = peaks[peaks <= lags // 2]  # four cycles, so that a random walk's swings do not count
    if not len(peaks):
        return ()
    best = peaks[curve[peaks] >= curve[peaks].max() - 0.1][0]
    hump = peaks[peaks < 1.5 * best]
    periods.append(int(hump[curve[hump].argmax()]))
    week = 7 * periods[0]  # without dates, the period may still be a day
    if step.duration is None and week <= lags and stands_out(week, 0.01):
        periods.append(week)
    return tuple(periods)


def _detrended(values: np.ndarray) -> np.ndarray:
    at = np.flatnonzero(~np.isnan(values))
    if len(at) < 3:
        return values
    return values - np.polynomial.Polynomial.fit(at, values[at], 1)(np.arange(len(values)))
