"""Scores finished trials and writes them, and their checkpoints, into the run folder."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from rnn_jax.config import NetworkConfig
from rnn_jax.data.periods import MOST_STEPS, autocorrelation
from rnn_jax.data.problem import Part, Problem
from rnn_jax.data.split import TRAIN
from rnn_jax.errors import InputError
from rnn_jax.evaluation import intervals
from rnn_jax.evaluation.left_out import left_out
from rnn_jax.evaluation.log_mean import FACTORS
from rnn_jax.evaluation.metrics import Scorer, Validation
from rnn_jax.evaluation.predictions import prediction_rows, quantile_column
from rnn_jax.evaluation.probe import Probe
from rnn_jax.models.attention import REWEIGHT_PREFIX
from rnn_jax.models.baselines import SeasonalNaive
from rnn_jax.store.arrays import read_arrays, scaler_text, write_arrays
from rnn_jax.store.files import csv_text, write_atomically
from rnn_jax.store.folder import CHECKPOINT, Record, RunFolder
from rnn_jax.training.member import Member
from rnn_jax.training.outcome import Observer, Outcome

log = logging.getLogger(__name__)

EXPLODED = 100  # times the validation error of a constant forecast
_NAIVE_METRICS = ("valid_mse", "test_mse", "test_mae", "test_r2", "test_mase")
_PARTS: tuple[Part, Part] = ("valid", "test")


class _Shared:
    """What all trials of one problem have in common, computed once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.scorers = {part: Scorer.of(problem, part) for part in _PARTS}
        self.validations = [Validation(problem, of_mean) for of_mean in (False, True)]
        self.scaler_text = scaler_text(problem)
        rows = prediction_rows(problem.dataset, problem.origins.test, problem.shape.horizon)
        self.rows = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
        series = problem.dataset.series
        is_first = series == series[problem.origins.train[0]]
        first = problem.dataset.values[(problem.parts == TRAIN) & is_first, 0]
        lags = problem.shape.history + problem.shape.horizon - 1
        self.autocorrelation = autocorrelation(first[-MOST_STEPS:], lags)[1:]
        naive = [
            SeasonalNaive(1).predict({}, problem.steps, problem.shape, origins)
            for origins in problem.origins[1:]
        ]
        self.naive = {
            f"naive_{name}": value
            for name, value in self.metrics(self.unscale(naive)).items()
            if name in _NAIVE_METRICS
        }
        self.probe = Probe(problem)
        self.origin_ranks = _origin_ranks(problem)
        self.left_out = left_out(problem.dataset, self.scorers)
        mean = problem.preprocessing.scaler.mean[problem.series_of("valid"), None]
        constant_error = self.validations[False].mse(mean[..., : problem.shape.targets])
        self.exploded = EXPLODED * max(1, constant_error)

    def unscale(
        self, forecasts: list[np.ndarray], mean_factors: np.ndarray | None = None
    ) -> dict[Part, np.ndarray]:
        return {
            part: self.problem.unscale(forecast, part, mean_factors)
            for part, forecast in zip(_PARTS, forecasts, strict=True)
        }

    def metrics(self, forecasts: dict[Part, np.ndarray]) -> dict[str, float]:
        return {
            f"{part}_{name}": value
            for part, forecast in forecasts.items()
            for name, value in self.scorers[part].overall(forecast).items()
        }


