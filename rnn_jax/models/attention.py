"""Additive attention over one encoded variable, with any reweightings of its scores."""

from typing import Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rnn_jax.models.fusion import computed_once
from rnn_jax.models.layers import dense, uniform_init
from rnn_jax.models.reweighting import Context, Reweighting

Reweightings = tuple[tuple[str, type[Reweighting]], ...]
REWEIGHT_PREFIX = "reweight_"


class Memory(NamedTuple):
    """The part of attention that no decoder state affects: e = beta * scale + shift."""

    states: Float[Array, "batch history features"]
    keys: Float[Array, "batch history width"]
    scale: Float[Array, "horizon batch history"]
    shift: Float[Array, "horizon batch history"]
    query: Float[Array, "hidden width"]
    v: Float[Array, " width"]

    def attend(
        self, state: Float[Array, "batch hidden"], scale: Array, shift: Array
    ) -> tuple[Float[Array, "batch features"], Float[Array, "batch history"]]:
        """The context and the weights for one output, given its rows of `scale` and `shift`."""
        # With a copy of v for each window, XLA sums its gradient in two steps, which is faster.
        v = computed_once(jnp.broadcast_to(self.v, (len(state), 1, len(self.v))))
        beta = (jnp.tanh((state @ self.query)[:, None] + self.keys) * v).sum(-1)
        weights = nn.softmax(beta * scale + shift)
        return jnp.einsum("bt,btf->bf", weights, self.states), weights


class Scorer(nn.Module):
    """beta_ij = v . tanh(W s_(i-1) + U h_j), reweighted by factors f_ij.

    With "multiply", the published form, e = beta * prod(f). With "add", e = beta + sum(f - 1).
    """

    width: int
    reweightings: Reweightings = ()
    combine: Literal["multiply", "add"] = "multiply"

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "batch history features"],
        context: Context,
        present: Bool[Array, "batch history"] | None = None,
    ) -> Memory:
        size = (len(states), *context.lag.shape)
        scale, shift = jnp.ones(size, states.dtype), jnp.zeros(size, states.dtype)
        for name, reweighting in self.reweightings:
            factor = reweighting(name=REWEIGHT_PREFIX + name)(context)
            if self.combine == "multiply":
                scale *= factor
            else:
                shift += factor - 1
        if present is not None:
            shift = jnp.where(present[:, None], shift, -jnp.inf)
        states, scale, shift = computed_once((states, scale, shift))
        rows = states.reshape(-1, states.shape[-1])  # a plain matrix spares XLA two transposes
        return Memory(
            states,
            dense(self.width, "key", use_bias=False)(rows).reshape(*states.shape[:2], -1),
            scale.swapaxes(0, 1),
            shift.swapaxes(0, 1),
            self.param("query", uniform_init, (self.width, self.width)),
            self.param("v", uniform_init, (self.width, 1))[:, 0],
        )
