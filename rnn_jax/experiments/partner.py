"""Where no model is named, a long series gets a second one, and the blend of the two."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rnn_jax.config.kinds import PARTNER
from rnn_jax.config.trial import TrainConfig, Trial
from rnn_jax.data.problem import Problem
from rnn_jax.data.split import TRAIN
from rnn_jax.errors import InputError
from rnn_jax.models.blend import Blend, can_anchor

if TYPE_CHECKING:
    from rnn_jax.experiments.plan import Job

Partner = Callable[[], Trial | None]  # composing it takes time, and most jobs have no use for it

_BLENDING = f"The series is long, so replay is blended with {PARTNER}. model=replay does without."
_LEAST_STEPS = 1500  # of the median series, in training: the partner learns from nothing
_LONGEST_HORIZON = 12  # beyond it the partner is slow, and adds nothing
_MOST_WINDOWS = 200_000  # times the targets, in training: it goes through them at least twice


def team_for(job: "Job", partner: Partner) -> list["Job"]:
    """The blend and then its members, or else the job alone."""
    if not (can_anchor(job.trial.model) and _repays_a_partner(job.problem)):
        return [job]
    try:
        other = job.planner.job(trial) if (trial := partner()) else None
    except InputError:  # the config has no such model, or that cannot forecast this data
        return [job]
    if not (other and all(map(np.array_equal, job.problem.origins[1:], other.problem.origins[1:]))):
        return [job]
    job.planner.say(_BLENDING)
    model = Blend.of([job.trial.model, other.trial.model])
    return [replace(job, trial=replace(job.trial, model=model, train=TrainConfig())), job, other]


def _repays_a_partner(problem: Problem) -> bool:
    steps = np.bincount(problem.dataset.series, problem.parts == TRAIN)
    return bool(
        problem.config.validates
        and np.median(steps) >= _LEAST_STEPS
        and problem.spec.horizon <= _LONGEST_HORIZON
        and len(problem.origins.train) * problem.spec.targets <= _MOST_WINDOWS
        and problem.sample is problem  # or its forecasts would not fit in memory
    )
