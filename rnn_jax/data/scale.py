"""Scalers and error units for each series and column, from the training part alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api.typing import DataFrameGroupBy

from rnn_jax.data.series import Dataset
from rnn_jax.errors import require


class Scaler(NamedTuple):
    """scaled = (value - centre) / spread. `mean` is the scaled training mean."""

    centre: Float[np.ndarray, "series columns"]
    spread: Float[np.ndarray, "series columns"]
    mean: Float[np.ndarray, "series columns"]


class Units(NamedTuple):
    """What errors are divided by: the standard deviation, and MASE's seasonal naive error."""

    deviation: Float[np.ndarray, "series targets"]
    naive_error: Float[np.ndarray, "series targets"]


def fit_scaler(dataset: Dataset, values: np.ndarray, training: np.ndarray, kind: str) -> Scaler:
    groups = _by_series(dataset, values, training)
    low, high, mean = groups.min().to_numpy(), groups.max().to_numpy(), groups.mean().to_numpy()
    for at, name in enumerate(dataset.columns):
        require(
            not np.isnan(low[:, at]).all(),
            f"Column '{name}' has no values in the training part. "
            "Name another column, or change data.split.",
        )
        require(
            at >= len(dataset.targets) or (high[:, at] > low[:, at]).any(),
            f"Column '{name}' is constant ({np.nanmax(low[:, at]):g}) in the training part, so "
            "there is nothing to learn. Set data.target to another column, or change data.split.",
        )
    centre, spread = (low, high - low) if kind == "minmax" else (mean, groups.std(0).to_numpy())
    spread = _or_typical(np.where(high > low, spread, np.nan))
    centre = np.where(np.isnan(centre), np.nanmedian(centre, axis=0), centre)
    return Scaler(centre, spread, np.nan_to_num((mean - centre) / spread))


def fit_units(dataset: Dataset, training: np.ndarray, period: int) -> Units:
    targets = dataset.values[:, : len(dataset.targets)]
    errors = np.full_like(targets, np.nan)
    errors[period:] = np.abs(targets[period:] - targets[:-period])
    errors[dataset.positions < period] = np.nan
    groups = _by_series(dataset, targets, training)
    deviation = _or_typical(groups.std(0).where(groups.max() > groups.min()).to_numpy())
    naive_error = _by_series(dataset, errors, training).mean().to_numpy()
    return Units(deviation, np.where(naive_error > 0, naive_error, np.nan))


def _by_series(dataset: Dataset, values: np.ndarray, training: np.ndarray) -> DataFrameGroupBy:
    return pd.DataFrame(np.where(training[:, None], values, np.nan)).groupby(dataset.series)


def _or_typical(spread: np.ndarray) -> np.ndarray:
    """A constant series in a panel borrows the others' median spread; a constant column gets 1."""
    frame = pd.DataFrame(spread)
    return frame.fillna(frame.median()).fillna(1.0).to_numpy()
