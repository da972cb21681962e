"""Two validation windows and a network's forecasts of them, kept to recognise its code later.

Unlike a digest, they hold across releases and library versions for as long as the numbers do.
"""

from collections.abc import Mapping

import numpy as np

from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import Batch, gather

PROBE = "probe/"  # starts their names among a trial's arrays


def probe_arrays(problem: Problem, valid: np.ndarray) -> dict[str, np.ndarray]:
    """The last window that validation counts, and the one with the most missing steps."""
    origins, steps = problem.origins.valid, problem.steps
    counted = np.flatnonzero(problem.counted["valid"][problem.series_of("valid")].all(axis=1))
    counted = counted if len(counted) else np.arange(len(origins))
    missing = np.isnan(problem.dataset.values[:, 0]) | problem.removed[:, 0]
    total = np.cumsum(missing)
    in_window = total[origins] - total[np.maximum(origins - problem.shape.history, 0)]
    at = counted[[-1, in_window[counted].argmax()]]
    arrays = {**gather(steps, problem.shape, origins[at])._asdict(), "forecast": valid[at]}
    return {PROBE + name: array for name, array in arrays.items() if array is not None}


def stored_probe(arrays: Mapping[str, np.ndarray]) -> tuple[Batch, np.ndarray] | None:
    if PROBE + "forecast" not in arrays:
        return None
    return Batch._make(arrays.get(PROBE + name) for name in Batch._fields), arrays[
        PROBE + "forecast"
    ]
