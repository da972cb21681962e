"""Covariates, the calendar and dates. Pretraining has none, so they start without any effect."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rnn_jax.config.settings import Traced
from rnn_jax.models.layers import dense
from rnn_jax.models.sown import Module

EFFECTS = 8

_DATES, _DATE_WIDTH = 366 + 420, 4  # each day of the year, then each weekday of each month
# Adam moves all weights alike, but these have farther to go than the pretrained ones.
_GAIN, _DATE_GAIN = 3.0, 20.0


class Terms(NamedTuple):
    """What covariates add to the network. Without any, each is a row of zeros."""

    cell: Float[Array, "rows history width"]
    decoder: Float[Array, "rows origins ahead width"]
    effects: Float[Array, "rows origins ahead effects"]


class Covariates(Module):
    cell_width: int
    decoder_width: int
    date_penalty: Traced

    @nn.compact
    def __call__(self, past: Mapping[str, Array], following: Mapping[str, Array]) -> Terms:
        """A step ahead comes with its phase of the last cycles, whose effects are replayed."""
        if "dates" in past:
            table = _DATE_GAIN * self.param("dates", nn.initializers.zeros, (_DATES, _DATE_WIDTH))
            # Ordinary dates must stay at zero, or they would tell the network which day it sees.
            self.penalize("dates", self.date_penalty * jnp.sum(table * jnp.sign(table)))

        def read(half: str, own: Mapping[str, Array], axes: int, width: int) -> Array:
            total = jnp.zeros(width)
            for name in [name for name in ("known", "past_covariates", "dates") if name in own]:
                shape, path = own[name].shape[:axes], f"{half}_{name}"
                if name == "dates":
                    x, layer = table[own[name]].sum(axis=-2), dense(width, path, use_bias=False)
                else:
                    x = _GAIN * own[name]
                    layer = nn.Dense(width, False, kernel_init=nn.initializers.zeros, name=path)
                total += layer(x.reshape(math.prod(shape), -1)).reshape(*shape, width)
            return total

        ahead = read("next", following, 3, self.decoder_width + EFFECTS)
        return Terms(
            read("past", past, 2, self.cell_width), ahead[..., :-EFFECTS], ahead[..., -EFFECTS:]
        )
