"""Finds the step of a time axis and numbers each row by its place on the regular grid."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.errors import InputError, require

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
YEAR = 365.2425 * DAY
JITTER = 0.2  # of a step

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1}
_MONTHS = {"y": 12, "q": 3, "mo": 1}
_MONTH_ANCHORS = {
    "end": pd.offsets.MonthEnd(0),
    "first weekday": pd.offsets.BMonthBegin(0),
    "last weekday": pd.offsets.BMonthEnd(0),
}


@dataclass(frozen=True)
class Step:
    """The distance between neighbouring steps.

    `size` counts microseconds (fixed), months or step numbers (count). With `weekdays`, the
    rows themselves are the steps, so that weekends and market holidays are no gaps.
    """

    kind: Literal["fixed", "months", "weekdays", "count"]
    size: int = 1

    @classmethod
    def parse(cls, text: str) -> "Step":
        found = re.fullmatch(r"([1-9]\d{0,5})? ?([a-z]+)", text.lower())
        count, unit = (int(found[1] or 1), found[2]) if found else (1, "")
        require(
            unit in _UNITS or unit in _MONTHS,
            f"data.step: '{text}' is not a step. Write it like 15min, 2h, 1d, 1w, 1mo, 1q or 1y.",
        )
        if unit in _MONTHS:
            return cls("months", count * _MONTHS[unit])
        return cls("fixed", count * _UNITS[unit])

    def __str__(self) -> str:
        if self.kind in ("weekdays", "count"):
            return "1 trading day" if self.kind == "weekdays" else f"{self.size} (step numbers)"
        units = _MONTHS if self.kind == "months" else _UNITS
        return next(f"{self.size // n}{unit}" for unit, n in units.items() if self.size % n == 0)

    @property
    def duration(self) -> float | None:
        """The mean length of a step in microseconds."""
        lengths = {"fixed": self.size, "months": self.size * YEAR / 12, "weekdays": DAY * 7 / 5}
        return lengths.get(self.kind)

    @property
    def cycles(self) -> dict[int, float]:
        """The calendar's day, week and year where they span several steps: rounded, and exact."""
        if self.duration is None:
            return {}
        lengths = [length / self.duration for length in (DAY, 7 * DAY, YEAR)]
        return {round(length): length for length in lengths if length >= 2}

    def following(self, times: pd.Index, count: int) -> pd.Index:
        """The next times of a series. Trading days skip weekends; holidays are not known."""
        ahead = np.arange(1, count + 1)
        if self.kind == "weekdays":
            return pd.DatetimeIndex([times[-1] + pd.offsets.BDay(k) for k in ahead])
        if self.kind == "months":
            return month_times(month_numbers(times)[-1] + self.size * ahead, times)
        last = times[-1] if self.kind == "count" else times.asi8[-1]
        return _like(last + self.size * ahead, times)


class Grid(NamedTuple):
    """Each row's place, and what is needed to give any place its time."""

    step: Step
    places: np.ndarray
    like: pd.Index  # the rows' times; their kind, zone and place in the month carry over
    phase: int | np.ndarray = 0  # the time of place 0, or of each place for weekdays

    def times(self, places: np.ndarray) -> pd.Index:
        if isinstance(self.phase, np.ndarray):
            return _like(self.phase[places], self.like)
        ticks = self.phase + places * self.step.size
        if self.step.kind == "months":
            return month_times(ticks, pd.DatetimeIndex(self.like))
        return _like(ticks, self.like)


