"""Calendar features: the time of day, the weekday and the time of year, on the local clock."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from rnn_jax.io.step import DAY, YEAR, Step

_HARMONICS = {"day": 3, "year": 2}


def usable_cycles(step: Step, training_steps: int) -> tuple[str, ...]:
    """The cycles that span several steps, and that the training part has seen whole."""
    if step.duration is None:
        return ()
    lengths = {"day": DAY, "week": 7 * DAY, "year": YEAR}
    seen = step.duration * training_steps
    return tuple(name for name, n in lengths.items() if 2 * step.duration <= n <= seen / 1.5)


def calendar_features(
    times: pd.Index, cycles: tuple[str, ...]
) -> Float[np.ndarray, "steps features"]:
    features = [np.empty((len(times), 0))]
    for cycle in cycles:
        local = pd.DatetimeIndex(times).tz_localize(None)
        if cycle == "week":
            features.append(np.eye(7)[local.day_of_week])
            continue
        length = DAY if cycle == "day" else YEAR
        angles = 2 * np.pi * np.outer(local.asi8 % length / length, range(1, _HARMONICS[cycle] + 1))
        features += [np.sin(angles), np.cos(angles)]
    return np.hstack(features, dtype=np.float32)


def day_of_year(times: pd.Index) -> np.ndarray:
    """Counted as in a leap year, so that a fixed holiday always has the same number."""
    after_february = (times.month > 2) & ~times.is_leap_year
    return np.asarray(times.day_of_year - 1 + after_february, np.int32)


def weekday_of_month(times: pd.Index) -> np.ndarray:
    """One number below 420 for, say, every fourth Thursday of November."""
    week = 5 * (times.month - 1) + (times.day - 1) // 7
    return np.asarray(7 * week + times.day_of_week, np.int32)
