"""Places the arms of a run beside published figures, in the leaderboards' own scores."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import choices, require
from rnn_jax.evaluation.leaderboard import LeaderboardScorer
from rnn_jax.experiments.recompute import Predictions
from rnn_jax.io.files import read_table
from rnn_jax.io.numbers import read_numbers
from rnn_jax.report.comparison import arm_name, find_tasks
from rnn_jax.report.study import Study
from rnn_jax.store.run import Run

SCORES = ["mase", "wql"]
PUBLISHED = " (published)"  # ends such a model's name


def leaderboard(run: Run, published: Path | None = None) -> pd.DataFrame:
    """A row for each task and model, with the mean over seeds."""
    others = read_published(published) if published else None
    rows = pd.DataFrame(_scores(run)).groupby(["task", "model"], sort=False).mean().reset_index()
    if others is None:
        return rows
    is_shared = others["task"].isin(rows["task"])
    require(
        is_shared.any(),
        f"published: it has none of this run's tasks. Name them as in {rows['task'][0]}.",
    )
    others = others.assign(model=others["model"] + PUBLISHED)
    return pd.concat([rows, others[is_shared]], ignore_index=True)


def read_published(path: Path) -> pd.DataFrame:
    require(path.is_file(), f"published: there is no file '{path}'. Check the path.")
    table = read_table(path)
    names = {key: table.cells[table.column(key, "published")] for key in ("task", "model")}
    scores = {
        key: read_numbers(table, table.column(key, "published"), ReadConfig()) for key in SCORES
    }
    return pd.DataFrame(names | scores)


def mean_ratios(rows: pd.DataFrame, reference: str | None = None) -> pd.DataFrame:
    """Geometric means over the tasks shared with the reference, which is by default the first."""
    models = {name.removesuffix(PUBLISHED): name for name in rows["model"][::-1]}
    name = reference or rows["model"][0]
    require(name in models, f"reference: there is no model '{name}'. {choices(name, models)}")
    base = rows[rows["model"] == models[name]].groupby("task")[SCORES].mean()
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(rows[SCORES] / base.reindex(rows["task"]).to_numpy()).groupby(rows["model"])
    means = np.exp(logs.mean()).add_suffix(f" over {name}")
    return means.assign(tasks=logs["mase"].count()).sort_values(means.columns[0])


def _scores(run: Run) -> Iterator[dict[str, Any]]:
    tasks, predictions = find_tasks(Study([run]), (), None), Predictions(run)
    is_named = len({task.series for task in tasks}) == len(tasks)
    for task in tasks:
        scorer = LeaderboardScorer(predictions.job(task.reference.best.name).problem)
        for arm in task.arms:
            labels = {"model": run.config(arm.best.name)["model"]["name"]} | task.arm_labels(arm)
            names = {"task": task.series if is_named else task.title, "model": arm_name(labels)}
            for record in arm.done:
                yield names | scorer(predictions(record.name, "test"))
