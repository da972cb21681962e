"""From a file or a frame to regular series."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.config import ReadConfig, listed
from rnn_jax.errors import InputError, require
from rnn_jax.io.columns import Config, assign_roles
from rnn_jax.io.grid import Grid, Step, bin_grid, find_grid
from rnn_jax.io.numbers import read_numbers
from rnn_jax.io.series import Dataset
from rnn_jax.io.sources import locate
from rnn_jax.io.table import Table, read_table, table_from_frame
from rnn_jax.io.times import Stamps, in_zone, read_times
from rnn_jax.io.unpack import MAX_ROWS
from rnn_jax.io.wide import read_wide


def read_dataset(
    config: Config, frame: pd.DataFrame | None = None, expected: Step | None = None
) -> tuple[Dataset, Config]:
    """The series, and the config with its columns filled in. A frame stands in for the file.

    `expected` is the step of a trained model, which a short file may not reveal.
    """
    if config.layout == "wide":
        return read_wide(config)
    if frame is None:
        roles = (config.time, config.target, config.id, config.past, config.future)
        named = tuple(n for names in roles for n in listed(names) if n not in ("*", "none"))
        table = read_table(locate(config), config.sheet, named)
    else:
        table = table_from_frame(frame, "the frame")
    config = assign_roles(table, config)
    dataset, date_order = _to_series(table, config, expected)
    config = replace(config, date_order=config.date_order or date_order)
    if config.limit:
        dataset = dataset.keep(dataset.positions < config.limit)
    if config.changes:
        values, count = dataset.values.copy(), len(dataset.targets)
        values[1:, :count] = np.diff(values[:, :count], axis=0)
        dataset = replace(dataset, values=values).keep(dataset.positions > 0)
    return dataset, config


def _to_series(table: Table, config: ReadConfig, expected: Step | None) -> tuple[Dataset, Any]:
    targets, past, future = map(listed, (config.target, config.past, config.future))
    columns = targets + past + future
    series, ids = _read_ids(table, config)
    stamps = _read_stamps(table, config, series)
    _refuse_misspelt_ids(table, ids, series, stamps)
    values = np.column_stack([read_numbers(table, name, config) for name in columns])
    if config.step:
        grid = bin_grid(stamps.times, Step.parse(config.step))
    else:
        grid = find_grid(stamps.times, series, expected)

    ends = pd.Series(grid.places).groupby(series).agg(["min", "max"]).to_numpy()
    lengths = ends[:, 1] - ends[:, 0] + 1
    _check_span(table, stamps, grid, series, int(lengths.sum()))
    bounds = np.concatenate([[0], lengths.cumsum()])
    shift = bounds[:-1] - ends[:, 0]
    slots = grid.places + shift[series]
    times = grid.times(np.arange(bounds[-1]) - np.repeat(shift, lengths))

    regular = np.full((bounds[-1], len(columns)), np.nan)
    for at, name in enumerate(columns):
        rows, column_slots = ~np.isnan(values[:, at]), slots
        if config.step and name in past:
            column_slots = slots + _after_target(stamps.times, times[slots], values[:, 0])
            rows &= column_slots < bounds[series + 1]
        if not config.aggregate:
            keys = pd.factorize(stamps.times)[0] * len(ids) + series if config.step else slots
            _refuse_conflicts(table, name, stamps, keys, values[:, at])
        if config.aggregate or config.step:
            order = np.flatnonzero(rows)[stamps.times[rows].argsort(kind="stable")]
            merged = pd.Series(values[order, at]).groupby(column_slots[order])
            result = merged.agg(config.aggregate or "mean")
            regular[result.index, at] = result.to_numpy()
        else:
            kept = slice(None) if rows.all() else rows
            regular[slots[kept], at] = values[kept, at]

    time = " + ".join(listed(config.time))
    notes = (f"{table.name}: {len(table.cells):,} rows; time: {time} ({stamps.format})",)
    dataset = Dataset(ids, bounds, times, regular, grid.step, targets, past, future, notes)
    return dataset, stamps.date_order


def _read_ids(table: Table, config: ReadConfig) -> tuple[np.ndarray, tuple[str, ...]]:
    if config.id is None:
        return np.zeros(len(table.cells), np.int64), ("",)
    column = table.cells[config.id]
    if column.isna().any():
        raise table.fault(column, column.isna(), "names no series. Fill it in, or delete the row.")
    codes, spellings = pd.factorize(column.astype("str"))
    merged, ids = pd.factorize(spellings.str.normalize("NFKC"), sort=True)
    return merged[codes], tuple(ids)


def _refuse_misspelt_ids(
    table: Table, ids: tuple[str, ...], series: np.ndarray, stamps: Stamps
) -> None:
    """Ids that differ only in case or a final stop, and never share a time, are probably one."""
    first_of: dict[str, int] = {}
    for at, name in enumerate(ids):
        other = first_of.setdefault(name.casefold().rstrip("."), at)
        require(
            other == at or stamps.times[series == at].isin(stamps.times[series == other]).any(),
            f"{table.name} has the series '{ids[other]}' and '{name}', which look like one. "
            "Spell them alike, or make them differ more.",
        )


def _read_stamps(table: Table, config: ReadConfig, series: np.ndarray) -> Stamps:
    if config.time == "none":
        return Stamps(pd.Index(pd.Series(series).groupby(series).cumcount()), "row numbers")
    stamps = read_times(table, listed(config.time), config)
    if not config.timezone:
        return stamps
    require(
        isinstance(stamps.times, pd.DatetimeIndex),
        "data.timezone needs a time column with dates. Leave it out, or set data.time.",
    )
    return stamps._replace(times=in_zone(pd.DatetimeIndex(stamps.times), series, config.timezone))


def _after_target(times: pd.Index, bin_starts: pd.Index, target: np.ndarray) -> np.ndarray:
    """Rows that follow their bin's only target stamp, and so belong to the next bin."""
    if getattr(bin_starts, "tz", None) is None:
        times = pd.DatetimeIndex(times).tz_localize(None)
    late = np.asarray(times > bin_starts)
    return late & ~late[~np.isnan(target)].any()


