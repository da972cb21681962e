"""Reads dates without a time of day, with one format for a whole column."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.io.table import Table

NOT_A_DATE = (
    "is not a date in the format of the other rows. "
    "Correct or delete the row, or set data.time to the right column."
)
UNKNOWN_FORMAT = (
    "is in no known format of dates. Give the format, as in data.time_format='%d.%m.%Y %H:%M'; "
    "or, if the rows are evenly spaced, set data.time=none."
)
WEEKS, DAYS_OF_YEAR = "%Y w %V", "%Y d %j"

_FORMATS = {
    "%Y %m %d": "ymd",
    "%d %m %Y": "dmy",
    "%m %d %Y": "mdy",
    "%d %m %y": "dmy",
    "%m %d %y": "mdy",
    "%y %m %d": "ymd",
    **dict.fromkeys(["%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d"], ""),
    **dict.fromkeys(["%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y", "%y %b"], ""),
    **dict.fromkeys([WEEKS, DAYS_OF_YEAR], ""),
}
_SPELLINGS = [
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"^q([1-4])\W*(\d{4})$", r"\2q\1"),
    *[(rf"^(\d{{4}})\W*q{q + 1}$", rf"\1 {3 * q + 1}") for q in range(4)],
    (r"^(\d{4})\W*m(\d\d?)$", r"\1 \2"),
    (r"^(?:week|wk?)\W*(\d\d?)\W+(\d{4})$", r"\2w\1"),
    (r"^(\d{4})\W*(?:week|wk?)\W*(\d)", r"\1 w \2"),
    (r"([a-z]{3})[a-z]*", r" \1 "),
    (r"[-/., ]+", " "),
]
_YEARS_AHEAD = 5  # a two-digit year lies at most so far in the future


class Stamps(NamedTuple):
    """A time for each row (whole numbers if the file only counts), and how they were read."""

    times: pd.Index
    format: str
    date_order: str | None = None
    wall_clock: pd.DatetimeIndex | None = None  # as written, if changing offsets made `times` UTC

    @property
    def local(self) -> pd.DatetimeIndex:
        if self.wall_clock is not None:
            return self.wall_clock
        return pd.DatetimeIndex(self.times).tz_localize(None)


def are_dates(texts: pd.Series) -> bool:
    texts = _normalise(texts)
    return any(to_dates(texts, form).notna().mean() > 0.5 for form in _FORMATS)


def read_dates(table: Table, column: pd.Series, order: str | None) -> Stamps:
    codes, distinct = pd.factorize(column)
    texts = _normalise(pd.Series(distinct))
    if _are_weeks(texts, str(column.name)):
        texts = texts.str.replace(" ", " w ")
    sample = texts.iloc[:: len(texts) // 20 + 1]
    forms = [form for form in _FORMATS if to_dates(sample, form).notna().any()]
    forms = [form for form in forms if _FORMATS[form] == order] or forms
    readings = {form: to_dates(texts, form) for form in forms}
    whole = {form: dates for form, dates in readings.items() if dates.notna().all()}
    if not whole:
        best = max(readings.values(), key=lambda dates: dates.notna().sum(), default=None)
        if best is None or best.notna().mean() < 0.5:
            bad = np.ones(len(codes), bool) if best is None else best.isna()[codes]
            raise table.fault(column, bad, UNKNOWN_FORMAT)
        raise table.fault(column, best.isna()[codes], NOT_A_DATE)
    form, *others = sorted(whole, key=lambda f: _unevenness(whole[f]))
    for other in others:
        differs = whole[form] != whole[other]
        if differs.any() and _unevenness(whole[other]) < 2 * _unevenness(whole[form]):
            raise table.fault(
                column,
                differs[codes],
                f"could be read two ways. Set data.date_order={_FORMATS[form]} or "
                f"data.date_order={_FORMATS[other]} (d: day, m: month, y: year).",
            )
    name = {WEEKS: "year and week", DAYS_OF_YEAR: "year and day"}.get(form, form.replace(" ", "-"))
    return Stamps(whole[form][codes], name, _FORMATS[form] or None)


def to_dates(texts: pd.Series, form: str) -> pd.DatetimeIndex:
    """NaT where a text has another format."""
    if form == WEEKS:
        return _week_starts(texts)
    dates = pd.DatetimeIndex(pd.to_datetime(texts, format=form, errors="coerce")).as_unit("us")
    return in_one_century(dates) if "%y" in form else dates


def in_one_century(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Two-digit years, as the shortest run that does not end far in the future."""
    if dates.isna().all():
        return dates
    years = np.unique(dates.dropna().year % 100)
    last = years[np.diff(years, append=years[0] + 100).argmax()]
    latest = date.today().year + _YEARS_AHEAD
    last = latest - (latest - last) % 100
    wanted = last - (last - dates.year) % 100
    for shift in (-200, -100, 100):
        dates = dates.where(wanted - dates.year != shift, dates + pd.DateOffset(years=shift))
    return dates


def _are_weeks(texts: pd.Series, name: str) -> bool:
    """Is the second number of `2015 07` a week rather than a month?"""
    if not texts.str.fullmatch(r"\d{4} \d\d?").all():
        return False
    return bool(re.search("week|wk", name.lower()) or (texts.str[5:].astype(int) > 12).mean() > 0.2)


def _week_starts(texts: pd.Series) -> pd.DatetimeIndex:
    """ISO weeks or, where their 53rd weeks fall in other years, epidemiologists' from Sunday."""
    parts = texts.str.extract(r"^(\d{4}) w (\d\d?)(?: ([1-7]))?$").astype(float).to_numpy()
    year, week, day = np.nan_to_num(parts, nan=1).astype(int).T
    fits = ~np.isnan(parts[:, 0]) & (week >= 1)

    def first_week(years: np.ndarray, weekday: str) -> np.ndarray:  # the one with 4 January
        fourth = (years - 1970).astype("datetime64[Y]") + np.timedelta64(3, "D")
        return np.busday_offset(fourth, 0, roll="backward", weekmask=weekday)

    readings = []
    for weekday in ("Mon", "Sun"):
        days = first_week(year, weekday) + (7 * (week - 1) + day - 1).astype("timedelta64[D]")
        is_real = fits & (days < first_week(year + 1, weekday))
        readings.append(pd.DatetimeIndex(days).as_unit("us").where(is_real))
    return min(readings, key=lambda d: (d.isna().sum(), _span(d)))


def _span(dates: pd.DatetimeIndex) -> int:
    return int(np.ptp(dates.dropna().asi8)) if dates.notna().any() else 0


def _normalise(dates: pd.Series) -> pd.Series:
    dates = dates.astype("str").str.lower()
    for pattern, replacement in _SPELLINGS:
        dates = dates.str.replace(pattern, replacement, regex=True)
    return dates.str.strip()


def _unevenness(dates: pd.DatetimeIndex) -> float:
    """How many grid steps each date would span. A swapped day and month scatters the dates."""
    gaps = np.diff(np.unique(dates.asi8))
    return float(gaps.mean() / gaps.min()) if len(gaps) else 1.0
