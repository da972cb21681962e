"""Heads that train by maximum likelihood, as in DeepAR (Salinas et al. 2020)."""

from typing import Any, ClassVar

import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln
from scipy import special

from rnn_jax.data.problem import Problem
from rnn_jax.data.split import TRAIN
from rnn_jax.errors import require
from rnn_jax.models.heads import Head, Raw, Values

_LEAST = 1e-3  # a scale of 0 would make the likelihood of a constant stretch infinite
_KNEE = 0.25  # in spreads: a count's mean follows the location down to about here


def positive(x: Any) -> Any:
    return x.__array_namespace__().logaddexp(x, 0) + _LEAST


class Gaussian(Head):
    """y ~ N(raw[0], softplus(raw[1])²)."""

    size: ClassVar = 2
    forecasts_mean: ClassVar = True

    def loss(self, raw: Raw, y: Values) -> Values:
        return -stats.norm.logpdf(y, raw[0], positive(raw[1]))

    def quantile(self, raw: Any, level: float) -> np.ndarray:
        return raw[0] + positive(raw[1]) * special.ndtri(level)


class StudentT(Head):
    """y ~ raw[0] + softplus(raw[1]) t, with 2 + softplus(raw[2]) degrees of freedom."""

    size: ClassVar = 3

    def loss(self, raw: Raw, y: Values) -> Values:
        return -stats.t.logpdf(y, 2 + positive(raw[2]), raw[0], positive(raw[1]))

    def quantile(self, raw: Any, level: float) -> np.ndarray:
        return raw[0] + positive(raw[1]) * special.stdtrit(2 + positive(raw[2]), level)

    def logs(self, raw: Any) -> dict[str, Any]:
        return {"degrees_of_freedom": raw.__array_namespace__().median(2 + positive(raw[2]))}


class NegativeBinomial(Head):
    """Counts with mean m and variance m + m² / r, in the data's own units."""

    size: ClassVar = 2

    def mean_and_shape(self, raw: Any) -> tuple[Any, Any]:
        """m and r. The variance beyond Poisson's is in the series' scale, whatever m is."""
        knee = _KNEE * self.spread
        mean = knee * positive((self.centre + self.spread * raw[0]) / knee)
        return mean, mean * (mean + knee) / (self.spread * positive(raw[1])) ** 2

    def loss(self, raw: Raw, y: Values) -> Values:
        xp, (m, r) = raw.__array_namespace__(), self.mean_and_shape(raw)
        return -log_negative_binomial(xp.maximum(self.centre + self.spread * y, 0), m, r)

    def point(self, raw: Any) -> np.ndarray:
        return (self.mean_and_shape(raw)[0] - self.centre) / self.spread

    def quantile(self, raw: Any, level: float) -> np.ndarray:
        from scipy.stats import nbinom  # slow to import

        m, r = self.mean_and_shape(raw.astype(float))
        return (nbinom.ppf(level, r, r / (r + m)) - self.centre) / self.spread

    def constrain(self, quantiles: np.ndarray) -> np.ndarray:
        return np.maximum(quantiles.round(), 0) + 0.0  # never -0.0

    def check_data(self, problem: Problem) -> None:
        require(
            problem.preprocessing.log_shift is None,
            "model.head=negative_binomial models the counts themselves. Leave log out of "
            "data.transform.",
        )
        dataset = problem.dataset
        targets = dataset.values[problem.parts == TRAIN, : len(dataset.targets)]
        for step, column in np.argwhere((targets < 0) | (targets % 1 > 0))[:1]:
            require(
                False,
                f"model.head=negative_binomial needs counts, but '{dataset.targets[column]}' has "
                f"{targets[step, column]:g}. Choose another head, such as student_t.",
            )


def log_negative_binomial(y: Any, m: Any, r: Any) -> Any:
    """log Γ(y + r) / (Γ(r) y!) + r log(r / (r + m)) + y log(m / (r + m)).

    Its terms would cancel in float32 for large y or r, so it is written with Stirling's formula
    and that formula's error (Loader 2000).
    """
    xp = y.__array_namespace__()

    def stirling_error(n: Any) -> Any:
        small = xp.minimum(n, 15)
        exact = gammaln(small + 1) - (small + 0.5) * xp.log(small) + small - np.log(2 * np.pi) / 2
        return xp.where(n < 15, exact, 1 / (12 * xp.maximum(n, 15)))

    def deviance(x: Any, excess: Any, expected: Any) -> Any:
        """x log(x / expected) - excess, where excess = x - expected."""
        ratio = excess / expected
        near = xp.clip(ratio, -0.01, 0.01)
        series = expected * near**2 * (1 / 2 - near / 6 + near**2 / 12)
        return xp.where(abs(ratio) < 0.01, series, x * xp.log(x / expected) - excess)

    k = xp.where(y > 1e-3, y, 1)  # scaling leaves a 0 only near 0
    n, excess = k + r, (k - m) * (r / (r + m))
    deviances = deviance(k, excess, n * (m / (r + m))) + deviance(r, -excess, n * (r / (r + m)))
    errors = stirling_error(n) - stirling_error(k) - stirling_error(r)
    general = errors - deviances + xp.log(r / n / (2 * np.pi * k)) / 2
    return xp.where(y > 1e-3, general, -r * xp.log1p(m / r))
