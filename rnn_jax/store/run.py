"""Reads a finished run folder as frames and arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.errors import InputError, choices, require
from rnn_jax.evaluation.probe import PROBE
from rnn_jax.store.arrays import Arrays, read_arrays
from rnn_jax.store.files import read_json
from rnn_jax.store.folder import RunFolder
from rnn_jax.store.forecasts import EXCERPT, FORECASTS, read_forecasts
from rnn_jax.store.integrity import check_trial
from rnn_jax.store.migration import origin_losses_from_format_1, scaler_from_format_1
from rnn_jax.store.results import ranked, results_table

ORIGIN_LOSSES = "origin_losses/"  # and a metric: its name among a trial's arrays
UNTESTED = (
    "This run has no test score: its series is too short for a test part, or data.split has none. "
    "`rnn-jax forecast` still works. For a score, lower data.horizon or give more rows."
)


class Run:
    """A stored run or sweep. Methods take a trial's name, and default to the best trial."""

    def __init__(self, path: str | Path, only: str | None = None) -> None:
        """With `only`, it reads no other trial."""
        self.folder = RunFolder.existing(path)
        self.records = {only: self.folder.record(only)} if only else self.folder.records()
        self._checked: set[str] = set()

    @property
    def results(self) -> pd.DataFrame:
        rows, columns = results_table(self.records.values())
        return pd.DataFrame(rows, columns=columns)

    @property
    def best(self) -> str:
        """The best seed of the setting with the least mean validation error."""
        tasks = list(ranked(self.records.values()).values())
        require(tasks, f"No trial in {self.folder.path} is done. Train again with the same out.")
        require(
            len(tasks) == 1,
            f"The trials in {self.folder.path} have different targets, so none is best. Name a "
            f"trial; the best for each are {', '.join(task[0].best.name for task in tasks)}.",
        )
        require(
            tasks[0][0].metric or sum(len(setting.done) for setting in tasks[0]) == 1,
            f"The trials in {self.folder.path} have no validation part, so none is best. "
            "Name a trial.",
        )
        return tasks[0][0].best.name

    def config(self, trial: str | None = None) -> dict[str, Any]:
        return self.folder.config(self.name(trial))

    def curves(self, trial: str | None = None) -> pd.DataFrame:
        """A blend has those of its first member."""
        self.check(name := self.members(trial)[0])
        return pd.DataFrame(self.folder.curve(name))

    def members(self, trial: str | None = None) -> list[str]:
        """The trials that a blend is made of. Any other trial is its own only member."""
        name = self.name(trial)
        return list(map(self.name, self.records[name].members)) or [name]

    def kept_predictions(self, trial: str | None = None, part: str = "test") -> pd.DataFrame:
        self.check_part(name := self.name(trial), part)
        return read_forecasts(self.scored(name) / FORECASTS[part])

    def first_predictions(self, trial: str) -> pd.DataFrame:
        """Enough test forecasts to plot. Every trial keeps them."""
        file = FORECASTS["test"] if self.records[trial].keeps_forecasts else EXCERPT
        return read_forecasts(self.scored(trial) / file, only_first_chunk=True)

    def check_part(self, trial: str, part: str) -> None:
        require(part in FORECASTS, f"There is no part '{part}'. {choices(part, FORECASTS)}")
        self.scored(trial)
        require(part == "valid" or self.records[trial].tested, UNTESTED)
        require(
            part == "test"
            or ("valid_mse" in self.records[trial].metrics and self.folder.format > 1),
            f"Trial {trial} has no validation forecasts: it had no validation part, or "
            "an earlier release stored it. Train it again.",
        )

    def weights(self, trial: str | None = None) -> Arrays:
        return read_arrays(self.scored(trial) / "weights.safetensors")

    def arrays(self, trial: str | None = None, probe: bool = False) -> Arrays:
        """Attention, τ, μ, parts' logs and each test window's loss. docs/runs.md lists the axes."""
        arrays = read_arrays(self.scored(trial) / "analysis.safetensors")
        return {name: a for name, a in arrays.items() if name.startswith(PROBE) == probe}

    def origin_losses(self, trial: str, metric: str = "mse") -> np.ndarray | None:
        """The test losses at each origin time, summed. None if its release did not keep them."""
        arrays = self.arrays(trial)
        if (sums := arrays.get(ORIGIN_LOSSES + metric)) is None and metric == "mse":
            sums = origin_losses_from_format_1(arrays, self.kept_predictions(trial))
        return None if sums is None else sums[~np.isnan(sums)].astype(float)

    def parameters(self, trial: str) -> int:
        """The numbers that were fitted, apart from calibration and an ensemble's shares."""
        weights = (pair for name in self.members(trial) for pair in self.weights(name).items())
        return sum(
            w.size for name, w in weights if not name.startswith(("calibration/", "ensemble/"))
        )

    def scaler(self, trial: str | None = None) -> dict[str, Any]:
        scaler = read_json(self.scored(trial) / "scaler.json")
        return scaler_from_format_1(scaler) if self.folder.format == 1 else scaler

    def check(self, *trials: str) -> None:
        """Raises if a file of these trials is missing or cut short."""
        for name in trials:
            if name not in self._checked:
                check_trial(self.folder, self.records[name])
                self._checked.add(name)

    def scored(self, trial: str | None) -> Path:
        """The folder of a trial that has weights and forecasts."""
        record = self.records[self.name(trial)]
        require(
            record.has_results,
            f"Trial {record.name} has no results ({record.status or 'unfinished'}). Name another.",
        )
        self.check(record.name)
        return self.folder.trial(record.name)

    def name(self, trial: str | None) -> str:
        if trial is None:
            return self.best
        if trial not in self.records:
            raise InputError(f"There is no trial '{trial}'. {choices(trial, self.records)}")
        return trial
