"""The replay network's outputs: a quantile function, by its values at fixed levels."""

from statistics import NormalDist
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from rnn_jax.models.heads import USUAL_LEVELS, Head, Raw, Values

KNOTS = np.array([0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99], np.float32)
NORMAL_SCORES = np.array([NormalDist().inv_cdf(level) for level in KNOTS.tolist()], np.float32)
MEDIAN = len(KNOTS) // 2

_FAR = 50  # in units of the loss. A target beyond pulls no harder, and would only swamp the curve.
_SHARES = np.diff(np.r_[0, (KNOTS[1:] + KNOTS[:-1]) / 2, 1]).astype(np.float32)


class QuantileFunction(Head):
    """The outputs are the quantiles at `KNOTS`, then the unit of their pinball loss."""

    size: ClassVar = len(KNOTS) + 1
    default_levels: ClassVar = USUAL_LEVELS
    calibrated: ClassVar = True

    def loss(self, raw: Raw, y: Values) -> Values:
        levels = KNOTS.reshape(-1, *[1] * y.ndim)
        miss = jnp.clip(y, raw[MEDIAN] - _FAR * raw[-1], raw[MEDIAN] + _FAR * raw[-1]) - raw[:-1]
        pinball = jnp.maximum(levels * miss, (levels - 1) * miss).mean(axis=0)
        # The logarithm has no gradient, but without it a narrower forecast would show no gain.
        return pinball / raw[-1] + 0.4 * jnp.log(raw[-1])

    def point(self, raw: Any) -> np.ndarray:
        """The mean."""
        return raw[MEDIAN] + raw.__array_namespace__().tensordot(_SHARES, raw[:-1] - raw[MEDIAN], 1)

    def quantile(self, raw: Any, level: float) -> np.ndarray:
        """Linear in the normal score, between the knots and beyond them."""
        score = NormalDist().inv_cdf(level)
        at = np.clip(np.searchsorted(NORMAL_SCORES, score), 1, len(KNOTS) - 1)
        share = float((score - NORMAL_SCORES[at - 1]) / (NORMAL_SCORES[at] - NORMAL_SCORES[at - 1]))
        return raw[at - 1] + share * (raw[at] - raw[at - 1])
