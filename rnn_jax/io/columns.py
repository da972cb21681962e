"""Gives the columns their roles, asking the user unless only one reading is sensible."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rnn_jax.config.settings import Names, listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError, choices, require
from rnn_jax.io.axis import find_axis
from rnn_jax.io.cells import PERIOD_NAMES, TIME_NAMES
from rnn_jax.io.clock import looks_like_clock
from rnn_jax.io.numbers import looks_like_quantities, looks_numeric
from rnn_jax.io.table import Table
from rnn_jax.io.times import is_part, is_whole, looks_like_dates

_CLOCK_PARTS = ("hour", "minute", "second")
_DATE_PARTS = [
    ("year", "month", "day", *_CLOCK_PARTS),
    ("year", "day of the year", *_CLOCK_PARTS),
    ("year", "week"),
    ("year", "quarter"),
]
_HEAD = 1000


def assign_roles[Config: ReadConfig](table: Table, config: Config) -> Config:
    """The config with time, target, id and covariates spelled as in the file."""
    taken: dict[str, str] = {}

    def claim(key: str, names: Names) -> tuple[str, ...]:
        found = tuple(table.column(name, f"data.{key}") for name in listed(names))
        for name in found:
            require(
                name not in taken,
                f"Column '{name}' is in both data.{taken.get(name)} and data.{key}. Keep one.",
            )
            taken[name] = key
        return found

    def free() -> list[str]:
        return [name for name in table.cells.columns if name not in taken]

    def numeric() -> list[str]:
        return [name for name in free() if looks_numeric(table.cells[name], config)]

    named = {
        key: claim(key, None if value == wildcard else value)
        for key, value, wildcard in [
            ("target", config.target, "*"),
            ("past", config.past, "*"),
            ("future", config.future, None),
            ("id", config.id, None),
            ("time", config.time, "none"),
        ]
    }
    if config.time is None:
        named["time"] = claim("time", find_time(table, free(), config) or _no_time(table, free()))
    if config.id is None:
        named["id"] = claim("id", _find_id(table, free(), named["time"], config))
    if not named["target"]:
        if config.target == "*":
            found = _without_counters(table, numeric())
        else:
            found = _find_target(table, numeric(), free())
        named["target"] = claim("target", tuple(found))
    if config.past == "*":
        named["past"] = claim("past", tuple(_without_counters(table, numeric())))
    require(
        named["target"],
        f"{table.name} has no column of numbers beside its times. Set data.target to see which "
        f"cells cannot be read. {choices('', table.cells.columns)}{table.header_hint}",
    )
    roles = {key: one_or_all(names) for key, names in named.items()}
    return replace(config, **{**roles, "time": roles["time"] or "none"})  # type: ignore[arg-type]


def one_or_all(names: tuple[str, ...]) -> Names:
    return names[0] if len(names) == 1 else names or None


def find_time(table: Table, free: list[str], config: ReadConfig) -> tuple[str, ...]:
    def leading(parts: tuple[str, ...]) -> list[str]:
        found: list[str] = []
        for part in parts:
            names = [name for name in free if is_part(name, part) and name not in found]
            names = [
                name
                for name in names
                if part not in _CLOCK_PARTS[1:] or _is_clock_part(table, name)
            ]
            if not names:
                break
            found.append(names[0])
        return found

    dates = [name for name in free if looks_like_dates(table.cells[name])]
    if len(dates) > 1:
        raise InputError(f"Set data.time to the time column of {table.name}. {choices('', dates)}")
    if not dates and len(parts := max(map(leading, _DATE_PARTS), key=len)) > 1:
        weeks = leading(("year", "week"))  # beside a month, the week is the finer
        return tuple(weeks if len(parts) == len(weeks) else parts)
    dates = dates or [name for name in free if name.lower() in TIME_NAMES]
    dates = dates or [n for n in free if n.lower() in PERIOD_NAMES or is_part(n, "year")]
    if not dates and config.time_format:
        dates = free[:1]
    if not dates or len(table.cells.columns) == 1:
        return ()
    date = table.cells[dates[0]]
    clocks = [name for name in free if name != dates[0] and looks_like_clock(table.cells[name])]
    clocks = clocks[:1] or leading(_CLOCK_PARTS[:2])
    has_clock = date.head(50).astype("str").str.contains(r":[1-5]|[ T](?:0?[1-9]|1\d|2\d):").any()
    return (dates[0], *(clocks if clocks and not has_clock and date.duplicated().any() else []))


def _is_clock_part(table: Table, name: str) -> bool:
    """`min` may as well be a minimum."""
    cells = table.cells[name].head(_HEAD)
    return is_whole(cells) and bool(cells.astype(float).between(0, 59).all())


def _no_time(table: Table, free: list[str]) -> tuple[str, ...]:
    """The rows are steps, unless the first column might be a time."""
    others = [name for name in free if table.cells[name].notna().any()]
    if others and table.cells.columns[0] == others[0] and len(table.cells.columns) > 1:
        raise InputError(
            _wide_hint(table)
            or f"No time column was recognised in {table.name}. Set data.time to it, with "
            "data.time_format if its format is unusual, or set data.time=none if the rows are "
            f"evenly spaced. {choices('', others)}{table.header_hint}"
        )
    return ()


def _wide_hint(table: Table) -> str:
    axis = find_axis(table)
    if axis is None or len(axis.columns) < (12 if axis.kind == "numbered" else 4):
        return ""
    span = f"{axis.columns[0]} to {axis.columns[-1]}"
    return f"If the columns {span} of {table.name} are steps in time, set data.layout=wide."


def _find_id(
    table: Table, free: list[str], time: tuple[str, ...], config: ReadConfig
) -> str | None:
    if "unique_id" in free:
        return "unique_id"
    texts = [name for name in free if not looks_numeric(table.cells[name], config)]
    texts = [name for name in texts if table.cells[name].notna().any()]
    if not time or not texts or table.cells.duplicated(list(time)).mean() < 0.25:
        return None
    keys = [name for name in texts if not table.cells.duplicated([name, *time]).any()]
    keys = [name for name in keys if 2 * table.cells[name].nunique() <= len(table.cells)]
    return keys[0] if len(keys) == 1 else None


def _find_target(table: Table, numeric: list[str], free: list[str]) -> list[str]:
    if "y" in numeric:
        return ["y"]
    indexes = [n for n in numeric if _is_unnamed(n) and _counts_rows(table.cells[n])]
    rivals = [n for n in free if n in numeric or looks_like_quantities(table.cells[n])]
    rivals = [name for name in rivals if name not in indexes] or rivals
    if len(rivals) > 1:
        ask = f"Set data.target to the column of {table.name} to forecast. {choices('', rivals)}"
        raise InputError(" ".join(filter(None, [ask, _wide_hint(table), *table.notes])))
    return rivals


def _without_counters(table: Table, names: list[str]) -> list[str]:
    if counters := [name for name in names if _counts_rows(table.cells[name])]:
        table.notes.append(f"Left out of * as a row counter: {', '.join(counters)}.")
    return [name for name in names if name not in counters]


def _is_unnamed(name: object) -> bool:
    """As a frame's index is, once it has been saved."""
    return str(name).lower().startswith(("unnamed", "column", "index"))


def _counts_rows(column: pd.Series) -> bool:
    """Does it change by one from row to row, apart from rows that were deleted?"""
    if len(column) < 10 or not is_whole(column.head(_HEAD)) or not is_whole(column):
        return False
    steps = np.diff(column.astype(float).to_numpy())
    if _is_unnamed(column.name):
        return bool(np.mean(steps >= 1) > 0.9 and np.mean(steps == 1) > 0.5)
    return bool(np.mean(abs(steps) == 1) > 0.9 and (np.all(steps > 0) or np.all(steps < 0)))
