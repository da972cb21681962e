"""Attention scores: how well an output's query matches each input's key."""

from dataclasses import field

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rnn_jax.compiler import computed_once
from rnn_jax.errors import require
from rnn_jax.models.layers import uniform_init
from rnn_jax.models.sown import Module

Query = Float[Array, "batch 1 heads size"]  # W s, cut into heads
Keys = Float[Array, "batch history heads size"]  # U h, likewise
Scores = Float[Array, "batch history heads"]


class Score(Module):
    """β, which reweightings then act on. Each head attends by itself (Vaswani et al. 2017)."""

    heads: int = field(default=1, kw_only=True)

    def check(self) -> None:
        require(self.heads >= 1, f"heads must be at least 1, not {self.heads}.")

    def __call__(self, query: Query, keys: Keys) -> Scores:
        raise NotImplementedError


class Additive(Score):
    """β = v · tanh(q + k). Bahdanau, Cho and Bengio (2015)."""

    @nn.compact
    def __call__(self, query: Query, keys: Keys) -> Scores:
        v = self.param("v", uniform_init, (query[0].size, 1)).reshape(query.shape[2:])
        # With a copy of v for each window, XLA sums its gradient in two steps, which is faster.
        v = computed_once(jnp.broadcast_to(v, query.shape))
        return (v * jnp.tanh(query + keys)).sum(-1)


class Dot(Score):
    """β = q · k / √size. Vaswani et al. (2017), equation 1."""

    def __call__(self, query: Query, keys: Keys) -> Scores:
        return (query * keys).sum(-1) / query.shape[-1] ** 0.5
