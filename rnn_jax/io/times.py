"""Turns one or several columns into time stamps, with one format for a whole column."""

import re
import zoneinfo
from datetime import timedelta, timezone
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rnn_jax.config import ReadConfig
from rnn_jax.errors import InputError, require
from rnn_jax.io.table import Table

_CLOCK = (
    r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[AaPp]\.?[Mm]\.?)? ?(?P<zone>Z|UTC|GMT)? ?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
_STAMP = r"^(?P<date>.*?\d)(?:(?:,? +|T|_)(?P<clock>\d{1,2}(?:[:.h]\d\d.*| ?[AaPp][Mm])))?$"
_DATE_FORMATS = {
    "%Y %m %d": "ymd",
    "%d %m %Y": "dmy",
    "%m %d %Y": "mdy",
    "%d %m %y": "dmy",
    "%m %d %y": "mdy",
    "%y %m %d": "ymd",
    **dict.fromkeys(["%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d"], ""),
    **dict.fromkeys(["%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y"], ""),
}
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
_COMPACT_FORMATS[14] = "%Y%m%d%H%M%S"
_SPELLINGS = [
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"^q([1-4])\W*(\d{4})$", r"\2q\1"),
    *[(rf"^(\d{{4}})\W*q{q + 1}$", rf"\1 {3 * q + 1}") for q in range(4)],
    (r"^(\d{4})m(\d\d?)$", r"\1 \2"),
    (r"([a-z]{3})[a-z]*", r" \1 "),
    (r"[-/., ]+", " "),
]


class Stamps(NamedTuple):
    """A time for each row (whole numbers if the file only counts), and how they were read."""

    times: pd.Index
    format: str
    date_order: str | None = None


def read_times(table: Table, names: tuple[str, ...], config: ReadConfig) -> Stamps:
    """Times on the file's clock, or in UTC where the file states offsets."""
    columns = [table.cells[name] for name in names]
    for column in columns:
        if column.isna().any():
            raise table.fault(column, column.isna(), "is no time. Fill it in, or delete the row.")
    if len(columns) > 1 and _is_whole(columns[0]) and columns[0].astype(float).max() < 1e4:
        stamps, clocks = _read_date_parts(table, columns[:3]), columns[3:]
    else:
        stamps, clocks = _read_column(table, columns[0], config), columns[1:]
    require(
        len(clocks) <= 3 and (not clocks or isinstance(stamps.times, pd.DatetimeIndex)),
        f"data.time={list(names)} cannot be joined. List a date (or year, month and day), "
        "then a time of day (or hour, minute and second).",
    )
    times = stamps.times
    for column, (unit, most) in zip(clocks, [("h", 24), ("m", 59), ("s", 59)], strict=False):
        if _is_whole(column):
            count = column.astype(float)
            if not count.between(0, most).all():
                raise table.fault(
                    column, ~count.between(0, most), f"is not from 0 to {most}. Correct it."
                )
            times = times + count.to_numpy("int64").astype(f"timedelta64[{unit}]")
        else:
            # Spreadsheets attach an arbitrary date to a time of day.
            clock = column.astype("str").str.replace(r"^\d{4}-\d\d-\d\d[ T]", "", regex=True)
            times = _add_clock(table, pd.DatetimeIndex(times), clock)
    return stamps._replace(times=times, format=stamps.format + " + time of day" * bool(clocks))


def looks_like_dates(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    cells = column.dropna().head(50)
    if cells.empty or cells.str.fullmatch(r"[-+]?[\d ]*[.,]?\d*").all():
        return False
    dates = _normalise(cells.str.extract(_STAMP)["date"])
    return any(_to_dates(dates, form).notna().mean() > 0.5 for form in _DATE_FORMATS)


def looks_like_clock(column: pd.Series) -> bool:
    cells = column.dropna().head(50).astype("str")
    return len(cells) > 0 and bool(cells.str.match(r"\d\d?(:\d\d|\.\d\d\.\d\d$)").all())


def in_zone(times: pd.DatetimeIndex, series: np.ndarray, name: str) -> pd.DatetimeIndex:
    """Places wall-clock times in a zone, so that no hour is lost or doubled at a clock change."""
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"data.timezone: '{name}' is unknown. Give a name such as Europe/Warsaw or UTC."
        ) from error
    if times.tz is not None:
        return times.tz_convert(zone)
    summer, winter = (
        times.tz_localize(zone, np.full(len(times), dst), nonexistent=pd.Timedelta(hours=1))
        for dst in (True, False)
    )
    twice = np.flatnonzero(summer != winter)
    if not len(twice):
        return summer
    # An hour that comes twice is summer time when it first appears in the file's own direction.
    rows = pd.DataFrame({"series": series[twice], "time": times[twice]})
    moves = np.diff(times.asi8)
    ascending = (moves > 0).sum() >= (moves < 0).sum()
    is_winter = rows.duplicated(keep="first" if ascending else "last").to_numpy(copy=True)
    lone = ~rows.duplicated(keep=False).to_numpy()
    plain = np.unique(np.delete(summer.asi8, twice))
    if len(plain) > 1:  # a stamp that comes once takes the reading that lies on the grid
        step = int(np.median(np.diff(plain)))
        is_winter |= lone & ((summer.asi8[twice] - plain[0]) % step != 0)
    chosen = np.zeros(len(times), bool)
    chosen[twice] = is_winter
    return pd.DatetimeIndex(summer.where(~chosen, winter))


