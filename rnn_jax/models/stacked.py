"""The stacked forecaster of Verma and Sharma (2019)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rnn_jax.data.windows import Batch, Shape
from rnn_jax.models.dropout import Dropout, drop
from rnn_jax.models.layers import CellClass, Recurrent, dense, skipped_steps, time_major


class StackedForecaster(nn.Module):
    """Layers of one cell with dropout after each, and a linear head on the last state.

    Every variable and known feature is an input at each step. The head also reads the known
    features of the horizon.
    """

    shape: Shape
    cell: CellClass
    widths: tuple[int, ...]
    unroll: int = 1
    heads: int = 1

    @nn.compact
    def __call__(
        self, batch: Batch, dropout: Dropout | None = None
    ) -> Float[Array, "batch horizon heads*targets"]:
        size, history, horizon = len(batch.values), self.shape.history, self.shape.horizon
        skip = skipped_steps(batch, self.shape, batch.observed.any(-1))
        x = time_major(batch.values, batch.known[:, :history])
        for layer, width in enumerate(self.widths):
            x = Recurrent(self.cell, width, unroll=self.unroll, name=f"layer_{layer}")(x, skip)
            x = drop(x[-1] if layer == len(self.widths) - 1 else x, dropout, layer)
        x = jnp.concatenate([x, batch.known[:, history:].reshape(size, -1)], axis=-1)
        return dense(horizon * self.heads * self.shape.targets, "head")(x).reshape(
            size, horizon, -1
        )
