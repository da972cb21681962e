"""Factors that reweight attention scores: τ for periods and μ for missing values.

Cinar, Gaussier, Goswami and Mirisaee (2017), "Time Series Forecasting using RNNs".
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rnn_jax.config.settings import Traced
from rnn_jax.errors import require
from rnn_jax.models.sown import Module

REWEIGHT_PREFIX = "reweight_"  # starts a reweighting's name among the parameters
MOST_EXPONENT = 5.0  # a slightly negative μ would overflow in a long gap


class Context(NamedTuple):
    """What a reweighting may depend on, for outputs i in 1..H and inputs j in 1..T."""

    lag: Int[np.ndarray, "horizon history"]  # T + i - j, from 1 to T + H - 1
    since: Int[Array, "batch 1 history"]  # j - j_last, which is 0 where j was observed
    gap: Int[Array, "batch 1 history"]  # the length of j's gap so far, or 0


def lags(history: int, horizon: int) -> Int[np.ndarray, "horizon history"]:
    return history + np.arange(horizon)[:, None] - np.arange(history)


class Reweighting(Module):
    """Gives a factor for each score. It should start at 1, which is plain attention.

    Its parameters learn at `train.reweight_lr` times the learning rate, without weight decay.
    """

    def __call__(self, context: Context) -> Float[Array, "#batch #horizon #history"]:
        raise NotImplementedError


def factor_of(reweighting: Reweighting, context: Context) -> Array:
    factor, shape = reweighting(context), (len(context.since), *context.lag.shape)
    got = None if factor is None else jnp.shape(factor)
    require(
        got is not None
        and len(got) <= 3
        and all(own in (1, size) for own, size in zip(got[::-1], shape[::-1], strict=False)),
        f"{type(reweighting).__name__} must return a shape that broadcasts to (batch, horizon, "
        f"history), which is {shape} here, not {got}.",
    )
    return factor


class Tau(Reweighting):
    """f_ij = τ[T + i - j]: one weight for each lag. Entry 0 of `tau` is lag 1.

    `l1` adds that times Σ |τ_k - 1| to the loss, which leaves few lags unlike plain attention.
    `smoothness` adds that times Σ (τ_(k+1) - τ_k)².
    """

    l1: Traced | None = None
    smoothness: Traced | None = None

    def check(self) -> None:
        require(min(self.l1 or 0, self.smoothness or 0) >= 0, "A penalty must be at least 0.")

    @nn.compact
    def __call__(self, context: Context) -> Float[Array, "horizon history"]:
        tau = self.param("tau", nn.initializers.ones, (int(context.lag.max()),))
        if self.l1 is not None:  # jnp.abs would pull a τ that is exactly 1
            self.penalize("l1", self.l1 * jnp.sum((tau - 1) * jnp.sign(tau - 1)))
        if self.smoothness is not None:
            self.penalize("smoothness", self.smoothness * jnp.sum(jnp.diff(tau) ** 2))
        return tau[context.lag - 1]


class MuDecay(Reweighting):
    """f_j = exp(-μ (j - j_last)) at missing j: the form for padding."""

    @nn.compact
    def __call__(self, context: Context) -> Float[Array, "batch 1 history"]:
        mu = self.param("mu", nn.initializers.zeros, (1,))
        return jnp.exp(jnp.minimum(-mu * context.since, MOST_EXPONENT))


class MuThirds(Reweighting):
    """f_j = 1 + μ[k] at missing j, in third k of its gap: the form for interpolation."""

    @nn.compact
    def __call__(self, context: Context) -> Float[Array, "batch 1 history"]:
        mu = self.param("mu", nn.initializers.zeros, (3,))
        # k = floor(3 (p + 0.5) / g) for step p = since - 1, without a division
        place = 6 * context.since - 3
        third = jnp.where(
            place < 2 * context.gap, mu[0], jnp.where(place < 4 * context.gap, mu[1], mu[2])
        )
        return 1 + jnp.where(context.since > 0, third, 0)
