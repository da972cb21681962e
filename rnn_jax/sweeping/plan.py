"""Reads the data and resolves every trial, so that bad input stops a sweep before it starts."""

import functools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rnn_jax.config import DataConfig, NetworkConfig, ReadConfig, Trial
from rnn_jax.data.categories import MOST_LEVELS
from rnn_jax.data.problem import Problem, make_problem
from rnn_jax.data.split import TRAIN
from rnn_jax.errors import InputError
from rnn_jax.io.describe import describe_dataset
from rnn_jax.io.read import read_dataset
from rnn_jax.io.series import Dataset
from rnn_jax.models.registry import build_network
from rnn_jax.settings import keys_of
from rnn_jax.sweeping.provenance import NETWORK, host_code
from rnn_jax.training.blueprint import Blueprint
from rnn_jax.training.member import Member
from rnn_jax.training.trace import Trace

log = logging.getLogger(__name__)

_EPOCHS = range(2, 60)  # when they are derived from train.steps


@dataclass(frozen=True, eq=False)
class Job:
    """A resolved trial, ready to train."""

    trial: Trial
    problem: Problem
    counts_steps: bool  # its epochs come from train.steps
    trace: Callable[[], Trace | None]  # None for a baseline, or a network that raises an error

    @property
    def code(self) -> dict[str, str]:
        """Digests of all that computes its numbers. Equal ones make a stored trial reusable."""
        code = host_code(self.trial.model.family)
        if isinstance(self.trial.model, NetworkConfig):
            code[NETWORK] = trace.digest if (trace := self.trace()) else "cannot be traced"
        return code

    def member(self, name: str, until: int | None = None, halted: bool = False) -> Member:
        return Member(name, self.trial, self.problem, until, halted, self.trace())


class Planner:
    """Reads each file, fits each preprocessing and traces each network once.

    A frame stands in for the file.
    """

    def __init__(self, frame: pd.DataFrame | None = None) -> None:
        self.frame = frame
        self._datasets: dict[ReadConfig, tuple[Dataset, ReadConfig]] = {}
        self._problems: dict[tuple[DataConfig, bool], Problem] = {}
        self._traces: dict[Blueprint, Trace | None] = {}
        self._said: set[str] = set()

    def job(self, trial: Trial) -> Job:
        data = trial.with_model_defaults().data
        key = data, trial.model.reads_far and data.history is None
        if key not in self._problems:
            self._problems[key] = self._problem(*key)
        problem, counts_steps = self._problems[key], trial.train.epochs is None
        if counts_steps:
            batches = -(-len(problem.origins.train) // trial.train.batch) * problem.shape.targets
            # A long horizon makes each step dearer, and gives it more targets to learn from.
            steps = trial.train.steps / min(max(problem.shape.horizon / 12, 1), 2)
            epochs = min(max(round(steps / batches), _EPOCHS.start), _EPOCHS.stop)
            trial = replace(trial, train=replace(trial.train, epochs=epochs))
        if isinstance(trial.model, NetworkConfig):
            build_network(trial.model, problem.shape)  # refuses an unknown cell or reweighting
        trial = replace(trial, data=problem.config)
        return Job(trial, problem, counts_steps, functools.partial(self._trace, trial, problem))

    def _trace(self, trial: Trial, problem: Problem) -> Trace | None:
        if not isinstance(trial.model, NetworkConfig):
            return None
        if (blueprint := Blueprint.of(trial, problem)) not in self._traces:
            try:
                trace = Trace(blueprint, problem.steps)
                self._traces[blueprint] = trace if trace.digest else None
            except InputError:
                raise
            except Exception:  # the engine meets the same error, and fails only these trials
                self._traces[blueprint] = None
        return self._traces[blueprint]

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
        if config.remove.masks and config.remove.masks != "authors":
            masks = str(Path(config.remove.masks).expanduser().absolute())
            config = replace(config, remove=replace(config.remove, masks=masks))
        problem = make_problem(replace(config, **vars(reading)), dataset, reads_far)
        windows = " / ".join(f"{len(origins):,}" for origins in problem.origins)
        sizes = (
            f"history {problem.shape.history}, horizon {problem.shape.horizon}, "
            f"period {problem.config.period}; training / validation / test windows: {windows}"
            + "; short histories are masked" * problem.shape.short
            + f"; {np.count_nonzero(problem.removed):,} values removed" * bool(config.remove.rate)
        )
        for line in (*describe_dataset(dataset), *_covariate_notes(dataset, problem), sizes):
            if line not in self._said:
                self._said.add(line)
                log.info("%s", line)
        return problem


def _covariate_notes(read: Dataset, problem: Problem) -> Iterator[str]:
    """What training cannot learn from."""
    training = problem.parts == TRAIN
    for at, name in enumerate(read.columns[len(read.targets) :], len(read.targets)):
        own = read.values[training, at]
        if np.nanmin(own, initial=np.inf) >= np.nanmax(own, initial=-np.inf):
            yield f"'{name}' is constant in the training part, so no model can learn from it."
        elif (kept := problem.preprocessing.levels.get(name)) and len(kept) == MOST_LEVELS:
            yield f"Only the {MOST_LEVELS} commonest levels of '{name}' are told apart."
