"""The training loop, for members that train side by side: one on a CPU thread, many under vmap."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rnn_jax.evaluation.attention import AttentionSummary
from rnn_jax.evaluation.ensemble import SHARES, blend, shares_for
from rnn_jax.evaluation.metrics import Validation
from rnn_jax.training.background import ends_before
from rnn_jax.training.member import Epoch, Member
from rnn_jax.training.outcome import Observer, Outcome
from rnn_jax.training.program import Program
from rnn_jax.training.step import Hyper, State

SAVE_SECONDS = 2.0  # also the longest stretch on the device, so that a signal is answered soon


class Cohort:
    """Members of one problem and one program, at the same batch of their epochs."""

    def __init__(
        self, program: Program, members: Sequence[Member], places: int, observer: Observer
    ) -> None:
        self.program, self.members, self.observer = program, members, observer
        self.problem = members[0].problem
        self.batches = -(-len(self.problem.origins.train) // program.blueprint.batch)
        self._validation = Validation(self.problem, members[0].trial.forecasts_mean)
        # Idle places repeat the first member, and their results are ignored.
        self.seated = [*members, *[members[0]] * (places - len(members))]
        self.executables = program.executables(places)
        self.steps = jax.device_put(self.problem.steps, program.placement.sharding())
        for member in members:
            member.device = program.placement.device_name
            member.state = member.state or State.fresh(program.initial_params(member.trial.seed))

    def train(self, interrupted: threading.Event) -> None:
        """Trains until all members end or pause, or until a smaller cohort would be faster."""
        program, training = self.program, [m for m in self.members if m.is_training]
        if not training or not ends_before(interrupted, *self.executables):
            return
        state = self._stack([m.state for m in self.seated])
        hyper = self._stack([Hyper.of(m.trial, self.batches) for m in self.seated])
        run = self.executables.train.result()
        batch, stride, order = training[0].batch, 8, None
        saved = time.perf_counter()

        while training:
            started = time.perf_counter()
            if order is None or batch == 0:
                orders = [
                    m.order(program.blueprint.batch, program.order_shape) for m in self.seated
                ]
                order = jax.device_put(np.stack(orders), program.placement.sharding(0, 2))
            stop = min(batch + stride, self.batches)
            state = run(state, hyper, order, self.steps, np.int32(batch), np.int32(stop))
            jax.block_until_ready(state)
            per_batch = (time.perf_counter() - started) / (stop - batch)
            stride = max(1, int(SAVE_SECONDS / per_batch))
            batch = stop % self.batches
            if batch == 0:
                state = self._end_epoch(state, training)

            now = time.perf_counter()
            going = [m for m in training if m.is_training]
            leaving = interrupted.is_set() or self._should_shrink(going, per_batch)
            due = now - saved > SAVE_SECONDS
            if due or leaving or len(going) < len(training):
                self._to_host(state, training, batch, save=due or leaving)
                saved = now if due else saved
            for member in training:
                member.seconds += (now - started) / len(training)
            training = [] if leaving else going

    def outcomes(self) -> dict[Member, Outcome]:
        """Scores the kept weights of the members that ended. Only here is the test part read."""
        ended = [m for m in self.members if m.status]
        outcomes = {m: Outcome("diverged") for m in ended if m.status == "diverged"}
        scored = [m for m in ended if m not in outcomes]
        if not scored:
            return outcomes
        params = self._stack([(m if m in scored else scored[0]).best_params for m in self.seated])
        summaries = {self.members.index(m): AttentionSummary(self.problem) for m in scored}
        valid = self._forecast(params, self.problem.origins.valid, {})
        test = self._forecast(params, self.problem.origins.test, summaries)
        for at, summary in summaries.items():
            member = self.members[at]
            weights = self.program.learner.layout.named(member.best_params)
            assert member.status
            weights[SHARES] = shares = shares_for(self._errors(valid[at]))
            forecasts = blend(valid[at], shares), blend(test[at], shares)
            outcomes[member] = Outcome(member.status, weights, *forecasts, summary.arrays())
        return outcomes

    def _end_epoch(self, state: State, training: list[Member]) -> State:
        forecasts = self._forecast(state.averaged, self.problem.origins.valid, {})
        params, losses = np.asarray(state.averaged), np.asarray(state.loss)
        for at, member in enumerate(self.members):
            if member in training:
                errors = self._errors(forecasts[at])
                error = self._validation.mse(blend(forecasts[at, :, :, 0], shares_for(errors)))
                epoch = Epoch(float(losses[at]) / self.batches, error)
                member.record(epoch, np.mean(errors**2, axis=1), params[at])
                self.observer.epoch_ended(member)
        return state._replace(loss=self._stack(list(np.zeros_like(losses))))

    def _errors(self, valid: np.ndarray) -> np.ndarray:
        """A row for each network of the ensemble."""
        return np.stack([self._validation.errors(own) for own in valid[:, :, 0].swapaxes(0, 1)])

    def _forecast(
        self, params: Any, origins: np.ndarray, summaries: dict[int, AttentionSummary]
    ) -> np.ndarray:
        chunks = []
        for some, forecasts, attention in self.program.forecasts(params, self.steps, origins):
            chunks.append(forecasts)
            if attention is not None:
                for at, summary in summaries.items():
                    summary.add(some, np.asarray(attention)[at, : len(some)])
        return np.concatenate(chunks, axis=1)

    def _should_shrink(self, going: list[Member], per_batch: float) -> bool:
        """Would freeing the idle places save more time than compiling a smaller cohort takes?"""
        if not going or 2 * self.program.placement.places(len(going)) > len(self.seated):
            return False
        epochs = max((m.until or m.epochs) - len(m.curve) for m in going)
        return epochs * self.batches * per_batch / 2 > self.program.compile_seconds

    def _to_host(self, state: State, training: list[Member], batch: int, save: bool) -> None:
        host = jax.device_get(state)
        for at, member in enumerate(self.members):
            if member in training:
                member.state = jax.tree.map(lambda a, at=at: np.array(a[at]), host)
                member.batch = batch
                ends_alone = member.status and len(self.members) == 1  # it is scored next
                if not ends_alone and (save or not member.is_training):
                    self.observer.save(member)

    def _stack(self, trees: list[Any]) -> Any:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
        return jax.device_put(stacked, self.program.placement.sharding(members=0))
