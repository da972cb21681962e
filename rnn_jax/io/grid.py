"""Finds the step of a time axis and numbers each row by its place on the regular grid."""

from datetime import timezone
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.errors import InputError, require
from rnn_jax.io.dates import Stamps
from rnn_jax.io.sessions import find_sessions, open_steps, shifts_by_an_hour, trades_on_weekdays
from rnn_jax.io.step import (
    DAY,
    MONDAY,
    UNITS,
    WEEK,
    Step,
    commonest,
    month_numbers,
    month_times,
    sample,
    times_like,
)

JITTER = 0.2  # of a step
_BLOCK = 1 << 13


class Grid(NamedTuple):
    """Each row's place, and what is needed to give any place its time."""

    step: Step
    places: np.ndarray
    like: pd.Index  # the rows' times; their kind, zone and place in the month carry over
    phase: int | np.ndarray = 0  # the time of place 0: of all series, or of each
    ticks: np.ndarray | None = None  # the time of each place, if closed times are skipped

    def times(self, places: np.ndarray, series: np.ndarray) -> pd.Index:
        if self.ticks is not None:
            return times_like(self.ticks[places], self.like)
        ticks = places * self.step.size
        ticks += self.phase[series] if isinstance(self.phase, np.ndarray) else self.phase
        if self.step.kind == "months":
            return month_times(ticks, pd.DatetimeIndex(self.like))
        return times_like(ticks, self.like)


def find_grid(stamps: Stamps, series: np.ndarray, expected: Step | None = None) -> Grid:
    """The regular grid that the rows lie on, in any order and with slight jitter."""
    times = stamps.times
    if not isinstance(times, pd.DatetimeIndex):
        return _even_grid("count", times.to_numpy(), series, times, 0)
    gaps = gaps_within(times.asi8, series)
    if np.median(sample(gaps)) < DAY * (1 - JITTER):
        grid = _even_grid("fixed", times.asi8, series, times, JITTER, gaps)
        return without_closed_times(grid, stamps, series, expected)
    times = stamps.local  # days follow the wall clock
    if np.median(gaps) >= 28 * DAY and np.mean(gaps % (28 * DAY) == 0) < 0.9:
        return _even_grid("months", month_numbers(times), series, times, 0)
    if np.median(gaps) < 2 * DAY and trades_on_weekdays(times.asi8, expected):
        return _open_grid(Step("weekdays"), times.asi8, series)
    return _even_grid("fixed", times.asi8, series, times, JITTER)


def unbroken_step(times: pd.Index) -> Step | None:
    """The step of times that rise by one step of under a day. It allocates next to nothing."""
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        return None
    ticks = times.asi8
    size = int(ticks[1] - ticks[0])
    blocks = (ticks[start : start + _BLOCK + 1] for start in range(0, len(ticks), _BLOCK))
    is_even = 0 < size < DAY * (1 - JITTER) and all((np.diff(b) == size).all() for b in blocks)
    return Step("fixed", size) if is_even else None


