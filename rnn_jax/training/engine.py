"""Groups trials into populations and runs them. Every interface trains through here."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

import numpy as np

from rnn_jax.config.run import EngineConfig
from rnn_jax.errors import WriteError
from rnn_jax.evaluation.metrics import Validation
from rnn_jax.models.base import Baseline, Fitting, Windows
from rnn_jax.training.background import ends_before, in_background
from rnn_jax.training.compile_key import CompileKey
from rnn_jax.training.outcome import Observer, Outcome, logged
from rnn_jax.training.placement import Placement
from rnn_jax.training.program import Program
from rnn_jax.training.trace import Trace
from rnn_jax.training.trial_batch import TrialBatch
from rnn_jax.training.trial_state import TrialState

_KEPT_PROGRAMS = 16


def populations(trials: Sequence[TrialState]) -> list[list[TrialState]]:
    """Trials that share a problem and compiled code, or a fitted baseline; the slowest first."""
    groups: dict[Any, list[TrialState]] = defaultdict(list)
    for trial in trials:
        config, model = trial.config, trial.config.model
        if trial.is_network:
            key = CompileKey.of(config, trial.problem)
            groups[trial.problem, key, config.train.windows].append(trial)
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

    def run(self, trials: Sequence[TrialState]) -> None:
        """Trains each trial until it ends or pauses, or until `interrupted` is set.

        A trial's own failure becomes its outcome. An error of the observer stops all trials.
        """
        with ThreadPoolExecutor(self.placement.workers, "train") as pool:
            try:
                tasks = [pool.submit(task) for task in self._tasks(trials)]
                for task in as_completed(tasks):
                    task.result()
            except BaseException:
                self.interrupted.set()
                raise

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
                    tasks.append(partial(self._fit_baseline, population))
                    continue
                program = self._take_program(population[0], len(population))
                size = self.placement.trials_at_once(len(population), program.trial_bytes)
            except Exception as error:
                tasks.append(partial(self._fail, population, error))
                continue
            for start in reversed(range(0, len(population), size)):
                some = population[start : start + size]
                ahead = following if start == 0 else None
                tasks.append(partial(self._run_together, program.key, some, size, ahead))
            following = program.key, population, size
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
        size: int,
        following: tuple[CompileKey, list[TrialState], int] | None,
    ) -> None:
        if self.interrupted.is_set():
            return
        if following and (program := self._programs.get(following[0])):
            in_background(
                partial(program.prepare, following[1], self.placement.places(following[2]))
            )
        for trial in trials:
            self.observer.starting(trial)
        self._train(self._programs[key], trials, size)
        self._release_program(key, len(trials))

    def _train(self, program: Program, trials: list[TrialState], size: int) -> None:
        while trials and not self.interrupted.is_set():
            together = [t for t in trials if t.batch == trials[0].batch]
            trials = [t for t in trials if t not in together]
            try:
                batch = TrialBatch(program, together, self.placement.places(size), self.observer)
                batch.train(self.interrupted)
                outcomes = batch.outcomes()
            except WriteError:
                raise
            except Exception as error:
                if len(together) == 1:
                    self._fail(together, error)
                else:  # out of memory, or one bad trial: halves tell which
                    half = (len(together) + 1) // 2
                    for some in (together[:half], together[half:]):
                        for trial in some:
                            self._rewind(trial)
                        self._train(program, some, half)
                continue
            for trial, outcome in outcomes.items():
                self._finish(trial, outcome)
            trials += [t for t in together if t.is_training]
            size = len(trials)

    def _rewind(self, trial: TrialState) -> None:
        trial.state, trial.best_params, trial.curve, trial.batch = None, None, [], 0
        trial.network_errors, trial.initial_errors = [], None
        self.observer.starting(trial)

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
        trial.state = trial.best_params = None  # memory must not grow with the trials
