"""A blend of other trials' forecasts. They are its members, and lie in the same run folder."""

from collections.abc import Sequence
from typing import Any

from rnn_jax.config.trial import ModelConfig, Trial
from rnn_jax.errors import InputError


class Blend(ModelConfig):
    """If it is `anchored`, its first member is one that follows any level, unit or new series."""

    name: str = "blend"
    family: str = "blend"
    anchored: bool = False
    quantiles: tuple[float, ...] = ()

    @classmethod
    def of(cls, members: Sequence[ModelConfig]) -> "Blend":
        having = [set(member.levels) for member in members if member.levels] or [set()]
        return cls(anchored=can_anchor(members[0]), quantiles=(*sorted(set.intersection(*having)),))

    @property
    def levels(self) -> tuple[float, ...]:
        return self.quantiles

    def check(self, trial: Trial, problem: Any) -> None:
        raise InputError(
            "A blend is not trained from a config of its own. Run the command that made it, or "
            "train its members and then run rnn-jax blend."
        )


def can_anchor(model: ModelConfig) -> bool:
    return bool(model.reach.universal_history) and len(model.levels) > 1
