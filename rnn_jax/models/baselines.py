"""The simplest baselines: the last value, the last period, and ridge regression."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from rnn_jax.config.trial import TrainConfig, Trial, Unused
from rnn_jax.models.base import Baseline, Fitting, Forecasts, Weights, Windows

RIDGE_PENALTIES = 10.0 ** np.arange(-7, 1.1, 0.5)  # per window


class SeasonalNaive(Baseline):
    """Repeats the last period before the origin, however short the history."""

    seeded: ClassVar = False
    tunes: ClassVar = False

    def predict(self, weights: Weights, windows: Windows) -> Forecasts:
        arrays, spec, origins = windows
        at = np.arange(spec.horizon) % spec.period
        if spec.period == 1 and arrays.gaps is not None:  # a Fourier fill moves on inside a gap
            last = arrays.gaps.last[origins, : spec.targets]
            last = np.where(last >= arrays.start(origins)[:, None], last, origins[:, None])
            values = np.take_along_axis(arrays.forward_filled[:, : spec.targets], last, axis=0)
            values = values[:, None][:, at]
            return values if arrays.local is None else arrays.local.apply(values, origins)
        chunks = windows._replace(spec=spec._replace(history=spec.period, features=None)).chunks()
        return np.concatenate([some.inputs().values[:, at, : spec.targets] for some in chunks])

    def unused(self, trial: Trial) -> Iterator[Unused]:
        yield from super().unused(trial)
        for key in ("data.past", "data.future", "data.calendar", "data.holidays"):
            yield Unused(key, "a model that learns", None)


class Naive(SeasonalNaive):
    """Repeats the last observed value."""

    def predict(self, weights: Weights, windows: Windows) -> Forecasts:
        return super().predict(weights, windows._replace(spec=windows.spec._replace(period=1)))


class Regression(Baseline):
    """A model that minimises squared errors on `flat_features`."""

    keeps_choices: ClassVar = True

    def forecasts_mean(self, train: TrainConfig) -> bool:
        return True


def flat_features(windows: Windows) -> np.ndarray:
    """A row for each window: its values, the known features of its first and last target, and
    the future covariates of the targets between.
    """
    batch, spec = windows.inputs(), windows.spec
    ends = np.unique([spec.history, batch.known.shape[1] - 1])
    between = batch.known[:, spec.history + 1 : -1, : spec.future]
    parts = batch.values, batch.known[:, ends], between
    return np.hstack([part.reshape(len(part), part[0].size) for part in parts])


class Ridge(Regression):
    """A linear map from the window to each output, with the penalty chosen on validation."""

    seeded: ClassVar = False

    def fit(self, data: Fitting) -> Weights:
        origins = data.train.origins
        seen = data.train.targets()[1].reshape(len(origins), -1)
        gram, moments = _normal_sums(data.train)
        fits = np.empty((len(RIDGE_PENALTIES), *moments.shape))
        # Outputs that miss the same windows share one set of normal equations.
        patterns, pattern_of = np.unique(np.packbits(seen, axis=0).T, axis=0, return_inverse=True)
        for pattern in range(len(patterns)):
            outputs = pattern_of.ravel() == pattern
            missed = data.train._replace(origins=origins[~seen[:, outputs.argmax()]])
            own = gram - _normal_sums(missed)[0] if len(missed.origins) else gram
            fits[..., outputs] = _solve_for_all_penalties(own, moments[:, outputs])
        candidates = [
            {"coefficients": fit, "penalty": np.array(penalty)}
            for fit, penalty in zip(fits, RIDGE_PENALTIES, strict=True)
        ]
        if tuned := data.tuned:
            return min(candidates, key=lambda own: abs(own["penalty"] - tuned["penalty"]))
        return min(candidates, key=lambda weights: data.error(self.predict(weights, data.valid)))

    def predict(self, weights: Weights, windows: Windows) -> Forecasts:
        slopes, intercept = weights["coefficients"][:-1], weights["coefficients"][-1]
        rows = [flat_features(some) @ slopes + intercept for some in windows.chunks()]
        return np.concatenate(rows).reshape(-1, windows.spec.horizon, windows.spec.targets)


def _normal_sums(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """X'X over the windows, and X'y over their observed targets. X ends with a column of ones."""
    gram, moments = np.zeros(()), np.zeros(())
    for some in windows.chunks():
        x, (y, seen) = flat_features(some), some.targets()
        x = np.hstack([x, np.ones((len(x), 1))])
        gram = gram + x.T @ x
        moments = moments + x.T @ np.where(seen, y, 0).reshape(len(x), -1)
    return gram, moments


def _solve_for_all_penalties(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    count = max(gram[-1, -1], 1)
    mean_x, mean_y = gram[-1, :-1] / count, moments[-1] / count
    values, vectors = np.linalg.eigh(gram[:-1, :-1] / count - np.outer(mean_x, mean_x))
    rotated = vectors.T @ (moments[:-1] / count - np.outer(mean_x, mean_y))
    slopes = vectors @ (rotated / (values + RIDGE_PENALTIES[:, None])[..., None])
    return np.concatenate([slopes, (mean_y - mean_x @ slopes)[:, None]], axis=1)
