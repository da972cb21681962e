"""What a finished trial hands over, and how the engine reports to whoever keeps it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rnn_jax.data.problem import Part, Problem
from rnn_jax.errors import TrialsFailed, describe_error
from rnn_jax.training.trial_state import Status, TrialState

Arrays = dict[str, np.ndarray]


def logged(logs: Mapping[str, Any]) -> Arrays:
    """What parts log, under names that none of ours has."""
    return {f"log/{name}": np.asarray(value, np.float32) for name, value in logs.items()}


@dataclass(frozen=True, eq=False)
class Outcome:
    """The kept weights, with their scaled forecasts of shape (windows, 1 + levels, ...).

    `valid` and `test` are those of the problem's sample. If that is not all of it, `forecaster`
    gives a part's forecasts from any origins.
    """

    status: Status
    weights: Arrays = field(default_factory=dict)
    valid: np.ndarray | None = None
    test: np.ndarray | None = None
    arrays: Arrays = field(default_factory=dict)  # attention, reweightings and logs
    error: BaseException | None = None
    forecaster: Callable[[Part, np.ndarray], np.ndarray] | None = None

    def forecasts(self, problem: Problem, part: Part, windows: range) -> np.ndarray:
        some = slice(windows.start, windows.stop)
        if self.forecaster:
            return self.forecaster(part, getattr(problem.origins, part)[some])
        return getattr(self, part)[some]

    def weights_or_raise(self, what: str, remedy: str) -> Arrays:
        if self.status != "done":
            cause = describe_error(self.error) if self.error else "its loss is not finite"
            message = f"{what} {self.status}: {cause.rstrip('.')}. {remedy}"
            raise TrialsFailed(message) from self.error
        return dict(self.weights)


class Observer:
    """The engine calls these from its worker threads. The defaults keep nothing."""

    def starting(self, trial: TrialState) -> None:
        """A trial is about to train. Its checkpoint can be restored here."""

    def epoch_ended(self, trial: TrialState) -> None:
        """A row was added to the trial's curve."""

    def save(self, trial: TrialState) -> None:
        """The trial's state is on the host: every few seconds, and when it pauses."""

    def finished(self, trial: TrialState, outcome: Outcome) -> None:
        """Called once for each trial that does not merely pause."""


@dataclass
class Outcomes(Observer):
    """For trials outside a run folder."""

    outcomes: dict[TrialState, Outcome] = field(default_factory=dict, kw_only=True)

    def finished(self, trial: TrialState, outcome: Outcome) -> None:
        self.outcomes[trial] = outcome
