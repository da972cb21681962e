"""A rolling-origin backtest of a stored trial over its test part, with or without refitting."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.config.parse import parse
from rnn_jax.config.run import RunConfig, WandbConfig
from rnn_jax.config.trial import DataConfig
from rnn_jax.errors import TrialsFailed, require
from rnn_jax.evaluation.left_out import series_names
from rnn_jax.evaluation.predictions import outer_quantiles
from rnn_jax.experiments.recompute import Predictions
from rnn_jax.store.run import Run

if TYPE_CHECKING:
    from rnn_jax.experiments.plan import Job


class Backtest(NamedTuple):
    predictions: pd.DataFrame  # as in predictions.parquet, with a fold column
    scores: pd.DataFrame  # a row for each fold, then one for all


def backtest(
    run: Run,
    name: str,
    folds: int,
    refit: bool,
    stride: int,
    frame: pd.DataFrame | None = None,
    path: str | None = None,
) -> Backtest:
    """Cuts the test origins into `folds` runs, and scores every `stride`th origin.

    With `refit`, each fold's model is trained anew on all that lies before the fold, of which
    the last stretch is its validation part; a blend keeps its shares.
    `path` is the training file's new place.
    """
    require(folds >= 1 and stride >= 1, "folds and stride must be at least 1.")
    predictions = Predictions(run, frame, path)
    rows = predictions(name, "test")
    data = parse(DataConfig, run.config(name)["data"], "data.")
    number, count = _number_origins(rows, data)
    require(
        folds <= count.min(),
        f"The test part has only {count.min()} origins, too few for {folds} folds. Lower folds.",
    )
    jobs = {own: predictions.job(own) for own in run.members(name) if refit or path}
    if refit:
        from rnn_jax.forecasting.blend import StoredBlend  # slow to import

        made = [_refitted(run, own, job, folds) for own, job in jobs.items()]
        rows = StoredBlend(run, name).of(made) if run.records[name].members else made[0]
        number, count = _number_origins(rows, data)
    rows = rows.assign(fold=number * folds // count)[number % stride == 0]
    left_out = run.records[name].left_out.get("test_mse", [])
    return Backtest(rows.reset_index(drop=True), _scores(rows, run.scaler(name), left_out))


def _number_origins(rows: pd.DataFrame, data: DataConfig) -> tuple[pd.Series, pd.Series]:
    """Each row's origin, numbered within its series or at common times, and their count."""
    first_target = rows["time"].where(rows["step"] == 1).ffill()
    by_time = data.splits_by == "time"
    groups = first_target.groupby(np.zeros(len(rows)) if by_time else rows["series"])
    return groups.rank(method="dense").astype(int) - 1, groups.transform("nunique")


def _refitted(run: Run, name: str, job: "Job", folds: int) -> pd.DataFrame:
    from rnn_jax.experiments.session import Session
    from rnn_jax.forecasting.stored import StoredTrial

    trial, out = job.trial, run.folder.path / "backtests" / f"{name}_{folds}_folds"
    StoredTrial(run, name).check_code()
    trials = [replace(trial, data=replace(trial.data, folds=folds, fold=f)) for f in range(folds)]
    config = RunConfig(
        out=str(out), stale="retrain", forecasts_gb=None, wandb=WandbConfig(mode="disabled")
    )
    with Session(config, planner=job.planner) as session:
        records = session.run(trials, [{"data.fold": fold} for fold in range(folds)])
    TrialsFailed.raise_for(records, session.first_error)
    refitted = Run(out)
    rows = pd.concat([refitted.kept_predictions(record.name) for record in records])
    return rows.sort_values(["series", "origin"], kind="stable", ignore_index=True)


def _scores(rows: pd.DataFrame, scaler: dict, left_out: list[str]) -> pd.DataFrame:
    """Errors in the standard deviations of the first training part, so that folds compare."""
    names = series_names(scaler["series"], scaler["columns"][: len(scaler["deviation"][0])])
    deviations = np.where(np.isin(names, left_out), np.nan, scaler["deviation"])
    series = pd.Index(scaler["series"]).get_indexer(rows["series"]).clip(0)
    target = pd.Index(scaler["columns"]).get_indexer(rows["target"]) if "target" in rows else 0
    error = (rows["forecast"] - rows["actual"]).abs()
    scaled = error / deviations[series, target]
    losses = pd.DataFrame({"mse": scaled**2, "mae": scaled, "mae_data": error})
    if band := outer_quantiles(rows):
        inside = rows["actual"].between(rows[band[0]], rows[band[-1]])
        losses["coverage"] = inside.astype(float).where(error.notna())
    groups = [*rows.groupby("fold").groups.items(), ("all", rows.index)]
    return pd.DataFrame(
        {
            "fold": fold,
            "first_origin": rows["origin"][at].min(),
            "last_origin": rows["origin"][at].max(),
            **losses.loc[at].mean(),
        }
        for fold, at in groups
    )
