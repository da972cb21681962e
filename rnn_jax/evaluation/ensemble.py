"""Blends the networks of an ensemble, with shares decided on validation."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

SHARES = "ensemble/shares"  # its name among the weights


def shares_for(errors: Sequence[float]) -> Float[np.ndarray, " ensemble"]:
    """Nearly equal for similar errors; a network with 19% more error gets half the share."""
    floored = np.maximum(errors, 1e-30)
    shares = (floored.min() / floored) ** 4
    return (shares / shares.sum()).astype(np.float32)


def blend(
    forecasts: Float[np.ndarray, "windows ensemble *rest"], shares: np.ndarray
) -> Float[np.ndarray, "windows *rest"]:
    return sum(share * forecasts[:, at] for at, share in enumerate(shares))  # type: ignore[return-value]
