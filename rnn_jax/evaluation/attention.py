"""Summaries of attention weights over all test windows, and the learned reweightings."""

import numpy as np
from jaxtyping import Float

from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import gather
from rnn_jax.models.reweighting import REWEIGHT_PREFIX, lags


class AttentionSummary:
    """Adds up chunks of windows, so that their weights need not all be kept."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._windows = 0
        self._total = np.zeros(())
        self._by_place = np.zeros((2, 4))
        self._example: tuple[float, dict[str, np.ndarray]] = (np.inf, {})

    def add(
        self, origins: np.ndarray, weights: Float[np.ndarray, "batch variables horizon history"]
    ) -> None:
        self._windows += len(origins)
        self._total = self._total + weights.sum(axis=0, dtype=float)
        if self._problem.arrays.gaps is None:
            return
        batch = gather(self._problem.arrays, self._problem.spec, origins)
        since, gap, own = batch.since[..., 0], batch.gap[..., 0], weights[:, 0].mean(axis=1)
        place = np.where(since > 0, 1 + (6 * since - 3) // np.maximum(2 * gap, 1), 0)
        missing = (since > 0).mean(axis=1)
        mixed = (missing > 0) & (missing < 1)
        self._by_place += [
            np.bincount(place[mixed].ravel(), w, 4) for w in (own[mixed].ravel(), None)
        ]
        distance = np.where(mixed, abs(missing - 0.3) + (since[:, -1] > 0), np.inf)
        at = distance.argmin()
        if distance[at] < self._example[0]:
            rows = np.stack([batch.values[at, :, 0], since[at] > 0, own[at]])
            self._example = (distance[at], {"attention_example": rows})

    def arrays(self) -> dict[str, np.ndarray]:
        """See docs/runs.md for each array's axes."""
        if not self._windows:
            return {}
        mean: np.ndarray = self._total / self._windows
        outputs, history = mean.shape[1:]
        lag = lags(history, outputs).ravel() - 1
        by_lag = np.stack([np.bincount(lag, m.ravel()) / np.bincount(lag) for m in mean])
        arrays = {"attention": mean, "attention_by_lag": by_lag, **self._example[1]}
        if self._example[1]:
            total, count = self._by_place
            arrays["attention_in_gaps"] = history * total / np.where(count, count, np.nan)
        return arrays


def reweighting_arrays(weights: dict[str, np.ndarray], is_ensemble: bool) -> dict[str, np.ndarray]:
    """scorer_0/reweight_tau/tau as tau, and scorer_1/reweight_mu/mu as mu_1."""
    arrays = {}
    for path, array in weights.items():
        scorer, found, own = f"/{path}".partition("/" + REWEIGHT_PREFIX)
        name, *parameter = own.split("/")
        if parameter not in ([name], [name.partition("_")[0]]):
            name = "_".join([name, *parameter])
        if found:
            variable = scorer.rpartition("_")[2]
            name = name if variable in ("0", "") else f"{name}_{variable}"
            arrays[name] = array.mean(axis=0) if is_ensemble else array
    return arrays
