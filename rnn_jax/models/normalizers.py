"""Normalisers: from attention logits to weights that add up to 1."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rnn_jax.config.settings import Traced
from rnn_jax.errors import require
from rnn_jax.models.sown import Module

Logits = Float[Array, "batch heads history"]

MASKED = -1e9  # the logit of a step before its series began
_TOLERANCE, _MOST_ITERATIONS = 1e-6, 50


class Normalizer(Module):
    """Works on the last axis."""

    def __call__(self, logits: Logits) -> Logits:
        raise NotImplementedError


class Softmax(Normalizer):
    def __call__(self, logits: Logits) -> Logits:
        return nn.softmax(logits)


class Sparsemax(Normalizer):
    """p = max(z - t, 0), the nearest point of the simplex. Martins and Astudillo (2016)."""

    def __call__(self, logits: Logits) -> Logits:
        return entmax(logits, 2.0)


class Entmax(Normalizer):
    """p = max((α - 1) z - t, 0)^(1 / (α - 1)). Peters, Niculae and Martins (2019).

    It is softmax as α nears 1, and sparsemax at 2.
    """

    alpha: Traced = 1.5

    def check(self) -> None:
        require(1.01 <= self.alpha <= 2, f"alpha must be from 1.01 to 2, not {self.alpha}.")

    def __call__(self, logits: Logits) -> Logits:
        return entmax(logits, self.alpha)


def entmax(logits: Logits, alpha: float) -> Logits:
    """Newton's method finds the threshold t. It takes a few steps where bisection takes 25."""
    power = 1 / (alpha - 1)
    z = (alpha - 1) * jax.lax.stop_gradient(logits - logits.max(-1, keepdims=True))

    def weights_at(threshold: Array) -> tuple[Array, Array]:
        """p, and p^(2 - α)."""
        above = z > threshold
        slope = jnp.where(above, jnp.where(above, z - threshold, 1) ** (power - 1), 0)
        return slope * (z - threshold), slope

    def improve(search: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        """On the weights' norm, which is convex in t, so that no step overshoots."""
        threshold, step, count = search
        total, slope = (x.sum(-1, keepdims=True) for x in weights_at(threshold))
        step = jnp.where(step > _TOLERANCE, (1 - total ** (1 - alpha)) * total / slope, 0)
        return threshold + step, step, count + 1

    ones = jnp.ones_like(z[..., :1])
    threshold, *_ = jax.lax.while_loop(
        lambda s: (s[1] > _TOLERANCE).any() & (s[2] < _MOST_ITERATIONS), improve, (-ones, ones, 0)
    )
    p, slope = weights_at(threshold)
    # Adds 0, with the gradient of the paper's proposition 2.
    change = slope * (logits - jax.lax.stop_gradient(logits))
    change -= slope * change.sum(-1, keepdims=True) / slope.sum(-1, keepdims=True)
    return p / p.sum(-1, keepdims=True) + change
