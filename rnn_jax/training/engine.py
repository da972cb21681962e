"""Groups trials into populations and runs them. Every interface trains through here."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import numpy as np

from rnn_jax.config.run import EngineConfig
from rnn_jax.errors import WriteError
from rnn_jax.evaluation.metrics import Validation
from rnn_jax.models.base import Baseline, Fitting, Windows
from rnn_jax.resources import usable_cores
from rnn_jax.training.background import ends_before, in_background, mapped_ahead
from rnn_jax.training.compile_key import CompileKey
from rnn_jax.training.outcome import Observer, Outcome, logged
from rnn_jax.training.placement import Placement
from rnn_jax.training.program import Program
from rnn_jax.training.trace import Trace
from rnn_jax.training.trial_batch import TrialBatch
from rnn_jax.training.trial_state import TrialState

log = logging.getLogger(__name__)

_KEPT_PROGRAMS = 16
_WRITERS = 4  # they overlap their waits for the disk


def populations(trials: Sequence[TrialState]) -> list[list[TrialState]]:
    """Trials that share a problem and compiled code, or a fitted baseline; the slowest first."""
    groups: dict[Any, list[TrialState]] = defaultdict(list)
    for trial in trials:
        config, model = trial.config, trial.config.model
        if trial.is_network:
            key = CompileKey.of(config, trial.problem)
            groups[trial.problem, key, config.train.windows, config.train.metric].append(trial)
        else:
            groups[trial.problem, model, config.train.metric, model.seeded and config.seed].append(
                trial
            )
    return sorted(groups.values(), key=lambda group: -_cost(group[0]))


def _cost(trial: TrialState) -> float:
    width = sum(getattr(trial.config.model, "widths", ())) or 1
    return len(trial.problem.origins.train) * trial.problem.spec.history * trial.epochs * width


class Engine:
    def __init__(
        self, config: EngineConfig | None = None, observer: Observer | None = None
    ) -> None:
        self.placement = Placement.choose(config or EngineConfig())
        self.observer = observer or Observer()
        self.interrupted = threading.Event()
        self._programs: dict[CompileKey, Program] = {}
        self._users: Counter[CompileKey] = Counter()
        self._lock = threading.Lock()
        self._aside: list[Future[None]] = []
        self._unscored = threading.Semaphore(1)  # a batch of trials whose forecasts are in memory

    def run(self, trials: Sequence[TrialState]) -> None:
        """Trains each trial until it ends or pauses, or until `interrupted` is set.

        A trial's own failure becomes its outcome. An error of the observer stops all trials.
        """
        with (
            ThreadPoolExecutor(max(usable_cores() - 1, 1), "host") as self._host,
            ThreadPoolExecutor(self.placement.workers, "train") as pool,
        ):
            try:
                self._aside = []
                tasks = [pool.submit(task) for task in self._tasks(trials)]
                for task in as_completed(tasks):
                    task.result()
                for task in self._aside:  # it may grow meanwhile
                    task.result()
            except BaseException:
                self.interrupted.set()
                raise

    def _on_host(self, work: Callable[[], None]) -> None:
        """Beside the device's next work, if there is a device."""

        def stop_if_it_fails() -> None:
            try:
                work()
            except BaseException:
                self.interrupted.set()
                raise

        if self.placement.overlaps:
            self._aside.append(self._host.submit(stop_if_it_fails))
        else:
            work()

    def _tasks(self, trials: Sequence[TrialState]) -> list[Callable[[], None]]:
        """One for each baseline, and for each group of networks that trains at once.

        A population's first group starts compiling the next population's program.
        """
        tasks: list[Callable[[], None]] = []
        following = None
        for population in reversed(populations(trials)):
            try:
                if population[0].error:
                    raise population[0].error
                if not population[0].is_network:
                    tasks.append(partial(self._on_host, partial(self._fit_baseline, population)))
                    continue
                program = self._take_program(population[0], len(population))
                needs = partial(program.trial_bytes, population[0])
                size = self.placement.trials_at_once(len(population), needs)
                places = program.compiled_places(population[0], self.placement.places(size))
            except Exception as error:
                tasks.append(partial(self._fail, population, error))
                continue
            for start in reversed(range(0, len(population), size)):
                some = population[start : start + size]
                ahead = following if start == 0 else None
                tasks.append(partial(self._run_together, program.key, some, places, ahead))
            following = program.key, population, places
        return tasks[::-1]

    def _take_program(self, trial: TrialState, users: int) -> Program:
        key = CompileKey.of(trial.config, trial.problem)
        with self._lock:
            if key not in self._programs:
                trace = trial.trace or Trace(trial.config, trial.problem)
                self._programs[key] = Program(trace, self.placement)
            self._users[key] += users
            return self._programs[key]

    def _release_program(self, key: CompileKey, users: int) -> None:
        """Keeps a few idle programs for a search's next round, but not one for every shape."""
        with self._lock:
            self._users[key] -= users
            idle = [b for b in self._programs if not self._users[b]]
            for old in idle[:-_KEPT_PROGRAMS]:
                del self._programs[old]

    def _run_together(
        self,
        key: CompileKey,
        trials: list[TrialState],
        places: int,
        following: tuple[CompileKey, list[TrialState], int] | None,
    ) -> None:
        if self.interrupted.is_set():
            return
        if following and (program := self._programs.get(following[0])):
            in_background(partial(program.prepare, *following[1:]))
        for trial in trials:
            self.observer.starting(trial)
        self._train(self._programs[key], trials, places)
        self._release_program(key, len(trials))

    def _train(
        self, program: Program, trials: list[TrialState], places: int, scores_aside: bool = True
    ) -> None:
        while trials and not self.interrupted.is_set():
            together = [t for t in trials if t.batch == trials[0].batch]
            trials = [t for t in trials if t.batch != together[0].batch]
            try:
                batch = TrialBatch(program, together, places, self.observer)
                batch.train(self.interrupted)
            except WriteError:
                raise
            except Exception as error:
                self._halve(program, together, error)
                continue
            ended, going = [t for t in together if t.status], [t for t in together if t.is_training]
            if ended and scores_aside and self.placement.overlaps:
                self._unscored.acquire()
                self._on_host(partial(self._score, batch, ended, self._unscored.release))
            elif ended:
                self._score(batch, ended)
            if going:
                trials += going
                places = self.placement.places(len(trials))

    def _score(
        self, batch: TrialBatch, ended: list[TrialState], done: Callable[[], None] = lambda: None
    ) -> None:
        try:
            try:
                outcomes = list(batch.outcomes(ended).items())
            except Exception as error:
                self._halve(batch.program, ended, error)
                return
            self._finish(*outcomes[0])  # it computes what they all share
            writers = _WRITERS if len(outcomes) > 1 else 1
            list(mapped_ahead(lambda pair: self._finish(*pair), outcomes[1:], writers))
        finally:
            done()

    def _halve(self, program: Program, trials: list[TrialState], error: Exception) -> None:
        """Out of memory, or one bad trial: halves tell which."""
        if len(trials) == 1:
            self._fail(trials, error)
            return
        log.debug(
            "%d trials failed together, and are tried in halves.", len(trials), exc_info=error
        )
        half = (len(trials) + 1) // 2
        for some in (trials[:half], trials[half:]):
            for trial in some:
                trial.state, trial.best, trial.curve, trial.batch = None, None, [], 0
                self.observer.starting(trial)
            self._train(program, some, self.placement.places(half), scores_aside=False)

    def _fit_baseline(self, trials: list[TrialState]) -> None:
        if self.interrupted.is_set():
            return
        started, problem = time.perf_counter(), trials[0].problem
        config, model = trials[0].config, trials[0].config.model
        assert isinstance(model, Baseline)
        train, valid, test = (Windows(problem.arrays, problem.spec, o) for o in problem.origins)
        validation = Validation(problem, config.forecasts_mean)

        def error_of(forecasts: np.ndarray) -> float:
            return validation.score(config.train.metric, forecasts[:, None])

        def fit() -> Outcome:
            weights = model.fitted(Fitting(train, valid, error_of, config.seed, trials[0].initial))
            on_valid, on_test = (
                model.forecasts(weights, part) if len(part.origins) else None
                for part in (valid, test)
            )
            return Outcome("done", weights, on_valid, on_test, logged(model.logs(weights)))

        if not ends_before(self.interrupted, fitting := in_background(fit)):
            return
        if error := fitting.exception():
            self._fail(trials, error)
            return
        seconds = time.perf_counter() - started
        for trial in trials:
            trial.seconds = seconds
            self._finish(trial, fitting.result())

    def _fail(self, trials: list[TrialState], error: BaseException) -> None:
        for trial in trials:
            self._finish(trial, Outcome("failed", error=error))

    def _finish(self, trial: TrialState, outcome: Outcome) -> None:
        self.observer.finished(trial, outcome)
        trial.forget_weights()
