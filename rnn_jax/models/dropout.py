"""Dropout whose rate is a traced array, with masks that cost two multiplications a unit."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from rnn_jax.compiler import computed_once

Key = UInt32[Array, ""] | None  # the randomness of one training step; None when forecasting

_GOLDEN = np.uint32(0x9E3779B9)


def mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser. JAX's own generators would take a fifth of a training step."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def step_key(seed: Array, step: Array) -> Key:
    """It follows from the seed and the step, so a checkpoint needs no random state."""
    return mix(mix(jnp.asarray(seed) + _GOLDEN) + step.astype(jnp.uint32))


def _bits(key: Array, site: int, shape: tuple[int, ...]) -> Array:
    """24 for each unit."""
    key = computed_once(mix(key + np.uint32(site)))
    units = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return (mix(units * _GOLDEN ^ key) >> 8).astype(jnp.int32)


def uniform(key: Array, site: int, shape: tuple[int, ...]) -> Array:
    """From 0 to below 1, and independent of every dropout."""
    return _bits(~key, site, shape) / 2**24


def drop(x: Array, rate: Any, key: Key, site: int = 0) -> Array:
    """Zeroes units and scales the rest up. Each place in a model has its own `site` number."""
    if key is None:
        return x
    keep = _bits(key, site, x.shape) >= jnp.asarray(rate * 2**24).astype(jnp.int32)
    return computed_once(computed_once(x) * jnp.where(keep, 1 / (1 - rate), 0))
