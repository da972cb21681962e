"""Forecasts past the end of a series with a stored trial."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.data.categories import with_indicators
from rnn_jax.data.features import Scaled
from rnn_jax.data.problem import window_spec
from rnn_jax.errors import InputError, choices, require
from rnn_jax.evaluation import intervals
from rnn_jax.evaluation.log_mean import FACTORS
from rnn_jax.evaluation.predictions import prediction_rows, quantile_column
from rnn_jax.io.read import Expected, read_dataset
from rnn_jax.io.series import Dataset
from rnn_jax.io.step import Step
from rnn_jax.models.base import Baseline, Windows
from rnn_jax.store.arrays import stored_preprocessing
from rnn_jax.store.run import Run
from rnn_jax.store.trials import check_file_exists, stored_trial
from rnn_jax.stored_network import StoredNetwork, check_users_code

log = logging.getLogger(__name__)

_REPLAYED_WINDOWS = 256  # of each series, to adapt the quantiles


def forecast(
    run: Run, name: str, frame: pd.DataFrame | None = None, file: Mapping[str, Any] = {}
) -> tuple[pd.DataFrame, Dataset]:
    """The next `horizon` steps of each series in the data's units, and the series as read."""
    trial = stored_trial(name, run.config(name), file, to_train=False)
    check_users_code(run, name, trial)
    stored = run.scaler(name)
    config, categories = trial.data, stored.get("levels", {})
    step = Step(**{**stored["step"], "slots": tuple(stored["step"].get("slots", ()))})
    horizon = config.horizon or 1
    if frame is not None or "path" in file:
        config = replace(config, limit=None)
    else:
        require(
            config.name != "frame", "This run was trained on a frame. Give the data to continue."
        )
        check_file_exists(trial)
    dataset, _ = read_dataset(config, frame, Expected(step, categories))
    for note in dataset.notes[1:]:
        log.info("%s", note)
    require(
        dataset.step == step,
        f"The model was trained on steps of {step}, but this data has steps of {dataset.step}. "
        "Give data at the trained step, or resample finer data with data.step.",
    )
    places = {series: at for at, series in enumerate(stored["series"])}
    for unknown in sorted(set(dataset.ids) - set(places))[:1]:
        raise InputError(
            f"The model was not trained on series '{unknown}'. {choices(unknown, places)}"
        )
    own = [places[series] for series in dataset.ids]
    extended = _with_horizon(
        with_indicators(dataset, categories), horizon, stored.get("static", ())
    )
    preprocessing = stored_preprocessing(stored, config, own)
    arrays = preprocessing.arrays(extended)
    if features := trial.model.features(config):
        data = Scaled(
            preprocessing.scaled(extended),
            config,
            tuple(stored["periods"]),
            np.array(own),
            preprocessing.zeros,
        )
        fitted = {name: np.array(values) for name, values in stored["features"].items()}
        arrays = arrays._replace(features=features.by_step(fitted, data))

    levels = trial.model.levels
    ends = extended.bounds[1:] - horizon - 1
    to_end = ends[extended.series] - np.arange(len(extended.times))
    is_new = extended.clock >= np.array(stored["validated_until"])[own][extended.series]
    replayed = (to_end > 0) & (to_end < _REPLAYED_WINDOWS) & is_new & bool(levels)
    replayed &= extended.positions + 1 >= (config.history or 1)
    origins = np.flatnonzero((to_end == 0) | replayed).astype(np.int32)
    future = len(extended.future) if run.folder.format > 1 else 0  # see `flat_features`
    spec = window_spec(config, arrays, origins, future)._replace(features=features)
    weights = run.weights(name)
    if isinstance(trial.model, Baseline):
        scaled = trial.model.forecasts(weights, Windows(arrays, spec, origins))
    else:
        scaled = StoredNetwork(run, name, trial, spec, weights, len(origins)).predict(
            arrays, origins
        )
    if levels:
        scaled[:, 1:] = intervals.adapt(scaled, levels, weights, arrays, spec, origins)

    rows = prediction_rows(extended, ends, horizon).drop(columns="actual")
    last = scaled[np.isin(origins, ends)]
    windows = arrays, ends, np.arange(len(ends))
    factors = weights[FACTORS][own] if FACTORS in weights else None
    rows["forecast"] = preprocessing.unscale(last[:, 0], *windows, factors).ravel()
    for at, level in enumerate(levels, 1):
        quantiles = preprocessing.unscale(last[:, at], *windows).ravel()
        rows[quantile_column(level)] = trial.constrain(quantiles)
    require(
        np.isfinite(rows["forecast"]).all(),
        "The forecast is not finite: the data is far from what was trained on. Check its units.",
    )
    return rows, dataset


def _with_horizon(dataset: Dataset, horizon: int, static: Collection[str]) -> Dataset:
    """Each series up to its origin, followed by exactly `horizon` steps to forecast.

    The origin is the last row or, with future covariates, the last row that has a target. Static
    ones need no rows ahead.
    """
    times, values = [], []
    variables = len(dataset.targets + dataset.past)
    is_needed = np.array([name not in static for name in dataset.future], bool)
    for series, start, end in zip(dataset.ids, dataset.bounds, dataset.bounds[1:], strict=False):
        own_times, own = dataset.times[start:end], dataset.values[start:end]
        seen = np.flatnonzero(~np.isnan(own[:, : len(dataset.targets)]).all(axis=1))
        where = f" of series '{series}'" if series else ""
        require(len(seen), f"Every target{where} is missing. Give rows with values.")
        stop = (seen[-1] + 1 if dataset.future else len(own)) + horizon
        if (more := stop - len(own)) > 0:
            own_times = own_times.append(dataset.step.following(own_times, more))
        own = np.vstack([own, np.full((max(more, 0), own.shape[1]), np.nan)])[:stop]
        for lacking in np.flatnonzero(np.isnan(own[-horizon:, variables:]).any(axis=0) & is_needed):
            raise InputError(
                f"The future covariate '{dataset.future[lacking]}'{where} is not known for all "
                f"{horizon} steps after {own_times[seen[-1]]}. Add those rows, with the target "
                "left empty."
            )
        own[-horizon:, :variables] = np.nan
        times.append(own_times[:stop])
        values.append(own)
    for at, column in enumerate(dataset.past, len(dataset.targets)):
        require(
            not np.isnan(dataset.values[:, at]).all(),
            f"The covariate '{column}' is empty. Fill it in.",
        )
    bounds = np.cumsum([0, *map(len, values)])
    return replace(
        dataset, bounds=bounds, times=times[0].append(times[1:]), values=np.vstack(values)
    )