def find_grid(times: pd.Index, series: np.ndarray, expected: Step | None = None) -> Grid:
    """The regular grid that the rows lie on, in any order and with slight jitter."""
    if not isinstance(times, pd.DatetimeIndex):
        return _even_grid("count", times.to_numpy(), series, times, 0)
    gaps = _gaps(times.asi8, series)
    if np.median(_sample(gaps)) < DAY * (1 - JITTER):
        return _even_grid("fixed", times.asi8, series, times, JITTER, gaps)
    times = times.tz_localize(None)  # days follow the wall clock
    if np.median(gaps) >= 28 * DAY and np.mean(gaps % (28 * DAY) == 0) < 0.9:
        return _even_grid("months", month_numbers(times), series, times, 0)
    days = np.unique(times.asi8 // DAY)
    is_long = np.ptp(days) >= 9 or expected == Step("weekdays")
    if np.median(gaps) < 2 * DAY and is_long and not (times.day_of_week >= 5).any():
        return _weekday_grid(times, series)
    return _even_grid("fixed", times.asi8, series, times, JITTER)


def bin_grid(times: pd.Index, step: Step) -> Grid:
    """Bins of a chosen step, each named by its start. Days start at midnight, weeks on Monday."""
    require(
        isinstance(times, pd.DatetimeIndex),
        "data.step needs a time column with dates. Leave it out, or set data.time.",
    )
    times = pd.DatetimeIndex(times)
    local = times.tz_localize(None)
    if step.kind == "months":
        return Grid(step, month_numbers(local) // step.size, pd.DatetimeIndex(["2000-01-01"]))
    times = local if step.size >= DAY else times
    midnight = times.min().normalize().value // 1000
    phase = 4 * DAY if step.size % (7 * DAY) == 0 else midnight
    return Grid(step, (times.asi8 - phase) // step.size, times, phase)


def month_numbers(times: pd.DatetimeIndex) -> np.ndarray:
    return times.to_numpy().astype("datetime64[M]").astype("int64")


def month_times(months: np.ndarray, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """The stamps of numbered months, at the same place in the month as those of `like`."""

    def at_anchor(months: np.ndarray, anchor: str | int) -> pd.DatetimeIndex:
        starts = pd.DatetimeIndex(months.astype("datetime64[M]").astype("datetime64[us]"))
        if isinstance(anchor, str):
            return starts + _MONTH_ANCHORS[anchor]
        return starts + (np.minimum(anchor, starts.days_in_month) - 1).to_numpy("timedelta64[D]")

    days = like.normalize()
    anchors: list[str | int] = ["end", int(_commonest(days.day.to_numpy())), *_MONTH_ANCHORS]
    anchor = max(anchors, key=lambda a: np.sum(at_anchor(month_numbers(days), a) == days))
    return at_anchor(months, anchor) + (like[-1] - days[-1])


def _like(ticks: np.ndarray, like: pd.Index) -> pd.Index:
    if not isinstance(like, pd.DatetimeIndex):
        return pd.Index(ticks)
    times = pd.DatetimeIndex(ticks.view("datetime64[us]"), copy=False)
    return times if like.tz is None else times.tz_localize("UTC").tz_convert(like.tz)


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // 200_000 + 1]


def _commonest(values: np.ndarray) -> np.int64:
    distinct, counts = np.unique(_sample(values), return_counts=True)
    return distinct[counts.argmax()]


def _gaps(ticks: np.ndarray, series: np.ndarray) -> np.ndarray:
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


def _weekday_grid(times: pd.DatetimeIndex, series: np.ndarray) -> Grid:
    days = times.asi8 // DAY
    span = np.ptp(days) + 1
    _, first_rows, places = np.unique(
        series * span + days - days.min(), return_index=True, return_inverse=True
    )
    return Grid(Step("weekdays"), places, times, times.asi8[first_rows])


def _rounded(gap: float) -> int:
    """The round duration that a logger aimed at."""
    for unit in _UNITS.values():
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
    gaps = _gaps(ticks, series) if gaps is None else gaps
    size = int(_commonest(gaps))
    phase = int(_commonest(_sample(ticks) % size))
    places = (ticks - phase) // size
    if np.array_equal(places * size + phase, ticks):
        return Grid(Step(kind, size), places, times, phase)
    if jitter:
        near = gaps[np.abs(gaps - np.median(gaps)) <= 2 * jitter * np.median(gaps)]
        size = size if np.mean(gaps == size) > 0.8 or not len(near) else _rounded(near.mean())
        angle = np.angle(np.exp(2j * np.pi * (ticks % size) / size).mean())
        unit = next(n for n in _UNITS.values() if 8 * n <= size or n == 1)
        centre = angle / (2 * np.pi) * size
        phase = 0 if abs(centre) < jitter * size / 2 else round(centre / unit) * unit
    places = (ticks - phase + size // 2) // size
    off = np.abs(ticks - phase - places * size) > jitter * size
    if off.any():
        raise InputError(
            f"The times are mostly {Step(kind, size)} apart, but {off.sum():,} rows lie off that "
            f"grid, the first at {times[off.argmax()]}. If they are local times with clock "
            "changes, set data.timezone (such as Europe/Warsaw). To resample, set data.step "
            "(such as 1h)."
        )
    return Grid(Step(kind, size), places, times, phase)
