"""Everything that decides a network's compiled code."""

from dataclasses import dataclass, replace
from typing import Any

import jax

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import Shape


@dataclass(frozen=True)
class Blueprint:
    """Trials with equal blueprints are a population."""

    model: NetworkConfig
    loss: str
    batch: int
    precision: str
    shape: Shape
    arrays: tuple[Any, ...]
    windows: int

    @classmethod
    def of(cls, trial: Trial, problem: Problem) -> "Blueprint":
        assert isinstance(trial.model, NetworkConfig)
        model, train = replace(trial.model, name="", dropout=0.0), trial.train
        leaves, structure = jax.tree.flatten(problem.steps)
        arrays = (structure, *(leaf.shape for leaf in leaves))
        # Rounded up, so that problems that differ by a few windows share their code.
        windows = 1 << (len(problem.origins.train) - 1).bit_length()
        batch = min(train.batch, windows)
        return cls(model, train.loss, batch, train.precision, problem.shape, arrays, windows)

    @property
    def batches(self) -> int:
        """The most in an epoch."""
        return -(-self.windows // self.batch)
