"""Extends each series by the steps that are to be forecast."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from rnn_jax.errors import InputError, require
from rnn_jax.io.series import Dataset

_TELLING_STAMPS = 24  # show on which day of the month a series is stamped


def last_observed(dataset: Dataset) -> np.ndarray:
    """Each series' last step with a target."""
    seen = ~np.isnan(dataset.values[:, : len(dataset.targets)]).all(axis=1)
    last = np.maximum.reduceat(np.where(seen, np.arange(len(seen)), -1), dataset.bounds[:-1])
    for at in np.flatnonzero(last < 0)[:1].tolist():
        raise InputError(f"Every target{_of(dataset, at)} is missing. Give rows with values.")
    return last


def with_horizon(dataset: Dataset, horizon: int, static: Collection[str]) -> Dataset:
    """Each series up to its origin, followed by exactly `horizon` steps to forecast.

    The origin is the last row or, with future covariates, the last row that has a target. Static
    ones need no rows ahead.
    """
    starts, ends, seen = dataset.bounds[:-1], dataset.bounds[1:], last_observed(dataset)
    stops = (seen + 1 if dataset.future else ends) + horizon
    bounds = np.r_[0, np.cumsum(stops - starts)]
    series = np.repeat(np.arange(len(starts)), stops - starts)
    rows = np.arange(bounds[-1]) + (starts - bounds[:-1])[series]
    is_added = rows >= ends[series]
    following, firsts = _following_times(dataset, np.maximum(stops - ends, 0))
    rows[is_added] += (len(dataset.times) + firsts - ends)[series[is_added]]
    values = dataset.values[np.where(is_added, 0, rows)]
    values[is_added] = np.nan

    variables = len(dataset.targets + dataset.past)
    ahead = bounds[1:, None] - np.arange(1, horizon + 1)
    is_needed = np.array([name not in static for name in dataset.future], bool)
    is_lacking = np.isnan(values[ahead, variables:]).any(axis=1) & is_needed
    for at, column in np.argwhere(is_lacking)[:1].tolist():
        raise InputError(
            f"The future covariate '{dataset.future[column]}'{_of(dataset, at)} is not known for "
            f"all {horizon} steps after {dataset.times[seen[at]]}. Add those rows, with the target "
            "left empty."
        )
    values[ahead, :variables] = np.nan
    for at, name in enumerate(dataset.past, len(dataset.targets)):
        require(
            not np.isnan(dataset.values[:, at]).all(),
            f"The covariate '{name}' is empty. Fill it in.",
        )
    return replace(
        dataset, bounds=bounds, times=dataset.times.append(following)[rows], values=values
    )


def _following_times(dataset: Dataset, counts: np.ndarray) -> tuple[list[pd.Index], np.ndarray]:
    """Runs of later times, and where each series' run starts. Series that end alike share one."""
    ends = dataset.bounds[1:]
    shown = np.minimum(dataset.lengths, _TELLING_STAMPS if dataset.step.kind == "months" else 1)
    endings = np.column_stack([dataset.ticks[ends - 1], shown, counts])
    _, examples, kinds = np.unique(endings, axis=0, return_index=True, return_inverse=True)
    runs = [
        dataset.step.following(dataset.times[ends[at] - shown[at] : ends[at]], counts[at])
        for at in examples
        if counts[at]
    ]
    return runs, np.r_[0, np.cumsum(counts[examples])][kinds.ravel()]


def _of(dataset: Dataset, at: int) -> str:
    return f" of series '{dataset.ids[at]}'" if dataset.ids[at] else ""
