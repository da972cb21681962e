"""The wide layout of the M competitions: a series in each row, its id first, and no times."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from rnn_jax.io.columns import Config
from rnn_jax.io.grid import Step
from rnn_jax.io.numbers import read_numbers
from rnn_jax.io.series import Dataset
from rnn_jax.io.sources import fetch, locate
from rnn_jax.io.table import read_table


def read_wide(config: Config) -> tuple[Dataset, Config]:
    """Empty cells at the end of a row are padding. A second file may continue the series."""
    more = config.source and not config.path and config.source.continued_in
    paths = [locate(config), *([fetch(more)] if more else [])]
    pieces = defaultdict(list)
    for table in map(read_table, paths):
        names, *columns = table.cells.columns
        rows = np.column_stack([read_numbers(table, column, config) for column in columns])
        for name, row in zip(table.cells[names], rows, strict=True):
            pieces[str(name)].append(row[: np.flatnonzero(~np.isnan(row)).max(initial=0) + 1])
    series = [np.concatenate(parts) for parts in pieces.values()]
    dataset = Dataset(
        tuple(pieces),
        np.cumsum([0, *map(len, series)]),
        pd.Index(np.concatenate([np.arange(len(values)) for values in series])),
        np.concatenate(series)[:, None],
        Step("count"),
        ("value",),
        notes=(f"{paths[0].name}: a series in each row",),
    )
    return dataset, replace(config, time="none", target="value")
