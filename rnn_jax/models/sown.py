"""What a network's modules sow beside the forecast: attention weights, and losses of their own."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import DenyList
from jaxtyping import Array, Float

from rnn_jax.errors import require

SOWN = DenyList("params")  # every collection, since Flax drops what is sown into any other
_LOSS = re.compile("loss|penalt|regulari", re.IGNORECASE)


class Sown(NamedTuple):
    attention: Float[Array, "batch variables horizon history"] | None
    penalty: Float[Array, ""] | float  # the sum of each sown loss's mean

    @classmethod
    def of(cls, collections: Mapping[str, Any]) -> "Sown":
        for collection, *_, name in traverse_util.flatten_dict(collections):
            require(
                collection == "losses"
                or (collection == "intermediates" and not _LOSS.search(name)),
                f"A module sows '{name}' into '{collection}', which training would ignore. "
                f'To add it to the loss, write self.sow("losses", "{name}", value).',
            )
        attention = collections.get("intermediates", {}).get("attention", [None])[0]
        return cls(attention, sum(map(jnp.mean, jax.tree.leaves(collections.get("losses")))))
