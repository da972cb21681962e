"""A rolling-origin backtest of a stored trial over its test part, with or without refitting."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnn_jax.errors import TrialsFailed, require
from rnn_jax.evaluation.predictions import outer_quantiles
from rnn_jax.run_config import RunConfig, WandbConfig
from rnn_jax.store.files import read_json
from rnn_jax.store.run import Run
from rnn_jax.store.trials import stored_trial


class Backtest(NamedTuple):
    predictions: pd.DataFrame  # as in predictions.parquet, with a fold column
    scores: pd.DataFrame  # a row for each fold, then one for all


def backtest(
    run: Run, name: str, folds: int, refit: bool, stride: int, frame: pd.DataFrame | None = None
) -> Backtest:
    """Cuts each series' test origins into `folds` runs, and scores every `stride`th origin.

    With `refit`, each fold's model is trained anew on all that lies before the fold, of which
    the last stretch is its validation part.
    """
    require(folds >= 1 and stride >= 1, "folds and stride must be at least 1.")
    trial, rows = stored_trial(run, name), run.predictions(name)
    counts = rows.groupby("series")["origin"].nunique()
    require(
        folds <= counts.min(),
        f"The test part has only {counts.min()} origins, too few for {folds} folds. Lower folds.",
    )
    if refit:
        from rnn_jax.sweeping.session import Session  # JAX is slow to import

        require(frame is not None or trial.data.name != "frame", "Give the frame to refit on.")
        out = run.folder.path / "backtests" / f"{name}_{folds}_folds"
        trials = [
            replace(trial, data=replace(trial.data, folds=folds, fold=fold))
            for fold in range(folds)
        ]
        with Session(
            RunConfig(out=str(out), wandb=WandbConfig(mode="disabled")), frame=frame
        ) as session:
            checksum = session.planner.job(trial).problem.checksum
            require(
                checksum == run.records[name].data_checksum,
                "The data has changed since this trial was trained. Restore it, or train again.",
            )
            records = session.run(trials, [{"data.fold": fold} for fold in range(folds)])
        TrialsFailed.raise_for([record.status for record in records])
        refitted = Run(out)
        rows = pd.concat([refitted.predictions(record.name) for record in records])
        rows = rows.sort_values(["series", "origin"], kind="stable", ignore_index=True)
    number = rows.groupby("series")["origin"].rank(method="dense").astype(int) - 1
    rows = rows.assign(fold=number * folds // rows["series"].map(counts))[number % stride == 0]
    scaler = read_json(run.folder.trial(name) / "scaler.json")
    return Backtest(rows.reset_index(drop=True), _scores(rows, scaler))


def _scores(rows: pd.DataFrame, scaler: dict) -> pd.DataFrame:
    """Errors in the standard deviations of the first training part, so that folds compare."""
    deviations = np.array(scaler["deviation"])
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
