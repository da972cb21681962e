"""Inputs that a model derives from the series for itself, such as a seasonal profile."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rnn_jax.config.settings import Settings
from rnn_jax.config.trial import DataConfig
from rnn_jax.data.local_scale import Array, LocalScale
from rnn_jax.io.series import Dataset


class Scaled(NamedTuple):
    """What features are derived from."""

    dataset: Dataset  # scaled, with NaN for what is missing
    config: DataConfig
    periods: tuple[int, ...]  # found in the training part
    places: Int[np.ndarray, " series"]  # each series' place among those trained on, or -1
    zeros: Float[np.ndarray, "series targets"]  # what a target of 0 is scaled to
    known: Float[np.ndarray, "steps features"]  # as in `Batch.known`

    @property
    def targets(self) -> Float[np.ndarray, "steps targets"]:
        return self.dataset.values[:, : len(self.dataset.targets)]


class Queries(NamedTuple):
    """The forecasts that a window is trained on: from origins within its history, so far ahead."""

    back: Int[Array, "batch origins"]  # steps before the window's origin
    ahead: Int[Array, "batch origins steps"]

    @classmethod
    def of_origin(cls, xp: Any, batch: int, horizon: int) -> "Queries":
        """Every step of the horizon, as when forecasting."""
        ahead = xp.broadcast_to(xp.arange(1, horizon + 1, dtype="int32"), (batch, 1, horizon))
        return cls(xp.zeros((batch, 1), "int32"), ahead)

    @property
    def offsets(self) -> Int[Array, "batch origins*steps"]:
        """Of the targets from the window's origin."""
        return (self.ahead - self.back[..., None]).reshape(len(self.back), -1)


class Window(NamedTuple):
    """Where a batch of windows lies. Its arrays are JAX's in training, and otherwise NumPy's."""

    origins: Int[Array, " batch"]
    start: Int[Array, "batch 1"]  # the first step of its series
    steps: Int[Array, "batch history+horizon"]  # `start` stands for any before it
    values: Float[Array, "batch history variables"]
    local: LocalScale | None  # already applied to `values`
    queries: Queries | None = None  # only in training, and only if the features ask


class Features(Settings):
    """A model's `features` returns one. What `by_window` gives arrives as `batch.features`."""

    def fit(self, data: Scaled, training: Bool[np.ndarray, " steps"]) -> dict[str, Any]:
        """Numbers and arrays to store with the trial. Values after the training part are NaN."""
        return {}

    def by_step(self, fitted: dict[str, np.ndarray], data: Scaled) -> dict[str, np.ndarray]:
        """Arrays with a row for each step. No window may get anything from after its origin."""
        raise NotImplementedError

    def queries(self, by_step: dict[str, Array], window: Window, draw: Any) -> Queries | None:
        """For a network that forecasts from many origins at once, in place of the horizon's steps.

        `draw(site, shape)` gives uniform numbers. A target beyond the horizon is not trained on.
        """
        return None

    def by_window(self, by_step: dict[str, Array], window: Window) -> dict[str, Array]:
        """Arrays with a row for each window: by default, those of its history's steps."""
        history = window.steps[:, : window.values.shape[1]]
        return {name: array[history] for name, array in by_step.items()}