def bin_grid(stamps: Stamps, step: Step) -> Grid:
    """Bins of a chosen step, each named by its start. Days start at midnight, weeks on Monday."""
    require(
        isinstance(stamps.times, pd.DatetimeIndex),
        "data.step needs a time column with dates. Leave it out, or set data.time.",
    )
    if step.kind == "months":
        return Grid(
            step, month_numbers(stamps.local) // step.size, pd.DatetimeIndex(["2000-01-01"])
        )
    times = stamps.local if step.size >= DAY else pd.DatetimeIndex(stamps.times)
    first = times.argmin()
    since_midnight = (stamps.local[first] - stamps.local[first].normalize()).value // 1000
    phase = MONDAY if step.size % WEEK == 0 else int(times.asi8[first]) - since_midnight
    return Grid(step, (times.asi8 - phase) // step.size, times, phase)


def without_closed_times(
    grid: Grid, stamps: Stamps, series: np.ndarray, expected: Step | None
) -> Grid:
    """A grid of trading days or of sessions, if that is when the rows come. Or else this one."""
    step = grid.step
    if step.kind != "fixed" or step.size > DAY or DAY % step.size or expected == step:
        return grid
    is_full = (
        not series.any() and len(series) > np.ptp(grid.places) and (np.diff(grid.places) > 0).all()
    )
    if is_full and expected is None:
        return grid
    ticks = grid.times(grid.places, series).asi8
    if step.size == DAY:
        is_closed = trades_on_weekdays(ticks, expected)
        return _open_grid(Step("weekdays"), ticks, series) if is_closed else grid
    ticks = ticks + stamps.local.asi8 - stamps.times.asi8
    require(
        not (isinstance(stamps.times.tz, timezone) and shifts_by_an_hour(ticks)),
        "The sessions move by an hour for part of the year, because the times are not local. "
        "Set data.timezone to the market's (such as America/New_York).",
    )
    sessions = (
        expected if expected == Step("sessions", step.size) else find_sessions(ticks, step.size)
    )
    return _open_grid(sessions, ticks, series) if sessions else grid


def _open_grid(step: Step, ticks: np.ndarray, series: np.ndarray) -> Grid:
    places, all_ticks = open_steps(step, ticks, series)
    return Grid(step, places, times_like(ticks, pd.DatetimeIndex([])), ticks=all_ticks)


def gaps_within(ticks: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The distances between neighbouring times within each series."""
    gaps = np.diff(ticks)
    if not series.any() and len(gaps) and gaps.min() > 0:  # one series, in order
        return gaps
    next_series = np.diff(series)
    if (next_series < 0).any() or (gaps[next_series == 0] < 0).any():
        order = np.lexsort((ticks, series))
        gaps, next_series = np.diff(ticks[order]), np.diff(series[order])
    gaps = gaps[(next_series == 0) & (gaps > 0)]
    require(
        len(gaps),
        "The series has only one time, which is too short. Give more rows, or check data.time.",
    )
    return gaps


def _rounded(gap: float) -> int:
    """The round duration that a logger aimed at."""
    for unit in UNITS.values():
        nearest = round(gap / unit) * unit
        if nearest and abs(nearest - gap) <= min(0.03 * gap, 0.2 * unit):
            return nearest
    return round(gap)


def _even_grid(
    kind: Literal["fixed", "months", "count"],
    ticks: np.ndarray,
    series: np.ndarray,
    times: pd.Index,
    jitter: float,
    gaps: np.ndarray | None = None,
) -> Grid:
    gaps = gaps_within(ticks, series) if gaps is None else gaps
    size = int(commonest(gaps))
    phase = int(commonest(sample(ticks) % size))
    places = (ticks - phase) // size
    if np.array_equal(places * size + phase, ticks):
        return Grid(Step(kind, size), places, times, phase)
    if series.any():  # such as weekly series on different weekdays
        phases = np.zeros(series.max() + 1, np.int64)
        phases[series] = ticks % size
        if np.array_equal(phases[series], ticks % size):
            return Grid(Step(kind, size), ticks // size, times, phases)
    if jitter:
        near = gaps[np.abs(gaps - np.median(gaps)) <= 2 * jitter * np.median(gaps)]
        size = size if np.mean(gaps == size) > 0.8 or not len(near) else _rounded(near.mean())
        angle = np.angle(np.exp(2j * np.pi * (ticks % size) / size).mean())
        unit = next(n for n in UNITS.values() if 8 * n <= size or n == 1)
        centre = angle / (2 * np.pi) * size
        phase = 0 if abs(centre) < jitter * size / 2 else round(centre / unit) * unit
    places = (ticks - phase + size // 2) // size
    off = np.abs(ticks - phase - places * size) > jitter * size
    if off.any():
        remedy = (
            "To resample, set data.step (such as 1h), with data.aggregate=sum for a log of events."
        )
        if kind == "count":
            remedy = "Correct them, or set data.time=none if the rows are evenly spaced."
        elif (
            size <= DAY
            and times.tz is None
            and np.all(ticks[off] % UNITS["h"] == ticks[0] % UNITS["h"])
        ):
            remedy += (
                " For local times with clock changes, set data.timezone (such as Europe/Warsaw)."
            )
        raise InputError(
            f"The times are mostly {Step(kind, size)} apart, but {off.sum():,} rows lie off that "
            f"grid, the first at {times[off.argmax()]}. {remedy}"
        )
    return Grid(Step(kind, size), places, times, phase)
