"""Scores forecasts over observed targets. Every model goes through here."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from rnn_jax.data.problem import Part, Problem
from rnn_jax.data.scale import FAR
from rnn_jax.evaluation.log_mean import mean_factors

Forecasts = Float[np.ndarray, "windows horizon targets"]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores forecasts in the data's units. A forecast that is not finite spoils its score.

    mse, mae and rmse are in training standard deviations, and mse_data, mae_data and rmse_data
    in the data's units. r2 (the mean over series and targets), mase and smape have no unit.
    A series whose unit is NaN is left out of the metrics that need it. The methods that take
    errors also run on JAX arrays.
    """

    actual: Forecasts
    series: np.ndarray
    deviation: Float[np.ndarray, "windows 1 targets"]
    naive_error: Float[np.ndarray, "windows 1 targets"]

    @classmethod
    def of(cls, problem: Problem, part: Part) -> "Scorer":
        series = problem.series_of(part)
        deviation, naive_error = (
            np.where(problem.counted[part], unit, np.nan)[series, None]
            for unit in (problem.units.deviation, problem.units.naive_error)
        )
        return cls(problem.actual(part), series, deviation, naive_error)

    @cached_property
    def seen(self) -> np.ndarray:
        return self.actual == self.actual

    @cached_property
    def counted(self) -> np.ndarray:
        """The observed targets that errors in training standard deviations are taken over."""
        return self.seen & (self.deviation > 0)

    def errors(self, forecast: Forecasts) -> Float[np.ndarray, " observed"]:
        """At the counted targets, in training standard deviations."""
        errors = ((forecast - self.actual) / self.deviation)[self.counted]
        return errors if np.isfinite(forecast).all() else errors * np.nan

    def score(self, metric: str, forecast: Forecasts) -> float:
        """One metric. It is NaN if any forecast is not finite, even that of a missing target."""
        if metric == "mse":  # it is asked for after every epoch
            return float(np.mean(self.errors(forecast) ** 2))
        return self.overall(forecast)[metric] if np.isfinite(forecast).all() else np.nan

    def window_losses(self, forecast: Forecasts) -> Float[np.ndarray, " windows"]:
        """Each window's mean squared error, or NaN if it has no counted target."""
        return _mean(((forecast - self.actual) / self.deviation) ** 2, self.counted, (1, 2))

    def overall(self, forecast: Forecasts) -> dict[str, float]:
        return {name: float(value) for name, value in self._scores(forecast, (0, 1, 2)).items()}

    def per_step(self, forecast: Forecasts) -> dict[str, Float[np.ndarray, " horizon"]]:
        return self._scores(forecast, (0, 2))

    def quantile_scores(self, quantiles: dict[float, Forecasts]) -> dict[str, float]:
        """The mean pinball loss in training standard deviations, and the outer band's coverage."""
        errors = ((level, values - self.actual) for level, values in quantiles.items())
        scores = {"pinball": float(self.pinball(errors))}
        if len(quantiles) > 1:
            low, high = quantiles[min(quantiles)], quantiles[max(quantiles)]
            inside = (low <= self.actual) & (self.actual <= high)
            scores["coverage"] = float(np.mean(inside, where=self.seen))
        return scores

    def pinball(self, errors: Iterable[tuple[float, Forecasts]]) -> np.ndarray:
        """From each level with its forecasts less the actual values."""
        losses = [
            _mean(((error > 0) - level) * error / self.deviation, self.counted, (0, 1, 2))
            for level, error in errors
        ]
        return sum(losses[1:], losses[0]) / len(losses)

    def means(self, error: Forecasts, axes: tuple[int, ...] = (0, 1, 2)) -> dict[str, np.ndarray]:
        """Every metric but R², from the forecasts less the actual values."""
        error, size, seen = abs(error), abs(self.actual + error) + abs(self.actual), self.seen
        mse = _mean((error / self.deviation) ** 2, self.counted, axes)
        mse_data = _mean(error**2, seen, axes)
        return {
            "mse": mse,
            "mae": _mean(error / self.deviation, self.counted, axes),
            "rmse": mse**0.5,
            "mase": _mean(error / self.naive_error, seen & (self.naive_error > 0), axes),
            "smape": _mean(200 * error / (size + (size == 0)), seen, axes),
            "mse_data": mse_data,
            "mae_data": _mean(error, seen, axes),
            "rmse_data": mse_data**0.5,
        }

    def _scores(self, forecast: Forecasts, axes: tuple[int, ...]) -> dict[str, np.ndarray]:
        means = self.means(error := forecast - self.actual, axes)
        first = {name: means[name] for name in ("mse", "mae", "rmse")}
        return first | {"r2": self._r2(error, per_step=1 not in axes)} | means

    def covered(self, series: int) -> dict[str, Bool[np.ndarray, "series targets"]]:
        """The series that each metric is taken over, among the dataset's `series`."""
        observed = {
            "mse": self._by_series(self.counted) > 0,
            "mase": self._by_series(self.naive_error > 0) > 0,
            "r2": ~np.isnan(self._variation(per_step=False)),
        }
        covered = {name: np.zeros((series, self.actual.shape[2]), bool) for name in observed}
        for name, own in observed.items():
            covered[name][self.series[self._starts]] = own[:, 0]
        return covered

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.series, prepend=-1))

    def _by_series(self, x: np.ndarray, per_step: bool = False) -> np.ndarray:
        sums = np.add.reduceat(np.where(self.seen, x, 0), self._starts)
        return sums if per_step else sums.sum(axis=1, keepdims=True)

    def _variation(self, per_step: bool) -> np.ndarray:
        """R²'s denominator, or NaN for a series that is constant here, or next to it in a panel."""
        count = self._by_series(np.ones(()), per_step)
        mean = self._by_series(self.actual, per_step) / np.maximum(count, 1)
        mean = np.repeat(mean, np.diff(self._starts, append=len(self.series)), axis=0)
        variation = self._by_series((self.actual - mean) ** 2, per_step)
        varies = variation > 1e-24 * self._by_series(self.actual**2, per_step)
        if len(self._starts) > 1:
            varies &= ~(variation < count * (self.deviation[self._starts] / FAR**2) ** 2)
        return np.where(varies, variation, np.nan)

    def _r2(self, error: np.ndarray, per_step: bool) -> np.ndarray:
        variation = self._variation(per_step)
        r2 = 1 - self._by_series(error**2, per_step) / variation
        r2 = _mean(r2, ~np.isnan(variation), (0, 2))
        return r2 if per_step else r2[0]


