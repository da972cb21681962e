"""Unfolds a table whose time runs across: a series in each row, or a year or a day of one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError, choices, listing, require
from rnn_jax.io.axis import Axis, find_axis
from rnn_jax.io.clock import add_clock
from rnn_jax.io.columns import find_time, one_or_all
from rnn_jax.io.dates import Stamps
from rnn_jax.io.numbers import holds_text, looks_numeric
from rnn_jax.io.rows import Rows, in_configured_zone, read_ids
from rnn_jax.io.step import DAY
from rnn_jax.io.table import Table
from rnn_jax.io.times import read_times
from rnn_jax.io.unpack import check_rows

_STEPS_IN_A_DAY = (24, 48, 96, 144, 288)


def wide_rows[Config: ReadConfig](table: Table, config: Config) -> tuple[Rows, Config]:
    """A row for each cell of the time axis. The other columns may be ids or covariates."""
    require(
        len(listed(config.target)) <= 1 and "*" not in (config.target, config.past),
        "With data.layout=wide the cells are the one target, which data.target only names. "
        "Leave it out, and name each covariate.",
    )
    given = {
        key: tuple(table.column(name, f"data.{key}") for name in listed(getattr(config, key)))
        for key in ("id", "past", "future")
    }
    covariates = [*given["past"], *given["future"]]
    axis, rest = _axis_and_rest(table, config, [*given["id"], *covariates])
    rest = [name for name in rest if name not in covariates]
    time = _row_time(table, axis, [name for name in rest if name not in given["id"]], config)
    row_stamps = read_times(table, time, config) if time else None
    names = given["id"] or _find_ids(table, [n for n in rest if n not in time], time, config)
    series, ids = read_ids(table, names, sort=False)
    _refuse_repeats(table, names, time, series, ids)
    if unused := [name for name in rest if name not in (*names, *time)]:
        table.notes.append(f"Not used: {listing(unused)}.")

    count, width, target = len(table.cells), len(axis.columns), str(config.target or "value")
    check_rows(table.name, count * width)
    row, column = np.divmod(np.arange(count * width), width)
    stacked = pd.concat([_as_cells(table.cells[name]) for name in axis.columns])
    cells = table.cells[covariates].iloc[row]
    cells[target] = stacked.iloc[column * count + row].array

    header_line = pd.Index([table.cells.index[0] - 1] * width)
    header = Table(table.name, pd.DataFrame({"header": axis.labels}, header_line, dtype="str"))
    is_real = np.ones(len(row), bool)
    if row_stamps is not None:
        times, is_real = _within_rows(header, axis, row_stamps, row, column)
        form = f"{row_stamps.format} in each row, then the header"
        stamps = Stamps(times, form, row_stamps.date_order)
    elif axis.kind == "dates" and config.time != "none":
        dates = read_times(header, ("header",), config)
        stamps = Stamps(dates.times[column], f"{dates.format} in the header", dates.date_order)
    else:
        stamps, time = Stamps(pd.Index(column), "column numbers"), ("none",)
    stamps = in_configured_zone(stamps, series[row], config)
    rows = Rows(table.with_cells(cells), series[row], ids, stamps).keep(is_real)
    roles = {key: one_or_all(own) for key, own in (given | {"id": names, "time": time}).items()}
    return rows, replace(config, **roles, target=target)  # type: ignore[arg-type]


def _as_cells(column: pd.Series) -> pd.Series:
    return column if column.dtype.kind == "O" else column.astype("str")


def _axis_and_rest(table: Table, config: ReadConfig, named: list[str]) -> tuple[Axis, list[str]]:
    names, axis = list(table.cells.columns), find_axis(table)
    if axis is None or axis.kind == "numbered":  # as in the M competitions, where V1 is the id
        own = names if axis is None else axis.columns
        is_id = len(own) == len(names) and not named  # unless other columns stand beside them
        first = names[0] if is_id or not looks_numeric(table.cells[names[0]], config) else ""
        is_step = [n not in (first, *named) and _holds_numbers(table, n, config) for n in own[:50]]
        start = [*is_step, True].index(True)
        labels = axis.labels[start:] if axis else list(map(str, range(len(own) - start)))
        order = np.argsort(np.array(labels, float), kind="stable")
        axis = Axis("numbered", [own[start + at] for at in order], sorted(labels, key=int))
    require(
        len(axis.columns) > 1,
        f"data.layout=wide needs a column for each step, but {table.name} has no such columns. "
        f"Leave data.layout out if each row is one time.{table.header_hint}",
    )
    steps = set(axis.columns)
    return axis, [name for name in names if name not in steps]


def _holds_numbers(table: Table, name: str, config: ReadConfig) -> bool:
    return looks_numeric(table.cells[name], config) or bool(table.cells[name].isna().all())


def _row_time(table: Table, axis: Axis, rest: list[str], config: ReadConfig) -> tuple[str, ...]:
    """The columns that give each row's year, month or day, if the axis only divides that."""
    if config.time == "none":
        return ()
    if axis.kind == "dates":
        require(
            config.time is None,
            f"The header of {table.name} holds its times, so data.time has no use. Leave it out.",
        )
        return ()
    time = tuple(table.column(name, "data.time") for name in listed(config.time))
    if not time and (axis.kind != "numbered" or len(axis.columns) in (4, 12, 31, *_STEPS_IN_A_DAY)):
        time = find_time(table, rest, config)
    require(
        time or axis.kind == "numbered",
        f"Set data.time to the column of {table.name} with each row's year or day. "
        + choices("", rest),
    )
    return time


