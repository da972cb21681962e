"""Dropout whose rate is a traced array, with masks that cost two multiplications a unit."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from rnn_jax.models.fusion import computed_once

_GOLDEN = np.uint32(0x9E3779B9)


def _mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser. JAX's own generators would take a fifth of a training step."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


class Dropout(NamedTuple):
    """The dropout of one training step. Masks depend only on the seed, the step and the site."""

    rate: Float[Array, ""]
    key: UInt32[Array, ""]

    @classmethod
    def at_step(cls, rate: Array, seed: Array, step: Array) -> "Dropout":
        return cls(rate, _mix(_mix(jnp.asarray(seed) + _GOLDEN) + step.astype(jnp.uint32)))


def drop(x: Array, dropout: Dropout | None, site: int) -> Array:
    """Zeroes units and scales the rest up. Each place in a model has its own `site` number."""
    if dropout is None:
        return x
    key = computed_once(_mix(dropout.key + np.uint32(site)))
    units = jnp.arange(math.prod(x.shape), dtype=jnp.uint32).reshape(x.shape)
    bits = (_mix(units * _GOLDEN ^ key) >> 8).astype(jnp.int32)
    keep = bits >= (dropout.rate * 2**24).astype(jnp.int32)
    return computed_once(computed_once(x) * jnp.where(keep, 1 / (1 - dropout.rate), 0))
