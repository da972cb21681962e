"""From a file or a frame to regular series."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.io.columns import assign_roles
from rnn_jax.io.covariates import is_static, read_category, refuse_own_future
from rnn_jax.io.files import read_table
from rnn_jax.io.numbers import holds_text, read_numbers
from rnn_jax.io.resample import Columns, keep, regular, with_empty_bins, without_empty_series
from rnn_jax.io.rows import Rows, long_rows
from rnn_jax.io.series import Dataset
from rnn_jax.io.sources import fetch, locate
from rnn_jax.io.step import Step
from rnn_jax.io.table import Table, table_from_frame
from rnn_jax.io.wide import wide_rows


class Expected(NamedTuple):
    """What an earlier file of the same series has shown, and a short one may not."""

    step: Step
    categories: Collection[str] = ()


def read_dataset[Config: ReadConfig](
    config: Config, frame: pd.DataFrame | None = None, expected: Expected | None = None
) -> tuple[Dataset, Config]:
    """The series, and the config with its columns filled in. A frame stands in for the file."""
    table = (
        read_table(locate(config), config)
        if frame is None
        else table_from_frame(frame, "the frame")
    )
    dataset, found = _read(table, config, expected)
    if frame is None and not config.path and config.source and config.source.continued_in:
        more = read_table(fetch(config.source.continued_in), config)
        dataset = dataset.followed_by(_read(more, config, expected)[0])
    if config.past == "*":
        refuse_own_future(dataset)
    if config.limit:
        dataset = dataset.keep(dataset.positions < config.limit)
    if config.changes:
        values, count = dataset.values.copy(), len(dataset.targets)
        values[1:, :count] = np.diff(values[:, :count], axis=0)
        dataset = replace(dataset, values=values).keep(dataset.positions > 0)
    return dataset, found


def _read[Config: ReadConfig](
    table: Table, config: Config, expected: Expected | None
) -> tuple[Dataset, Config]:
    if config.layout == "wide":
        rows, config = wide_rows(table, config)
    else:
        config = assign_roles(table, config)
        rows = long_rows(table, config)
    columns, levels = _read_columns(rows, config, expected)
    if config.layout == "wide":
        rows, columns = _without_padding(*without_empty_series(rows, columns))
    config = replace(
        config,
        date_order=config.date_order or rows.stamps.date_order,  # type: ignore[arg-type]
        empty_bins=with_empty_bins(rows, config),  # type: ignore[arg-type]
    )
    ids, step, bounds, times, values = regular(rows, columns, config, expected and expected.step)
    time = " + ".join(name for name in listed(config.time) if name != "none")
    time = f"{time} ({rows.stamps.format})" if time else rows.stamps.format
    notes = (f"{table.name}: {len(table.cells):,} rows; time: {time}", *dict.fromkeys(table.notes))
    roles = map(listed, (config.target, config.past, config.future))
    return Dataset(ids, bounds, times, values, step, *roles, notes, levels), config  # type: ignore[call-arg, arg-type]


def _read_columns(
    rows: Rows, config: ReadConfig, expected: Expected | None
) -> tuple[Columns, dict[str, tuple[str, ...]]]:
    """The values, and the levels of the covariates that are categories."""
    table, targets = rows.table, listed(config.target)
    values = [read_numbers(table, name, config) for name in targets]
    covariates, levels, is_label = (
        listed(config.past) + listed(config.future),
        {},
        [False] * len(targets),
    )
    for name in covariates:
        if name in expected.categories if expected else holds_text(table.cells[name], config):
            codes, levels[name] = read_category(table, name)
            values.append(codes)
        else:
            values.append(read_numbers(table, name, config))
        is_label.append(
            name in levels or (len(rows.ids) > 1 and is_static(rows.series, values[-1]))
        )
    return Columns(
        targets + covariates, np.column_stack(values), len(targets), np.array(is_label)
    ), levels


def _without_padding(rows: Rows, columns: Columns) -> tuple[Rows, Columns]:
    """A wide table has a cell for every series and time, even before and after a series."""
    times = pd.Series(rows.stamps.times)
    seen = times.where(columns.observed).groupby(rows.series)
    kept = times <= seen.transform("max")
    if isinstance(rows.stamps.times, pd.DatetimeIndex):
        kept &= times >= seen.transform("min")
    return keep(rows, columns, kept.to_numpy())
