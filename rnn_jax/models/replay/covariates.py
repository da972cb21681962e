"""Covariates, the calendar and dates. Pretraining has none, so they start without any effect."""

import math
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rnn_jax.models.layers import dense

_DATES, _DATE_WIDTH = 366 + 420, 8  # each day of the year, then each weekday of each month
# Adam moves all weights alike, but these have farther to go than the pretrained ones.
_GAIN, _DATE_GAIN = 3.0, 10.0


class Covariates(nn.Module):
    """Maps one half's covariates to something to add to a layer."""

    past_width: int
    next_width: int

    @nn.compact
    def __call__(
        self, past: Mapping[str, Array], following: Mapping[str, Array]
    ) -> tuple[Float[Array, "rows history width"], Float[Array, "rows origins ahead width"]]:
        """A step ahead comes with its phase of the last cycles, whose effects are replayed."""
        dates = nn.Embed(_DATES, _DATE_WIDTH, embedding_init=nn.initializers.zeros, name="dates")

        def read(half: str, own: Mapping[str, Array], axes: int, width: int) -> Array:
            total = jnp.zeros(width)
            for name in [name for name in ("known", "past_covariates", "dates") if name in own]:
                shape = own[name].shape[:axes]
                if name == "dates":
                    x = _DATE_GAIN * dates(own[name]).sum(axis=-2)
                    layer = dense(width, f"{half}_{name}", use_bias=False)
                else:
                    x = _GAIN * own[name]
                    layer = nn.Dense(
                        width, False, kernel_init=nn.initializers.zeros, name=f"{half}_{name}"
                    )
                total += layer(x.reshape(math.prod(shape), -1)).reshape(*shape, width)
            return total

        return read("past", past, 2, self.past_width), read("next", following, 3, self.next_width)
