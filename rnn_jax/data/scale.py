"""Scalers and error units for each series and column, from the training part alone."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from pandas.api.typing import DataFrameGroupBy

from rnn_jax.errors import require
from rnn_jax.io.series import Dataset

FAR = 10  # training spreads. A series that moves so far has outgrown its training part's scale.
_ENOUGH_VALUES = 30


class Scaler(NamedTuple):
    """scaled = (value - centre) / spread. `mean` is the scaled training mean."""

    centre: Float[np.ndarray, "series columns"]
    spread: Float[np.ndarray, "series columns"]
    mean: Float[np.ndarray, "series columns"]


class Units(NamedTuple):
    """What errors are divided by, or NaN where the training part gives no such unit."""

    mean: Float[np.ndarray, "series targets"]
    deviation: Float[np.ndarray, "series targets"]
    naive_error: Float[np.ndarray, "series targets"]  # MASE's


def fit_scaler(
    dataset: Dataset,
    values: np.ndarray,
    training: np.ndarray,
    kind: str,
    indicators: Collection[str] = (),
) -> tuple[Scaler, Bool[np.ndarray, "series variables"]]:
    """The scaler, and the variables that it leaves as they are, for `local_scale` to scale."""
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
    mean = np.nan_to_num((mean - centre) / spread)

    targets, variables = len(dataset.targets), len(dataset.targets + dataset.past)
    unscaled = _has_few_values(groups)
    unscaled[:, :targets] |= (high == low)[:, :targets]
    unscaled[:, variables:] = False
    identity = Scaler(*np.array([0.0, 1.0, 0.0]))
    fitted = zip(identity, (centre, spread, mean), strict=True)
    scaler = Scaler(*(np.where(unscaled, *pair) for pair in fitted))

    # Within its own series, a static covariate would be scaled to 0. So all series share a scale.
    for at, name in enumerate(dataset.columns[targets:], targets):
        is_static = len(dataset.ids) > 1 and not (high[:, at] > low[:, at]).any()
        if name in indicators or is_static:
            middle, width = (0.0, 1.0) if name in indicators else _across_series(low[:, at], kind)
            scaler.centre[:, at], scaler.spread[:, at], unscaled[:, at] = middle, width, False
            scaler.mean[:, at] = np.nan_to_num((groups[at].mean().to_numpy() - middle) / width)
    return scaler, unscaled[:, :variables]


def _across_series(values: Float[np.ndarray, " series"], kind: str) -> tuple[float, float]:
    """The centre and spread of a static covariate."""
    low, high = np.nanmin(values), np.nanmax(values)
    if low == high:
        return low, 1.0
    return (low, high - low) if kind == "minmax" else (np.nanmean(values), np.nanstd(values))


def fit_units(dataset: Dataset, training: np.ndarray, period: int) -> Units:
    targets = dataset.values[:, : len(dataset.targets)]
    errors = np.full_like(targets, np.nan)
    errors[period:] = abs(targets[period:] - targets[:-period])
    errors[dataset.positions < period] = np.nan
    groups = _by_series(dataset, targets, training)
    has_scale = (groups.max() > groups.min()).to_numpy() & ~_has_few_values(groups)
    deviation = np.where(has_scale, groups.std(0), np.nan)
    naive_error = _by_series(dataset, errors, training).mean().to_numpy()
    naive_error = np.where(naive_error > 1e-9 * deviation, naive_error, np.nan)  # or it is rounding
    return Units(groups.mean().to_numpy(), deviation, naive_error)


def measurable(
    dataset: Dataset, units: Units, steps: Bool[np.ndarray, "steps targets"]
) -> Bool[np.ndarray, "series targets"]:
    """The series whose errors at these steps can be measured in their training part's units.

    One that lies `FAR` times as many deviations from its training mean as the others do had next
    to no spread in training, and its errors would swamp theirs. No forecast has a say in this.
    """
    at = np.flatnonzero(steps.any(axis=1))
    series, values = dataset.series[at], dataset.values[at, : len(dataset.targets)]
    squares = np.where(steps[at], (values - units.mean[series]) / units.deviation[series], np.nan)
    means = pd.DataFrame(squares**2).groupby(series).mean().reindex(range(len(dataset.ids)))
    distance = np.sqrt(means.to_numpy())
    known = distance[~np.isnan(distance)]
    usual = np.quantile(known, 0.25, method="lower") if len(known) else 0
    return distance <= FAR * max(usual, 1)


def _by_series(dataset: Dataset, values: np.ndarray, training: np.ndarray) -> DataFrameGroupBy:
    return pd.DataFrame(np.where(training[:, None], values, np.nan)).groupby(dataset.series)


def _has_few_values(groups: DataFrameGroupBy) -> Bool[np.ndarray, "series columns"]:
    """Too few to tell a spread from, in a panel where most series have many more."""
    counts = groups.count()
    return (counts < np.fmin(_ENOUGH_VALUES, counts[counts > 0].median() / 4)).to_numpy(copy=True)


def _or_typical(spread: np.ndarray) -> np.ndarray:
    """A covariate that is constant in one series borrows the others' median spread, or else 1."""
    frame = pd.DataFrame(spread)
    return frame.fillna(frame.median()).fillna(1.0).to_numpy()
