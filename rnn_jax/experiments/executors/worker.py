"""Trains stored trials in a process other than the command's. The run folder is all they share."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rnn_jax.compiler import keep_off_accelerators
from rnn_jax.config.parse import parse_trial
from rnn_jax.config.run import EngineConfig
from rnn_jax.errors import WORK_IS_KEPT, InputError, TrialsFailed, require
from rnn_jax.experiments.plan import Planner
from rnn_jax.experiments.recorder import Recorder
from rnn_jax.store.folder import RunFolder
from rnn_jax.store.workers import Workers
from rnn_jax.training.engine import Engine
from rnn_jax.training.trial_state import TrialState

STOPPED = "It was stopped."
_WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class Assignment:
    """Plain data, so that it can travel as JSON."""

    folder: str
    permit: str
    trials: list[tuple[str, int | None, bool]]  # a trial's name, `until` and `halted`
    import_paths: list[str]  # where the user's extensions are

    @classmethod
    def of(cls, trials: Sequence[TrialState], folder: RunFolder, permit: str) -> "Assignment":
        own = [(trial.name, trial.until, trial.halted) for trial in trials]
        return cls(str(folder.path), permit, own, sys.path)

    def report(self, recorder: Recorder) -> None:
        """Tells the command's own recorder which of the trials have ended."""
        for name, _, _ in self.trials:
            if (record := recorder.folder.record(name)).status:
                recorder.on_finish(record)


class Worker:
    def __init__(self, config: EngineConfig) -> None:
        if config.device == "cpu":
            keep_off_accelerators()
        self.engine, self._planner = Engine(config), Planner()

    def run(self, assignment: Assignment) -> str:
        """Why the assignment could not be finished, or nothing."""
        if not assignment.trials:
            return ""
        folder = RunFolder(assignment.folder)
        sys.path += [path for path in assignment.import_paths if path not in sys.path]
        try:
            with self._admitted(Workers(folder.path), assignment):
                self.engine.observer = Recorder(folder)
                self.engine.run(list(self._states(folder, assignment)))
        except (InputError, OSError) as error:
            return str(error)
        return STOPPED if self.engine.interrupted.is_set() else ""

    def _states(self, folder: RunFolder, assignment: Assignment) -> Iterator[TrialState]:
        for name, until, halted in assignment.trials:
            record = folder.record(name)
            if record.is_settled:  # before this job was requeued
                continue
            job = self._planner.job(parse_trial(folder.config(name)))
            require(
                job.problem.checksum == record.data_checksum and job.code == record.code,
                f"The data, code or libraries that it sees are not those that {name} was planned "
                "with. Use the same files and environment on every machine.",
            )
            yield job.state(name, until, halted)

    @contextmanager
    def _admitted(self, workers: Workers, assignment: Assignment) -> Iterator[None]:
        """Holds a lock, and interrupts training as soon as the permit is revoked."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_WATCH_SECONDS):
                if not workers.is_admitted(assignment.permit):
                    self.engine.interrupted.set()

        require(
            workers.path.is_dir(),
            f"It cannot see {assignment.folder}. Put out on a file system that all machines share.",
        )
        with workers.working(assignment.trials[0][0]):
            require(workers.is_admitted(assignment.permit), STOPPED)
            threading.Thread(target=watch, daemon=True).start()
            try:
                yield
            finally:
                ended.set()


def raise_for(failures: dict[str, str]) -> None:
    """`failures` holds each worker's answer, under its name."""
    for name, reason in failures.items():
        if reason:
            raise TrialsFailed(f"{name} did not finish. {reason} {WORK_IS_KEPT}")
