"""One trial's progress, kept on the host so that it can be saved and moved between cohorts."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.problem import Problem
from rnn_jax.training.step import NO_WINDOW, State
from rnn_jax.training.trace import Trace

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
    trace: Trace | None = None  # spares tracing again, and is what the trial's record vouches for

    state: State | None = None
    best_params: np.ndarray | None = None
    curve: list[Epoch] = field(default_factory=list)
    network_errors: list[np.ndarray] = field(default_factory=list)  # an ensemble's, by epoch
    batch: int = 0  # the next batch of the current epoch
    seconds: float = 0.0
    device: str = "cpu"

    @property
    def epochs(self) -> int:
        """The most epochs that it may run. A baseline counts as one."""
        return (isinstance(self.trial.model, NetworkConfig) and self.trial.train.epochs) or 1

    @property
    def best_epoch(self) -> int:
        """The epoch with the least validation error, from 1; in an ensemble, the latest such."""
        return int(self._best_epochs.max()) + 1

    @property
    def _best_epochs(self) -> np.ndarray:
        return np.nan_to_num(self.network_errors, nan=np.inf).argmin(axis=0)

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

    def record(self, epoch: Epoch, errors: np.ndarray, params: np.ndarray) -> None:
        """Keeps each network's weights from its own best epoch."""
        self.curve.append(epoch)
        self.network_errors.append(errors)
        improved = np.repeat(self._best_epochs == len(self.curve) - 1, len(params) // len(errors))
        kept = params if self.best_params is None else self.best_params
        self.best_params = np.where(improved, params, kept)

    def checkpoint(self) -> dict[str, np.ndarray]:
        """All that is needed to go on exactly. Shuffles and masks follow from seed and step."""
        assert self.state is not None
        arrays = {f"state_{i}": np.asarray(a) for i, a in enumerate(jax.tree.leaves(self.state))}
        if self.best_params is not None:
            arrays["best_params"] = self.best_params
        arrays["network_errors"] = np.array(self.network_errors)
        curve = np.array(self.curve, float).reshape(-1, 2)
        return {**arrays, "curve": curve, "position": np.array([self.batch, self.seconds])}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        structure: Any = jax.tree.structure(State.fresh(np.zeros(0)))
        self.state = structure.unflatten(arrays[f"state_{i}"] for i in range(structure.num_leaves))
        self.best_params = arrays.get("best_params")
        self.curve = [Epoch(*map(float, row)) for row in arrays["curve"]]
        self.network_errors = list(arrays["network_errors"])
        self.batch, self.seconds = int(arrays["position"][0]), float(arrays["position"][1])
