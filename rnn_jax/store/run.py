"""Reads a finished run folder as frames and arrays."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rnn_jax.errors import choices, require
from rnn_jax.store.arrays import Arrays, read_arrays
from rnn_jax.store.files import damaged
from rnn_jax.store.folder import RunFolder
from rnn_jax.store.results import ranked, results_table


class Run:
    """A stored run or sweep. Methods take a trial's name, and default to the best trial."""

    def __init__(self, path: str | Path) -> None:
        self.folder = RunFolder.existing(path)
        self.records = self.folder.records()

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
        return tasks[0][0].best.name

    def config(self, trial: str | None = None) -> dict[str, Any]:
        return self.folder.config(self.name(trial))

    def curves(self, trial: str | None = None) -> pd.DataFrame:
        return pd.DataFrame(self.folder.curve(self.name(trial)))

    def predictions(self, trial: str | None = None) -> pd.DataFrame:
        path = self.scored(trial) / "predictions.parquet"
        try:
            return pd.read_parquet(path)
        except (pa.ArrowException, FileNotFoundError) as error:
            raise damaged(path) from error

    def weights(self, trial: str | None = None) -> Arrays:
        return read_arrays(self.scored(trial) / "weights.safetensors")

    def arrays(self, trial: str | None = None) -> Arrays:
        """Attention, τ, μ and each test window's loss. docs/runs.md lists the axes."""
        return read_arrays(self.scored(trial) / "analysis.safetensors")

    def scored(self, trial: str | None) -> Path:
        """The folder of a trial that has weights and forecasts."""
        record = self.records[self.name(trial)]
        require(
            record.status in ("done", "stopped"),
            f"Trial {record.name} has no results ({record.status or 'unfinished'}). Name another.",
        )
        return self.folder.trial(record.name)

    def name(self, trial: str | None) -> str:
        if trial is None:
            return self.best
        require(
            trial in self.records, f"There is no trial '{trial}'. {choices(trial, self.records)}"
        )
        return trial
