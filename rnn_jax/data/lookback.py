"""What each step's phase of a period has looked like lately, such as recent Mondays at 8."""

import numpy as np
from jaxtyping import Float

from rnn_jax.io.series import Dataset
from rnn_jax.io.step import DAY, Step

CYCLES, _DECAY = 8, 0.8


def lookback_periods(periods: tuple[int, ...], step: Step, training_steps: int) -> tuple[int, ...]:
    """Those that training sees repeat. One day of last year says too little of this year's."""
    return tuple(
        period
        for period in sorted(set(periods))
        if 1 < period <= training_steps / 4
        and not (period > 100 and period * (step.duration or 0) > 300 * DAY)
    )


def look_back(
    dataset: Dataset,
    values: Float[np.ndarray, "steps targets"],
    profile: Float[np.ndarray, "steps targets"],
    period: int,
    horizon: int,
) -> Float[np.ndarray, "steps targets"]:
    """The profile, plus the weighted mean of observed departures from it, whole periods earlier.

    The nearest cycle lies at least `horizon` steps back, so no forecast reads past its origin.
    """
    departures, positions = values - profile, dataset.positions[:, None]
    total, weight = np.zeros_like(departures), np.zeros_like(departures)
    for cycle in range(CYCLES):
        lag = (cycle - (-horizon // period)) * period
        earlier = departures[: max(len(values) - lag, 0)]
        seen = ~np.isnan(earlier) & (positions[lag:] >= lag)
        total[lag:] += _DECAY**cycle * np.where(seen, earlier, 0)
        weight[lag:] += _DECAY**cycle * seen
    return profile + total / np.where(weight > 0, weight, 1)
