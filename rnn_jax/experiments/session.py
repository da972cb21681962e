"""One run or sweep, from resolved settings to a folder of results."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from rnn_jax.config.run import RunConfig
from rnn_jax.config.trial import Trial
from rnn_jax.errors import require
from rnn_jax.experiments.console import Progress
from rnn_jax.experiments.executors.local import Executor, LocalExecutor
from rnn_jax.experiments.executors.watch import watched
from rnn_jax.experiments.halving import successive_halving
from rnn_jax.experiments.index import TrialIndex
from rnn_jax.experiments.partner import Partner, team_for
from rnn_jax.experiments.plan import Job, Planner
from rnn_jax.experiments.recompute import Predictions
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.experiments.unused import Typed
from rnn_jax.models.base import Network
from rnn_jax.store.files import csv_text, write_atomically
from rnn_jax.store.folder import Record, RunFolder
from rnn_jax.store.results import results_table
from rnn_jax.store.run import Run
from rnn_jax.tracking.tracker import Tracker
from rnn_jax.training.compile_key import CompileKey
from rnn_jax.training.engine import Engine, populations
from rnn_jax.training.trial_state import TrialState

log = logging.getLogger(__name__)

_TABLE_SECONDS = 2.0


class Session:
    """A context manager. `run` may be called again with more trials, as a search does."""

    def __init__(
        self,
        config: RunConfig,
        title: str = "run",
        planner: Planner | None = None,
        typed: Typed | None = None,
    ) -> None:
        self.config, self.planner, self._typed = config, planner or Planner(), typed or Typed()
        self.planner.trains_here = config.cluster.executor is None
        self._id = uuid.uuid4().hex[:8]
        default = f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{title}_{self._id[:4]}"
        self.folder = RunFolder(config.out or default)
        self.asked: dict[str, Record] = {}
        self.first_error: BaseException | None = None  # of a trial in this process
        self.before_uploads: Callable[[], None] = lambda: None  # once the folder is complete
        self._exits = ExitStack()
        self._index: TrialIndex | None = None
        self._tracker: Tracker | None = None
        self._lock, self._table_due = threading.Lock(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._exits:
            if self._tracker:
                with ExitStack() as last:
                    last.callback(self._tracker.close, finished=kind is None)
                    self._write_table()
                    if kind is None:
                        self.before_uploads()

    @property
    def records(self) -> list[Record]:
        """Every trial in the folder, including those of earlier commands."""
        return list(self._index.records.values()) if self._index else []

    def run(
        self,
        trials: Sequence[Trial],
        choices: Sequence[dict[str, Any]],
        on_planned: Callable[[list[Job], list[Record]], None] = lambda *_: None,
        partners: Sequence[Partner] = (),
    ) -> list[Record]:
        """Trains what is not finished yet. `choices` are each trial's swept keys and values.

        A trial that gets a partner is represented by their blend.
        """
        teams = self._teams(trials, partners)
        jobs = [job for team in teams for job in team]
        if self._index is None:
            self._typed.check(self.config, _trained(teams), {key for own in choices for key in own})
        for job in jobs:
            _ = job.code  # tracing refuses a part that would be ignored, before anything is written
        index = self._index = self._index or self._open(jobs)
        labels = [
            own | ({"model": job.trial.model.name} if team[1:] else {})
            for team, own in zip(teams, choices, strict=True)
            for job in team
        ]
        names = {job: r.name for job, r in zip(jobs, index.enter(jobs, labels), strict=True)}
        leaders = [team[0] for team in teams]
        on_planned(leaders, [index.records[names[job]] for job in leaders])
        tracker = self._tracker = self._tracker or self._start_tracking(index)
        by_name = {names[job]: job for job in _trained(teams)}
        todo = {n: j for n, j in by_name.items() if not index.records[n].is_settled}
        states = [job.state(name) for name, job in todo.items()]
        log.info("%s", describe_work(states, len(by_name) - len(todo)))
        if states:
            tracker.start(len(states))
            self._train(index, tracker, states, list(by_name))
        for leader, *members in teams:
            if members and not (record := index.records[names[leader]]).is_settled:
                self._blend(leader, record, [names[job] for job in members])
                tracker.finished(record.name)
        self.asked |= {name: index.records[name] for name in names.values()}
        return [index.records[names[job]] for job in leaders]

    def dry_run(
        self, trials: dict[str, Trial], swept: Collection[str], partners: Sequence[Partner] = ()
    ) -> str:
        """Lists the named trials by population, without training or writing anything."""
        teams = self._teams(list(trials.values()), partners)
        self._typed.check(self.config, _trained(teams), swept)
        states = [
            TrialState(name, job.trial, job.problem)
            for name, team in zip(trials, teams, strict=True)
            for job in _trained([team])
        ]
        lines: list[str] = []
        compilations: dict[CompileKey, int] = {}
        for number, population in enumerate(populations(states), 1):
            trial, code = population[0].config, "nothing to compile"
            if population[0].is_network:
                key = CompileKey.of(trial, population[0].problem)
                code = f"compilation {compilations.setdefault(key, len(compilations) + 1)}"
            lines.append(f"Population {number}: {trial.model.name} on {trial.data.name}, {code}")
            lines += [f"  {state.name or 'the only trial'}" for state in population]
        return "\n".join([*lines, describe_work(states)])

    @property
    def engine(self) -> Engine:
        """In this process. If it trained the trials, it still has their compiled code."""
        own = self._executor
        return own.engine if isinstance(own, LocalExecutor) else Engine(self.config.engine)

    @cached_property
    def _executor(self) -> Executor:
        cluster, engine = self.config.cluster, self.config.engine
        if cluster.executor is None:
            return LocalExecutor(engine)
        require(
            self.planner.frame is None,
            "Other machines cannot read a frame. Save it to a file, and give data.path.",
        )
        if cluster.executor == "hosts":
            from rnn_jax.experiments.executors.hosts import HostsExecutor  # it imports JAX

            return HostsExecutor(engine)
        from rnn_jax.experiments.executors.slurm import SlurmExecutor  # submitit is an extra

        return SlurmExecutor(cluster, engine)

    def _teams(self, trials: Sequence[Trial], partners: Sequence[Partner]) -> list[list[Job]]:
        jobs = [self.planner.job(trial) for trial in trials]
        search = self.config.search
        if search.halving or search.method != "grid" or not partners:  # those compare one model
            return [[job] for job in jobs]
        return list(map(team_for, jobs, partners))

    def _blend(self, job: Job, record: Record, members: list[str]) -> None:
        from rnn_jax.experiments.blend import write_blend  # slow to import

        record.members = members
        predictions = Predictions(Run(self.folder.path), self.planner.frame)
        write_blend(self.folder, record, job.trial, job.problem, predictions)

    def _open(self, jobs: list[Job]) -> TrialIndex:
        needs_none = not any(isinstance(job.trial.model, Network) for job in jobs)
        device = (
            "cpu"
            if needs_none and isinstance(self._executor, LocalExecutor)
            else str(self._executor)
        )
        self._exits.enter_context(self.folder.locked())
        search = {k: v for k, v in asdict(self.config.search).items() if k != "trials"}
        manifest = self.folder.manifest()
        if manifest is None:
            self.folder.write_manifest(id=self._id, name=self.folder.path.name, search=search)
        else:
            require(
                not manifest.get("is_blend"), f"{self.folder.path} holds a blend. Set another out."
            )
            changed = [f"search.{k}" for k in search if manifest["search"].get(k) != search[k]]
            require(
                not changed,
                f"{self.folder.path} holds a sweep with another {', '.join(changed)}. "
                "Nothing was changed. Set another out, or restore what differs.",
            )
        log.info("Device: %s. Output: %s", device, self.folder.path)
        return TrialIndex(self.folder, self.planner, self.config)

    def _start_tracking(self, index: TrialIndex) -> Tracker:
        tracker = Tracker(self.folder, self.config.wandb, self.config.cluster.executor != "slurm")
        for record in index.records.values():
            if record.is_settled:
                tracker.finished(record.name)
        return tracker

    def _train(
        self, index: TrialIndex, tracker: Tracker, states: list[TrialState], names: list[str]
    ) -> None:
        progress = Progress({state.name: state.epochs for state in states})

        def on_epoch(state: TrialState) -> None:
            progress.reached(state.name, len(state.curve))
            tracker.progressed(state.name, state.curve, state.steps / (state.seconds or math.inf))

        def on_finish(record: Record) -> None:
            with self._lock:
                index.records[record.name] = record
                progress.ended(record)
                tracker.finished(record.name)
                if time.monotonic() > self._table_due:
                    self._write_table()

        def advance(some: Sequence[TrialState]) -> None:
            if some:
                with watched(some, recorder) if self.config.cluster.executor else nullcontext():
                    self._executor.train(some, recorder)

        recorder = Recorder(self.folder, on_epoch, on_finish)
        try:
            if self.config.search.halving:
                rivals = [index.records[name] for name in names]
                successive_halving(states, rivals, self.config.search, recorder, advance)
            else:
                advance(states)
        finally:
            progress.close()
            self.first_error = self.first_error or recorder.first_error

    def _write_table(self) -> None:
        started = time.monotonic()
        write_atomically(self.folder.path / "results.csv", csv_text(*results_table(self.records)))
        # A long table is written less often, so that it never takes much of a sweep's time.
        self._table_due = started + max(_TABLE_SECONDS, 50 * (time.monotonic() - started))


def _trained(teams: Sequence[list[Job]]) -> list[Job]:
    return [job for team in teams for job in team[1:] or team]


def describe_work(states: Sequence[TrialState], finished: int = 0) -> str:
    keys = {CompileKey.of(trial.config, trial.problem) for trial in states if trial.is_network}
    counts = {
        "trial": len(states),
        "population": len(populations(states)),
        "compilation": len(keys),
    }
    parts = [f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items()]
    return f"To run: {', '.join(parts)}" + (f"; {finished} finished earlier" if finished else "")
