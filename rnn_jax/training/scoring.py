"""Forecasts with trials' weights: to validate each epoch, and for the results of the kept ones."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from rnn_jax.config.trial import Trial
from rnn_jax.data.problem import Part
from rnn_jax.data.sequences import Cover, Sequences
from rnn_jax.evaluation.attention import AttentionSummary, reweighting_arrays
from rnn_jax.evaluation.ensemble import SHARES, blend, shares_for
from rnn_jax.evaluation.metrics import Validation
from rnn_jax.evaluation.widening import BAND, WIDENING, widening_for
from rnn_jax.models.heads import Head
from rnn_jax.training.background import mapped_ahead
from rnn_jax.training.compile_key import hyperparameters
from rnn_jax.training.debugging import first_nan
from rnn_jax.training.forward import forecasts_of, head_for
from rnn_jax.training.optimizers import Optimizer
from rnn_jax.training.outcome import Arrays, Outcome, logged
from rnn_jax.training.program import Program
from rnn_jax.training.step import State
from rnn_jax.training.trial_state import Epoch, TrialState

_MANY_CHUNKS = 64  # are worth the cores that a lone trial leaves idle


class Predicted(NamedTuple):
    """What one trial's network made of some windows."""

    head: Head
    raw: np.ndarray
    logs: Arrays

    def forecasts(self, levels: tuple[float, ...], widening: float = 1) -> np.ndarray:
        return forecasts_of(self.head, self.raw, levels, widening)


