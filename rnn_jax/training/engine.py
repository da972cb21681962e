"""Groups trials into populations and runs them. Every interface trains through here."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from rnn_jax.config import NetworkConfig
from rnn_jax.evaluation.metrics import Validation
from rnn_jax.models.registry import build_baseline
from rnn_jax.run_config import EngineConfig
from rnn_jax.training.background import ends_before, in_background
from rnn_jax.training.blueprint import Blueprint
from rnn_jax.training.cohort import Cohort
from rnn_jax.training.member import Member
from rnn_jax.training.outcome import Observer, Outcome
from rnn_jax.training.placement import Placement
from rnn_jax.training.program import Program

log = logging.getLogger(__name__)

_KEPT_PROGRAMS = 16


def populations(members: Sequence[Member]) -> list[list[Member]]:
    """Members that share a problem and compiled code, or a fitted baseline; the slowest first."""
    groups = defaultdict(list)
    for member in members:
        trial = member.trial
        if isinstance(trial.model, NetworkConfig):
            groups[member.problem, Blueprint.of(trial, member.problem)].append(member)
        else:
            groups[member.problem, build_baseline(trial)].append(member)  # type: ignore[index]
    return sorted(groups.values(), key=lambda group: -_cost(group[0]))


def _cost(member: Member) -> float:
    width = sum(getattr(member.trial.model, "widths", [1]))
    return len(member.problem.origins.train) * member.problem.shape.history * member.epochs * width


class Engine:
    def __init__(
        self, config: EngineConfig | None = None, observer: Observer | None = None
    ) -> None:
        self.placement = Placement.choose(config or EngineConfig())
        self.observer = observer or Observer()
        self.interrupted = threading.Event()
        self._programs: dict[Blueprint, Program] = {}
        self._users: Counter[Blueprint] = Counter()
        self._lock = threading.Lock()

    def run(self, members: Sequence[Member]) -> None:
        """Trains each member until it ends or pauses, or until `interrupted` is set.

        A member's own failure becomes its outcome. An error of the observer stops all members.
        """
        with ThreadPoolExecutor(self.placement.workers, "train") as pool:
            try:
                tasks = [pool.submit(task) for task in self._tasks(members)]
                for task in as_completed(tasks):
                    task.result()
            except BaseException:
                self.interrupted.set()
                raise

    def _tasks(self, members: Sequence[Member]) -> list[Callable[[], None]]:
        """A task for each cohort or baseline. Each cohort starts compiling the next program."""
        tasks: list[Callable[[], None]] = []
        following = None
        for population in reversed(populations(members)):
            if not isinstance(population[0].trial.model, NetworkConfig):
                tasks.append(partial(self._fit_baseline, population))
                continue
            program = self._take_program(population[0], len(population))
            size = self._cohort_size(program, len(population))
            for start in reversed(range(0, len(population), size)):
                some = population[start : start + size]
                ahead = following if start == 0 else None
                tasks.append(partial(self._run_cohort, program.blueprint, some, size, ahead))
            following = program.blueprint, size
        return tasks[::-1]

    def _take_program(self, member: Member, users: int) -> Program:
        blueprint = Blueprint.of(member.trial, member.problem)
        with self._lock:
            self._users[blueprint] += users
            if blueprint not in self._programs:
                self._programs[blueprint] = Program(
                    blueprint, member.problem, self.placement, member.trace
                )
            return self._programs[blueprint]

    def _release_program(self, blueprint: Blueprint, users: int) -> None:
        """Keeps a few idle programs for a search's next round, but not one for every shape."""
        with self._lock:
            self._users[blueprint] -= users
            idle = [b for b in self._programs if not self._users[b]]
            for old in idle[:-_KEPT_PROGRAMS]:
                del self._programs[old]

    def _cohort_size(self, program: Program, members: int) -> int:
        try:
            return self.placement.cohort_size(members, program.member_bytes)
        except Exception:  # the model cannot be traced; each member will report why
            return 1

    def _run_cohort(
        self,
        blueprint: Blueprint,
        members: list[Member],
        size: int,
        following: tuple[Blueprint, int] | None,
    ) -> None:
        if self.interrupted.is_set():
            return
        if following and (program := self._programs.get(following[0])):
            in_background(partial(program.executables, self.placement.places(following[1])))
        for member in members:
            self.observer.starting(member)
        self._train(self._programs[blueprint], members, size)
        self._release_program(blueprint, len(members))

    def _train(self, program: Program, members: list[Member], size: int) -> None:
        while members and not self.interrupted.is_set():
            together = [m for m in members if m.batch == members[0].batch]
            members = [m for m in members if m not in together]
            try:
                cohort = Cohort(program, together, self.placement.places(size), self.observer)
                cohort.train(self.interrupted)
                outcomes = cohort.outcomes()
            except OSError:
                raise  # the observer cannot store results
            except Exception as error:
                if len(together) == 1:
                    self._fail(together, error)
                else:  # out of memory, or one bad member: halves tell which
                    half = (len(together) + 1) // 2
                    for some in (together[:half], together[half:]):
                        for member in some:
                            self._rewind(member)
                        self._train(program, some, half)
                continue
            for member, outcome in outcomes.items():
                self._finish(member, outcome)
            members += [m for m in together if m.is_training]
            size = len(members)

    def _rewind(self, member: Member) -> None:
        member.state, member.best_params, member.curve, member.batch = None, None, [], 0
        member.network_errors = []
        self.observer.starting(member)

    def _fit_baseline(self, members: list[Member]) -> None:
        if self.interrupted.is_set():
            return
        started, problem = time.perf_counter(), members[0].problem
        model = build_baseline(members[0].trial)

        def fit() -> Outcome:
            weights = model.fit(problem, Validation(problem, members[0].trial.forecasts_mean).mse)
            valid, test = (
                model.predict(weights, problem.steps, problem.shape, origins)[:, None]
                for origins in problem.origins[1:]
            )
            return Outcome("done", weights, valid, test)

        if not ends_before(self.interrupted, fitting := in_background(fit)):
            return
        if error := fitting.exception():
            self._fail(members, error)
            return
        seconds = time.perf_counter() - started
        for member in members:
            member.seconds = seconds
            self._finish(member, fitting.result())

    def _fail(self, members: list[Member], error: BaseException) -> None:
        log.debug("A trial failed", exc_info=error)
        message = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        for member in members:
            self._finish(member, Outcome("failed", error=message))

    def _finish(self, member: Member, outcome: Outcome) -> None:
        self.observer.finished(member, outcome)
        member.state = member.best_params = None  # memory must not grow with the trials
