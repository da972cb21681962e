"""Trains a scored trial again on all its data, with the choices that validation made."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnn_jax.config.parse import resolved
from rnn_jax.config.part import with_children
from rnn_jax.config.trial import ALL_TRAINING, RemoveConfig, TrainConfig
from rnn_jax.data.problem import make_problem
from rnn_jax.evaluation import intervals
from rnn_jax.evaluation.ensemble import SHARES
from rnn_jax.evaluation.log_mean import FACTORS
from rnn_jax.evaluation.widening import WIDENING
from rnn_jax.forecasting.forecaster import Forecaster
from rnn_jax.forecasting.horizon import last_observed
from rnn_jax.io.series import Dataset
from rnn_jax.models.base import Baseline, Weights
from rnn_jax.store.arrays import scaler_text
from rnn_jax.training.engine import Engine
from rnn_jax.training.outcome import Outcome, Outcomes
from rnn_jax.training.signals import stop_on_signals
from rnn_jax.training.trial_state import TrialState

_LATEST_SHARE = (0.875, 0.125, 0.0)  # for a baseline that cannot do without validation


class Refit:
    """`epochs` is a network's best one."""

    def __init__(
        self, scored: Forecaster, dataset: Dataset, epochs: int | None, initial: Weights
    ) -> None:
        trial, model = resolved(scored.trial), scored.trial.model
        validates = isinstance(model, Baseline) and model.tunes and not model.keeps_choices
        split: tuple[float, ...] = ALL_TRAINING
        if validates:
            split = _LATEST_SHARE if trial.data.tests else trial.data.split
        data = replace(trial.data, split=split, folds=1, fold=0, remove=RemoveConfig())
        problem = make_problem(data, dataset, model.reach, tuple(scored.scaler["cycles"]))
        problem = problem.with_features(model.features(data))
        if not validates:
            initial = scored.weights if isinstance(model, Baseline) else initial
            problem = replace(problem, origins=problem.origins._replace(valid=problem.origins.test))
        trial = replace(trial, data=data, train=_cut_short(trial.train, epochs))
        self._scored, self.state = scored, TrialState("refit", trial, problem, initial=initial)
        self._observed_until = dataset.clock[last_observed(dataset)].tolist()

    def forecaster(self, outcome: Outcome) -> Forecaster:
        scored, trial = self._scored, self.state.config
        remedy = "Add refit=false to forecast with the scored weights."
        weights = outcome.weights_or_raise("The refit", remedy)
        chosen = {SHARES, FACTORS, WIDENING} & scored.weights.keys()
        weights |= {name: scored.weights[name] for name in chosen}
        scaler = json.loads(scaler_text(self.state.problem))
        scaler["observed_until"] = self._observed_until
        if trial.calibrates:
            weights |= intervals.carried_over(
                scored.weights, trial.model.levels, _shrinkage(scored.scaler, scaler)
            )
        return replace(scored, weights=weights, scaler=scaler)


def train_refits(refits: Sequence[Refit], engine: Engine | None) -> list[Forecaster]:
    engine = engine or Engine()
    engine.observer = kept = Outcomes()
    with stop_on_signals(engine.interrupted):
        engine.run([refit.state for refit in refits])
    return [refit.forecaster(kept.outcomes[refit.state]) for refit in refits]


def _cut_short(train: TrainConfig, epochs: int | None) -> TrainConfig:
    """The learning rate rises as it did, and its schedule then ends with these epochs."""
    if not (epochs and train.epochs):
        return with_children(train, {"epochs": epochs})
    warmup = train.warmup * train.epochs / epochs
    changes = {"epochs": epochs, "warmup": min(warmup, 0.999), "lr": train.lr / max(warmup, 1)}
    return with_children(train, changes)


def _shrinkage(old: dict[str, Any], new: dict[str, Any]) -> np.ndarray:
    """By target: how an error's scaled size changes with the scaler, in the typical series."""
    before, after = (np.array(own["spread"])[:, : len(own["change"])] for own in (old, new))
    return np.median(before / after, axis=0)
