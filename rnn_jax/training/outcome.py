"""What a finished trial hands over, and how the engine reports to whoever keeps it."""

from dataclasses import dataclass, field

import numpy as np

from rnn_jax.training.member import Member, Status

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Outcome:
    """The kept weights, with their scaled forecasts of shape (windows, heads, horizon, targets)."""

    status: Status
    weights: Arrays = field(default_factory=dict)
    valid: np.ndarray | None = None
    test: np.ndarray | None = None
    attention: Arrays = field(default_factory=dict)
    error: str | None = None


class Observer:
    """The engine calls these from its worker threads. The defaults keep nothing."""

    def starting(self, member: Member) -> None:
        """A member is about to train. Its checkpoint can be restored here."""

    def epoch_ended(self, member: Member) -> None:
        """A row was added to the member's curve."""

    def save(self, member: Member) -> None:
        """The member's state is on the host: every few seconds, and when it pauses."""

    def finished(self, member: Member, outcome: Outcome) -> None:
        """Called once for each member that does not merely pause."""