class Validation:
    """Scores a model's scaled validation forecasts, as those of the mean if it asks for it."""

    def __init__(self, problem: Problem, of_mean: bool = False) -> None:
        self._problem = problem
        self._shift = problem.preprocessing.log_shift if of_mean else None

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer.of(self._problem, "valid")

    def mean_factors(self, scaled: Forecasts) -> np.ndarray | None:
        """By series. None unless a logarithm stands between the model and the mean."""
        if self._shift is None:
            return None
        forecast, scorer = self._problem.unscale(scaled, "valid") + self._shift, self._scorer
        actual = np.where(scorer.counted, scorer.actual + self._shift, np.nan)
        return mean_factors(forecast, actual, scorer.series, len(self._problem.dataset.ids))

    def errors(self, scaled: Forecasts) -> Float[np.ndarray, " observed"]:
        factors = self.mean_factors(scaled)
        return self._scorer.errors(self._problem.unscale(scaled, "valid", factors))

    def score(self, metric: str, scaled: np.ndarray, levels: tuple[float, ...] = ()) -> float:
        """Of forecasts of shape (windows, 1 + levels, horizon, targets)."""
        unscale = self._problem.unscale
        if metric == "pinball":
            quantiles = {q: unscale(scaled[:, at], "valid") for at, q in enumerate(levels, 1)}
            return self._scorer.quantile_scores(quantiles)[metric]
        factors = self.mean_factors(scaled[:, 0])
        return self._scorer.score(metric, unscale(scaled[:, 0], "valid", factors))


def _mean(x: np.ndarray, where: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return x.sum(axes, where=where) / where.sum(axes)
