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
    # Minimising w'Pw - 2 sum(w) over w >= 0 gives the constrained solution, up to its scale.
    # Murty's (1974) pivoting finds it in less time than importing scipy.optimize takes.
    matrix, used = products / least + _EVENNESS * np.eye(count), np.ones(count, bool)
    while True:
        shares = np.zeros(count)
        shares[used] = np.linalg.solve(matrix[used][:, used], np.ones(used.sum()))
        if not (wrong := np.where(used, shares < 0, matrix @ shares < 1 - 1e-9)).any():
            break
        used[wrong.argmax()] ^= True
    return (shares / shares.sum()).astype(np.float32)


def blend(
    forecasts: Float[np.ndarray, "windows ensemble *rest"], shares: np.ndarray
) -> Float[np.ndarray, "windows *rest"]:
    return sum(share * forecasts[:, at] for at, share in enumerate(shares))  # type: ignore[return-value]
