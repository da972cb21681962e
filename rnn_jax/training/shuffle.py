"""An epoch's order of windows, computed on the device for only the batches that need it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from rnn_jax.models.dropout import mix, step_key

_ROUNDS = 24  # one position in 2 ** _ROUNDS is never moved


def shuffled(positions: Int[Array, "*any"], count: Array, seed: Array, epoch: Array) -> Array:
    """Where a random permutation of range(count) takes these positions.

    It is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012): each round pairs all
    positions around a random pivot, and a coin decides for each pair whether it swaps.
    """
    key: Any = step_key(~seed, epoch)
    count = count.astype(jnp.uint32)

    def swap_or_not(turn: Array, at: Array) -> Array:
        own = mix(key ^ mix(jnp.uint32(turn) + np.uint32(1)))
        pivot = own % count
        partner = jnp.where(at <= pivot, pivot, pivot + count) - at
        return jnp.where(mix(jnp.maximum(at, partner) + mix(own)) & 1, partner, at)

    return jax.lax.fori_loop(0, _ROUNDS, swap_or_not, positions.astype(jnp.uint32))
