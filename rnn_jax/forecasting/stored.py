"""Forecasts with a trial of a run folder: by default from its refit, which is made on first use."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.config.trial import DataConfig
from rnn_jax.data.categories import with_indicators
from rnn_jax.errors import InputError, WriteError, require
from rnn_jax.forecasting.code_check import check_code
from rnn_jax.forecasting.forecaster import Forecaster
from rnn_jax.forecasting.horizon import last_observed
from rnn_jax.io.read import Expected, read_dataset
from rnn_jax.io.series import Dataset
from rnn_jax.io.step import Step
from rnn_jax.store.arrays import read_arrays, write_arrays
from rnn_jax.store.folder import INITIAL, INITIAL_WEIGHTS
from rnn_jax.store.migration import model_from_format_1
from rnn_jax.store.run import Run
from rnn_jax.store.trials import check_file_exists, stored_trial

if TYPE_CHECKING:
    from rnn_jax.forecasting.refit import Refit

log = logging.getLogger(__name__)

REFIT = "refit.safetensors"
_SCALER = "refit/scaler"  # its JSON lies among the weights, so that one atomic write stores both
_WITHOUT_REFIT = "%s, so this forecast is from the scored weights."


class Given(NamedTuple):
    """The series to continue."""

    dataset: Dataset
    is_training_data: bool


class StoredTrial:
    """`frame` is the training data, if that was one."""

    def __init__(self, run: Run, name: str, frame: pd.DataFrame | None = None) -> None:
        self._run, self._name, self._frame = run, name, frame
        trial = stored_trial(name, run.config(name), to_train=False)
        if run.folder.format == 1 and hasattr(trial.model, "cell"):
            trial = replace(trial, model=model_from_format_1(trial.model))
        scaler = run.scaler(name)
        self.scored = Forecaster(trial, run.weights(name), scaler, run.folder.format)
        self._step = Step(**{**scaler["step"], "slots": tuple(scaler["step"].get("slots", ()))})
        self._refit: Forecaster | None = None
        self.is_checked = False  # its code still computes what it did

    @property
    def members(self) -> list["StoredTrial"]:
        return [self]

    def forecast(
        self, frame: pd.DataFrame | None = None, file: Mapping[str, Any] = {}, refit: bool = True
    ) -> tuple[pd.DataFrame, Dataset]:
        """Past the end of the frame, the file or the training data; and the series as read."""
        self.scored.places((given := self.read(frame, file)).dataset)  # it may refuse new series
        if refit:
            ensure_refits({self: given})
        return self.forecast_of(given.dataset, refit), given.dataset

    def read(self, frame: pd.DataFrame | None = None, file: Mapping[str, Any] = {}) -> Given:
        config = stored_trial(self._name, self._run.config(self._name), file, to_train=False).data
        is_training_data = frame is None and "path" not in file
        if not is_training_data:
            config = replace(config, limit=None)
        elif (frame := self._frame) is None:
            require(
                config.name != "frame",
                "This run was trained on a frame. Give the data to continue.",
            )
            check_file_exists(replace(self.scored.trial, data=config))
        dataset = self._read(config, frame)
        for note in dataset.notes[1:]:
            log.info("%s", note)
        return Given(dataset, is_training_data)

    def forecast_of(self, dataset: Dataset, refit: bool) -> pd.DataFrame:
        """From the refit, if one is wanted and `ensure_refits` could make it."""
        self.check_code()
        if refit and self._refit and not self._has_seen_more(self._refit, dataset):
            return self._refit.forecast(dataset)
        return self.scored.forecast(dataset)

    def check_code(self) -> None:
        if not self.is_checked:
            check_code(self._run, self._name, self.scored.trial, self.scored.executables)
            self.is_checked = True

    def missing_refit(self, given: Given) -> "Refit | None":
        """The one that is still to be trained, if it can be."""
        if self._run.folder.format == 1:
            log.info(_WITHOUT_REFIT, "An earlier release stored this run")
            return None
        if self._refit or self._stored_refit():
            return None
        if not (dataset := self._training_data(*given)):
            log.warning(_WITHOUT_REFIT, "The training data is not at hand for a refit")
            return None
        from rnn_jax.forecasting.refit import Refit  # a stored refit needs no optimiser

        self.check_code()
        record, folder = self._run.records[self._name], self._run.folder.trial(self._name)
        initial = read_arrays(folder / INITIAL_WEIGHTS) if INITIAL in record.code else {}
        log.info("Refitting trial %s on all the data. refit=false does without.", self._name)
        return Refit(self.scored, dataset, record.best_epoch, initial)

    def keep_refit(self, own: Forecaster) -> None:
        text = np.frombuffer(json.dumps(own.scaler).encode(), np.uint8)
        try:
            write_arrays(self._run.folder.trial(self._name) / REFIT, own.weights | {_SCALER: text})
        except WriteError as error:
            log.warning(
                "The refit cannot be stored (%s), so it will be made again.", error.strerror
            )
        self._refit = own

    def _has_seen_more(self, refit: Forecaster, dataset: Dataset) -> bool:
        places = refit.places(dataset)
        until = np.array(refit.scaler["observed_until"])[places]
        ends_earlier = (dataset.clock[last_observed(dataset)] < until) & (places >= 0)
        if has := bool(self._step.duration and ends_earlier.any()):
            log.info(_WITHOUT_REFIT, "The refit has seen the steps that follow this data")
        return has

    def _stored_refit(self) -> Forecaster | None:
        if (path := self._run.folder.trial(self._name) / REFIT).exists():
            with suppress(InputError):  # a damaged one is made again
                weights = read_arrays(path)
                scaler = json.loads(weights.pop(_SCALER).tobytes())
                self._refit = replace(self.scored, weights=weights, scaler=scaler)
        return self._refit

    def _training_data(self, given: Dataset, is_training_data: bool) -> Dataset | None:
        """As it is now, if it has the same series; or else the given data, if that is it."""
        config, series = self.scored.trial.data, self.scored.scaler["series"]
        if not is_training_data and (self._frame is not None or config.name != "frame"):
            with suppress(InputError):
                if list((own := self._read(config, self._frame)).ids) == series:
                    return own
        if list(given.ids) != series:
            return None
        indicators = with_indicators(given, self.scored.scaler.get("levels", {}))
        is_same = indicators.checksum() == self._run.records[self._name].data_checksum
        return given if is_same or is_training_data else None

    def _read(self, config: DataConfig, frame: pd.DataFrame | None) -> Dataset:
        expected = Expected(self._step, self.scored.scaler.get("levels", {}))
        dataset, _ = read_dataset(config, frame, expected)
        require(
            dataset.step == self._step,
            f"The model was trained on steps of {self._step}, but this data has steps of "
            f"{dataset.step}. Give data at that step, or resample finer data with data.step.",
        )
        return dataset


def ensure_refits(trials: Mapping[StoredTrial, Given], engine: Any = None) -> None:
    """Trains those that are missing side by side, and stores them."""
    missing = {t: own for t, given in trials.items() if (own := t.missing_refit(given))}
    if missing:
        from rnn_jax.forecasting.refit import train_refits

        for trial, made in zip(missing, train_refits([*missing.values()], engine), strict=True):
            trial.keep_refit(made)
