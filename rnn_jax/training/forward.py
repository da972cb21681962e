"""From a parameter vector and origins to scaled forecasts, in training and afterwards alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rnn_jax.data.windows import Batch, Shape, Steps, gather
from rnn_jax.models.dropout import Dropout
from rnn_jax.models.fusion import computed_once
from rnn_jax.models.sown import SOWN, Sown
from rnn_jax.training.layout import Layout


def padded_chunks(origins: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of origins, each also padded to `size`, so that one compiled function serves all."""
    for start in range(0, len(origins), size):
        yield (some := origins[start : start + size]), np.resize(some, size)


def _ascending(raw: Float[Array, "batch ensemble quantiles horizon targets"]) -> Array:
    """Offsets from the point forecast that rise from one quantile to the next."""
    offsets = [raw[:, :, 0] - 0.25 * (raw.shape[2] - 1)]
    for at in range(1, raw.shape[2]):
        offsets.append(offsets[-1] + jnp.abs(raw[:, :, at] + 0.5))
    return jnp.stack(offsets, axis=2)


@dataclass(frozen=True, eq=False)
class Forecaster:
    network: nn.Module
    layout: Layout
    shape: Shape
    quantiles: tuple[float, ...]

    def forward(
        self, params: Array, steps: Steps, origins: Array
    ) -> tuple[Float[Array, "batch ensemble heads horizon targets"], Array | None]:
        """Scaled forecasts, and the attention weights if the network has any."""
        forecasts, sown = self.on_windows(params, gather(steps, self.shape, origins), steps.change)
        return forecasts, sown.attention

    def on_windows(
        self, params: Array, batch: Batch, change: Array, dropout: Dropout | None = None
    ) -> tuple[Float[Array, "batch ensemble heads horizon targets"], Sown]:
        """Scaled forecasts, and what the network's modules sowed.

        The first head is the point forecast. The others are quantiles, which never cross.
        """
        _, horizon, targets = self.shape[:3]
        batch = batch._replace(values=computed_once(batch.values))
        levels = batch.values[..., :targets]
        if self.shape.difference:
            changes = jnp.diff(levels, axis=1, prepend=levels[:, :1]) / change
            batch = batch._replace(
                values=batch.values.at[..., :targets].set(changes),
                swing=jnp.ones_like(batch.swing),
                profile=None,
                lookback=None,
            )
        raw, sown = self.network.apply(
            {"params": self.layout.tree(params)}, batch, dropout, mutable=SOWN
        )
        raw = computed_once(raw)
        raw = raw.reshape(len(levels), -1, horizon, 1 + len(self.quantiles), targets).swapaxes(2, 3)
        if self.shape.difference:
            raw = raw.cumsum(axis=3) * change
        point = raw[:, :, :1] + levels[:, None, None, -1:] * self.shape.difference
        if self.quantiles:
            offsets = _ascending(raw[:, :, 1:])
            point = jnp.concatenate([point, jax.lax.stop_gradient(point) + offsets], axis=2)
        return point, Sown.of(sown)
