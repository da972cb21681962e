"""The default forecaster: a small ensemble of recurrent networks over segments of the history."""

from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rnn_jax.data.windows import Batch, Shape
from rnn_jax.models.attention import Reweightings, Scorer
from rnn_jax.models.dropout import Dropout, drop
from rnn_jax.models.layers import CellClass, Recurrent, dense
from rnn_jax.models.reweighting import Context, lags


class SegmentNetwork(nn.Module):
    """Embeds each segment, runs a cell over them, attends once, and forecasts all steps at once.

    Each target is forecast from its own history and the covariates, with shared weights. The
    network sees its input less a baseline, which is added back to its forecast: the seasonal
    profile and the window's mean, each times a switch of 0 or 1.
    """

    shape: Shape
    cell: CellClass
    widths: tuple[int, ...]
    segments: int
    linear: bool
    attend: bool
    reweightings: Reweightings
    combine: Literal["multiply", "add"]
    unroll: int
    heads: int

    @nn.compact
    def __call__(
        self, batch: Batch, dropout: Dropout | None, switches: Float[Array, " 2"], site: Array
    ) -> tuple[Float[Array, "batch horizon heads*targets"], Array | None]:
        (history, horizon, targets), size = self.shape[:3], len(batch.values)
        length = -(-history // self.segments)
        count, width = -(-history // length), self.widths[0]
        dropout = dropout and dropout._replace(key=dropout.key + site)

        def own(x: Array) -> Float[Array, "rows time"]:
            return x[..., :targets].swapaxes(1, 2).reshape(size * targets, -1)

        def shared(x: Array) -> Array:
            return jnp.repeat(x, targets, axis=0)

        def cut(x: Array) -> Float[Array, "count rows _"]:
            x = jnp.pad(x, [(0, 0), (count * length - history, 0), *[(0, 0)] * (x.ndim - 2)])
            return x.reshape(len(x), count, x.size // len(x) // count).swapaxes(0, 1)

        values, seen = own(batch.values), own(batch.observed)
        baseline = jnp.zeros((len(values), history + horizon))
        if batch.profile is not None:
            baseline = switches[0] * own(batch.profile)
        weights = seen + 1e-3  # a wholly missing history falls back on its fill
        mean = ((values - baseline[:, :history]) * weights).sum(1) / weights.sum(1)
        baseline += switches[1] * mean[:, None]
        values -= baseline[:, :history]
        # In a gap, the profile is a better guess than the line between the gap's ends.
        values *= 1 - switches[0] * (own(batch.since) > 2)

        ahead = batch.known[:, history + np.unique(np.linspace(0, horizon - 1, 3, dtype=int))]
        ahead = shared(ahead.reshape(size, -1))
        parts = [cut(values), cut(1.0 - seen), cut(shared(batch.values[..., targets:]))]
        parts.append(
            cut(shared(batch.known[:, :history])).reshape(count, len(values), length, -1).mean(2)
            if batch.known.shape[-1]
            else jnp.zeros((count, len(values), 0))
        )
        x = dense(width, "embed")(jnp.concatenate(parts, axis=-1))
        if ahead.size:
            x += dense(width, "embed_ahead", use_bias=False)(ahead)
        x = nn.relu(x)
        for layer, layer_width in enumerate(self.widths):
            x = drop(x, dropout, layer)
            x = Recurrent(self.cell, layer_width, unroll=self.unroll, name=f"layer_{layer}")(x)

        summary, attention = [x[-1]], None
        if self.attend:
            ends = history - 1 - length * np.arange(count)[::-1]
            context = Context(
                lags(count, 1), own(batch.since)[:, None, ends], own(batch.gap)[:, None, ends]
            )
            scorer = Scorer(self.widths[-1], self.reweightings, self.combine, name="scorer_0")
            memory = scorer(x.swapaxes(0, 1), context)
            attended, shares = memory.attend(x[-1], memory.scale[0], memory.shift[0])
            summary.append(attended)
            by_step = jnp.repeat(shares / length, length, axis=1)[:, -history:]
            attention = by_step.reshape(size, targets, 1, history)

        features = drop(jnp.concatenate(summary, axis=-1), dropout, len(self.widths))
        zero = nn.initializers.zeros
        output = nn.Dense(self.heads * horizon, kernel_init=zero, name="head")(features)
        point = baseline[:, history:]
        if self.linear:  # older values are scaled down, so that they need more evidence
            direct = nn.Dense(horizon, use_bias=False, kernel_init=zero, name="linear")
            point += direct(values * np.float32(np.arange(history, 0, -1) ** -0.5))
        if batch.known.shape[-1]:
            each_step = nn.Dense(batch.known.shape[-1], kernel_init=zero, name="effects")(features)
            point += (shared(batch.known[:, history:]) * each_step[:, None]).sum(-1)
        output += jnp.pad(point, [(0, 0), (0, (self.heads - 1) * horizon)])
        output = output.reshape(size, targets, self.heads, horizon).transpose(0, 3, 2, 1)
        return output.reshape(size, horizon, -1), attention


class PeriodicForecaster(nn.Module):
    """Trains several `SegmentNetwork`s side by side, with different baselines.

    Every second network subtracts the window's mean (with `level` "mixed"), and every second
    pair the seasonal profile. Validation later decides each network's share.
    """

    settings: tuple[tuple[str, Any], ...]
    members: int
    level: Literal["mixed", "keep", "subtract"]

    @nn.compact
    def __call__(
        self, batch: Batch, dropout: Dropout | None = None
    ) -> Float[Array, "batch ensemble horizon heads*targets"]:
        at = np.arange(self.members)
        levelled = at % 2 == 0 if self.level == "mixed" else at * 0 + (self.level == "subtract")
        switches = np.float32([(at // 2 % 2 == 0) & (batch.profile is not None), levelled]).T
        ensemble = nn.vmap(
            SegmentNetwork,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=(None, None, 0, 0),
        )(**dict(self.settings), name="ensemble")
        forecasts, attention = ensemble(batch, dropout, switches, np.uint32(at) << 16)
        if attention is not None:
            mean = attention.mean(axis=0)
            self.sow("intermediates", "attention", mean)
        return forecasts.swapaxes(0, 1)
