"""What is known of a series' past at each step: levels, slopes, and how far it tends to move.

A *line* is one target of one series, from its first observed value. Lines of similar length are
the rows of one matrix, so that ten thousand short ones take a few NumPy calls.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rnn_jax.models.replay.periods import SLOTS
from rnn_jax.resources import usable_cores

MEANS = (3, 8, 24, 100, 500)
SLOPES = (1, 4, 12, 48, 200)
LAGS = (1, 3, 9, 27, 81, 243, 729)
PROFILE_CYCLES = 32

_CELLS = 65_536  # of a matrix, which then stays in the cache

Matrix = Float[np.ndarray, "lines steps"]


class Summary(NamedTuple):
    """Each field is a range of the columns of `Tables.summary`."""

    last: slice = slice(0, 1)
    levels: slice = slice(1, 9)  # the means over each slot's window, then over `MEANS`
    slopes: slice = slice(9, 16)  # over `SLOPES`, the first period, and of its level
    changes: slice = slice(16, 23)  # the mean absolute change over each of `LAGS`
    cycle_changes: slice = slice(23, 26)  # the same over each period
    unit: slice = slice(26, 27)  # the recent mean absolute change in one step
    extremes: slice = slice(27, 29)  # the least and the greatest value so far
    shares: slice = slice(29, 33)  # of zeros (lately, and for long), of repeats, and of rises


COLUMNS = Summary()


class Tables(NamedTuple):
    """Gaps are interpolated, so nothing may be read after the last observed step."""

    summary: Float[np.ndarray, "steps columns"]
    level: Float[np.ndarray, "slots steps"]
    smooth: Float[np.ndarray, "slots steps"]  # the mean over a small part of a cycle
    profile: Float[np.ndarray, "slots steps"]  # the mean departure from the level at this phase


def smoothing_window(period: np.ndarray) -> np.ndarray:
    return 2 * (period // 48) + 3


def cycle_lag(slots: np.ndarray, cycles: Any) -> Int[np.ndarray, "..."]:
    """The steps in so many cycles. `slots` leads with the period and its rounding."""
    return ((cycles * slots[0] / slots[1]).round() * slots[1]).astype("int32")


def summarise(
    values: Float[np.ndarray, " steps"],
    seen: Bool[np.ndarray, " steps"],
    bounds: Int[np.ndarray, "lines 2"],
    slots: Float[np.ndarray, "lines slots 3"],
    zeros: Float[np.ndarray, " lines"],
) -> Tables:
    """`zeros` are the scaled values of 0."""
    by_slot = np.zeros((3, SLOTS, len(values)), np.float32)
    tables = Tables(np.zeros((len(values), COLUMNS.shares.stop), np.float32), *by_slot)
    tables.summary[:, COLUMNS.changes.start : COLUMNS.unit.stop] = 1  # before any value

    def fill(lines: np.ndarray) -> None:
        first, end = bounds[lines].T[..., None]
        at = first + np.arange((end - first).max())
        inside, at = at < end, np.minimum(at, end - 1)
        past = _Past(values[at], seen[at], slots[lines].transpose(1, 2, 0)[..., None])
        columns, *own = past.tables(zeros[lines, None])
        tables.summary[at[inside]] = np.array(columns, np.float32)[:, inside].T
        by_slot[:, :, at[inside]] = np.array(own, np.float32)[:, :, inside]

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(fill, _of_similar_length(bounds[:, 1] - bounds[:, 0])))
    return tables


def _of_similar_length(lengths: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(order):
        some, order = np.split(order, [max(1, _CELLS // lengths[order[0]])])
        yield some


class _Past:
    """Lags and windows are one number, or a column with one for each line."""

    def __init__(self, y: Matrix, seen: Bool[np.ndarray, "lines steps"], slots: np.ndarray) -> None:
        self.y, self.seen, self.slots, self.age = y, seen, slots, np.arange(y.shape[1])

    def tables(self, zero: np.ndarray) -> tuple[list[Matrix], ...]:
        y, periods = self.y, [cycle_lag(slot, np.ones(1)) for slot in self.slots]
        totals, step = y.cumsum(axis=1), np.diff(y, prepend=y[:, :1])
        levels = [self.mean(totals, window) for window in (*self.slots[:, 2], *MEANS)]
        smooth = [self.mean(totals, smoothing_window(period)) for period in periods]
        profiles = [self.profile(y - levels[at], self.slots[at]) for at in range(SLOTS)]
        cycle = np.maximum(periods[0], 1)
        slopes = [self.slope(y, lag) for lag in (*SLOPES, cycle)] + [self.slope(levels[0], cycle)]

        low, high = np.minimum.accumulate(y, axis=1), np.maximum.accumulate(y, axis=1)
        recent = np.maximum(16, 2 * cycle)
        unit = 0.75 * self.change(1, recent, 0) + 0.25 * self.change(1, 6 * recent, 0)
        size = np.where(high > low, 0, abs(y - zero))  # all that a constant line has to go by
        least = 1e-4 * np.minimum(high - low, 10 * abs(y - zero)) + 1e-6 * abs(y) + 1e-9
        least += np.where(self.age, 1e-3, 0.1) * size
        unit += least
        changes = [self.change(1, np.maximum(64, 4 * cycle), 0) + least]
        for lag in LAGS[1:]:  # a random walk's growth stands in for what is not known yet
            changes.append(self.change(lag, max(64, 8 * lag), 3**0.5 * changes[-1]) + least)
        cycles = [self.change(p, np.maximum(64, 4 * p), changes[-1]) + least for p in periods]

        is_zero = (abs(y - zero) <= 1e-9 * abs(zero)).cumsum(axis=1, dtype=float)
        shares = [self.mean(is_zero, 12), self.mean(is_zero, 100)]
        shares += [self.mean(x.cumsum(axis=1, dtype=float), 48) for x in (step == 0, step > 0)]
        columns = [y, *levels, *slopes, *changes, *cycles, unit, low, high, *shares]
        return columns, levels[:SLOTS], smooth, profiles

    def earlier(self, x: np.ndarray, lag: np.ndarray | int) -> np.ndarray:
        """0 before a line began."""
        if np.ndim(lag) and (lag != lag[0]).any():  # type: ignore[index, union-attr]
            at = self.age - lag.astype(int)  # type: ignore[union-attr]
            return np.take_along_axis(x, at.clip(0), axis=1) * (at >= 0)
        shifted, steps = np.zeros_like(x), min(int(np.ravel(lag)[0]), len(self.age))
        shifted[:, steps:] = x[:, : len(self.age) - steps]
        return shifted

    def mean(self, totals: Matrix, window: np.ndarray | int) -> Matrix:
        """Over the last steps, given the cumulative sums."""
        return (totals - self.earlier(totals, window)) / np.minimum(self.age + 1, window)

    def slope(self, x: Matrix, lag: np.ndarray | int) -> Matrix:
        before = np.where(self.age < lag, x[:, :1], self.earlier(x, lag))
        return (x - before) / np.clip(self.age, 1, lag)

    def change(self, lag: np.ndarray | int, window: np.ndarray | int, otherwise: object) -> Matrix:
        """The mean absolute change. Across a gap only that of one step is interpolated."""
        if np.min(lag) >= len(self.age):
            return otherwise  # type: ignore[return-value]
        counts = self.seen & (self.age >= lag) & (lag > 0)
        if np.max(lag) > 1 and not np.ndim(lag):
            counts &= self.earlier(self.seen, lag)
        sums = (abs(self.y - self.earlier(self.y, lag)) * counts).cumsum(axis=1)
        pairs = counts.cumsum(axis=1, dtype=np.int32)
        sums, pairs = (x - self.earlier(x, window) for x in (sums, pairs))
        prior = 0.0 if np.isscalar(otherwise) else 2.0  # as so many pairs, while there are few
        prior = prior * (pairs < 8) + 1e-12
        return (sums + prior * otherwise) / (pairs + prior)  # type: ignore[operator]

    def profile(self, departures: Matrix, slot: np.ndarray) -> Matrix:
        weights = (self.seen & (self.age + 1 >= slot[2])).astype(np.float32) + 1e-3
        sums = departures.astype(np.float32) * weights
        for cycles in 2 ** np.arange(PROFILE_CYCLES.bit_length() - 1):  # each doubles the sum
            if (lag := cycle_lag(slot, cycles)).any() and lag.min() < len(self.age):
                sums, weights = (x + self.earlier(x, lag) for x in (sums, weights))
        return sums / weights