def _check_span(table: Table, stamps: Stamps, grid: Grid, series: np.ndarray, steps: int) -> None:
    """Refuses a grid that is too large, or that a few stray times stretch far beyond the rest."""
    rows = len(grid.places)
    if steps <= 1.5 * rows:
        return
    order = np.lexsort((grid.places, series))
    jumps = np.diff(grid.places[order]) * (np.diff(series[order]) == 0)
    at = int(jumps.argmax())
    own = np.flatnonzero(series[order] == series[order[at]])
    before, after = at - own[0] + 1, own[-1] - at
    is_stray = min(before, after) <= max(1, len(own) // 100) and jumps[at] > len(own) + 2 * (
        jumps.sum() - jumps[at]
    ) / len(jumps)
    if is_stray:
        row = order[at if before < after else at + 1]
        raise InputError(
            f"{table.name}, line {table.cells.index[row]}: the time {stamps.times[row]} lies "
            f"{jumps[at]:,} steps from the other rows. Correct it, or delete the row."
        )
    require(
        steps <= min(MAX_ROWS, max(100 * rows, 100_000)),
        f"At a step of {grid.step}, the {rows:,} rows of {table.name} would make {steps:,} steps, "
        f"mostly empty; the longest gap follows {stamps.times[order[at]]}. "
        "Correct the times, or set a longer data.step.",
    )


def _refuse_conflicts(
    table: Table, name: str, stamps: Stamps, keys: np.ndarray, values: np.ndarray
) -> None:
    if (keys[1:] > keys[:-1]).all():
        return
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    clash = np.flatnonzero((np.diff(keys[rows]) == 0) & (np.diff(values[rows]) != 0))
    if len(clash):
        a, b = rows[clash[0] : clash[0] + 2]
        raise InputError(
            f"{table.name}, lines {table.cells.index[a]} and {table.cells.index[b]}: the time "
            f"{stamps.times[a]} is repeated with different values of '{name}' ({values[a]:g} and "
            f"{values[b]:g}). For several series, set data.id; to combine the values, set "
            "data.aggregate=mean; for a clock change, set data.timezone."
        )
