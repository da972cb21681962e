"""Forecasts past the end of a series with a stored trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import traverse_util

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.grid import Step
from rnn_jax.data.problem import window_shape
from rnn_jax.data.read import read_dataset
from rnn_jax.data.series import Dataset
from rnn_jax.data.windows import Shape, Steps, gather
from rnn_jax.errors import InputError, choices, require
from rnn_jax.evaluation import intervals
from rnn_jax.evaluation.ensemble import SHARES, blend
from rnn_jax.evaluation.predictions import prediction_rows, quantile_column
from rnn_jax.models.registry import build_baseline, build_network
from rnn_jax.store.arrays import Arrays, stored_preprocessing
from rnn_jax.store.files import read_json
from rnn_jax.store.run import Run
from rnn_jax.store.trials import stored_trial
from rnn_jax.training.compiler import QUICK_TO_COMPILE, numerics
from rnn_jax.training.forward import Forecaster, padded_chunks
from rnn_jax.training.layout import Layout
from rnn_jax.training.placement import usable_devices

_REPLAYED_WINDOWS = 256  # of each series, to adapt the quantiles
_CHUNK = 64


def forecast(
    run: Run, name: str, frame: pd.DataFrame | None = None, file: Mapping[str, Any] = {}
) -> tuple[pd.DataFrame, Dataset]:
    """The next `horizon` steps of each series in the data's units, and the series as read."""
    trial = stored_trial(run, name, file)
    stored = read_json(run.scored(name) / "scaler.json")
    config, step = trial.data, Step(**stored["step"])
    horizon = config.horizon or 1
    if frame is not None or "path" in file:
        config = replace(config, limit=None)
    else:
        require(
            config.name != "frame", "This run was trained on a frame. Give the data to continue."
        )
    dataset, _ = read_dataset(config, frame, step)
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
    extended = _with_horizon(dataset, horizon)
    preprocessing = stored_preprocessing(stored, config, own)
    steps = preprocessing.steps(extended)

    levels = getattr(trial.model, "quantiles", ())
    ends = extended.bounds[1:] - horizon - 1
    to_end = ends[extended.series] - np.arange(len(extended.times))
    is_new = extended.clock >= np.array(stored["validated_until"])[own][extended.series]
    replayed = (to_end > 0) & (to_end < _REPLAYED_WINDOWS) & is_new & bool(levels)
    replayed &= extended.positions + 1 >= (config.history or 1)
    origins = np.flatnonzero((to_end == 0) | replayed).astype(np.int32)
    shape, weights = window_shape(config, steps, origins), run.weights(name)
    scaled = predict(trial, weights, steps, shape, origins)
    if levels:
        scaled[:, 1:] = intervals.adapt(scaled, levels, weights, steps, shape, origins)

    rows = prediction_rows(extended, ends, horizon).drop(columns="actual")
    last = scaled[np.isin(origins, ends)]
    for head, column in enumerate(["forecast", *map(quantile_column, levels)]):
        rows[column] = preprocessing.unscale(last[:, head], np.arange(len(ends))).ravel()
    require(
        np.isfinite(rows["forecast"]).all(),
        "The forecast is not finite: the data is far from what was trained on. Check its units.",
    )
    return rows, dataset


def predict(
    trial: Trial, weights: Arrays, steps: Steps, shape: Shape, origins: np.ndarray
) -> np.ndarray:
    """Scaled forecasts of shape (windows, heads, horizon, targets) from stored weights."""
    if not isinstance(trial.model, NetworkConfig):
        return build_baseline(trial).predict(weights, steps, shape, origins)[:, None]
    own = {k: w for k, w in weights.items() if k != SHARES and not k.startswith("calibration/")}
    layout = Layout(traverse_util.unflatten_dict(own, sep="/"))
    params = np.concatenate([own[name].ravel() for name in layout.shapes])
    params = jax.device_put(params, usable_devices()[0])
    network = build_network(trial.model, shape)
    forecaster = Forecaster(network, layout, shape, trial.model.quantiles or ())
    # Windows are gathered here, so that the compile cache also serves a file of another length.
    forward = jax.jit(
        lambda *arguments: forecaster.on_windows(*arguments)[0],
        compiler_options=QUICK_TO_COMPILE if len(origins) <= _REPLAYED_WINDOWS else None,
    )
    chunks = []
    with numerics():
        for some, padded in padded_chunks(origins, 1 if len(origins) == 1 else _CHUNK):
            forecasts = np.asarray(forward(params, gather(steps, shape, padded), steps.change))
            chunks.append(blend(forecasts[: len(some)], weights[SHARES]))
    return np.concatenate(chunks)


def _with_horizon(dataset: Dataset, horizon: int) -> Dataset:
    """Each series up to its origin, followed by exactly `horizon` steps to forecast.

    The origin is the last row or, with future covariates, the last row that has a target.
    """
    times, values = [], []
    variables = len(dataset.targets + dataset.past)
    for series, start, end in zip(dataset.ids, dataset.bounds, dataset.bounds[1:], strict=False):
        own_times, own = dataset.times[start:end], dataset.values[start:end]
        where = f" of series '{series}'" * bool(series)
        seen = np.flatnonzero(~np.isnan(own[:, : len(dataset.targets)]).all(axis=1))
        require(len(seen), f"Every target{where} is missing. Give rows with values.")
        if dataset.future:
            stop = seen[-1] + 1 + horizon
            own_times, own = own_times[:stop], own[:stop].copy()
            lacking = np.isnan(own[seen[-1] + 1 :, variables:]).any(axis=0) | (len(own) < stop)
            require(
                not lacking.any(),
                f"The future covariate '{dataset.future[lacking.argmax()]}'{where} is not known "
                f"for all {horizon} steps after {own_times[seen[-1]]}. Add those rows, with the "
                "target left empty.",
            )
            own[-horizon:, :variables] = np.nan
        else:
            own_times = own_times.append(dataset.step.following(own_times, horizon))
            own = np.vstack([own, np.full((horizon, own.shape[1]), np.nan)])
        times.append(own_times)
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
