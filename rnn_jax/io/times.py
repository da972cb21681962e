"""Turns one or several columns into time stamps."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError, require
from rnn_jax.io.clock import add_clock, extract
from rnn_jax.io.dates import (
    NOT_A_DATE,
    UNKNOWN_FORMAT,
    Stamps,
    are_dates,
    in_one_century,
    read_dates,
    to_dates,
)
from rnn_jax.io.table import Table

PART_NAMES = {
    "year": "year|yr|yyyy|yy",
    "quarter": "quarter|qtr|q",
    "month": "month|mo|mon|mth|mm",
    "week": "week|wk|ww|woy|weekofyear|epiweek",
    "day of the year": "doy|dayofyear|yday|jday|julianday",
    "day": "day|dy|da|dd|dayofmonth",
    "hour": "hour|hr|hh|he|hourending",
    "minute": "minute|min|mn|mi|mm",
    "second": "second|sec|ss",
}

_STAMP = r"^(?P<date>.*?\d)(?:(?:,? +|T|_)(?P<clock>\d{1,2}(?:[:.h]\d\d.*| ?[AaPp][Mm])))?$"
_SPACES = "[\xa0\u202f\u2009]"
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{1,4}"
_INTERVAL = (
    rf"^({_DATE}.*?)(?: \([A-Z/]+\))?(?: *(?:-|–|to|/) *{_DATE}.*| (?:-|–|to) \d\d?:\d\d.*)$"
)
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
_COMPACT_FORMATS[14] = "%Y%m%d%H%M%S"


def read_times(table: Table, names: tuple[str, ...], config: ReadConfig) -> Stamps:
    """Times on the file's clock, or in UTC where the file states offsets that change."""
    columns = [table.cells[name] for name in names]
    for column in columns:
        if column.isna().any():
            raise table.fault(column, column.isna(), "is no time. Fill it in, or delete the row.")
    if config.time_format and columns[0].dtype.kind != "M":
        return _read_in_format(table, columns, config.time_format)
    if len(columns) > 1 and is_whole(columns[0]) and columns[0].astype(float).max() < 1e4:
        stamps, clocks = _read_date_parts(table, columns)
    else:
        stamps, clocks = _read_column(table, columns[0], config), columns[1:]
    require(
        len(clocks) <= 3 and (not clocks or isinstance(stamps.times, pd.DatetimeIndex)),
        f"data.time={list(names)} cannot be joined. List a date (or year, month and day), "
        "then a time of day (or hour, minute and second); or give data.time_format.",
    )
    for column, (unit, most) in zip(clocks, [("h", 24), ("m", 59), ("s", 59)], strict=False):
        if not is_whole(column):
            # Spreadsheets attach an arbitrary date to a time of day.
            clock = column.astype("str").str.replace(r"^\d{4}-\d\d-\d\d[ T]", "", regex=True)
            stamps = add_clock(table, stamps, clock)
            continue
        count = column.astype(float).clip(-1, 10**6).to_numpy("int64")
        if unit == "h" and len(clocks) == 1 and count.max() >= 100 and (count % 100 < 60).all():
            count, unit, most = count // 100 * 60 + count % 100, "m", 24 * 60  # as in 1830
        if (is_wrong := (count < 0) | (count > most)).any():
            raise table.fault(column, is_wrong, f"is not from 0 to {most}. Correct it.")
        stamps = stamps._replace(times=stamps.times + count.astype(f"timedelta64[{unit}]"))
    return stamps._replace(format=stamps.format + (" + time of day" if clocks else ""))


