"""Models that need no gradient steps: last value, seasonal naive and ridge regression.

Like the networks, they read scaled windows, and their fitted state is a dictionary of arrays.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import Batch, Shape, Steps, gather, gather_targets

Weights = dict[str, np.ndarray]
Validate = Callable[[np.ndarray], float]  # scaled validation forecasts to their error

RIDGE_PENALTIES = 10.0 ** np.arange(-7, 1.1, 0.5)  # per window
_CHUNK_VALUES = 2_000_000


class Baseline(Protocol):
    def fit(self, problem: Problem, validate: Validate) -> Weights: ...

    def predict(
        self, weights: Weights, steps: Steps, shape: Shape, origins: np.ndarray
    ) -> np.ndarray: ...


def chunks(steps: Steps, shape: Shape, origins: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
    """The windows a few at a time, so that memory does not grow with series times history."""
    width = (shape.history + shape.horizon) * (steps.held.shape[1] + steps.known.shape[1])
    for some in np.array_split(
        origins, min(len(origins), len(origins) * width // _CHUNK_VALUES + 1)
    ):
        yield some, gather(steps, shape, some)


def flat_features(batch: Batch, shape: Shape) -> np.ndarray:
    """A row for each window: its values, the known features of its first and last target, and
    the future covariates of the targets between.
    """
    size, ends = len(batch.values), np.unique([shape.history, batch.known.shape[1] - 1])
    parts = (
        batch.values,
        batch.known[:, ends],
        batch.known[:, shape.history + 1 : -1, : shape.future],
    )
    return np.hstack([part.reshape(size, part[0].size) for part in parts])


@dataclass(frozen=True)
class SeasonalNaive:
    """Repeats the last period before the origin, however short the history. Naive has period 1."""

    period: int

    def fit(self, problem: Problem, validate: Validate) -> Weights:
        return {}

    def predict(
        self, weights: Weights, steps: Steps, shape: Shape, origins: np.ndarray
    ) -> np.ndarray:
        at = np.arange(shape.horizon) % self.period
        if self.period == 1 and steps.gaps is not None:  # a Fourier fill moves on inside a gap
            last = steps.gaps.last[origins, : shape.targets]
            last = np.where(last >= steps.start[origins, None], last, origins[:, None])
            held = np.take_along_axis(steps.held[:, : shape.targets], last, axis=0)[:, None][:, at]
            return held if steps.local is None else steps.local.apply(held, origins)
        batches = chunks(steps, shape._replace(history=self.period), origins)
        return np.concatenate([b.values[:, at, : shape.targets] for _, b in batches])


@dataclass(frozen=True)
class Ridge:
    """A linear map from the window to each output, with the penalty chosen on validation."""

    def fit(self, problem: Problem, validate: Validate) -> Weights:
        steps, shape, origins = problem.steps, problem.shape, problem.origins.train
        seen = gather_targets(steps, shape, origins)[1].reshape(len(origins), -1)
        gram, moments = _normal_sums(problem, origins)
        fits = np.empty((len(RIDGE_PENALTIES), *moments.shape))
        # Outputs that miss the same windows share one set of normal equations.
        patterns, pattern_of = np.unique(np.packbits(seen, axis=0).T, axis=0, return_inverse=True)
        for pattern in range(len(patterns)):
            outputs = pattern_of.ravel() == pattern
            missed = origins[~seen[:, outputs.argmax()]]
            own = gram - _normal_sums(problem, missed)[0] if len(missed) else gram
            fits[..., outputs] = _solve_for_all_penalties(own, moments[:, outputs])
        candidates = [
            {"coefficients": fit, "penalty": np.array(penalty)}
            for fit, penalty in zip(fits, RIDGE_PENALTIES, strict=True)
        ]
        errors = [
            validate(self.predict(c, steps, shape, problem.origins.valid)) for c in candidates
        ]
        return candidates[int(np.argmin(errors))]

    def predict(
        self, weights: Weights, steps: Steps, shape: Shape, origins: np.ndarray
    ) -> np.ndarray:
        slopes, intercept = weights["coefficients"][:-1], weights["coefficients"][-1]
        rows = [
            flat_features(b, shape) @ slopes + intercept for _, b in chunks(steps, shape, origins)
        ]
        return np.concatenate(rows).reshape(len(origins), shape.horizon, shape.targets)


def _normal_sums(problem: Problem, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """X'X over the windows, and X'y over their observed targets. X ends with a column of ones."""
    gram, moments = np.zeros(()), np.zeros(())
    for some, batch in chunks(problem.steps, problem.shape, origins):
        x = np.hstack([flat_features(batch, problem.shape), np.ones((len(some), 1))])
        y, seen = gather_targets(problem.steps, problem.shape, some)
        gram = gram + x.T @ x
        moments = moments + x.T @ np.where(seen, y, 0).reshape(len(some), -1)
    return gram, moments


def _solve_for_all_penalties(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    count = max(gram[-1, -1], 1)
    mean_x, mean_y = gram[-1, :-1] / count, moments[-1] / count
    values, vectors = np.linalg.eigh(gram[:-1, :-1] / count - np.outer(mean_x, mean_x))
    rotated = vectors.T @ (moments[:-1] / count - np.outer(mean_x, mean_y))
    slopes = vectors @ (rotated / (values + RIDGE_PENALTIES[:, None])[..., None])
    return np.concatenate([slopes, (mean_y - mean_x @ slopes)[:, None]], axis=1)
