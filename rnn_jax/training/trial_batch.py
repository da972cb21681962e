"""The training loop, for trials that train side by side: one on a CPU thread, many under vmap."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rnn_jax.training.background import ends_before
from rnn_jax.training.compile_key import hyperparameters
from rnn_jax.training.debugging import first_nan
from rnn_jax.training.outcome import Observer, Outcome
from rnn_jax.training.program import Program
from rnn_jax.training.scoring import Scoring
from rnn_jax.training.step import State
from rnn_jax.training.trial_state import TrialState

SAVE_SECONDS = 2.0  # also the longest stretch on the device, so that a signal is answered soon


class TrialBatch:
    """Trials of one problem and one program, at the same batch of their epochs."""

    def __init__(
        self, program: Program, trials: Sequence[TrialState], places: int, observer: Observer
    ) -> None:
        self.program, self.trials, self.observer = program, trials, observer
        self.problem = trials[0].problem
        self.batches = trials[0].config.train.epoch_batches(len(self.problem.origins.train))
        # Idle places repeat the first trial, and their results are ignored.
        self.seated = [*trials, *[trials[0]] * (places - len(trials))]
        self.executables = program.prepare(trials, places)
        self.arrays = jax.device_put(self.problem.arrays, program.placement.sharding())
        hypers = [hyperparameters(trial.config, self.problem) for trial in self.seated]
        self.hyper = self._stack(hypers)
        self._scoring = Scoring(program, trials, self.hyper, self.arrays)
        for trial, hyper in zip(trials, hypers, strict=False):
            trial.device = program.placement.device_name
            trial.state = trial.state or program.initial_state(hyper, trial.initial)

    def train(self, interrupted: threading.Event) -> None:
        """Trains until all trials end or pause, or until fewer places would be faster."""
        program, training = self.program, [t for t in self.trials if t.is_training]
        leaves = self._stack([trial.state for trial in self.seated])
        state = jax.tree.unflatten(jax.tree.structure(program.trace.state), leaves)
        if starting := [t for t in self.trials if t.initial and t.best_params is None]:
            self._scoring.begin(state, starting)
        if not training or not ends_before(interrupted, *self.executables):
            return
        batch, stride, order = training[0].batch, 8, None
        saved = time.perf_counter()

        while training:
            started = time.perf_counter()
            if order is None or batch == 0:
                orders = [
                    t.order(program.key.train.batch, program.order_shape) for t in self.seated
                ]
                order = jax.device_put(np.stack(orders), program.placement.sharding(0, 2))
            stop, before = min(batch + stride, self.batches), state
            state = jax.block_until_ready(self._run(state, order, batch, stop))
            per_batch = (time.perf_counter() - started) / (stop - batch)
            if program.placement.debugs and not _are_finite(state).all():
                self._explain_nans(before, order, range(batch, stop))
            stride = max(1, int(SAVE_SECONDS / per_batch))
            batch = stop % self.batches
            if batch == 0:
                self._scoring.end_epoch(state, training, self.batches)
                for trial in training:
                    self.observer.epoch_ended(trial)
                state = state._replace(loss=self._stack([np.float32(0)] * len(self.seated)))

            now = time.perf_counter()
            going = [trial for trial in training if trial.is_training]
            leaving = interrupted.is_set() or self._should_shrink(going, per_batch)
            due = now - saved > SAVE_SECONDS
            if due or leaving or len(going) < len(training):
                self._to_host(state, training, batch, save=due or leaving)
                saved = now if due else saved
            for trial in training:
                trial.seconds += (now - started) / len(training)
            training = [] if leaving else going

    def outcomes(self) -> dict[TrialState, Outcome]:
        """Scores the kept weights of the trials that ended. Only here is the test part read."""
        ended = [trial for trial in self.trials if trial.status]
        outcomes = {t: Outcome("diverged", error=t.error) for t in ended if t.status == "diverged"}
        if scored := [trial for trial in ended if trial not in outcomes]:
            params = [(t if t in scored else scored[0]).best_params for t in self.seated]
            outcomes |= self._scoring.outcomes(self._stack(params), scored)
        return outcomes

    def _run(self, state: State, order: Any, start: int, stop: int) -> State:
        run = self.program.executable("train", len(self.seated)).result()
        return run(state, self.hyper, order, self.arrays, np.int32(start), np.int32(stop))

    def _explain_nans(self, state: State, order: Any, batches: range) -> None:
        """Runs these batches again one by one, and the first bad one operation by operation."""
        for batch in batches:
            before, state = state, self._run(state, order, batch, batch + 1)
            for at in np.flatnonzero(
                (_are_finite(before) & ~_are_finite(state))[: len(self.trials)]
            ):
                own = jax.tree.map(lambda a, at=at: a[at], (before, self.hyper, order))
                train = self.program.trace.learner.train
                self.trials[int(at)].error = first_nan(train, *own, self.arrays, batch, batch + 1)

    def _should_shrink(self, going: list[TrialState], per_batch: float) -> bool:
        """Would freeing the idle places save more time than compiling for fewer takes?"""
        if not going or 2 * self.program.placement.places(len(going)) > len(self.seated):
            return False
        epochs = max((trial.until or trial.epochs) - len(trial.curve) for trial in going)
        return epochs * self.batches * per_batch / 2 > self.program.compile_seconds

    def _to_host(self, state: State, training: list[TrialState], batch: int, save: bool) -> None:
        leaves = jax.device_get(jax.tree.leaves(state))
        for at, trial in enumerate(self.trials):
            if trial in training:
                trial.state, trial.batch = [np.array(leaf[at]) for leaf in leaves], batch
                ends_alone = trial.status and len(self.trials) == 1  # it is scored next
                if not ends_alone and (save or not trial.is_training):
                    self.observer.save(trial)

    def _stack(self, trees: list[Any]) -> Any:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
        return jax.device_put(stacked, self.program.placement.sharding(trials=0))


def _are_finite(state: State) -> np.ndarray:
    params = np.asarray(state.params).reshape(len(state.loss), -1)
    return np.isfinite(state.loss) & np.isfinite(params).all(axis=1)
