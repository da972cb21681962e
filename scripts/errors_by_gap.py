"""Splits a run's test errors by where each window's history is missing. See docs/results.md.

python scripts/errors_by_gap.py RUN

Each row is an arm of the report: the mean over seeds, at the learning rate that validated best.
"""

import sys

import numpy as np
import pandas as pd

from rnn_jax.data.problem import Problem
from rnn_jax.experiments.recompute import Predictions
from rnn_jax.report.comparison import find_tasks
from rnn_jax.report.study import Study
from rnn_jax.store.run import Run

KINDS = ["no gap", "a closed gap", "origin in a gap"]


def kinds_of_windows(problem: Problem) -> np.ndarray:
    missing, origins = (
        problem.removed[:, 0] | np.isnan(problem.dataset.values[:, 0]),
        problem.origins.test,
    )
    so_far = missing.cumsum()
    return np.where(missing[origins], 2, so_far[origins] > so_far[origins - problem.spec.history])


def row(arrays: dict[str, np.ndarray], kinds: np.ndarray) -> dict[str, float]:
    counts = arrays["window_counts"]
    squares = np.bincount(kinds, np.nan_to_num(arrays["window_losses"]) * counts, len(KINDS))
    return {
        **dict(zip(KINDS, squares / np.bincount(kinds, counts, len(KINDS)), strict=True)),
        "its share of the error": squares[-1] / squares.sum(),
        "attention on fills": np.mean(arrays.get("attention_in_gaps", [0, np.nan])[1:]),
    }


def main() -> None:
    run = Run(sys.argv[1])
    for task in find_tasks(Study([run]), (), None):
        kinds = kinds_of_windows(Predictions(run).job(task.reference.best.name).problem)
        rows = {
            task.name(arm): pd.DataFrame(row(run.arrays(r.name), kinds) for r in arm.done).mean()
            for arm in task.arms
        }
        print(f"\n{task.title}; origin in a gap: {np.mean(kinds == 2):.0%} of the windows")
        print(pd.DataFrame(rows).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
