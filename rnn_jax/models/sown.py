"""What a network's parts give beside the forecast: penalties, logs and attention weights."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import DenyList
from jaxtyping import Array, Float

from rnn_jax.errors import require

SOWN = DenyList("params")  # every collection, since Flax drops what is sown into any other
_LOSS = re.compile("loss|penalt|regulari", re.IGNORECASE)


class Module(nn.Module):
    """The base of every part that lies inside a network."""

    def penalize(self, name: str, value: Any) -> None:
        """Adds the mean of `value` to the training loss."""
        self.sow("losses", name, jnp.asarray(value))

    def log(self, name: str, value: Any) -> None:
        """Records a scalar or an array: its mean over batches, time steps and an ensemble."""
        self.sow("logs", f"{name} {jnp.ndim(value)}", jnp.asarray(value, jnp.float32))


class Sown(NamedTuple):
    attention: Float[Array, "batch variables horizon history"] | None
    penalty: Float[Array, ""] | float
    logs: dict[str, Array]

    @classmethod
    def of(cls, collections: Mapping[str, Any]) -> "Sown":
        logs: dict[str, Array] = {}
        for (collection, *_, key), values in sorted(
            traverse_util.flatten_dict(collections).items()
        ):
            require(
                collection in ("losses", "logs")
                or (collection == "intermediates" and not _LOSS.search(key)),
                f"A module sows '{key}' into '{collection}', which training would ignore. "
                f'To add it to the loss, write self.penalize("{key}", value).',
            )
            if collection == "logs":  # loops and ensembles have added leading axes
                name, _, axes = key.rpartition(" ")
                value, others = jnp.stack(values), sum(f"{n}_".startswith(f"{name}_") for n in logs)
                own = f"{name}_{others}" if name in logs else name
                logs[own] = value.mean(range(value.ndim - int(axes)))
        attention = collections.get("intermediates", {}).get("attention", [None])[0]
        return cls(attention, sum(map(jnp.mean, jax.tree.leaves(collections.get("losses")))), logs)
