"""The three periods whose cycles are replayed for a series: the calendar's, and its own."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

SLOTS = 3
YEAR = 365.2425  # days

_LEAST_VALUES, _MOST_VALUES = 40, 16_384
_LEAST_CYCLES = 3

Slots = Float[np.ndarray, "slots 3"]  # period, the unit that its lags are rounded to, level window


def slots_for(cycles: Sequence[float], found: float, length: int) -> Slots:
    """`cycles` are the calendar's, shortest first. `found` is the series' own period, or 0.

    A cycle is replayed from a level: the mean over a window. A slot that no period needs repeats
    one with a shorter window.
    """
    if any(abs(found - cycle) < 0.5 + 0.01 * cycle * (1 + 2 * (cycle > 200)) for cycle in cycles):
        found = 0
    if found and (not cycles or _LEAST_CYCLES * cycles[0] > length > 2 * found < cycles[0]):
        cycles, found = [found], cycles[0] if cycles else 0
    if not cycles:
        return np.array([[0, 1, 1]] * SLOTS, np.float32)
    short, long = cycles[0], cycles[1] if len(cycles) > 1 else 0
    if long > 50 * short:  # a year of days: the same weekday, then the same date
        later = [long, short, 4 * short], [long, 1, short]
    elif long:
        later = [long, 1, long], [long, 1, short / 4]
    else:
        later = [short, 1, short / 4], [0, 1, 1]
    slots = np.array([[short, 1, short], later[0], [found, 1, found] if found else later[1]])
    slots[:, 2] = np.maximum(slots[:, 2].round(), 2)
    return slots.astype(np.float32)


def own_period(values: Float[np.ndarray, " steps"]) -> float:
    """The lag at which a series is most like itself, to a fraction of a step; or 0.

    As in YIN (de Cheveigné and Kawahara 2002), the mean squared change at each lag is divided by
    its mean over shorter lags. That is 1 for noise, and more for a random walk or a trend.
    """
    values = values[-_MOST_VALUES:]
    seen = ~np.isnan(values)
    if (count := np.count_nonzero(seen)) < _LEAST_VALUES:
        return 0
    changes = _mean_squared_changes(values, seen)
    if not changes[1] > 0:
        return 0
    lags = np.arange(1, len(values) // _LEAST_CYCLES + 1)
    dips = changes[lags] * lags / np.cumsum(changes[lags])
    if (deepest := dips[1:].min()) > min(0.85, 1 - 4.5 / count**0.5):
        return 0
    near = 2 + np.argmax(dips[1:] <= deepest + 0.1 * (1 - deepest))  # not one of its multiples
    period = float(near + np.argmin(changes[near : int(1.25 * near) + 1]))
    for cycles in (2, 4, 8):  # a later dip places it more exactly
        if (centre := round(cycles * period)) + 2 < len(changes) and period > 4:
            period = (centre - 1 + np.argmin(changes[centre - 1 : centre + 2])) / cycles
    return float(round(period) if abs(period - round(period)) < 0.13 else period)


def _mean_squared_changes(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """By lag, up to half the length, without outliers or a linear trend."""
    at = np.flatnonzero(seen)
    ordered, time = np.sort(values[at]), at - at.mean()
    kept = values[at].clip(ordered[len(at) // 100], ordered[-1 - len(at) // 100])
    kept = kept - kept.mean()
    rows = np.zeros((3, len(values)))
    rows[0, at] = kept - time * (time @ kept) / (time @ time)
    if rows[0] @ rows[0] <= 1e-12 * (kept @ kept):
        return np.zeros(2)
    rows[1], rows[2] = rows[0] ** 2, seen
    size = 1 << (3 * len(values) // 2).bit_length()
    x, squares, mask = np.fft.rfft(rows, size)
    spectra = [2 * ((squares * mask.conj()).real - abs(x) ** 2), abs(mask) ** 2]
    sums, pairs = np.fft.irfft(spectra, size)[:, : len(values) // 2 + 1]
    return np.where(pairs > len(at) / 8, sums / np.maximum(pairs, 1), 2 * rows[1, at].mean())