@dataclass
class Recorder(Observer):
    folder: RunFolder
    on_epoch: Callable[[Member], None] = lambda member: None
    on_finish: Callable[[Record], None] = lambda record: None

    def __post_init__(self) -> None:
        self._shared = functools.lru_cache(4)(_Shared)

    def starting(self, member: Member) -> None:
        path = self.folder.trial(member.name) / CHECKPOINT
        if member.state is None and path.exists():
            try:
                member.restore(read_arrays(path))
            except InputError:
                log.warning("The checkpoint of %s is damaged, so it starts again.", member.name)

    def valid_errors(self, name: str) -> list[float]:
        """The validation error of each epoch so far, of a paused or a finished trial."""
        path = self.folder.trial(name) / CHECKPOINT
        if path.exists() and not self.folder.record(name).status:
            return read_arrays(path)["curve"][:, 1].tolist()
        return [row["valid_mse"] for row in self.folder.curve(name)]

    def epoch_ended(self, member: Member) -> None:
        self.on_epoch(member)

    def save(self, member: Member) -> None:
        write_arrays(self.folder.trial(member.name) / CHECKPOINT, member.checkpoint())

    def finished(self, member: Member, outcome: Outcome) -> None:
        path, record = self.folder.trial(member.name), self.folder.record(member.name)
        record.status, record.error = outcome.status, outcome.error
        record.seconds, record.device = round(member.seconds, 3), member.device
        if isinstance(member.trial.model, NetworkConfig):
            record.precision = member.trial.train.precision
        if member.curve:
            record.epochs, record.best_epoch = len(member.curve), member.best_epoch
            rows = [{"epoch": at + 1, **e._asdict()} for at, e in enumerate(member.curve)]
            write_atomically(path / "curves.csv", csv_text(rows, rows[0]))
        if outcome.valid is not None and outcome.test is not None:
            shared = self._shared(member.problem)
            validation = shared.validations[member.trial.forecasts_mean]
            if (factors := validation.mean_factors(outcome.valid[:, 0])) is not None:
                outcome.weights[FACTORS] = factors
            forecasts = shared.unscale([outcome.valid[:, 0], outcome.test[:, 0]], factors)
            is_sound = shared.scorers["valid"].mse(forecasts["valid"]) < shared.exploded
            if (
                (is_sound or not member.curve)
                and np.isfinite(forecasts["test"]).all()
                and np.isfinite(outcome.test).all()
            ):
                levels = getattr(member.trial.model, "quantiles", ())
                self._write_results(record, shared, outcome, forecasts, levels)
            else:
                record.status = "diverged"
        if record.status == "diverged":
            record.error = "Its errors exploded or are not finite. Lower train.lr."
        self.folder.write_record(record)
        if record.status != "failed":
            (path / CHECKPOINT).unlink(missing_ok=True)
        for left_by_a_kill in path.glob(".*.partial"):
            left_by_a_kill.unlink(missing_ok=True)
        self.on_finish(record)

    def _write_results(
        self,
        record: Record,
        shared: _Shared,
        outcome: Outcome,
        forecasts: dict[Part, np.ndarray],
        levels: tuple[float, ...],
    ) -> None:
        path, test, scorer = (
            self.folder.trial(record.name),
            forecasts["test"],
            shared.scorers["test"],
        )
        assert outcome.valid is not None
        metrics = shared.metrics(forecasts) | shared.naive
        weights = outcome.weights
        quantiles: dict[float, np.ndarray] = {}
        if levels:
            calibration, quantiles = _calibrated(shared.problem, outcome, levels)
            weights = weights | calibration
            metrics |= {f"test_{k}": v for k, v in scorer.quantile_scores(quantiles).items()}
        record.metrics = {k: v if math.isfinite(v) else None for k, v in metrics.items()}
        record.left_out = shared.left_out

        buffer = pa.BufferOutputStream()
        table = shared.rows.append_column("forecast", pa.array(test.ravel()))
        for level, values in quantiles.items():
            table = table.append_column(quantile_column(level), pa.array(values.ravel()))
        pyarrow.parquet.write_table(
            table,
            buffer,
            use_dictionary=["series", "target", "step"],
            write_statistics=False,
            write_page_checksum=True,
        )
        write_atomically(path / "predictions.parquet", buffer.getvalue().to_pybytes())
        by_step = scorer.per_step(test)
        rows = [
            {"step": at + 1, **{f"test_{name}": float(v[at]) for name, v in by_step.items()}}
            for at in range(test.shape[1])
        ]
        write_atomically(path / "metrics_by_step.csv", csv_text(rows, rows[0]))
        write_atomically(path / "scaler.json", shared.scaler_text)
        write_arrays(path / "weights.safetensors", weights)
        analysis = {
            "window_losses": scorer.window_losses(test).astype(np.float32),
            "window_counts": scorer.counted.sum(axis=(1, 2), dtype=np.int32),
            "window_origins": shared.origin_ranks,
            "autocorrelation": shared.autocorrelation,
            **outcome.attention,
            **(shared.probe.arrays(outcome.valid) if record.epochs else {}),
            **{
                _short_name(name): w.mean(axis=0) if name.startswith("ensemble/") else w
                for name, w in outcome.weights.items()
                if REWEIGHT_PREFIX in name
            },
        }
        write_arrays(path / "analysis.safetensors", analysis)


def _calibrated(
    problem: Problem, outcome: Outcome, levels: tuple[float, ...]
) -> tuple[dict[str, np.ndarray], dict[float, np.ndarray]]:
    """The calibration fitted on validation, and the test quantiles in the data's units."""
    assert outcome.valid is not None and outcome.test is not None
    steps, shape, test = problem.steps, problem.shape, problem.origins.test
    calibration = intervals.calibrate(outcome.valid, levels, problem)
    scaled = intervals.adapt(outcome.test, levels, calibration, steps, shape, test)
    return calibration, {q: problem.unscale(scaled[:, at], "test") for at, q in enumerate(levels)}


def _origin_ranks(problem: Problem) -> np.ndarray:
    """Equal for test windows of different series that have the same origin time."""
    times = problem.dataset.ticks[problem.origins.test]
    return np.unique(times, return_inverse=True)[1].astype(np.int32)


def _short_name(path: str) -> str:
    """scorer_0/reweight_tau/tau becomes tau, and scorer_1/reweight_mu/mu becomes mu_1."""
    scorer, _, own = path.partition("/" + REWEIGHT_PREFIX)
    name, *parameter = own.split("/")
    if parameter not in ([name], [name.partition("_")[0]]):
        name = "_".join([name, *parameter])
    variable = scorer.rpartition("_")[2]
    return name if variable == "0" else f"{name}_{variable}"