class Scoring:
    """`hyper` and all parameters lead with an axis whose first places are those of `trials`."""

    def __init__(
        self, program: Program, trials: Sequence[TrialState], hyper: Any, arrays: Any
    ) -> None:
        self._program, self._trials, self._hyper, self._arrays = program, trials, hyper, arrays
        self._problem = trials[0].problem
        self._sample = self._problem.with_fewer_windows(trials[0].config.train.windows)
        self._validation = Validation(self._sample, trials[0].config.forecasts_mean)
        self._sequences = Sequences(self._problem.dataset, self._problem.arrays, program.key.spec)

    def initial_errors(self, state: State, trials: list[TrialState]) -> list[np.ndarray]:
        valid = self._forecast(state.params, trials, self._sample.origins.valid, brief=True)
        return [np.array(self._validated(trial.config, valid[trial])[1]) for trial in trials]

    def end_epoch(self, state: State, training: list[TrialState]) -> None:
        """For trials that the device cannot judge by itself."""
        params, valid = np.array(state.averaged), {}
        if self._problem.config.validates:
            valid = self._forecast(state.averaged, training, self._sample.origins.valid, brief=True)
        for trial in training:
            at = self._trials.index(trial)
            epoch, logs, errors = Epoch(), Arrays(), None
            if valid:
                logs = valid[trial].logs
                epoch, each = self._validated(trial.config, valid[trial])
                errors = np.array(each)
            logs |= self._optimizer_logs(trial, state, at)
            epoch |= {name: float(value) for name, value in logs.items() if not value.ndim}
            assert trial.best
            trial.best = trial.best.after(np.int32(len(trial.curve) + 1), params[at], errors)
            trial.curve.append(epoch)

    def _validated(self, trial: Trial, valid: Predicted) -> tuple[Epoch, list[float]]:
        """The blend's errors, and each network's in train.metric."""
        score, metric = (
            partial(self._validation.score, levels=trial.model.levels),
            trial.train.metric,
        )
        forecasts = valid.forecasts(trial.model.levels if metric == "pinball" else ())
        blended = blend(forecasts, self._shares(forecasts, self._validation))
        scores = {f"valid_{name}": score(name, blended) for name in dict.fromkeys(["mse", metric])}
        if forecasts.shape[1] == 1:
            return scores, [scores[f"valid_{metric}"]]
        return scores, [score(metric, own) for own in forecasts.swapaxes(0, 1)]

    def outcomes(
        self, params: Any, initial_params: Callable[[], Any], scored: list[TrialState]
    ) -> dict[TrialState, Outcome]:
        sample = self._problem.sample
        summaries = {trial: AttentionSummary(self._problem) for trial in scored}
        valid = self._forecast(params, scored, sample.origins.valid)
        test = self._forecast(params, scored, sample.origins.test, summaries)
        outcomes, validation = {}, Validation(sample, scored[0].config.forecasts_mean)
        widened = [t for t, own in valid.items() if own.head.calibrated and t.best_epoch]
        widened = widened if self._problem.config.validates else []
        tuned = [trial for trial in widened if trial.initial]
        before = self._forecast(initial_params(), tuned, sample.origins.valid) if tuned else {}
        for trial in scored:
            assert trial.status and trial.best
            weights = self._program.trace.named(trial.best.params)
            arrays = reweighting_arrays(weights, bool(self._program.key.model.ensemble))
            levels, own = trial.config.model.levels, valid.get(trial)
            each = own.forecasts(levels) if own else None
            arrays |= summaries[trial].arrays() | (own.logs if own else {})
            weights[SHARES] = shares = self._shares(each, validation)
            widening = 1.0
            if trial in widened:
                band, *first = (
                    blend(part[trial].forecasts(BAND), shares)[:, 1:]
                    for part in (valid, before)
                    if trial in part
                )
                widening = widening_for(band, self._problem, *first)
                weights[WIDENING] = np.array(widening)
            on_valid = None if each is None else blend(each, shares)
            on_test = blend(test[trial].forecasts(levels, widening), shares) if test else None
            rest = None if sample is self._problem else self._forecaster(trial, shares, widening)
            outcomes[trial] = Outcome(
                trial.status, weights, on_valid, on_test, arrays, trial.error, rest
            )
        return outcomes

    def _forecaster(
        self, trial: TrialState, shares: np.ndarray, widening: float
    ) -> Callable[[Part, np.ndarray], np.ndarray]:
        """For one trial alone, since each goes through a large part in its own time."""
        assert trial.best
        placement = self._program.placement
        own = trial.best.params, hyperparameters(trial.config, self._problem)
        params, hyper = placement.stacked([own] * placement.places(1))
        alone = Scoring(self._program, [trial], hyper, self._arrays)

        def forecast(part: Part, origins: np.ndarray) -> np.ndarray:
            predicted = alone._forecast(params, [trial], origins)[trial]
            levels, factor = trial.config.model.levels, widening if part == "test" else 1
            return blend(predicted.forecasts(levels, factor), shares)

        return forecast

    def _shares(self, valid: np.ndarray | None, validation: Validation) -> np.ndarray:
        count = self._program.key.model.ensemble or 1
        if count == 1 or valid is None or not self._problem.config.validates:
            return np.full(count, 1 / count, np.float32)
        points = valid[:, :, 0].swapaxes(0, 1)
        return shares_for(np.stack([validation.errors(own) for own in points]))

    def _forecast(
        self,
        params: Any,
        trials: list[TrialState],
        origins: np.ndarray,
        summaries: Mapping[TrialState, AttentionSummary] = {},
        brief: bool = False,
    ) -> dict[TrialState, Predicted]:
        """`brief` is for an epoch's validation, which leaves the other cores to other trials."""
        if not len(origins):
            return {}
        predict = self._program.predict(len(params)).result()
        chunks: list[np.ndarray] = []
        logs: dict[str, Any] = {}
        pieces = list(self._sequences.cover(origins).chunks(self._program.chunk(len(params))))
        threads = self._program.placement.workers if len(pieces) > _MANY_CHUNKS and not brief else 1

        def on_piece(piece: tuple[slice, Cover]) -> Any:
            return jax.block_until_ready(
                predict(params, self._hyper, self._arrays, piece[1].samples)
            )

        outputs = mapped_ahead(on_piece, pieces, threads)
        for (run, (samples, rows, _)), (raw, sown) in zip(pieces, outputs, strict=True):
            some = origins[run]
            chunks.append(np.asarray(raw)[:, :, rows])
            for name, value in sown.logs.items():
                logs[name] = logs.get(name, 0) + np.asarray(value) * (len(some) / len(origins))
            if summaries and sown.attention is not None:
                attention = np.asarray(sown.attention)[:, rows]
                for trial, summary in summaries.items():
                    summary.add(some, attention[self._trials.index(trial)])
            if self._program.placement.debugs:
                self._explain_nans(chunks[-1], params, samples)
        raws, scale = np.concatenate(chunks, axis=2), self._problem.arrays.scale(origins)
        results = {}
        for trial in trials:
            at, (model, train) = self._trials.index(trial), (trial.config.model, trial.config.train)
            head = head_for(model, train, *scale)  # type: ignore[arg-type]
            own = {name: value[at] for name, value in logs.items()} | head.logs(raws[at])
            results[trial] = Predicted(head, raws[at], logged(own))
        return results

    def _optimizer_logs(self, trial: TrialState, state: State, at: int) -> Arrays:
        kind = trial.config.train.optimizer.definition
        if getattr(kind, "logs", Optimizer.logs) is Optimizer.logs:
            return {}
        own = jax.tree.map(lambda leaf: np.array(leaf)[at], state.optimizer[1])  # type: ignore[index]
        return logged(trial.config.train.optimizer().logs(own))

    def _explain_nans(self, raw: np.ndarray, params: Any, samples: np.ndarray) -> None:
        for at, trial in enumerate(self._trials):
            if trial.error is None and not np.isfinite(raw[at]).all():
                own = jax.tree.map(lambda a, at=at: a[at], (params, self._hyper))
                predict = self._program.trace.learner.predict
                trial.error = first_nan(predict, *own, self._arrays, samples)
