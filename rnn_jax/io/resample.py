"""Puts rows of values on a regular grid: as they are, or merged into bins."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import listing, require
from rnn_jax.io.bins import NEARLY_WHOLE, in_unfinished_bin, is_event_log, shares_read
from rnn_jax.io.grid import Grid, bin_grid, find_grid, unbroken_step, without_closed_times
from rnn_jax.io.placing import Placing, place, refuse_conflicts
from rnn_jax.io.rows import Rows
from rnn_jax.io.step import Step


class Columns(NamedTuple):
    """Targets, then past and future covariates."""

    names: tuple[str, ...]
    values: Float[np.ndarray, "rows columns"]
    targets: int
    is_label: np.ndarray  # a category, or a fact about a whole series: never summed or averaged

    @property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values[:, : self.targets]).all(axis=1)


class Regular(NamedTuple):
    ids: tuple[str, ...]
    step: Step
    bounds: np.ndarray
    times: pd.Index
    values: Float[np.ndarray, "steps columns"]


def with_empty_bins(rows: Rows, config: ReadConfig) -> str | None:
    """data.empty_bins, which only sums have, as it is set or as the rows suggest."""
    if config.aggregate != "sum" or config.empty_bins:
        return config.empty_bins
    is_log = is_event_log(rows, Step.parse(config.step) if config.step else None)
    rows.table.notes.append(
        "The rows look like events, so a step without any sums to 0 (data.empty_bins=zero)."
        if is_log
        else "The rows look like a meter's, so absent ones are missing (data.empty_bins=missing)."
    )
    return "zero" if is_log else "missing"


def regular(rows: Rows, columns: Columns, config: ReadConfig, expected: Step | None) -> Regular:
    is_log = config.aggregate == "sum" and config.empty_bins == "zero"
    if config.step:
        rows, columns = _whole_bins(*without_empty_series(rows, columns), config)
    rows, columns = without_empty_series(rows, columns)
    step = None if config.step or len(rows.ids) > 1 else unbroken_step(rows.stamps.times)
    if step and expected in (None, step):  # as most large files are: the rows are the steps
        bounds = np.array([0, len(rows.series)])
        return Regular(rows.ids, step, bounds, rows.stamps.times, columns.values)
    if config.step:
        grid = bin_grid(rows.stamps, Step.parse(config.step))
    else:
        if rows.stamps.times.min() == rows.stamps.times.max():  # too coarse a time, rather than one
            refuse_conflicts(rows, columns.names[0], rows.series, columns.values[:, 0], config)
        grid = find_grid(rows.stamps, rows.series, expected)
    until = int(grid.places[columns.observed].max()) if is_log and grid.ticks is None else None
    placing = place(rows, grid, until)
    values = np.full((len(placing.times), len(columns.names)), np.nan)
    for at in range(len(columns.names)):
        _fill(values[:, at], rows, columns, at, placing, config)

    summed = ~columns.is_label
    if is_log:
        is_empty = np.bincount(placing.slots, minlength=len(values)) == 0
        is_empty &= placing.times <= placing.times[placing.slots[columns.observed]].max()
        values[np.ix_(is_empty, summed)] = 0
    elif config.step:
        if config.aggregate == "sum" and not is_event_log(rows, grid.step):
            readings = columns.values[:, summed]
            values[:, summed] = _whole_sums(rows, grid, placing, readings, values[:, summed])
        open_grid = without_closed_times(grid, rows.stamps, rows.series, expected)
        if open_grid is not grid:
            grid, binned, placing = open_grid, values[placing.slots], place(rows, open_grid)
            values = np.full((len(placing.times), len(columns.names)), np.nan)
            values[placing.slots] = binned
    return Regular(rows.ids, grid.step, placing.bounds, placing.times, values)


def without_empty_series(rows: Rows, columns: Columns) -> tuple[Rows, Columns]:
    has_values = np.zeros(len(rows.ids), bool)
    has_values[rows.series if (seen := columns.observed).all() else rows.series[seen]] = True
    if has_values.all():
        return rows, columns
    require(
        has_values.any(),
        f"Every value of '{columns.names[0]}' in {rows.table.name} is missing. "
        "Set data.target to another column, or give rows with values.",
    )
    empty = [name for name, has in zip(rows.ids, has_values, strict=True) if not has]
    rows.table.notes.append(f"Skipped {len(empty):,} series without any value: {listing(empty)}.")
    return keep(rows, columns, has_values[rows.series])


def keep(rows: Rows, columns: Columns, kept: np.ndarray) -> tuple[Rows, Columns]:
    if kept.all():
        return rows, columns
    return rows.keep(kept), columns._replace(values=columns.values[kept])


def _whole_bins(rows: Rows, columns: Columns, config: ReadConfig) -> tuple[Rows, Columns]:
    """Without the targets of an unfinished first or last bin."""
    grid, is_sum = bin_grid(rows.stamps, Step.parse(str(config.step))), config.aggregate == "sum"
    is_log = (is_sum and config.empty_bins == "zero") or is_event_log(rows, grid.step)
    first, last = in_unfinished_bin(rows, grid, columns.observed, is_log, is_sum)
    for which, is_in in (("first", first), ("last", last)):
        if is_in.any():
            start = grid.times(grid.places[is_in][:1], rows.series[is_in][:1])[0]
            rows.table.notes.append(f"Dropped an unfinished {which} bin, from {start}.")
    values = columns.values.copy()
    values[first | last, : columns.targets] = np.nan
    columns = columns._replace(values=values)
    require(
        columns.observed.any(),
        f"{rows.table.name} covers no whole step of {grid.step}. Set a shorter data.step.",
    )
    return keep(rows, columns, ~(first | (last & (not config.future))))


def _fill(
    steps: np.ndarray, rows: Rows, columns: Columns, at: int, placing: Placing, config: ReadConfig
) -> None:
    name, values, times = columns.names[at], columns.values[:, at], rows.stamps.times
    seen, slots = ~np.isnan(values), placing.slots
    if config.step and name in listed(config.past) and not columns.is_label[at]:
        slots = slots + _after_target(rows, placing.times[slots], columns.values[:, 0])
        seen &= slots < placing.bounds[rows.series + 1]
    if not config.aggregate:
        keys = pd.factorize(times)[0] * len(rows.ids) + rows.series if config.step else slots
        refuse_conflicts(rows, name, keys, values, config)
    if config.aggregate or config.step:
        order = np.flatnonzero(seen)[times[seen].argsort(kind="stable")]
        how = "first" if columns.is_label[at] else config.aggregate or "mean"
        merged = pd.Series(values[order]).groupby(slots[order]).agg(how)
        steps[merged.index] = merged.to_numpy()
    else:
        kept = slice(None) if seen.all() else seen
        steps[slots[kept]] = values[kept]


def _after_target(rows: Rows, bin_starts: pd.Index, target: np.ndarray) -> np.ndarray:
    """Rows that follow their bin's only target stamp, and so belong to the next bin."""
    times = rows.stamps.local if getattr(bin_starts, "tz", None) is None else rows.stamps.times
    late = np.asarray(times > bin_starts)
    return late & ~late[~np.isnan(target)].any()


def _whole_sums(
    rows: Rows, grid: Grid, placing: Placing, readings: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """A sum that lacks a few readings is scaled up for them. One that lacks more is missing."""
    shares = np.broadcast_to(shares_read(rows, grid, placing, readings), sums.shape)
    if count := np.count_nonzero((shares[:, 0] > 0) & (shares[:, 0] < 1)):
        rows.table.notes.append(
            f"{count:,} bins lack some readings. Those with at least {NEARLY_WHOLE:.0%} are "
            "scaled up, and the others are missing."
        )
    return sums / np.where(shares >= NEARLY_WHOLE, shares, np.nan)
