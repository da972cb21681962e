"""Blends the networks of an ensemble, with shares decided on validation."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from jaxtyping import Float

SHARES = "ensemble/shares"  # its name among the weights
_EVENNESS = 0.03  # of the least MSE: the penalty on the squared shares
_STEPS = 300


def _loop(start: int, stop: int, step: Callable[[int, Any], Any], carry: Any) -> Any:
    return reduce(lambda carry, at: step(at, carry), range(start, stop), carry)


def shares_for(
    errors: Float[np.ndarray, "ensemble values"], loop: Callable[..., Any] = _loop
) -> Float[np.ndarray, " ensemble"]:
    """The non-negative shares, adding up to 1, whose blend has the least penalised MSE.

    On a device, `loop` is `lax.fori_loop`.
    """
    xp, count, products = errors.__array_namespace__(), len(errors), errors @ errors.T
    least = products.diagonal().min()
    is_usable = xp.isfinite(products).all() & (least > 0)
    matrix = xp.where(is_usable, products, 0) / xp.where(is_usable, least, 1)
    matrix += _EVENNESS * xp.eye(count)
    # Minimising w'Pw - 2 sum(w) over w >= 0 gives the constrained solution, up to its scale.
    # Projected gradient steps with Nesterov's momentum need no solver, and no branch.
    rates, root = 1 / (count * matrix.diagonal()), (_EVENNESS / count) ** 0.5

    def step(_: int, pair: Any) -> Any:
        ahead = pair[0] + (1 - root) / (1 + root) * (pair[0] - pair[1])
        return xp.maximum(ahead - rates * ((matrix * ahead).sum(axis=1) - 1), 0), pair[0]

    shares, _ = loop(0, _STEPS, step, (rates, rates))
    return (shares / shares.sum()).astype(np.float32)


def blend(
    forecasts: Float[np.ndarray, "windows ensemble *rest"], shares: np.ndarray
) -> Float[np.ndarray, "windows *rest"]:
    return sum(share * forecasts[:, at] for at, share in enumerate(shares))  # type: ignore[return-value]
