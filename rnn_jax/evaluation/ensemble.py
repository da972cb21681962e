"""Blends the networks of an ensemble, with shares decided on validation."""

import numpy as np
from jaxtyping import Float

SHARES = "ensemble/shares"  # its name among the weights
_EVENNESS = 0.03  # of the least MSE: the penalty on the squared shares


def shares_for(errors: Float[np.ndarray, "ensemble values"]) -> Float[np.ndarray, " ensemble"]:
    """The non-negative shares, adding up to 1, whose blend has the least penalised MSE."""
    count, products = len(errors), errors @ errors.T
    least = products.diagonal().min()
    if not (np.isfinite(products).all() and least > 0):
        return np.full(count, 1 / count, np.float32)
    from scipy.optimize import nnls  # slow to import

    # Minimising w'Pw - 2 sum(w) over w >= 0 gives the constrained solution, up to its scale.
    values, vectors = np.linalg.eigh(products / least)
    roots = np.sqrt(np.maximum(values, 0) + _EVENNESS)
    shares = nnls(roots[:, None] * vectors.T, vectors.sum(axis=0) / roots)[0]
    return (shares / shares.sum()).astype(np.float32)


def blend(
    forecasts: Float[np.ndarray, "windows ensemble *rest"], shares: np.ndarray
) -> Float[np.ndarray, "windows *rest"]:
    return sum(share * forecasts[:, at] for at, share in enumerate(shares))  # type: ignore[return-value]
