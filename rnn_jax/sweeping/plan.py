"""Reads the data and resolves every trial, so that bad input stops a sweep before it starts."""

import functools
import hashlib
import importlib.metadata
import logging
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rnn_jax
from rnn_jax.config import DataConfig, NetworkConfig, ReadConfig, Trial
from rnn_jax.data.describe import describe_dataset
from rnn_jax.data.problem import Problem, make_problem
from rnn_jax.data.read import read_dataset
from rnn_jax.data.series import Dataset
from rnn_jax.models.registry import build_network
from rnn_jax.settings import keys_of

log = logging.getLogger(__name__)

_EPOCHS = range(2, 60)  # when they are derived from train.steps
_NUMERIC_CODE = ("config.py", "data/*.py", "models/*.py", "training/*.py", "evaluation/*.py")
_NUMERIC_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scikit-learn", "lightgbm")


@dataclass(frozen=True, eq=False)
class Job:
    """A resolved trial, ready to train."""

    trial: Trial
    problem: Problem
    code: dict[str, str]


class Planner:
    """Reads each file and fits each preprocessing once. A frame stands in for the file."""

    def __init__(self, frame: pd.DataFrame | None = None) -> None:
        self.frame = frame
        self._datasets: dict[ReadConfig, tuple[Dataset, ReadConfig]] = {}
        self._problems: dict[tuple[DataConfig, bool], Problem] = {}
        self._said: set[str] = set()

    def job(self, trial: Trial) -> Job:
        data = trial.data
        if data.calendar is None:
            data = replace(data, calendar=trial.model.wants_calendar)
        if data.profile is None:
            data = replace(data, profile=trial.model.reads_far)
        if data.lookback is None:
            data = replace(data, lookback=trial.model.reads_far)
        key = data, trial.model.reads_far and data.history is None
        if key not in self._problems:
            self._problems[key] = self._problem(*key)
        problem = self._problems[key]
        if trial.train.epochs is None:
            batches = -(-len(problem.origins.train) // trial.train.batch) * problem.shape.targets
            # A long horizon makes each step dearer, and gives it more targets to learn from.
            steps = trial.train.steps / min(max(problem.shape.horizon / 12, 1), 2)
            epochs = min(max(round(steps / batches), _EPOCHS.start), _EPOCHS.stop)
            trial = replace(trial, train=replace(trial.train, epochs=epochs))
        code = _own_code()
        if isinstance(trial.model, NetworkConfig):
            build_network(trial.model, problem.shape)  # refuses an unknown cell or reweighting
            code = code | {m: _module_digest(m) for m in trial.model.extension_modules}
        return Job(replace(trial, data=problem.config), problem, code)

    def _problem(self, config: DataConfig, reads_far: bool) -> Problem:
        reading = ReadConfig(**{key: getattr(config, key) for key in keys_of(ReadConfig)})
        if reading not in self._datasets:
            self._datasets[reading] = read_dataset(reading, self.frame)
        dataset, reading = self._datasets[reading]
        if self.frame is not None:
            reading = replace(reading, name="frame")
        elif reading.path:
            path = Path(reading.path).expanduser().absolute()
            name = reading.name if reading.name != "demo" else "file"
            reading = replace(reading, path=str(path), name=name)
        problem = make_problem(replace(config, **vars(reading)), dataset, reads_far)
        windows = " / ".join(f"{len(origins):,}" for origins in problem.origins)
        sizes = (
            f"history {problem.shape.history}, horizon {problem.shape.horizon}, "
            f"period {problem.config.period}; training / validation / test windows: {windows}"
            + "; short histories are masked" * problem.shape.short
            + f"; {np.count_nonzero(problem.removed):,} values removed" * bool(config.remove.rate)
        )
        for line in (*describe_dataset(dataset), sizes):
            if line not in self._said:
                self._said.add(line)
                log.info("%s", line)
        return problem


@functools.cache
def _own_code() -> dict[str, Any]:
    """A digest of each source file, and the version of each library, that computes numbers."""
    package = Path(rnn_jax.__file__).parent
    files = sorted(path for pattern in _NUMERIC_CODE for path in package.glob(pattern))
    digests = {path.relative_to(package.parent).as_posix(): _digest(path) for path in files}
    for library in _NUMERIC_LIBRARIES:
        try:
            digests[library] = importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:
            continue
    return digests


@functools.cache
def _module_digest(name: str) -> str:
    file = getattr(sys.modules[name], "__file__", None)
    return _digest(Path(file)) if file else "no source file"


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]
