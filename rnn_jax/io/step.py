"""The step of a time axis, and the times that follow from it."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from rnn_jax.errors import require

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
MONDAY = 4 * DAY  # the first one of 1970

UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "min": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1}
_MONTHS = {"y": 12, "q": 3, "mo": 1}
_MONTH_ANCHORS = {
    "end": pd.offsets.MonthEnd(0),
    "first weekday": pd.offsets.BMonthBegin(0),
    "last weekday": pd.offsets.BMonthEnd(0),
}


@dataclass(frozen=True)
class Step:
    """The distance between neighbouring steps.

    `size` counts microseconds (fixed, sessions), months or step numbers (count). With `weekdays`
    and `sessions`, the times at which a market or a shop is closed are no steps, and so no gaps.
    """

    kind: Literal["fixed", "months", "weekdays", "sessions", "count"]
    size: int = 1
    slots: tuple[int, ...] = field(default=(), compare=False)  # of sessions, from Monday 00:00

    @classmethod
    def parse(cls, text: str) -> "Step":
        found = re.fullmatch(r"([1-9]\d{0,5})? ?([a-z]+)", text.lower())
        count, unit = (int(found[1] or 1), found[2]) if found else (1, "")
        require(
            unit in UNITS or unit in _MONTHS,
            f"data.step: '{text}' is not a step. Write it like 15min, 2h, 1d, 1w, 1mo, 1q or 1y.",
        )
        if unit in _MONTHS:
            return cls("months", count * _MONTHS[unit])
        return cls("fixed", count * UNITS[unit])

    def __str__(self) -> str:
        if self.kind in ("weekdays", "count"):
            return "1 trading day" if self.kind == "weekdays" else f"{self.size} (step numbers)"
        if self.kind == "sessions":
            return f"{Step('fixed', self.size)} within sessions"
        units = _MONTHS if self.kind == "months" else UNITS
        return next(f"{self.size // n}{unit}" for unit, n in units.items() if self.size % n == 0)

    @property
    def duration(self) -> float | None:
        """The mean length of a step in microseconds."""
        if self.kind == "sessions":
            return WEEK / len(self.slots)
        lengths = {"fixed": self.size, "months": self.size * YEAR / 12, "weekdays": DAY * 7 / 5}
        return lengths.get(self.kind)

    @property
    def cycles(self) -> dict[int, float]:
        """The calendar's day, week and year where they span several steps: rounded, and exact."""
        if self.duration is None:
            return {}
        lengths = [length / self.duration for length in (DAY, WEEK, YEAR)]
        if self.kind == "sessions":
            lengths[:2] = int(np.bincount(np.array(self.slots) // DAY).max()), len(self.slots)
        return {round(length): float(length) for length in lengths if length >= 2}

    def clock(self, times: pd.Index) -> np.ndarray:
        """Local times, counted in steps. They are the same in any file of a series."""
        if self.duration is None:
            return times.to_numpy() / self.size
        ticks = times.tz_localize(None).asi8
        if self.kind != "sessions":
            return ticks / self.duration
        weeks, within = np.divmod(ticks - MONDAY, WEEK)
        return weeks * float(len(self.slots)) + np.searchsorted(self.slots, within)

    def following(self, times: pd.Index, count: int) -> pd.Index:
        """The next times of a series. Closed times are skipped, but holidays are not known."""
        ahead = np.arange(1, count + 1)
        if self.kind == "weekdays":
            return pd.DatetimeIndex([times[-1] + pd.offsets.BDay(k) for k in ahead])
        if self.kind == "sessions":
            last = times.asi8[-1]
            later = open_ticks(self.slots, last + 1, last + (count // len(self.slots) + 2) * WEEK)
            return times_like(later[:count], times)
        if self.kind == "months":
            return month_times(month_numbers(times)[-1] + self.size * ahead, times)
        last = times[-1] if self.kind == "count" else times.asi8[-1]
        return times_like(last + self.size * ahead, times)


def open_ticks(slots: tuple[int, ...], first: int, last: int) -> np.ndarray:
    """The times of a weekly schedule, from `first` to `last`."""
    weeks = np.arange((first - MONDAY) // WEEK, (last - MONDAY) // WEEK + 1)
    ticks = (MONDAY + weeks[:, None] * WEEK + np.array(slots)).ravel()
    return ticks[(ticks >= first) & (ticks <= last)]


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
    anchors: list[str | int] = ["end", int(commonest(days.day.to_numpy())), *_MONTH_ANCHORS]
    anchor = max(anchors, key=lambda a: np.sum(at_anchor(month_numbers(days), a) == days))
    return at_anchor(months, anchor) + (like[-1] - days[-1])


def times_like(ticks: np.ndarray, like: pd.Index) -> pd.Index:
    if not isinstance(like, pd.DatetimeIndex):
        return pd.Index(ticks)
    times = pd.DatetimeIndex(ticks.view("datetime64[us]"), copy=False)
    return times if like.tz is None else times.tz_localize("UTC").tz_convert(like.tz)


def sample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // 200_000 + 1]


def commonest(values: np.ndarray) -> np.int64:
    distinct, counts = np.unique(sample(values), return_counts=True)
    return distinct[counts.argmax()]