def looks_like_dates(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    cells = column.head(5000).dropna().head(50).str.replace(_SPACES, " ", regex=True)
    if cells.empty or cells.str.fullmatch(r"[-+]?[\d ]*[.,]?\d*").all():
        return False
    return are_dates(cells.str.replace(_INTERVAL, r"\1", regex=True).str.extract(_STAMP)["date"])


def is_part(name: object, part: str) -> bool:
    """Is this a name for such a part of a date, as `YR` is for the year?"""
    return bool(re.fullmatch(PART_NAMES[part], re.sub(r"[\W_]", "", str(name).lower())))


def is_whole(column: pd.Series) -> bool:
    if column.dtype.kind == "O":
        return bool(column.str.fullmatch(r"\d+(\.0)?").all())
    return column.dtype.kind in "iuf" and bool((column % 1 == 0).all())


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype("str").str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def _read_in_format(table: Table, columns: list[pd.Series], form: str) -> Stamps:
    """Several columns are joined by spaces."""
    first, *others = map(_as_text, columns)
    texts = first.str.cat(others, sep=" ") if others else first
    has_offset = "%z" in form
    try:
        times = pd.to_datetime(texts, format=form, errors="coerce", utc=has_offset)
    except (ValueError, re.error) as error:
        raise InputError(
            f"data.time_format='{form}' cannot be used: {str(error).rstrip('.')}. "
            "Write it with Python's strptime codes, such as '%d.%m.%Y %H:%M'."
        ) from error
    if times.isna().any():
        raise table.fault(
            texts, times.isna(), f"does not fit data.time_format='{form}'. Correct one."
        )
    times = pd.DatetimeIndex(times).as_unit("us")
    if has_offset and form.endswith("%z"):
        local = texts.str.replace(r" ?(Z|[-+]\d\d:?\d\d)$", "", regex=True)
        return Stamps(times, form, wall_clock=to_dates(local, form.removesuffix("%z").rstrip()))
    return Stamps(in_one_century(times) if "%y" in form else times, form)


def _read_date_parts(table: Table, columns: list[pd.Series]) -> tuple[Stamps, list[pd.Series]]:
    """A year, and what divides it: its name says what, or else its values. Then the rest."""
    year, second, *rest = map(_as_text, columns)
    if year.str.len().max() <= 2:
        year = _as_text(
            pd.Series(to_dates(year.str.zfill(2), "%y").year, year.index, name=year.name)
        )
    numbers = second.astype(float) if is_whole(second) else pd.Series([0])
    is_named = any(is_part(second.name, part) for part in ("month", "week"))
    if is_part(second.name, "quarter") or second.str.fullmatch("[Qq][1-4]").all():
        parts = [" q" + second.str.lower().str.removeprefix("q")]
    elif is_part(second.name, "day of the year") or (not is_named and numbers.median() > 53):
        parts = [" d " + second]
    elif is_part(second.name, "week") or (not is_named and (numbers > 12).mean() > 0.2):
        parts = [" w " + second.str.lower().str.removeprefix("w")]
    else:
        parts, rest = ["-" + part for part in [second, *rest[:1]]], rest[1:]
    joined = year.str.cat(parts).rename(" + ".join(str(part.name) for part in [year, *parts]))
    return read_dates(table, joined, "ymd"), rest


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
    if not column.iloc[0].isascii():
        column = column.str.replace(_SPACES, " ", regex=True)
    if re.match(_INTERVAL, column.iloc[0]):
        column = column.str.replace(_INTERVAL, r"\1", regex=True)
    try:
        if len(column.iloc[0]) >= len("2020-01-01"):
            times = pa.array(column).cast(pa.timestamp("us")).to_numpy()
            return Stamps(pd.DatetimeIndex(times), "ISO 8601")
    except pa.ArrowInvalid:
        pass  # not plain ISO: read the date and the clock apart
    parts, order = extract(column, _STAMP), config.date_order or _stated_order(table, column)
    dates = parts["date"].fillna(column).rename(column.name)
    stamps, clock = read_dates(table, dates, order), parts["clock"].fillna("")
    if (clock == "").all():
        return stamps
    stamps = add_clock(table, stamps, clock.replace("", "0").rename(column.name))
    return stamps._replace(format=stamps.format + " with time of day")


def _stated_order(table: Table, column: pd.Series) -> str | None:
    """From a header such as `DD.MM.YYYY`."""
    header = " ".join([str(column.name), *table.aliases.get(column.name, ())]).lower()
    found = re.search(r"\b([dmy])\1+\W([dmy])\2+\W([dmy])\3+\b", header)
    return "".join(found.groups()) if found else None


def _read_numeric(table: Table, column: pd.Series) -> Stamps:
    values = pa.array(column).cast(pa.float64(), safe=False).to_numpy()
    if (is_huge := ~(np.abs(values) < 9e18)).any():
        raise table.fault(column, is_huge, NOT_A_DATE)
    whole = bool((values % 1 == 0).all())
    digits = len(str(int(values.max())))
    years = values // 10 ** (digits - 4)
    if whole and digits in _COMPACT_FORMATS and years.min() >= 1600 and years.max() <= 2200:
        texts = pd.Series(values.astype("int64"), column.index, name=column.name).astype("str")
        if digits == 6 and (values % 100 >= 1).all() and (values % 100 <= 53).all():
            return read_dates(table, texts.str[:4] + "-" + texts.str[4:], None)  # months or weeks
        times = to_dates(texts, _COMPACT_FORMATS[digits])
        if times.notna().all():
            return Stamps(times, _COMPACT_FORMATS[digits])
        if digits == 8:
            raise table.fault(column, times.isna(), NOT_A_DATE)
    if values.max() >= 1e8:
        power = min(3, max(0, (digits - 8) // 3))
        micros = np.round(values * 1000.0 ** (2 - power)).astype("int64")
        unit = ["seconds", "milliseconds", "microseconds", "nanoseconds"][power]
        return Stamps(pd.to_datetime(micros, unit="us", utc=True), f"Unix {unit}")
    is_dated = not whole or re.search("date|day|week|month|^ds$", str(column.name).lower())
    if is_dated and 20_000 < values.min() < values.max() < 80_000:
        times = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s").as_unit("us")
        return Stamps(times, "spreadsheet day numbers")
    if not whole:
        raise table.fault(column, values % 1 != 0, UNKNOWN_FORMAT)
    return Stamps(pd.Index(values.astype("int64")), "step numbers")
