"""Attention over one encoded variable. Cinar et al. (2017), with every step a part."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rnn_jax.compiler import computed_once
from rnn_jax.errors import require
from rnn_jax.models.layers import dense, uniform_init
from rnn_jax.models.normalizers import MASKED
from rnn_jax.models.recurrent_model import AttendingModel
from rnn_jax.models.reweighting import REWEIGHT_PREFIX, Context, MuDecay, factor_of
from rnn_jax.models.scores import Additive


class Memory(NamedTuple):
    """What no decoder state affects, and so is computed once for a window."""

    keys: Float[Array, "batch history heads size"]  # U h
    values: Float[Array, "batch history heads features"]  # h; with several heads, V h
    w: Float[Array, "width width"]


class Factors(NamedTuple):
    """The reweightings f together: with "multiply", as published, their product; with "add",
    the sum of f - 1.
    """

    product: Float[Array, "*horizon batch history"]
    offset: Float[Array, "*horizon batch history"]


class Attention(nn.Module):
    """For output i, from the decoder's state s and the encoder's states h:

    β_ij = score(W s_(i-1), U h_j)
    e_ij = β_ij product_ij + offset_ij
    α_i  = normalize(e_i)
    c_i  = Σ_j α_ij h_j
    """

    model: AttendingModel
    pad: bool

    def setup(self) -> None:
        self.score, self.normalize = self.model.score(), self.model.normalize()
        if type(self.score) is Additive:
            nn.share_scope(self, self.score)  # its v is stored beside W and U

    def __call__(
        self, s: Float[Array, "batch width"], memory: Memory, factors: Factors
    ) -> tuple[Float[Array, "batch features"], Float[Array, "batch history"]]:
        """c_i, and α_i as the mean over the heads."""
        query = (s @ memory.w).reshape(len(s), 1, *memory.keys.shape[2:])
        beta = self.score(query, memory.keys)
        _check(self.score, beta, "batch, history, heads", memory.keys.shape[:3])
        e = beta.swapaxes(1, 2) * factors.product[:, None] + factors.offset[:, None]
        alpha = self.normalize(e)
        _check(self.normalize, alpha, "batch, heads, history", e.shape)
        c = jnp.einsum("bkj,bjkf->bkf", alpha, memory.values)
        return c.reshape(len(s), -1), alpha.mean(axis=1)

    @nn.compact
    def prepare(
        self,
        h: Float[Array, "batch history features"],
        context: Context,
        present: Bool[Array, "batch history"] | None = None,
    ) -> tuple[Memory, Factors]:
        """The memory, and the factors of every output."""
        width, heads, size = self.model.widths[-1], self.score.heads, (len(h), *context.lag.shape)
        require(
            width % heads == 0,
            f"model.score.heads ({heads}) must divide the last layer's width ({width}). "
            "Change one of them.",
        )
        product, offset = jnp.ones(size), jnp.zeros(size)
        for name, part in self.model.reweight.settings:
            reweighting = MuDecay if part.target == "mu" and self.pad else part
            factor = factor_of(reweighting(name=REWEIGHT_PREFIX + name), context)
            if self.model.combine == "multiply":
                product *= factor
            else:
                offset += factor - 1
        if present is not None:
            offset = jnp.where(present[:, None], offset, MASKED)
        h, product, offset = computed_once((h, product, offset))
        rows = h.reshape(-1, h.shape[-1])  # a plain matrix spares XLA two transposes
        keys = dense(width, "key", use_bias=False)(rows)
        values = dense(h.shape[-1], "value", use_bias=False)(rows) if heads > 1 else h
        keys, values = (x.reshape(*h.shape[:2], heads, -1) for x in (keys, values))
        memory = Memory(keys, values, self.param("query", uniform_init, (width, width)))
        return memory, Factors(product.swapaxes(0, 1), offset.swapaxes(0, 1))


def _check(part: nn.Module, array: Array, axes: str, shape: tuple[int, ...]) -> None:
    """Broadcasting would hide a wrong axis."""
    got = getattr(array, "shape", array)
    require(
        got == shape,
        f"{type(part).__name__} must return the shape ({axes}), which is {shape} here, not {got}.",
    )
