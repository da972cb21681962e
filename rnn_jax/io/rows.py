"""Which series and time each row of a long table belongs to."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import require
from rnn_jax.io.clock import in_zone
from rnn_jax.io.dates import Stamps
from rnn_jax.io.table import Table
from rnn_jax.io.times import read_times


class Rows(NamedTuple):
    table: Table
    series: np.ndarray
    ids: tuple[str, ...]
    stamps: Stamps

    def keep(self, rows: np.ndarray) -> "Rows":
        """Only these rows, and only the series that still have any."""
        kept, series = np.unique(self.series[rows], return_inverse=True)
        wall_clock = self.stamps.wall_clock
        stamps = self.stamps._replace(
            times=self.stamps.times[rows],
            wall_clock=None if wall_clock is None else wall_clock[rows],
        )
        table = self.table.with_cells(self.table.cells[rows])
        return Rows(table, series, tuple(self.ids[at] for at in kept), stamps)


def long_rows(table: Table, config: ReadConfig) -> Rows:
    series, ids = read_ids(table, listed(config.id))
    if config.time == "none":
        stamps = Stamps(pd.Index(pd.Series(series).groupby(series).cumcount()), "row numbers")
    else:
        stamps = read_times(table, listed(config.time), config)
    rows = Rows(table, series, ids, in_configured_zone(stamps, series, config))
    _refuse_misspelt_ids(rows)
    return rows


def read_ids(
    table: Table, names: tuple[str, ...], sort: bool = True
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Several columns are joined by slashes, and some of them may be empty."""
    if not names:
        return np.zeros(len(table.cells), np.int64), ("",)
    columns = table.cells[list(names)]
    if (is_blank := columns.isna().all(axis=1)).any():
        problem = "names no series. Fill it in, add a column to data.id, or delete the row."
        raise table.fault(columns[names[0]], is_blank, problem)
    codes = columns.groupby(list(names), sort=False, dropna=False).ngroup().to_numpy()
    firsts = columns.iloc[np.unique(codes, return_index=True)[1]].astype("str")
    parts = [firsts[name].str.normalize("NFKC").fillna("") for name in names]
    joined = pd.Series(["/".join(filter(None, own)) for own in zip(*parts, strict=True)])
    merged, ids = pd.factorize(joined, sort=sort)
    require(
        len(ids) == len(set(zip(*parts, strict=True))),
        f"Two series of {table.name} would get one name from data.id={list(names)}. Rename one.",
    )
    return merged[codes], tuple(ids)


def in_configured_zone(stamps: Stamps, series: np.ndarray, config: ReadConfig) -> Stamps:
    if not config.timezone:
        return stamps
    require(
        isinstance(stamps.times, pd.DatetimeIndex),
        "data.timezone needs a time column with dates. Leave it out, or set data.time.",
    )
    times = in_zone(pd.DatetimeIndex(stamps.times), series, config.timezone)
    return stamps._replace(times=times, wall_clock=None)


def _refuse_misspelt_ids(rows: Rows) -> None:
    """Ids that differ only in case or a final stop, and never share a time, are probably one."""
    first_of: dict[str, int] = {}
    times = rows.stamps.times
    for at, name in enumerate(rows.ids):
        other = first_of.setdefault(name.casefold().rstrip("."), at)
        require(
            other == at or times[rows.series == at].isin(times[rows.series == other]).any(),
            f"{rows.table.name} has the series '{rows.ids[other]}' and '{name}', which look like "
            "one. Spell them alike, or make them differ more.",
        )
