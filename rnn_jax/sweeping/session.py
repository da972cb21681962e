"""One run or sweep, from resolved settings to a folder of results."""

import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.errors import require
from rnn_jax.run_config import RunConfig
from rnn_jax.store.files import csv_text, write_atomically
from rnn_jax.store.folder import Record, RunFolder
from rnn_jax.store.results import results_table
from rnn_jax.sweeping.console import Progress
from rnn_jax.sweeping.crews.hosts import HostsCrew
from rnn_jax.sweeping.crews.local import Crew, LocalCrew
from rnn_jax.sweeping.halving import successive_halving
from rnn_jax.sweeping.ledger import Ledger
from rnn_jax.sweeping.plan import Planner
from rnn_jax.sweeping.recorder import Recorder
from rnn_jax.sweeping.unused import Typed
from rnn_jax.tracking import Tracker
from rnn_jax.training.blueprint import Blueprint
from rnn_jax.training.engine import populations
from rnn_jax.training.member import Member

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
        self._id = uuid.uuid4().hex[:8]
        default = f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{title}_{self._id[:4]}"
        self.folder = RunFolder(config.out or default)
        self.asked: dict[str, Record] = {}
        self._exits = ExitStack()
        self._ledger: Ledger | None = None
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

    @property
    def records(self) -> list[Record]:
        """Every trial in the folder, including those of earlier commands."""
        return list(self._ledger.records.values()) if self._ledger else []

    def run(self, trials: Sequence[Trial], choices: Sequence[dict[str, Any]]) -> list[Record]:
        """Trains what is not finished yet. `choices` are each trial's swept keys and values."""
        jobs = [self.planner.job(trial) for trial in trials]
        if self._ledger is None:
            self._typed.check(self.config, jobs, {key for own in choices for key in own})
        for job in jobs:
            job.trace()  # refuses a part that would be ignored, before anything is written
        ledger = self._ledger = self._ledger or self._open()
        records = ledger.enter(jobs, choices)
        tracker = self._tracker = self._tracker or self._start_tracking(ledger)
        by_name = {record.name: job for record, job in zip(records, jobs, strict=True)}
        todo = {n: j for n, j in by_name.items() if not ledger.records[n].is_settled}
        members = [job.member(name) for name, job in todo.items()]
        log.info("%s", describe_work(members, len(by_name) - len(todo)))
        if members:
            tracker.start()
            self._train(ledger, tracker, members, list(by_name))
        self.asked |= {name: ledger.records[name] for name in by_name}
        return [ledger.records[record.name] for record in records]

    def dry_run(self, trials: dict[str, Trial], swept: Collection[str]) -> str:
        """Lists the named trials by population, without training or writing anything."""
        jobs = {name: self.planner.job(trial) for name, trial in trials.items()}
        self._typed.check(self.config, list(jobs.values()), swept)
        members = [Member(name, job.trial, job.problem) for name, job in jobs.items()]
        lines: list[str] = []
        compilations: dict[Blueprint, int] = {}
        for number, population in enumerate(populations(members), 1):
            trial, code = population[0].trial, "nothing to compile"
            if isinstance(trial.model, NetworkConfig):
                blueprint = Blueprint.of(trial, population[0].problem)
                code = f"compilation {compilations.setdefault(blueprint, len(compilations) + 1)}"
            lines.append(f"Population {number}: {trial.model.name} on {trial.data.name}, {code}")
            lines += [f"  {member.name or 'the only trial'}" for member in population]
        return "\n".join([*lines, describe_work(members)])

    @cached_property
    def _crew(self) -> Crew:
        cluster, engine = self.config.cluster, self.config.engine
        if cluster.executor is None:
            return LocalCrew(engine)
        require(
            self.planner.frame is None,
            "Other machines cannot read a frame. Save it to a file, and give data.path.",
        )
        if cluster.executor == "hosts":
            return HostsCrew(engine)
        from rnn_jax.sweeping.crews.slurm import SlurmCrew  # submitit is an extra

        return SlurmCrew(cluster, engine)

    def _open(self) -> Ledger:
        crew = self._crew
        self._exits.enter_context(self.folder.locked())
        search = {k: v for k, v in asdict(self.config.search).items() if k != "trials"}
        manifest = self.folder.manifest()
        if manifest is None:
            self.folder.write_manifest(id=self._id, name=self.folder.path.name, search=search)
        else:
            changed = [f"search.{k}" for k in search if manifest["search"].get(k) != search[k]]
            require(
                not changed,
                f"{self.folder.path} holds a sweep with another {', '.join(changed)}. "
                "Nothing was changed. Set another out, or restore what differs.",
            )
        log.info("Device: %s. Output: %s", crew, self.folder.path)
        return Ledger(self.folder, self.planner, retrains=self.config.stale == "retrain")

    def _start_tracking(self, ledger: Ledger) -> Tracker:
        tracker = Tracker(self.folder, self.config.wandb)
        for record in ledger.records.values():
            if record.is_settled:
                tracker.finished(record.name)
        return tracker

    def _train(
        self, ledger: Ledger, tracker: Tracker, members: list[Member], names: list[str]
    ) -> None:
        progress = Progress({m.name: m.epochs for m in members})

        def on_epoch(member: Member) -> None:
            progress.reached(member.name, len(member.curve))
            tracker.progressed(member.name, member.curve)

        def on_finish(record: Record) -> None:
            with self._lock:
                ledger.records[record.name] = record
                progress.ended(record)
                tracker.finished(record.name)
                if time.monotonic() > self._table_due:
                    self._write_table()

        def advance(some: Sequence[Member]) -> None:
            if some:
                self._crew.train(some, recorder)

        recorder = Recorder(self.folder, on_epoch, on_finish)
        try:
            if self.config.search.halving:
                rivals = [ledger.records[name] for name in names]
                successive_halving(members, rivals, self.config.search, recorder, advance)
            else:
                advance(members)
        finally:
            progress.close()

    def _write_table(self) -> None:
        started = time.monotonic()
        write_atomically(self.folder.path / "results.csv", csv_text(*results_table(self.records)))
        # A long table is written less often, so that it never takes much of a sweep's time.
        self._table_due = started + max(_TABLE_SECONDS, 50 * (time.monotonic() - started))


def describe_work(members: Sequence[Member], finished: int = 0) -> str:
    networks = [m for m in members if isinstance(m.trial.model, NetworkConfig)]
    counts = Counter(
        trial=len(members),
        population=len(populations(members)),
        compilation=len({Blueprint.of(m.trial, m.problem) for m in networks}),
    )
    parts = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()]
    return f"To run: {', '.join(parts)}" + f"; {finished} finished earlier" * bool(finished)
