"""The training loop, for trials that train side by side: one on a CPU thread, many under vmap."""

import copy
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from rnn_jax.training import saver
from rnn_jax.training.background import ends_before
from rnn_jax.training.best import Best
from rnn_jax.training.compile_key import hyperparameters
from rnn_jax.training.debugging import first_nan
from rnn_jax.training.epoch import Carry, Report, Stopping
from rnn_jax.training.outcome import Observer, Outcome
from rnn_jax.training.program import Program
from rnn_jax.training.scoring import Scoring
from rnn_jax.training.step import State
from rnn_jax.training.trial_state import TrialState

log = logging.getLogger(__name__)

_FIRST_STRIDE = 8  # batches, to learn how long one takes
_LUCK = 0.3  # the share by which one window's error may differ between two similar forecasters


class _Call(NamedTuple):
    batches: range
    report: Future[Report]


class TrialBatch:
    """Trials of one problem and one program, at the same batch of their epochs.

    If the device judges their epochs, it gets its next call before the host reads the last one's
    report, so it never waits. The host catches up only to take their weights.
    """

    def __init__(
        self, program: Program, trials: Sequence[TrialState], places: int, observer: Observer
    ) -> None:
        self.program, self.trials, self.observer = program, trials, observer
        self.problem, self.feed = trials[0].problem, program.feed(trials[0])
        self.batches = int(self.feed.data.batches)
        # Idle places repeat the first trial, and their results are ignored.
        self.seated = [*trials, *[trials[0]] * (places - len(trials))]
        self._places = {trial: at for at, trial in enumerate(trials)}
        self._stack = program.placement.stacked
        self._began, self._saver = time.perf_counter(), saver.Saver()
        self.executables = program.prepare(trials, places)
        self.data = jax.device_put(self.feed.data, program.placement.sharding())
        self._hypers = hypers = [
            hyperparameters(trial.config, self.problem) for trial in self.seated
        ]
        self.hyper = self._stack(hypers)
        self._scoring = Scoring(program, trials, self.hyper, self.data.arrays)
        self._starting = [t for t in trials if t.state is None and t.initial and t.epochs]
        for trial, hyper in zip(trials, hypers, strict=False):
            trial.device, trial.precision = program.placement.device_name, program.precision
            if trial.state is None:
                trial.state = program.initial_state(hyper, trial.initial)
                trial.best = Best.initial(trial.state[0])

    def train(self, interrupted: threading.Event) -> None:
        """Trains until all trials end or pause, or until fewer places would be faster."""
        training = [trial for trial in self.trials if trial.is_training]
        if not training or not ends_before(interrupted, *self.executables):
            return
        self._advance = self.program.advance(self.feed, len(self.seated)).result()
        for trial in training:
            trial.compile_seconds += (time.perf_counter() - self._began) / len(training)
        self._carry, self._saver = self._to_device(), saver.Saver()
        if self._starting and self.problem.config.validates:
            self._validate_initial_weights()
        try:
            with ThreadPoolExecutor(1, "launch") as self._launcher:
                self._loop(training, interrupted)
        finally:
            del self._carry
            self._saver.wait()

    def outcomes(self, ended: list[TrialState]) -> dict[TrialState, Outcome]:
        """Scores the kept weights of the trials that ended. Only here is the test part read."""
        outcomes = {t: Outcome("diverged", error=t.error) for t in ended if t.status == "diverged"}
        if scored := [trial for trial in ended if trial not in outcomes]:
            seated: Any = [trial if trial in scored else scored[0] for trial in self.seated]
            best = self._stack([trial.best.params for trial in seated])
            outcomes |= self._scoring.outcomes(best, self._initial_params, scored)
        return outcomes

    def _initial_params(self) -> Any:
        pairs = zip(self._hypers, self.seated, strict=True)
        return self._stack([self.program.initial_state(own, t.initial)[0] for own, t in pairs])

    def _loop(self, training: list[TrialState], interrupted: threading.Event) -> None:
        on_device, stride, is_timed = list(training), _FIRST_STRIDE, False
        last, leaving = time.perf_counter(), False
        call: _Call | None = self._launch(training[0].batch, stride)
        while call:
            batch, is_due = call.batches.stop % self.batches, self._saver.is_due
            leaving |= interrupted.is_set()
            stops = leaving or is_due or (batch == 0 and self._some_will_pause(training))
            looks_ahead = self.feed.stops_on_device and is_timed and not stops
            ahead = self._launch(batch, stride) if looks_ahead else None
            report = jax.device_get(call.report.result())
            now = time.perf_counter()
            per_batch = (now - last) / len(call.batches)
            if batch == 0:
                self._end_epoch(report, training)
            now = now if ahead else time.perf_counter()
            for trial in training:
                trial.seconds += (now - last) / len(training)
            going = [trial for trial in training if trial.is_training] if batch == 0 else training
            leaving |= not going or (is_timed and self._should_shrink(going, per_batch))
            paused = [trial for trial in training if not trial.is_training and not trial.status]
            stride = max(1, int(saver.SAVE_SECONDS / per_batch))
            training, call, last, is_timed = going, ahead, now, True
            if call:
                continue
            if leaving or is_due or paused:
                self._to_host(on_device, batch, waits=leaving or bool(paused))
                on_device = list(going) if paused else on_device
            if not leaving:
                call = self._launch(batch, stride)

    def _launch(self, start: int, stride: int) -> _Call:
        batches = range(start, min(start + min(stride, self.program.key.batches), self.batches))
        if self.feed.stops_on_device:  # launching a long call can block as long as it runs
            return _Call(batches, self._launcher.submit(self._run, batches))
        (report := Future[Report]()).set_result(self._run(batches))
        return _Call(batches, report)

    def _run(self, batches: range) -> Report:
        before = self._carry
        self._carry, report = self._call(before, batches)
        if self.program.placement.debugs and not _are_finite(self._carry.state).all():
            self._explain_nans(before, batches)
        return report

    def _call(self, carry: Carry, batches: range) -> tuple[Carry, Report]:
        start, stop = np.int32(batches.start), np.int32(batches.stop)
        return self._advance(carry, self.hyper, self.data, start, stop)

    def _some_will_pause(self, training: list[TrialState]) -> bool:
        """Or will all have ended, with the epoch that is running?"""
        last = [trial for trial in training if len(trial.curve) + 1 >= trial.last_epoch]
        return len(last) == len(training) or any(t.last_epoch < t.epochs for t in last)

    def _validate_initial_weights(self) -> None:
        """Stored weights are kept unless training beats them by more than luck easily would."""
        if self.feed.stops_on_device:
            errors: Any = jax.device_get(self._run(range(self.batches, self.batches)).errors)
            errors = [errors[self._places[trial]] for trial in self._starting]
        else:
            errors = self._scoring.initial_errors(self._carry.state, self._starting)
        margin = _LUCK / self.problem.independent_windows("valid") ** 0.5
        for trial, own in zip(self._starting, errors, strict=True):
            assert trial.best
            trial.best = trial.best.after(np.int32(0), trial.best.params, own / (1 + margin))
        if stopping := self._stopping():
            self._carry = self._carry._replace(stopping=stopping)

    def _end_epoch(self, report: Any, training: list[TrialState]) -> None:
        if self.feed.stops_on_device:
            names = sorted(report.scores, key=lambda name: (name != "valid_mse", "/" in name))
            columns = {name: report.scores[name].tolist() for name in names}
            for trial in training:
                at = self._places[trial]
                trial.curve.append({name: column[at] for name, column in columns.items()})
                trial.best = Best(None, report.best.errors[at], report.best.epochs[at])
        else:
            self._scoring.end_epoch(self._carry.state, training)
        for trial in training:
            at = self._places[trial]
            row = {name: float(own[at]) for name, own in report.training.items()}
            trial.curve[-1] = {"train_loss": row.pop("train_loss")} | trial.curve[-1] | row
            self.observer.epoch_ended(trial)

    def _explain_nans(self, carry: Carry, batches: range) -> None:
        """Runs these batches again one by one, and the first bad one operation by operation."""
        for batch in batches:
            before, (carry, _) = carry, self._call(carry, range(batch, batch + 1))
            spoilt = _are_finite(before.state) & ~_are_finite(carry.state)
            for at in np.flatnonzero(spoilt[: len(self.trials)]):
                own = jax.tree.map(lambda a, at=at: a[at], (before, self.hyper))
                arguments = *own, self.data, np.int32(batch), np.int32(batch + 1)
                self.trials[int(at)].error = first_nan(self.program.advance_one(), *arguments)

    def _should_shrink(self, going: list[TrialState], per_batch: float) -> bool:
        """Would freeing the idle places save more time than compiling for fewer takes?"""
        placement = self.program.placement
        # Code for another number of places rounds differently, and timing would decide when.
        if placement.config.repeatable or 2 * placement.places(len(going)) > len(self.seated):
            return False
        epochs = max(trial.last_epoch - len(trial.curve) for trial in going)
        if shrinks := epochs * self.batches * per_batch / 2 > self.program.compile_seconds:
            log.info("Compiling again for the %d trials that are left, to save time.", len(going))
        return shrinks

    def _to_device(self) -> Carry:
        form = jax.tree.structure(self.program.trace.state)
        state = jax.tree.unflatten(form, self._stack([trial.state for trial in self.seated]))
        epochs = self._stack([np.int32(len(trial.curve)) for trial in self.seated])
        return Carry(state, epochs, self._stopping())

    def _stopping(self) -> Stopping | None:
        if not self.feed.stops_on_device:
            return None
        own = [
            (t.best, np.int32(min(t.last_epoch, 2**31 - 1)), np.int32(t.patience))
            for t in self.seated
        ]
        return Stopping(*self._stack(own))

    def _to_host(self, trials: list[TrialState], batch: int, waits: bool) -> None:
        """Saves the trials. Unless it `waits`, that happens to copies, beside the next calls."""
        began, places = time.perf_counter(), [self._places[trial] for trial in trials]
        stopping = self._carry.stopping
        arrays = jax.tree.leaves(self._carry.state), stopping and stopping.best.params
        if not waits:
            trials = [copy.copy(trial) for trial in trials]
            for trial in trials:
                trial.curve = list(trial.curve)
            if self.program.placement.overlaps:  # the next call overwrites them
                arrays = jax.device_put(arrays, may_alias=False)
        is_over = waits and all(trial.status for trial in self.trials)

        def save() -> None:
            leaves, best = jax.device_get(([] if is_over else arrays[0], arrays[1]))
            for trial, at in zip(trials, places, strict=True):
                trial.state, trial.batch = [np.array(leaf[at]) for leaf in leaves], batch
                if trial.best and best is not None:
                    trial.best = trial.best._replace(params=np.array(best[at]))
                if not is_over:  # results come next, and cost little more than checkpoints
                    self.observer.save(trial)

        self._saver.start(save, began)
        if waits:
            self._saver.wait()


def _are_finite(state: State) -> np.ndarray:
    params = np.asarray(state.params).reshape(len(state.loss), -1)
    return np.isfinite(np.asarray(state.loss)) & np.isfinite(params).all(axis=1)
