"""One trial's progress, kept on the host so that it can be saved, and moved between batches."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rnn_jax.config.trial import Trial
from rnn_jax.data.problem import Problem
from rnn_jax.models.base import Network, Weights
from rnn_jax.training.step import NO_WINDOW
from rnn_jax.training.trace import Trace

Status = Literal["done", "diverged", "failed", "stopped"]
Epoch = dict[str, float]  # a row of curves.csv


@dataclass(eq=False)
class TrialState:
    name: str
    config: Trial
    problem: Problem
    until: int | None = None  # pause after this many epochs
    halted: bool = False  # a search has stopped it: score the best weights so far
    trace: Trace | None = None  # spares tracing again, and is what the trial's record vouches for
    initial: Weights = field(default_factory=dict)  # pretrained, or from train.init
    error: BaseException | None = None  # why it cannot train, or where it diverged

    state: list[np.ndarray] | None = None  # the leaves of its `State`
    best_params: np.ndarray | None = None
    curve: list[Epoch] = field(default_factory=list)
    network_errors: list[np.ndarray] = field(default_factory=list)  # an ensemble's, by epoch
    initial_errors: np.ndarray | None = None  # what training must beat, if it starts from weights
    batch: int = 0  # the next batch of the current epoch
    seconds: float = 0.0
    device: str = "cpu"

    @property
    def is_network(self) -> bool:
        return isinstance(self.config.model, Network)

    @property
    def epochs(self) -> int:
        """The most epochs that it may run. A baseline counts as one."""
        return (self.config.train.epochs or 0) if self.is_network else 1

    @property
    def best_epoch(self) -> int:
        """That of the kept weights, or 0 for the initial ones; in an ensemble, the latest."""
        return int(self._best_epochs.max()) if self.curve else 0

    @property
    def _best_epochs(self) -> np.ndarray:
        if not self.config.data.validates:
            return np.full(len(self.network_errors[0]), len(self.curve))
        errors = np.nan_to_num(self.network_errors, nan=np.inf)
        if self.initial_errors is None:
            return errors.argmin(axis=0) + 1
        return np.vstack([np.nan_to_num(self.initial_errors, nan=np.inf), errors]).argmin(axis=0)

    @property
    def status(self) -> Status | None:
        """How training ended, or None while it can go on."""
        if not self.curve:
            return None if self.epochs else "done"
        if not math.isfinite(self.curve[-1]["train_loss"] + self.curve[-1].get("valid_mse", 0)):
            return "diverged"
        waited = len(self.curve) - self.best_epoch
        if len(self.curve) >= self.epochs or waited >= (self.config.train.patience or math.inf):
            return "done"
        return "stopped" if self.halted else None

    @property
    def is_training(self) -> bool:
        return self.status is None and len(self.curve) < (self.until or math.inf)

    def order(self, batch: int, shape: tuple[int, int]) -> np.ndarray:
        """This epoch's shuffled windows in batches, padded to `shape`."""
        rng = np.random.default_rng([self.config.seed, len(self.curve)])
        origins = rng.permutation(self.problem.origins.train)[: self.config.train.windows]
        order = np.full(shape, NO_WINDOW, np.int32)
        order[np.divmod(np.arange(len(origins)), batch)] = origins
        return order

    def record(self, epoch: Epoch, errors: np.ndarray, params: np.ndarray) -> None:
        """Keeps each network's weights from its own best epoch."""
        self.curve.append(epoch)
        self.network_errors.append(errors)
        improved = (self._best_epochs == len(self.curve)).reshape(*params.shape[:-1], 1)
        kept = params if self.best_params is None else self.best_params
        self.best_params = np.where(improved, params, kept)

    def checkpoint(self) -> dict[str, np.ndarray]:
        """All that is needed to go on exactly. Shuffles and masks follow from seed and step."""
        arrays = {f"state/{at:04}": leaf for at, leaf in enumerate(self.state or ())}
        for name in ("best_params", "initial_errors"):
            if (array := getattr(self, name)) is not None:
                arrays[name] = array
        for at, name in enumerate(self.curve[0] if self.curve else ()):
            arrays[f"curve/{at:04}/{name}"] = np.array([epoch[name] for epoch in self.curve])
        arrays["network_errors"] = np.array(self.network_errors)
        return {**arrays, "position": np.array([self.batch, self.seconds])}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.state = [arrays[name] for name in sorted(arrays) if name.startswith("state/")]
        self.best_params, self.curve = arrays.get("best_params"), saved_curve(arrays)
        self.network_errors = list(arrays["network_errors"])
        self.initial_errors = arrays.get("initial_errors")
        self.batch, self.seconds = int(arrays["position"][0]), float(arrays["position"][1])


def saved_curve(checkpoint: dict[str, np.ndarray]) -> list[Epoch]:
    keys = sorted(key for key in checkpoint if key.startswith("curve/"))
    rows = zip(*(checkpoint[key].tolist() for key in keys), strict=True)
    return [{key.split("/", 2)[2]: x for key, x in zip(keys, row, strict=True)} for row in rows]
