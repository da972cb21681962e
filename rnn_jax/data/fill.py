"""Fills missing values locally, so that a window can use a fill without seeing past its origin.

Each step gets up to three candidates. `windows.gather` takes the best one whose supporting
observations all lie at or before the origin.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from rnn_jax.data.periods import MOST_STEPS
from rnn_jax.io.series import Dataset
from rnn_jax.io.step import DAY, Step

NEVER = np.iinfo(np.int32).max
_MOST_HARMONICS, _YEARLY_HARMONICS = 28, 3


class Fill(NamedTuple):
    """A candidate value for every step, usable once the origin has reached `known_at`."""

    values: Float[np.ndarray, "steps variables"]
    known_at: Int[np.ndarray, "steps variables"]


class Gaps(NamedTuple):
    """The nearest observed step at or before, and at or after, every step."""

    last: Int[np.ndarray, "steps variables"]  # one before the series' start if there is none
    next: Int[np.ndarray, "steps variables"]  # NEVER if there is none


def find_gaps(dataset: Dataset, values: np.ndarray) -> Gaps:
    at = np.arange(len(values), dtype=np.int32)[:, None]
    start, end = (b[dataset.series, None] for b in (dataset.bounds[:-1], dataset.bounds[1:]))
    seen = ~np.isnan(values)
    last = np.maximum.accumulate(np.where(seen, at, start - 1))
    following = np.minimum.accumulate(np.where(seen, at, NEVER)[::-1])[::-1]
    return Gaps(last.astype(np.int32), np.where(following < end, following, NEVER).astype(np.int32))


def hold(dataset: Dataset, values: np.ndarray, gaps: Gaps, otherwise: np.ndarray) -> np.ndarray:
    """The last observed value, or `otherwise` before the first one."""
    has_last = gaps.last >= dataset.bounds[dataset.series, None]
    return np.where(has_last, _at(values, gaps.last), otherwise)


def interpolate(dataset: Dataset, values: np.ndarray, gaps: Gaps, spline: bool) -> list[Fill]:
    """The line between a gap's ends; then, if asked, the cubic through two points on each side."""
    start = dataset.bounds[dataset.series, None]
    at = np.arange(len(values))[:, None]
    left, right = _at(values, gaps.last), _at(values, gaps.next)
    share = (at - gaps.last) / np.maximum(gaps.next.astype(float) - gaps.last, 1)
    line = np.where(gaps.last >= start, left + share * (right - left), right)
    fills = [Fill(np.nan_to_num(line), gaps.next)]
    if spline:
        end = dataset.bounds[dataset.series + 1, None]
        knots = [_at(gaps.last, gaps.last - 1), gaps.last, gaps.next]
        knots.append(_at(gaps.next, gaps.next.astype(np.int64) + 1))
        has_knots = np.isnan(values) & (gaps.last > start) & (knots[0] >= start)
        has_knots &= (gaps.next < end - 1) & (knots[3] < end)
        cubic = np.zeros_like(values)
        for i, knot in enumerate(knots):
            term = _at(values, knot)
            for other in knots[:i] + knots[i + 1 :]:
                term = term * (at - other) / np.where(has_knots, knot.astype(float) - other, 1)
            cubic += np.where(has_knots, term, 0)
        fills.append(Fill(cubic, np.where(has_knots, knots[3], NEVER)))
    return fills


def harmonic_frequencies(periods: tuple[int, ...], step: Step) -> np.ndarray:
    """Cycles per step of the first harmonics of each period, without repeats."""
    frequencies = []
    for period in periods:
        exact = step.cycles.get(period, period)
        is_year = exact * (step.duration or 0) > 300 * DAY  # seen only a few times: keep it smooth
        count = min(period // 2, _YEARLY_HARMONICS if is_year else _MOST_HARMONICS)
        frequencies += [k / exact for k in range(1, count + 1)]
    distinct = {round(frequency, 12): frequency for frequency in frequencies}
    return np.array(sorted(distinct.values()))


def fit_harmonics(
    dataset: Dataset, values: np.ndarray, training: np.ndarray, frequencies: np.ndarray
) -> Float[np.ndarray, "series variables frequencies"]:
    """Least-squares complex amplitudes, on each series' observed training values."""
    count, clock = len(frequencies), dataset.clock
    amplitudes = np.zeros((len(dataset.ids), values.shape[1], count), complex)
    for series, variable in np.ndindex(amplitudes.shape[:2]) if count else ():
        span = slice(*dataset.bounds[series : series + 2])
        at = np.flatnonzero(training[span] & ~np.isnan(values[span, variable]))[-MOST_STEPS:]
        if len(at):
            angles = 2 * np.pi * np.outer(clock[span][at], frequencies)
            waves, y = np.hstack([np.cos(angles), -np.sin(angles)]), values[span, variable][at]
            fit = np.linalg.solve(waves.T @ waves + np.eye(2 * count), waves.T @ (y - y.mean()))
            amplitudes[series, variable] = fit[:count] + 1j * fit[count:]
    return amplitudes


def harmonics_at(
    dataset: Dataset, frequencies: np.ndarray, amplitudes: np.ndarray
) -> Float[np.ndarray, "steps variables"]:
    total, clock = np.zeros((len(dataset.times), amplitudes.shape[1])), dataset.clock
    for at, frequency in enumerate(frequencies):
        wave = np.exp(2j * np.pi * frequency * clock)[:, None]
        total += (amplitudes[dataset.series, :, at] * wave).real
    return total


def _at(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, np.clip(steps, 0, len(values) - 1), axis=0)