def _is_whole(column: pd.Series) -> bool:
    if column.dtype.kind == "O":
        return bool(column.str.fullmatch(r"\d+(\.0)?").all())
    return column.dtype.kind in "iuf" and bool((column % 1 == 0).all())


def _read_date_parts(table: Table, columns: list[pd.Series]) -> Stamps:
    parts = [c.astype("str").str.removesuffix(".0") for c in columns]
    if "quarter" in str(columns[1].name).lower():
        parts[1] = "q" + parts[1].str.lower().str.removeprefix("q")
    joined = parts[0].str.cat(parts[1:], sep="-").rename("-".join(str(c.name) for c in columns))
    return _read_dates(table, joined, "ymd")


def _read_column(table: Table, column: pd.Series, config: ReadConfig) -> Stamps:
    if column.dtype.kind == "M":
        return Stamps(pd.DatetimeIndex(column).as_unit("us"), "stored times")
    number = r"-?\d+(\.\d+)?([eE]\+?\d+)?"
    if column.dtype.kind != "O" or (
        re.fullmatch(number, column.iloc[0])
        and not re.fullmatch(r"\d\d\.\d{4}", column.iloc[0])
        and column.str.fullmatch(number).all()
    ):
        return _read_numeric(table, column)
    try:
        times = pa.array(column).cast(pa.timestamp("us")).to_numpy()
        return Stamps(pd.DatetimeIndex(times), "ISO 8601")
    except pa.ArrowInvalid:
        pass  # not plain ISO: read the date and the clock apart
    parts = _extract(column, _STAMP)
    if parts["date"].isna().any():
        raise table.fault(column, parts["date"].isna(), _NOT_A_DATE)
    stamps = _read_dates(table, parts["date"].rename(column.name), config.date_order)
    clock = parts["clock"].rename(column.name)
    if (clock == "").all():
        return stamps
    times = _add_clock(table, pd.DatetimeIndex(stamps.times), clock.replace("", "0"))
    return stamps._replace(times=times, format=stamps.format + " with time of day")


_NOT_A_DATE = (
    "is not a date in the format of the other rows. "
    "Correct or delete the row, or set data.time to the right column."
)


def _extract(column: pd.Series, pattern: str) -> pd.DataFrame:
    """Like `str.extract`, in Arrow's much faster engine. Groups that match nothing are ''."""
    groups = pa.Table.from_struct_array(pc.extract_regex(pa.array(column), pattern))
    return groups.to_pandas().set_axis(column.index)


