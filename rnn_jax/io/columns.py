"""Gives the columns their roles, asking the user unless only one reading is sensible."""

from dataclasses import replace
from typing import TypeVar

from rnn_jax.config import Names, ReadConfig, listed
from rnn_jax.errors import InputError, choices, require
from rnn_jax.io.numbers import looks_numeric
from rnn_jax.io.table import Table
from rnn_jax.io.times import looks_like_clock, looks_like_dates

Config = TypeVar("Config", bound=ReadConfig)

_TIME_NAMES = {"ds", "date", "time", "datetime", "date_time", "timestamp", "ts", "unix", "epoch"}
_PERIOD_NAMES = {"year", "quarter", "month", "week", "day", "hour", "period", "step", "t"}


def assign_roles(table: Table, config: Config) -> Config:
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
        distinct = table.cells.columns.drop_duplicates(keep=False)
        return [str(name) for name in distinct if name not in taken]

    def numeric() -> list[str]:
        return [name for name in free() if looks_numeric(table.cells[name])]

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
        named["time"] = claim("time", _find_time(table, free()))
    if config.id is None:
        named["id"] = claim("id", _find_id(table, free(), named["time"]))
    if not named["target"]:
        found = tuple(numeric()) if config.target == "*" else _find_target(table, numeric())
        named["target"] = claim("target", found)
    if config.past == "*":
        named["past"] = claim("past", tuple(numeric()))
    require(named["target"], f"{table.name} has no column of numbers. Check data.path.")
    roles = {key: names[0] if len(names) == 1 else names or None for key, names in named.items()}
    return replace(config, **{**roles, "time": roles["time"] or "none"})  # type: ignore[arg-type]


def _find_time(table: Table, free: list[str]) -> tuple[str, ...]:
    by_name = {name.lower(): name for name in free}

    def leading(*parts: str) -> list[str]:
        count = next((i for i, part in enumerate(parts) if part not in by_name), len(parts))
        return [by_name[part] for part in parts[:count]]

    dates = [name for name in free if looks_like_dates(table.cells[name])]
    if len(dates) > 1:
        raise InputError(f"Set data.time to the time column of {table.name}. {choices('', dates)}")
    if not dates and len(parts := leading("year", "month", "day", "hour", "minute")) > 1:
        return tuple(parts)
    if not dates and len(parts := leading("year", "quarter")) > 1:
        return tuple(parts)
    dates = dates or [name for key, name in by_name.items() if key in _TIME_NAMES]
    dates = dates or [name for key, name in by_name.items() if key in _PERIOD_NAMES]
    if not dates or len(table.cells.columns) == 1:
        others = [name for name in free if table.cells[name].notna().any()]
        if others and table.cells.columns[0] == others[0] and len(table.cells.columns) > 1:
            raise InputError(
                f"No time column was recognised in {table.name}. Set data.time to it, or set "
                f"data.time=none if the rows are evenly spaced. {choices('', others)}"
            )
        return ()
    date = table.cells[dates[0]]
    clocks = [name for name in free if name != dates[0] and looks_like_clock(table.cells[name])]
    clocks = clocks[:1] or leading("hour", "minute")
    has_clock = date.head(50).astype("str").str.contains(r":[1-5]|[ T](?:0?[1-9]|1\d|2\d):").any()
    return (dates[0], *(clocks if clocks and not has_clock and date.duplicated().any() else []))


def _find_id(table: Table, free: list[str], time: tuple[str, ...]) -> str | None:
    if "unique_id" in free:
        return "unique_id"
    texts = [name for name in free if not looks_numeric(table.cells[name])]
    if not time or not texts or table.cells.duplicated(list(time)).mean() < 0.25:
        return None
    keys = [name for name in texts if not table.cells.duplicated([name, *time]).any()]
    return keys[0] if len(keys) == 1 else None


def _find_target(table: Table, numeric: list[str]) -> tuple[str, ...]:
    if "y" in numeric:
        return ("y",)
    if len(numeric) > 1:
        raise InputError(
            f"Set data.target to the column of {table.name} to forecast. {choices('', numeric)}"
        )
    return tuple(numeric)
