"""Lays the series of a grid end to end, and refuses rows that cannot share it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError, require
from rnn_jax.io.grid import Grid
from rnn_jax.io.rows import Rows
from rnn_jax.io.times import PART_NAMES, is_part
from rnn_jax.io.unpack import MAX_ROWS


class Placing(NamedTuple):
    bounds: np.ndarray
    slots: np.ndarray  # each row's step
    times: pd.Index  # each step's


def place(rows: Rows, grid: Grid, until: int | None = None) -> Placing:
    """Each series runs from its first row to its last, or at least to the place `until`."""
    if len(rows.ids) == 1:
        first, last = np.array([[grid.places.min()], [grid.places.max()]])
    else:
        first, last = pd.Series(grid.places).groupby(rows.series).agg(["min", "max"]).to_numpy().T
    lengths = (last if until is None else np.maximum(last, until)) - first + 1
    _check_span(rows, grid, int(lengths.sum()), is_log=until is not None)
    bounds = np.concatenate([[0], lengths.cumsum()])
    shift, series = bounds[:-1] - first, np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    times = grid.times(np.arange(bounds[-1]) - shift[series], series)
    return Placing(bounds, grid.places + shift[rows.series], times)


def _check_span(rows: Rows, grid: Grid, steps: int, is_log: bool) -> None:
    """Refuses a grid that is too large, or that a few stray times stretch far beyond the rest."""
    table, series, times, count = rows.table, rows.series, rows.stamps.times, len(grid.places)
    if steps <= 1.5 * count:
        return
    order = np.lexsort((grid.places, series))
    jumps = np.diff(grid.places[order], append=0) * (np.diff(series[order], append=-1) == 0)
    at = int(jumps.argmax())
    own = np.flatnonzero(series[order] == series[order[at]])
    before, after = at - own[0] + 1, own[-1] - at
    is_stray = min(before, after) <= max(1, len(own) // 100)
    is_stray &= jumps[at] > len(own) + 2 * (jumps.sum() - jumps[at]) / len(jumps)
    if is_log:  # a rare item's orders lie far apart; only the log as a whole can have strays
        is_stray &= (
            np.diff(np.unique(grid.places), prepend=grid.places.min()).max()
            > np.ptp(grid.places) / 2
        )
    if is_stray:
        row = order[at if before < after else at + 1]
        raise InputError(
            f"{table.name}, line {table.cells.index[row]}: the time {times[row]} lies "
            f"{jumps[at]:,} steps from the other rows. Correct it, or delete the row."
        )
    require(
        steps <= min(MAX_ROWS, max(100 * count, 100_000)),
        f"At a step of {grid.step}, the {count:,} rows of {table.name} would make {steps:,} steps, "
        f"mostly empty; the longest gap follows {times[order[at]]}. "
        "Correct the times, or set a longer data.step.",
    )


def refuse_conflicts(
    rows: Rows, name: str, keys: np.ndarray, values: np.ndarray, config: ReadConfig
) -> None:
    """Rows with one key must agree."""
    if (keys[1:] > keys[:-1]).all():
        return
    seen = np.flatnonzero(~np.isnan(values))
    seen = seen[np.argsort(keys[seen], kind="stable")]
    clashes = np.flatnonzero((np.diff(keys[seen]) == 0) & (np.diff(values[seen]) != 0))
    if len(clashes):
        a, b = seen[clashes[0] : clashes[0] + 2]
        lines, cells = rows.table.cells.index, rows.table.cells[name]
        raise InputError(
            f"{rows.table.name}, lines {lines[a]} and {lines[b]}: the time {rows.stamps.times[a]} "
            f"is repeated with different values of '{name}' ({cells.iloc[a]} and {cells.iloc[b]}). "
            + _remedy(rows, keys, seen[clashes], config)
        )


def _remedy(rows: Rows, keys: np.ndarray, clashing: np.ndarray, config: ReadConfig) -> str:
    """What the repeats look like: a clock change, a finer time, several series, or a log."""
    times, cells = rows.stamps.times[clashing], rows.table.cells
    if isinstance(times, pd.DatetimeIndex) and times.tz is None and not config.timezone:
        is_rare = times.normalize().nunique() <= 2 * times.year.nunique()
        if is_rare and (times.hour <= 3).all() and rows.stamps.times.hour.max() > 3:
            return "That looks like a clock change: set data.timezone (such as Europe/Warsaw)."
    used = {
        n
        for key in (config.time, config.id, config.target, config.past, config.future)
        for n in listed(key)
    }
    free = [name for name in cells.columns if name not in used]
    if parts := [name for name in free if any(is_part(name, part) for part in PART_NAMES)]:
        time = ",".join([*listed(config.time), *parts])
        return f"If other columns refine the time, list them too, as in data.time=[{time}]."
    labels = [name for name in free if 1 < cells[name].nunique() <= len(cells) / 4]
    tells_apart = cells[labels].assign(key=keys)
    for ids in [*([name] for name in labels), labels]:
        if ids and not tells_apart.duplicated([*ids, "key"]).any():
            return f"For several series, set data.id=[{','.join([*listed(config.id), *ids])}]."
    if len(clashing) < len(cells) / 100:
        return "Correct or delete one of the rows, or set data.aggregate=mean to average them."
    several = "add a column to data.id" if config.id else "set data.id"
    return f"To combine the rows, set data.aggregate=sum or mean. For several series, {several}."