def _find_ids(
    table: Table, rest: list[str], time: tuple[str, ...], config: ReadConfig
) -> tuple[str, ...]:
    """None if the times tell the rows apart; else one column that does, or the texts together."""
    if not rest or (time and not table.cells.duplicated(list(time)).any()):
        return ()
    texts = [name for name in rest if not looks_numeric(table.cells[name], config)]
    for name in texts or rest[:1]:
        if table.cells[name].notna().all() and not table.cells.duplicated([name, *time]).any():
            return (name,)
    is_enough = texts and not table.cells.duplicated([*texts, *time]).any()
    return tuple(texts if is_enough else dict.fromkeys([rest[0], *texts]))


def _refuse_repeats(
    table: Table,
    names: tuple[str, ...],
    time: tuple[str, ...],
    series: np.ndarray,
    ids: tuple[str, ...],
) -> None:
    keys = table.cells[list(time)].assign(series=series)
    if (repeated := keys.duplicated().to_numpy()).any():
        at = int(repeated.argmax())
        first = int((keys == keys.iloc[at]).all(axis=1).to_numpy().argmax())
        what = f"the id '{ids[series[at]]}'" if names else "one time"
        cells = table.cells.iloc[[first, at]].select_dtypes("str")
        differing = [name for name in cells if cells[name].nunique(dropna=False) > 1]
        labels = [n for n in differing if holds_text(table.cells[n], ReadConfig())]
        remedy = (
            f"Set data.id=[{','.join([*names, *labels[:1]])}]"
            if labels
            else "Give each an id of its own"
        )
        raise InputError(
            f"{table.name}, lines {cells.index[0]} and {cells.index[1]}: two rows have {what}. "
            f"{remedy}, or delete one."
        )


def _wrapped(offsets: np.ndarray, cycle: int) -> np.ndarray:
    """Columns that run on into the next cycle, as from July to June, or from 00:30 to 00:00."""
    falls = np.diff(offsets, prepend=0) < 0
    return offsets + cycle * np.cumsum(falls) if falls.sum() == 1 else offsets


def _within_rows(
    header: Table, axis: Axis, row_stamps: Stamps, row: np.ndarray, column: np.ndarray
) -> tuple[pd.DatetimeIndex, np.ndarray]:
    """Each cell's time, and whether there is such a time: 30 February has a cell too."""
    require(
        isinstance(row_stamps.times, pd.DatetimeIndex),
        f"The rows of {header.name} have no year or date. Set data.time to its column, or to none.",
    )
    starts, width, everywhere = row_stamps.local[row], len(axis.columns), np.ones(len(row), bool)
    if axis.kind == "numbered" and width == 31 and (starts.day == 1).all():
        times = starts + column.astype("timedelta64[D]")
        return times, np.asarray(times.month == starts.month)
    divides_years = axis.kind == "numbered" and width in (4, 12) and (starts.day_of_year == 1).all()
    if axis.kind == "months" or divides_years:
        months = np.arange(0, 12, 12 // width) if divides_years else np.array(axis.labels, int) - 1
        years = starts.to_numpy().astype("datetime64[Y]")
        times = years + _wrapped(months, 12)[column].astype("timedelta64[M]")
        return pd.DatetimeIndex(times).as_unit("us"), everywhere
    if axis.kind == "clocks":
        midnight = Stamps(pd.DatetimeIndex(np.zeros(width, "datetime64[us]")), "")
        offsets = _wrapped(add_clock(header, midnight, header.cells["header"]).local.asi8, DAY)
    else:
        require(
            width in _STEPS_IN_A_DAY,
            f"The {width} columns of {header.name} do not divide a row's time evenly. Name them by "
            "their times of day, or set data.time=none and give each row an id.",
        )
        offsets = np.arange(width) * (DAY // width)
    return starts + offsets[column].astype("timedelta64[us]"), everywhere
