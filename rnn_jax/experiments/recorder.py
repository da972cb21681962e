"""Scores finished trials and writes them, and their checkpoints, into the run folder."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from rnn_jax.data.periods import MOST_STEPS, autocorrelation
from rnn_jax.data.problem import Part, Problem
from rnn_jax.data.split import TRAIN
from rnn_jax.errors import InputError, describe_error
from rnn_jax.evaluation import intervals
from rnn_jax.evaluation.left_out import left_out
from rnn_jax.evaluation.log_mean import FACTORS
from rnn_jax.evaluation.metrics import Scorer, Validation
from rnn_jax.evaluation.predictions import prediction_rows, quantile_column
from rnn_jax.evaluation.probe import Probe
from rnn_jax.models.base import Windows
from rnn_jax.models.baselines import Naive
from rnn_jax.store.arrays import read_arrays, scaler_text, write_arrays
from rnn_jax.store.files import csv_text, write_atomically
from rnn_jax.store.folder import CHECKPOINT, INITIAL_WEIGHTS, Record, RunFolder
from rnn_jax.store.run import FORECASTS
from rnn_jax.training.debugging import is_debugging
from rnn_jax.training.outcome import Observer, Outcome
from rnn_jax.training.trial_state import Epoch, TrialState, saved_curve

log = logging.getLogger(__name__)

EXPLODED = 100  # times the validation error of a constant forecast
_NAIVE_METRICS = ("valid_mse", "test_mse", "test_mae", "test_r2", "test_mase")
_DIVERGED = "Its errors exploded or are not finite. Lower train.lr, or add --debug to find a NaN."
_PARTS: tuple[Part, ...] = ("valid", "test")


class _Shared:
    """What all trials of one problem have in common, computed once."""

    def __init__(self, problem: Problem) -> None:
        has = {"valid": problem.config.validates, "test": problem.config.tests}
        self.parts = [part for part in _PARTS if has[part]]
        self.scorers = {part: Scorer.of(problem, part) for part in self.parts}
        self.validations = [Validation(problem, of_mean) for of_mean in (False, True)]
        self.scaler_text = scaler_text(problem)
        self.rows, naive = {}, {}
        for part in self.parts:
            windows = Windows(problem.arrays, problem.spec, getattr(problem.origins, part))
            rows = prediction_rows(problem.dataset, windows.origins, problem.spec.horizon)
            self.rows[part] = pa.Table.from_pandas(
                rows, preserve_index=False
            ).replace_schema_metadata()
            naive[part] = problem.unscale(Naive().predict({}, windows), part)
        self.naive = {f"naive_{name}": value for name, value in self.metrics(naive).items()}
        series = problem.dataset.series
        is_first = series == series[problem.origins.train[0]]
        first = problem.dataset.values[(problem.parts == TRAIN) & is_first, 0]
        lags = problem.spec.history + problem.spec.horizon - 1
        self.autocorrelation = autocorrelation(first[-MOST_STEPS:], lags)[1:]
        self.probe = Probe(problem) if len(problem.origins.valid) else None
        self.origin_ranks = _origin_ranks(problem)
        self.left_out = left_out(problem.dataset, self.scorers)
        self._problem = problem

    @functools.cached_property
    def exploded(self) -> float:
        problem = self._problem
        mean = problem.preprocessing.scaler.mean[problem.series_of("valid"), None, None]
        return EXPLODED * max(
            1, self.validations[False].score("mse", mean[..., : problem.spec.targets])
        )

    def metrics(self, forecasts: dict[Part, np.ndarray]) -> dict[str, float]:
        return {
            f"{part}_{name}": value
            for part, forecast in forecasts.items()
            for name, value in self.scorers[part].overall(forecast).items()
        }


@dataclass
class Recorder(Observer):
    folder: RunFolder
    on_epoch: Callable[[TrialState], None] = lambda trial: None
    on_finish: Callable[[Record], None] = lambda record: None

    def __post_init__(self) -> None:
        self._shared = functools.lru_cache(4)(_Shared)
        self._shows_tracebacks = is_debugging()
        self.first_error: BaseException | None = None

    def starting(self, trial: TrialState) -> None:
        path = self.folder.trial(trial.name) / CHECKPOINT
        if trial.state is None and path.exists():
            try:
                trial.restore(read_arrays(path))
            except InputError:
                log.warning("The checkpoint of %s is damaged, so it starts again.", trial.name)

    def curve(self, name: str) -> list[Epoch]:
        """Each epoch so far, of a paused or a finished trial."""
        path = self.folder.trial(name) / CHECKPOINT
        if path.exists() and not self.folder.record(name).status:
            return saved_curve(read_arrays(path))
        return self.folder.curve(name)

    def epoch_ended(self, trial: TrialState) -> None:
        self.on_epoch(trial)

    def save(self, trial: TrialState) -> None:
        write_arrays(self.folder.trial(trial.name) / CHECKPOINT, trial.checkpoint())

    def finished(self, trial: TrialState, outcome: Outcome) -> None:
        path, record = self.folder.trial(trial.name), self.folder.record(trial.name)
        record.status, record.error = outcome.status, None
        record.seconds, record.device = round(trial.seconds, 3), trial.device
        if trial.is_network:
            record.precision, record.compile_seconds = (
                trial.precision,
                round(trial.compile_seconds, 3),
            )
        if trial.curve or (trial.is_network and record.has_results):
            record.epochs, record.best_epoch = len(trial.curve), trial.best_epoch
        if trial.curve:
            rows = [{"epoch": at, **epoch} for at, epoch in enumerate(trial.curve, 1)]
            write_atomically(path / "curves.csv", csv_text(rows, rows[0]))
        if record.has_results and not self._write_results(record, trial, outcome):
            record.status = "diverged"
        if record.status == "diverged":
            record.error = _DIVERGED if trial.is_network else "Its forecasts are not finite."
        if outcome.error:
            record.error = describe_error(outcome.error)
            self.first_error = self.first_error or outcome.error
            if self._shows_tracebacks:
                log.error("Trial %s %s:", record.name, record.status, exc_info=outcome.error)
        self.folder.write_record(record)
        if record.status != "failed":
            (path / CHECKPOINT).unlink(missing_ok=True)
        for left_by_a_kill in path.glob(".*.partial"):
            left_by_a_kill.unlink(missing_ok=True)
        self.on_finish(record)

    def _write_results(self, record: Record, trial: TrialState, outcome: Outcome) -> bool:
        """Returns False, and writes nothing, if the forecasts have exploded."""
        problem, levels, weights = trial.problem, trial.config.model.levels, outcome.weights.copy()
        path, shared = self.folder.trial(record.name), self._shared(problem)
        validation, valid = shared.validations[trial.config.forecasts_mean], outcome.valid
        scaled = {p: a for p, a in zip(_PARTS, (valid, outcome.test), strict=True) if a is not None}
        if (factors := None if valid is None else validation.mean_factors(valid[:, 0])) is not None:
            weights[FACTORS] = factors
        points = {part: problem.unscale(scaled[part][:, 0], part, factors) for part in shared.parts}
        if (
            trial.curve
            and valid is not None
            and not validation.score("mse", valid) < shared.exploded
        ):
            return False
        if not all(np.isfinite(a).all() for a in (*points.values(), *scaled.values())):
            return False
        if valid is not None and trial.config.calibrates:
            weights |= intervals.calibrate(valid, levels, problem)
            if (test := outcome.test) is not None:
                windows = problem.arrays, problem.spec, problem.origins.test
                adapted = intervals.adapt(test, levels, weights, *windows)
                scaled["test"] = np.concatenate([test[:, :1], adapted], axis=1)

        shown = {*_NAIVE_METRICS, f"valid_{record.metric}"}
        metrics = shared.metrics(points)
        metrics |= {k: v for k, v in shared.naive.items() if k.removeprefix("naive_") in shown}
        for part in shared.parts:
            quantiles = {
                q: problem.unscale(scaled[part][:, at], part) for at, q in enumerate(levels, 1)
            }
            if part == "test":
                quantiles = {q: trial.config.constrain(values) for q, values in quantiles.items()}
            scores = shared.scorers[part].quantile_scores(quantiles) if levels else {}
            metrics |= {f"{part}_{name}": value for name, value in scores.items()}
            columns = {quantile_column(q): values for q, values in quantiles.items()}
            _write_forecasts(
                path / FORECASTS[part], shared.rows[part], forecast=points[part], **columns
            )
        logs = {name: a for name, a in outcome.arrays.items() if name.startswith("log/")}
        metrics |= {name: float(value) for name, value in logs.items() if not value.ndim}
        record.metrics = {k: v if math.isfinite(v) else None for k, v in metrics.items()}
        record.left_out = shared.left_out

        write_atomically(path / "scaler.json", shared.scaler_text)
        write_arrays(path / "weights.safetensors", weights)
        if trial.initial:
            write_arrays(path / INITIAL_WEIGHTS, trial.initial)
        analysis = {"autocorrelation": shared.autocorrelation, **outcome.arrays}
        if trial.is_network and shared.probe and valid is not None:
            analysis |= shared.probe.arrays(valid)
        if scorer := shared.scorers.get("test"):
            _write_scores_by_step(path / "metrics_by_step.csv", scorer.per_step(points["test"]))
            analysis |= {
                "window_losses": scorer.window_losses(points["test"]).astype(np.float32),
                "window_counts": scorer.counted.sum(axis=(1, 2), dtype=np.int32),
                "window_origins": shared.origin_ranks,
            }
        write_arrays(path / "analysis.safetensors", analysis)
        return True


def _write_scores_by_step(path: Path, scores: dict[str, np.ndarray]) -> None:
    rows = [
        {"step": at + 1, **{f"test_{name}": float(v[at]) for name, v in scores.items()}}
        for at in range(len(scores["mse"]))
    ]
    write_atomically(path, csv_text(rows, rows[0]))


def _write_forecasts(path: Path, table: pa.Table, **columns: np.ndarray) -> None:
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values.ravel()))
    pyarrow.parquet.write_table(
        table,
        buffer := pa.BufferOutputStream(),
        use_dictionary=["series", "target", "step"],
        write_statistics=False,
        write_page_checksum=True,
    )
    write_atomically(path, buffer.getvalue().to_pybytes())


def _origin_ranks(problem: Problem) -> np.ndarray:
    """Equal for test windows of different series that have the same origin time."""
    times = problem.dataset.ticks[problem.origins.test]
    return np.unique(times, return_inverse=True)[1].astype(np.int32)