def _read_numeric(table: Table, column: pd.Series) -> Stamps:
    values = pa.array(column).cast(pa.float64(), safe=False).to_numpy()
    whole = bool((values % 1 == 0).all())
    digits = len(str(int(values.max())))
    years = values // 10 ** (digits - 4)
    if whole and digits in _COMPACT_FORMATS and years.min() >= 1600 and years.max() <= 2200:
        form = _COMPACT_FORMATS[digits]
        times = _to_dates(pd.Series(values.astype("int64")).astype("str"), form)
        if times.notna().all():
            return Stamps(times, form)
        if digits == 8:
            raise table.fault(column, times.isna(), _NOT_A_DATE)
    if values.max() >= 1e8:
        power = min(3, max(0, (digits - 8) // 3))
        micros = np.round(values * 1000.0 ** (2 - power)).astype("int64")
        unit = ["seconds", "milliseconds", "microseconds", "nanoseconds"][power]
        return Stamps(pd.to_datetime(micros, unit="us", utc=True), f"Unix {unit}")
    is_dated = not whole or "date" in str(column.name).lower()
    if is_dated and 20_000 < values.min() < values.max() < 80_000:
        times = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s").as_unit("us")
        return Stamps(times, "spreadsheet day numbers")
    if not whole:
        raise table.fault(
            column,
            values % 1 != 0,
            "is neither a time nor a whole step number. "
            "Set data.time to another column, or to none if the rows are evenly spaced.",
        )
    return Stamps(pd.Index(values.astype("int64")), "step numbers")


def _normalise(dates: pd.Series) -> pd.Series:
    dates = dates.astype("str").str.lower()
    for pattern, replacement in _SPELLINGS:
        dates = dates.str.replace(pattern, replacement, regex=True)
    return dates.str.strip()


def _to_dates(texts: pd.Series, form: str) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(pd.to_datetime(texts, format=form, errors="coerce")).as_unit("us")


def _read_dates(table: Table, column: pd.Series, order: str | None) -> Stamps:
    codes, distinct = pd.factorize(column)
    texts = _normalise(pd.Series(distinct))
    sample = texts.iloc[:: len(texts) // 20 + 1]
    forms = [form for form in _DATE_FORMATS if _to_dates(sample, form).notna().any()]
    forms = [form for form in forms if _DATE_FORMATS[form] == order] or forms
    readings = {form: _to_dates(texts, form) for form in forms}
    whole = {form: dates for form, dates in readings.items() if dates.notna().all()}
    if not whole:
        best = max(readings.values(), key=lambda dates: dates.notna().sum(), default=None)
        bad = np.ones(len(codes), bool) if best is None else best.isna()[codes]
        raise table.fault(column, bad, _NOT_A_DATE)
    form, *others = sorted(whole, key=lambda f: _unevenness(whole[f]))
    for other in others:
        differs = whole[form] != whole[other]
        if differs.any() and _unevenness(whole[other]) < 2 * _unevenness(whole[form]):
            raise table.fault(
                column,
                differs[codes],
                f"could be read two ways. Set data.date_order={_DATE_FORMATS[form]} or "
                f"data.date_order={_DATE_FORMATS[other]} (d: day, m: month, y: year).",
            )
    return Stamps(whole[form][codes], form.replace(" ", "-"), _DATE_FORMATS[form] or None)


def _unevenness(dates: pd.DatetimeIndex) -> float:
    """How many grid steps each date would span. A swapped day and month scatters the dates."""
    gaps = np.diff(np.unique(dates.asi8))
    return float(gaps.mean() / gaps.min()) if len(gaps) else 1.0


def _add_clock(table: Table, dates: pd.DatetimeIndex, column: pd.Series) -> pd.DatetimeIndex:
    codes, distinct = pd.factorize(column)
    parts = _extract(pd.Series(distinct), f"^{_CLOCK}$")
    hour, minute, second = (
        parts[key].str.replace(",", ".").replace("", "0").astype(float)
        for key in ("hour", "minute", "second")
    )
    bad = ~((hour <= 24) & (minute < 60) & (second <= 60))
    if bad.any():
        raise table.fault(
            column,
            bad.to_numpy()[codes],
            "is not a time of day. Write it like 18:30; for a named zone, set data.timezone.",
        )
    half = parts["half"].str.lower().str[:1]
    hour = hour.where(~half.isin(["a", "p"]), hour % 12 + 12 * (half == "p"))
    micros = ((hour * 3600 + minute * 60 + second) * 1e6).round().to_numpy("int64")
    local = dates + micros[codes].astype("timedelta64[us]")
    zoned = (parts["offset"] != "") | (parts["zone"] != "")
    if not zoned.any():
        return local
    if not zoned.all():
        raise table.fault(
            column, ~zoned.to_numpy()[codes], "has no offset, unlike other rows. Add it."
        )
    offset = parts["offset"].str.replace(":", "").str.ljust(5, "0").astype(int).to_numpy()
    minutes = np.sign(offset) * (abs(offset) // 100 * 60 + abs(offset) % 100)
    if len(np.unique(micros)) == 1:  # daily stamps: the offset only follows the clock changes
        return local
    instants = (local - minutes[codes].astype("timedelta64[m]")).tz_localize("UTC")
    if len(np.unique(minutes)) > 1:
        return instants
    return instants.tz_convert(timezone(timedelta(minutes=int(minutes[0]))))
