"""Scores forecasts over observed targets. Every model goes through here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from rnn_jax.data.problem import Part, Problem

Forecasts = Float[np.ndarray, "windows horizon targets"]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores forecasts in the data's units. A forecast that is not finite spoils its score.

    mse, mae and rmse are in training standard deviations, and mse_data, mae_data and rmse_data
    in the data's units. r2 (the mean over series and targets), mase and smape have no unit.
    """

    actual: Forecasts
    series: np.ndarray
    deviation: Float[np.ndarray, "windows 1 targets"]
    naive_error: Float[np.ndarray, "windows 1 targets"]

    @classmethod
    def of(cls, problem: Problem, part: Part) -> "Scorer":
        series = problem.series_of(part)
        deviation, naive_error = (unit[series, None] for unit in problem.units)
        return cls(problem.actual(part), series, deviation, naive_error)

    @cached_property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.actual)

    def errors(self, forecast: Forecasts) -> Float[np.ndarray, " observed"]:
        """At the observed targets, in training standard deviations."""
        errors = ((forecast - self.actual) / self.deviation)[self.seen]
        return errors if np.isfinite(forecast).all() else errors * np.nan

    def mse(self, forecast: Forecasts) -> float:
        return float(np.mean(self.errors(forecast) ** 2))

    def window_losses(self, forecast: Forecasts) -> Float[np.ndarray, " windows"]:
        """Each window's mean squared error, or NaN if it has no observed target."""
        return _mean(((forecast - self.actual) / self.deviation) ** 2, self.seen, (1, 2))

    def overall(self, forecast: Forecasts) -> dict[str, float]:
        return {name: float(value) for name, value in self._scores(forecast, (0, 1, 2)).items()}

    def per_step(self, forecast: Forecasts) -> dict[str, Float[np.ndarray, " horizon"]]:
        return self._scores(forecast, (0, 2))

    def quantile_scores(self, quantiles: dict[float, Forecasts]) -> dict[str, float]:
        """The mean pinball loss in training standard deviations, and the outer band's coverage."""
        losses = []
        for level, values in quantiles.items():
            miss = (self.actual - values) / self.deviation
            losses.append(np.mean(np.maximum(level * miss, (level - 1) * miss), where=self.seen))
        scores = {"pinball": float(np.mean(losses))}
        if len(quantiles) > 1:
            low, high = quantiles[min(quantiles)], quantiles[max(quantiles)]
            inside = (low <= self.actual) & (self.actual <= high)
            scores["coverage"] = float(np.mean(inside, where=self.seen))
        return scores

    def _scores(self, forecast: Forecasts, axes: tuple[int, ...]) -> dict[str, np.ndarray]:
        error, seen = np.abs(forecast - self.actual), self.seen
        size = np.abs(forecast) + np.abs(self.actual)
        mse = _mean((error / self.deviation) ** 2, seen, axes)
        mse_data = _mean(error**2, seen, axes)
        return {
            "mse": mse,
            "mae": _mean(error / self.deviation, seen, axes),
            "rmse": np.sqrt(mse),
            "r2": self._r2(error, per_step=1 not in axes),
            "mase": _mean(error / self.naive_error, seen & (self.naive_error > 0), axes),
            "smape": _mean(200 * error / np.where(size > 0, size, 1), seen, axes),
            "mse_data": mse_data,
            "mae_data": _mean(error, seen, axes),
            "rmse_data": np.sqrt(mse_data),
        }

    def _r2(self, error: np.ndarray, per_step: bool) -> np.ndarray:
        _, starts, series = np.unique(self.series, return_index=True, return_inverse=True)

        def by_series(x: np.ndarray) -> np.ndarray:
            sums = np.add.reduceat(np.where(self.seen, x, 0), starts)
            return sums if per_step else sums.sum(axis=1, keepdims=True)

        mean = by_series(self.actual) / np.maximum(by_series(np.ones(())), 1)
        spread = by_series((self.actual - mean[series]) ** 2)
        varies = spread > 1e-24 * by_series(self.actual**2)
        r2 = _mean(1 - by_series(error**2) / np.where(varies, spread, 1), varies, (0, 2))
        return r2 if per_step else r2[0]


class Validation:
    """Scores a model's scaled validation forecasts."""

    def __init__(self, problem: Problem) -> None:
        self._scorer, self._unscale = Scorer.of(problem, "valid"), problem.preprocessing.unscale

    def errors(self, scaled: Forecasts) -> Float[np.ndarray, " observed"]:
        return self._scorer.errors(self._unscale(scaled, self._scorer.series))

    def mse(self, scaled: Forecasts) -> float:
        return self._scorer.mse(self._unscale(scaled, self._scorer.series))


def _mean(x: np.ndarray, where: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.sum(x, axes, where=where) / where.sum(axes)
