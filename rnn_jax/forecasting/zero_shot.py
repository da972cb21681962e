"""Forecasts with the pretrained weights as they are: no run, and no training."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.config.parse import parse, resolved
from rnn_jax.config.settings import keys_of
from rnn_jax.config.trial import DataConfig, ReadConfig, Trial
from rnn_jax.data.problem import usual_horizon
from rnn_jax.errors import choices, require
from rnn_jax.forecasting.forecaster import Forecaster
from rnn_jax.io.describe import describe_dataset
from rnn_jax.io.read import read_dataset
from rnn_jax.io.series import Dataset
from rnn_jax.models.replay.model import Replay
from rnn_jax.store.arrays import read_arrays
from rnn_jax.store.folder import FORMAT

log = logging.getLogger(__name__)

DATA_KEYS = [key for key in keys_of(ReadConfig) if key not in ("name", "source", "past", "future")]
DATA_KEYS += ["horizon", "period"]
_HORIZON_WITHOUT_CYCLE = 12

_executables: dict[Any, Any] = {}  # one for each horizon and number of targets, in two sizes


def zero_shot(
    frame: pd.DataFrame | None,
    data: Mapping[str, Any],
    quantiles: Any = None,
    named: DataConfig | None = None,
) -> tuple[pd.DataFrame, Dataset, DataConfig]:
    """The forecasts, the series as read, and the settings with the columns that were found.

    A `named` dataset gives the settings that `data` does not.
    """
    for key in data.keys() - DATA_KEYS:
        remedy = choices(key, DATA_KEYS)
        if key in keys_of(DataConfig):
            remedy = "It needs training: use `rnn-jax train`, or rnn_jax.fit."
        require(False, f"A forecast without a run has no setting data.{key}. {remedy}")
    model = resolved(
        parse(Replay, {"name": "replay", "family": "replay", "quantiles": quantiles}, "model."),
        "model.",
    )
    own = {key: getattr(named, key) for key in ("name", "source", *DATA_KEYS)} if named else {}
    dataset, config = read_dataset(parse(DataConfig, own | dict(data), "data."), frame)
    for line in describe_dataset(dataset):
        log.info("%s", line)
    usual = usual_horizon(dataset.step, config.period or _HORIZON_WITHOUT_CYCLE)
    horizon = config.horizon or max(1, min(usual, int(dataset.lengths.max()) // 2))
    config = replace(config, horizon=horizon, history=model.reach.universal_history)
    assert model.pretrained_file
    weights = read_arrays(model.pretrained_file)
    forecaster = Forecaster(
        Trial(data=config, model=model), weights, _blank_scaler(dataset), FORMAT, _executables
    )
    return forecaster.forecast(dataset), dataset, config


def _blank_scaler(dataset: Dataset) -> dict[str, Any]:
    """That of a trial to which every series is new."""
    ones, none = np.ones((1, len(dataset.targets))), np.zeros((1, len(dataset.targets), 0))
    scaler: dict[str, Any] = {"centre": ones, "spread": ones, "mean": ones, "change": ones[0]}
    scaler |= {"log_shift": None, "cosines": none, "sines": none, "features": {}}
    return scaler | dict.fromkeys(["series", "periods", "cycles", "frequencies"], ())
