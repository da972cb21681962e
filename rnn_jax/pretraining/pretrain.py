"""Trains the replay network on new simulated series in each epoch, and stores its weights."""

import json
import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rnn_jax.config.parse import resolved
from rnn_jax.config.part import written
from rnn_jax.config.run import EngineConfig
from rnn_jax.config.trial import ALL_TRAINING, Trial
from rnn_jax.errors import require
from rnn_jax.evaluation.ensemble import SHARES
from rnn_jax.evaluation.widening import WIDENING
from rnn_jax.pretraining.corpus import simulated_corpus
from rnn_jax.store.arrays import read_arrays, write_arrays
from rnn_jax.store.files import csv_text, read_json, write_atomically, write_json
from rnn_jax.store.folder import CHECKPOINT, exclusive
from rnn_jax.training.engine import Engine
from rnn_jax.training.outcome import Outcomes
from rnn_jax.training.signals import stop_on_signals
from rnn_jax.training.trial_state import TrialState

log = logging.getLogger(__name__)

WEIGHTS, _SETTINGS, _CURVES = "weights.safetensors", "pretraining.json", "curves.csv"


@dataclass
class _Keeper(Outcomes):
    folder: Path

    def epoch_ended(self, trial: TrialState) -> None:
        rows = [{"epoch": at, **epoch} for at, epoch in enumerate(trial.curve, 1)]
        write_atomically(self.folder / _CURVES, csv_text(rows, rows[0]))

    def save(self, trial: TrialState) -> None:
        write_arrays(self.folder / CHECKPOINT, trial.checkpoint())


def pretrain(trial: Trial, folder: Path, engine: EngineConfig) -> Path:
    """Returns the file of weights. A folder with a checkpoint continues to the same result."""
    trial = resolved(trial)
    trial = replace(
        trial,
        data=replace(
            trial.data,
            history=trial.data.history or trial.model.reach.universal_history,
            split=ALL_TRAINING,
        ),
    )
    with exclusive(folder):
        _claim(folder, trial)
        if not (folder / WEIGHTS).exists():
            write_arrays(folder / WEIGHTS, _train(trial, folder, engine))
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return folder / WEIGHTS


def _claim(folder: Path, trial: Trial) -> None:
    settings = {"history": trial.data.history, "seed": trial.seed}
    settings |= {"model": written(trial.model), "train": written(trial.train)}
    if (path := folder / _SETTINGS).exists():
        require(
            read_json(path) == json.loads(json.dumps(settings)),
            f"{folder} holds a pretraining with other settings. Set another out, or restore them.",
        )
        return
    require(
        not any((folder / name).exists() for name in (WEIGHTS, CHECKPOINT, _CURVES)),
        f"out: {folder} holds files that pretraining would overwrite. Name another folder.",
    )
    write_json(path, settings)


def _train(trial: Trial, folder: Path, config: EngineConfig) -> dict[str, Any]:
    assert trial.train.windows
    engine = Engine(config, keeper := _Keeper(folder))
    state = TrialState("pretraining", trial, None)  # type: ignore[arg-type]
    if (folder / CHECKPOINT).exists():
        state.restore(read_arrays(folder / CHECKPOINT))
    log.info("Device: %s. Output: %s", engine.placement.device_name, folder)
    while not keeper.outcomes:
        started, state.until = time.perf_counter(), len(state.curve) + 1
        corpus: Any = simulated_corpus(trial.data, trial.train.windows, trial.seed, state.until)
        state.problem = corpus
        with stop_on_signals(engine.interrupted):
            engine.run([state])
        if len(state.curve) == state.until:
            loss, seconds = state.curve[-1]["train_loss"], time.perf_counter() - started
            log.info("Epoch %d of %d: loss %.4f, %.0f s", state.until, state.epochs, loss, seconds)
    remedy = "Try a lower train.lr, with another out."
    weights = keeper.outcomes[state].weights_or_raise("Pretraining", remedy)
    return {name: array for name, array in weights.items() if name not in (SHARES, WIDENING)}
