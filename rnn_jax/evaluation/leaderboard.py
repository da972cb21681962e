"""MASE and WQL as Chronos Benchmark II and GIFT-Eval compute them."""

import numpy as np
import pandas as pd

from rnn_jax.data.problem import Problem
from rnn_jax.errors import require
from rnn_jax.evaluation.predictions import quantile_column, quantile_columns
from rnn_jax.io.step import DAY, HOUR, SECOND, Step

DECILES = np.arange(1, 10) / 10


def season_of(step: Step) -> int | None:
    """The lag of MASE's naive forecast. The benchmarks take it from the step, as GluonTS does."""
    if step.kind == "months":
        return 1 if 12 % step.size else 12 // step.size
    if step.kind == "fixed":
        cycle = HOUR if step.size < 60 * SECOND else DAY
        return 1 if cycle % step.size else cycle // step.size
    return 5 if step.kind == "weekdays" else None


class LeaderboardScorer:
    """Test windows lie back to back, and the last ends where its series does."""

    def __init__(self, problem: Problem) -> None:
        dataset, origins, horizon = problem.dataset, problem.origins.test, problem.spec.horizon
        series, values = dataset.series[origins], dataset.values[:, : problem.spec.targets]
        self._is_scored = (dataset.bounds[series + 1] - 1 - origins) % horizon == 0
        self._actual = problem.actual("test")[self._is_scored]
        season = season_of(dataset.step) or problem.spec.period
        changes = pd.DataFrame(values).groupby(dataset.series).diff(season).abs()
        sums, counts = (
            own.groupby(dataset.series).cumsum() for own in (changes.fillna(0), changes.notna())
        )
        # Each window's errors are scaled by its whole past, unless that repeats itself.
        self._scale = (sums / counts).where(sums > 0).to_numpy()[origins[self._is_scored], None]

    def __call__(self, rows: pd.DataFrame) -> dict[str, float]:
        """`rows` are a trial's test predictions. A point forecast stands for all its quantiles."""
        names = [quantile_column(level) for level in DECILES]
        require(
            not quantile_columns(rows) or set(names) <= set(rows),
            "The leaderboards score the nine deciles. Train with "
            f"model.quantiles=[{','.join(map(str, DECILES))}], as sweep=leaderboard does.",
        )
        forecasts = rows[names if quantile_columns(rows) else ["forecast"]].to_numpy()
        forecasts = forecasts.reshape(len(self._is_scored), *self._actual.shape[1:], -1)
        miss = self._actual[..., None] - forecasts[self._is_scored]
        pinball = np.maximum(DECILES * miss, (DECILES - 1) * miss)
        return {
            "mase": np.nanmean(abs(miss[..., miss.shape[-1] // 2]) / self._scale),
            "wql": 2 * np.nanmean(pinball) / np.nanmean(abs(self._actual)),
        }
