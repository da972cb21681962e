"""The Monash archive's .tsf format: attributes, then a line of values for each series."""

import re

import numpy as np
import pandas as pd

from rnn_jax.errors import InputError, choices, require
from rnn_jax.io.table import Table
from rnn_jax.io.unpack import check_rows

_STEPS = {"yearly": "12 M", "quarterly": "3 M", "monthly": "1 M", "weekly": "7 D", "daily": "1 D"}
_STEPS |= {"hourly": "1 h", "half_hourly": "30 m", "minutely": "1 m"}
_COUNTED = re.compile(r"(\d+)_(h|m|s)(?:our|inute|econd)s?")


def is_tsf(content: bytes) -> bool:
    return bool(re.search(rb"(?ms)^@attribute \S+ \w+\s*$.*^@data\s*$", content[:100_000]))


def read_tsf(name: str, text: str) -> Table:
    """A long table of unique_id, time (if the file has one), value and any other attributes."""
    lines = text.splitlines()
    start = next(at for at, line in enumerate(lines) if line.strip() == "@data") + 1
    fields = [line.split() for line in lines[:start] if line.startswith("@")]
    kinds = {field[1]: field[-1] for field in fields if field[0] == "@attribute"}
    frequency = next((field[-1] for field in fields if field[0] == "@frequency"), None)
    rows = {
        number: line.strip().split(":")
        for number, line in enumerate(lines[start:], start + 1)
        if line.strip() and not line.startswith("#")
    }
    require(rows, f"{name} has no series after @data. Give a whole .tsf file.")
    for number, row in rows.items():
        require(
            len(row) == len(kinds) + 1,
            f"{name}, line {number}: a line of this .tsf file needs {len(kinds)} attributes and "
            "then its values, with colons between them. Correct it.",
        )
    series = pd.DataFrame(rows.values(), list(rows), [*kinds, "value"], dtype="str")
    lengths = series["value"].str.count(",").to_numpy() + 1
    check_rows(name, int(lengths.sum()))
    values = pd.array(",".join(series.pop("value")).split(","), "str")
    cells = series.loc[series.index.repeat(lengths)].assign(value=values)
    for key in [key for key, kind in kinds.items() if kind == "date"][:1]:
        starts = pd.to_datetime(series[key], format="%Y-%m-%d %H-%M-%S", errors="coerce")
        if starts.isna().any():
            problem = "is not a start like 2010-01-31 00-00-00. Correct it."
            raise Table(name, series).fault(series[key], starts.isna(), problem)
        cells = cells.drop(columns=key)
        if frequency:
            cells.insert(
                0, "time", _times(name, starts.to_numpy("datetime64[us]"), lengths, frequency)
            )
    if "time" not in cells:
        cells.insert(0, "step", cells.groupby(level=0).cumcount().to_numpy())
    return Table(name, cells.rename(columns={next(iter(kinds)): "unique_id"}))


def _times(name: str, starts: np.ndarray, lengths: np.ndarray, frequency: str) -> np.ndarray:
    if counted := _COUNTED.fullmatch(frequency):
        size, unit = counted.groups()
    elif frequency in _STEPS:
        size, unit = _STEPS[frequency].split()
    else:
        raise InputError(f"{name}: @frequency {frequency} is unknown. {choices(frequency, _STEPS)}")
    first = np.repeat(starts, lengths)
    ahead = (np.arange(len(first)) - np.repeat(lengths.cumsum() - lengths, lengths)) * int(size)
    ahead = ahead.astype(f"timedelta64[{unit}]")
    if unit != "M":
        return first + ahead
    months = first.astype("datetime64[M]")
    last_day = (months + ahead + np.timedelta64(1, "M")).astype(first.dtype) - np.timedelta64(
        1, "D"
    )
    return np.minimum((months + ahead).astype(first.dtype) + (first - months), last_day)
