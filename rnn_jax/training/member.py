"""One trial's progress, kept on the host so that it can be saved and moved between cohorts."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.problem import Problem
from rnn_jax.training.step import NO_WINDOW, State

Status = Literal["done", "diverged", "failed", "stopped"]


class Epoch(NamedTuple):
    train_loss: float
    valid_mse: float


@dataclass(eq=False)
class Member:
    name: str
    trial: Trial
    problem: Problem
    until: int | None = None  # pause after this many epochs
    halted: bool = False  # a search has stopped it: score the best weights so far

    state: State | None = None
    best_params: np.ndarray | None = None
    curve: list[Epoch] = field(default_factory=list)
    batch: int = 0  # the next batch of the current epoch
    seconds: float = 0.0

    @property
    def epochs(self) -> int:
        """The most epochs that it may run. A baseline counts as one."""
        return (isinstance(self.trial.model, NetworkConfig) and self.trial.train.epochs) or 1

    @property
    def best_epoch(self) -> int:
        """The epoch with the least validation error, counted from 1."""
        errors = np.nan_to_num([epoch.valid_mse for epoch in self.curve], nan=np.inf)
        return int(errors.argmin()) + 1

    @property
    def status(self) -> Status | None:
        """How training ended, or None while it can go on."""
        if not self.curve:
            return None
        train = self.trial.train
        if not all(map(math.isfinite, self.curve[-1])):
            return "diverged"
        waited = len(self.curve) - self.best_epoch
        if len(self.curve) >= self.epochs or waited >= (train.patience or math.inf):
            return "done"
        return "stopped" if self.halted else None

    @property
    def is_training(self) -> bool:
        return self.status is None and len(self.curve) < (self.until or math.inf)

    def order(self, batch: int, shape: tuple[int, int]) -> np.ndarray:
        """This epoch's shuffled windows in batches, padded to `shape`."""
        rng = np.random.default_rng([self.trial.seed, len(self.curve)])
        origins = rng.permutation(self.problem.origins.train)
        order = np.full(shape, NO_WINDOW, np.int32)
        order[np.divmod(np.arange(len(origins)), batch)] = origins
        return order

    def record(self, epoch: Epoch, params: np.ndarray) -> None:
        self.curve.append(epoch)
        if self.best_epoch == len(self.curve):
            self.best_params = params.copy()

    def checkpoint(self) -> dict[str, np.ndarray]:
        """All that is needed to go on exactly. Shuffles and masks follow from seed and step."""
        assert self.state is not None
        arrays = {f"state_{i}": np.asarray(a) for i, a in enumerate(jax.tree.leaves(self.state))}
        if self.best_params is not None:
            arrays["best_params"] = self.best_params
        curve = np.array(self.curve, float).reshape(-1, 2)
        return {**arrays, "curve": curve, "position": np.array([self.batch, self.seconds])}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        structure: Any = jax.tree.structure(State.fresh(np.zeros(0)))
        self.state = structure.unflatten(arrays[f"state_{i}"] for i in range(structure.num_leaves))
        self.best_params = arrays.get("best_params")
        self.curve = [Epoch(*map(float, row)) for row in arrays["curve"]]
        self.batch, self.seconds = int(arrays["position"][0]), float(arrays["position"][1])
