"""Reads categories as codes, and keeps the target's own future out of `data.past=*`."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from rnn_jax.errors import InputError, require
from rnn_jax.io.cells import fold
from rnn_jax.io.series import Dataset
from rnn_jax.io.table import Table

NO_LEVEL = -1

_MOST_SHIFT, _COMPARED = 1000, 500


def read_category(table: Table, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Codes and levels. An empty cell is none of the levels, as on a day that is no holiday."""
    codes, spellings = pd.factorize(table.cells[name].astype("str"))
    merged, levels = pd.factorize(
        pd.Index([fold(text).rstrip(".") for text in spellings]), sort=True
    )
    require(
        len(levels) <= max(50, len(codes) // 2),
        f"Column '{name}' of {table.name} is neither numbers nor a category: it has "
        f"{len(levels):,} different texts. Leave it out of the covariates.",
    )
    return np.append(merged, NO_LEVEL)[codes].astype(float), tuple(levels)


def is_static(series: np.ndarray, values: np.ndarray) -> bool:
    """Is it constant within each series?"""
    groups = pd.Series(values).groupby(series)
    return not (groups.max() > groups.min()).any()


def refuse_own_future(dataset: Dataset) -> None:
    """A column that moves exactly as a target does some steps later would give the answer away."""
    longest = int(dataset.lengths.argmax())
    values = dataset.values[dataset.series == longest]
    changes = values[1:] - values[:-1]
    most = min(_MOST_SHIFT, len(changes) // 2)
    for target, name in enumerate(dataset.targets):
        padded = np.pad(changes[:, target], most, constant_values=np.nan)
        around = sliding_window_view(padded, 2 * most + 1)
        for at, column in enumerate(dataset.past, len(dataset.targets)):
            moves = np.flatnonzero(np.abs(changes[:, at]) > 0)
            moves = moves[:: len(moves) // _COMPARED + 1]
            is_copy = _are_proportional(changes[moves, at, None], around[moves])
            if is_copy[most + 1 :].any() and not is_copy[: most + 1].any():
                others = ",".join(other for other in dataset.past if other != column)
                raise InputError(
                    f"data.past=*: column '{column}' is '{name}' {is_copy.argmax() - most} steps "
                    "ahead, so it would give the forecast away. Name the covariates without it: "
                    f"data.past=[{others}]."
                )


def _are_proportional(column: np.ndarray, shifted: np.ndarray) -> np.ndarray:
    both = ~np.isnan(shifted)
    x, y = column * both, np.nan_to_num(shifted)
    agree = (x * y).sum(axis=0) ** 2 > 0.9999 * (x * x).sum(axis=0) * (y * y).sum(axis=0)
    return agree & (both.sum(axis=0) >= 10) & (len(np.unique(column)) > 1)
