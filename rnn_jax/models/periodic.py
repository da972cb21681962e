"""The default forecaster: a small ensemble of recurrent networks over segments of the history."""

from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from rnn_jax.data.windows import Batch, Shape
from rnn_jax.models.attention import Reweightings, Scorer
from rnn_jax.models.dropout import Dropout, drop
from rnn_jax.models.layers import CellClass, Recurrent, dense
from rnn_jax.models.reweighting import Context, lags

_DATE_FEATURES = 8
_LEAST_VARIANCE = 0.01
_zeros = nn.initializers.zeros


class Variant(NamedTuple):
    """How one network of the ensemble differs from the others. Switches are 0 or 1."""

    normalises: Float[Array, ""]  # by the window's mean and spread
    subtracts_profile: Float[Array, ""]
    learns_dates: Float[Array, ""]
    dropout_offset: UInt32[Array, ""]


class SegmentNetwork(nn.Module):
    """Embeds each segment, runs a cell over them, attends once, and forecasts all steps at once.

    Each target of each window is a row: it is forecast from its own history and the covariates,
    with shared weights. It reads its input less a baseline and over a spread, and undoes both.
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
        self, batch: Batch, dropout: Dropout | None, variant: Variant
    ) -> tuple[Float[Array, "batch horizon heads*targets"], Array | None]:
        (history, horizon, targets), size = self.shape[:3], len(batch.values)
        dropout = dropout and dropout._replace(key=dropout.key + variant.dropout_offset)
        baseline = self._baseline(batch, variant)
        values = self._own(batch.values) - baseline[:, :history]
        if batch.profile is not None:  # deep in a gap, the profile is a better guess than a fill
            values *= 1 - variant.subtracts_profile * (self._own(batch.since) > 2)
        spread = jnp.sqrt(jnp.mean(values**2, axis=1, keepdims=True) + _LEAST_VARIANCE)
        spread = jnp.where(variant.normalises, spread, 1)
        values /= spread

        x = self._embed(batch, values, variant)
        for layer, width in enumerate(self.widths):
            x = drop(x, dropout, layer)
            x = Recurrent(self.cell, width, unroll=self.unroll, name=f"layer_{layer}")(x)
        features, attention = self._summarise(batch, x) if self.attend else (x[-1], None)
        features = drop(features, dropout, len(self.widths))

        point = jnp.zeros((len(values), horizon))
        if self.linear:  # older values are scaled down, so that they need more evidence
            recency = np.float32(np.arange(history, 0, -1) ** -0.5)
            point += nn.Dense(horizon, False, kernel_init=_zeros, name="linear")(values * recency)
        if count := batch.known.shape[-1]:  # each known feature acts on the step that it is for
            effects = nn.Dense(count, kernel_init=_zeros, name="effects")(features)
            point += (self._shared(batch.known[:, history:]) * effects[:, None]).sum(-1)
        output = nn.Dense(self.heads * horizon, kernel_init=_zeros, name="head")(features)
        point = point * spread + baseline[:, history:]
        output = output * spread + jnp.pad(point, [(0, 0), (0, (self.heads - 1) * horizon)])
        output = output.reshape(size, targets, self.heads, horizon).transpose(0, 3, 2, 1)
        return output.reshape(size, horizon, -1), attention

    @property
    def _length(self) -> int:
        return -(-self.shape.history // self.segments)

    @property
    def _ends(self) -> np.ndarray:
        """The last step of each segment. The oldest segment may be partial."""
        return np.arange(self.shape.history - 1, -1, -self._length)[::-1]

    def _own(self, x: Float[Array, "batch time variables"]) -> Float[Array, "rows time"]:
        return x[..., : self.shape.targets].swapaxes(1, 2).reshape(-1, x.shape[1])

    def _shared(self, x: Float[Array, "batch *rest"]) -> Float[Array, "rows *rest"]:
        return jnp.repeat(x, self.shape.targets, axis=0)

    def _cut(self, x: Float[Array, "rows history n"]) -> Float[Array, "rows segments length n"]:
        count = len(self._ends)
        x = jnp.pad(x, [(0, 0), (count * self._length - x.shape[1], 0), (0, 0)])
        return x.reshape(len(x), count, self._length, x.shape[-1])

    def _baseline(self, batch: Batch, variant: Variant) -> Float[Array, "rows history+horizon"]:
        values, history = self._own(batch.values), self.shape.history
        baseline = jnp.zeros((len(values), history + self.shape.horizon))
        if batch.profile is not None:
            baseline = variant.subtracts_profile * self._own(batch.profile)
        weights = self._own(batch.observed) + 1e-3  # a wholly missing history uses its fill
        mean = ((values - baseline[:, :history]) * weights).sum(1) / weights.sum(1)
        return baseline + variant.normalises * mean[:, None]

    def _embed(
        self, batch: Batch, values: Float[Array, "rows history"], variant: Variant
    ) -> Float[Array, "segments rows width"]:
        """Each segment's values, mask and covariates, plus what is known of the horizon."""
        history, horizon, targets = self.shape[:3]
        ahead = history + np.unique(np.linspace(0, horizon - 1, 3, dtype=int))
        own = jnp.stack([values, 1.0 - self._own(batch.observed)], axis=-1)
        steps = self._cut(jnp.concatenate([own, self._shared(batch.values[..., targets:])], -1))
        known = [self._cut(batch.known[:, :history]).mean(axis=2)], [batch.known[:, ahead]]
        if batch.day is not None:
            dates = nn.Embed(366, _DATE_FEATURES, embedding_init=_zeros, name="dates")
            for features, at in zip(known, (self._ends, ahead), strict=True):
                features.append(variant.learns_dates * dates(batch.day[:, at]))
        past, future = (self._shared(jnp.concatenate(features, axis=-1)) for features in known)
        x = jnp.concatenate([steps.reshape(*steps.shape[:2], -1), past], axis=-1).swapaxes(0, 1)
        x = dense(self.widths[0], "embed")(x)
        if future.size:
            x += dense(self.widths[0], "embed_ahead", False)(future.reshape(len(future), -1))
        return nn.relu(x)

    def _summarise(
        self, batch: Batch, states: Float[Array, "segments rows width"]
    ) -> tuple[Float[Array, "rows 2*width"], Float[Array, "batch targets 1 history"]]:
        """The last state and its attention's context. Lags count segments; μ reads their ends."""
        since, gap = (self._own(x)[:, None, self._ends] for x in (batch.since, batch.gap))
        scorer = Scorer(self.widths[-1], self.reweightings, self.combine, name="scorer_0")
        memory = scorer(states.swapaxes(0, 1), Context(lags(len(states), 1), since, gap))
        context, weights = memory.attend(states[-1], memory.scale[0], memory.shift[0])
        by_step = jnp.repeat(weights / self._length, self._length, axis=1)[:, -self.shape.history :]
        attention = by_step.reshape(len(batch.values), self.shape.targets, 1, -1)
        return jnp.concatenate([states[-1], context], axis=-1), attention


class PeriodicForecaster(nn.Module):
    """Trains several `SegmentNetwork`s side by side. Validation later decides their shares.

    Of every four, two normalise each window (with `level` "mixed"), two subtract the
    seasonal profile, and two learn a vector for each date of the year, which finds holidays.
    """

    settings: tuple[tuple[str, Any], ...]
    members: int
    level: Literal["mixed", "keep", "subtract"]
    dates: bool

    @nn.compact
    def __call__(
        self, batch: Batch, dropout: Dropout | None = None
    ) -> Float[Array, "batch ensemble horizon heads*targets"]:
        at = np.arange(self.members)
        mean = np.isin(at % 2, {"mixed": [0], "keep": [], "subtract": [0, 1]}[self.level])
        switches = np.array([mean, at % 4 < 2, np.isin(at % 4, [1, 2])], np.float32)
        ensemble = nn.vmap(
            SegmentNetwork,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=(None, None, 0),
        )(**dict(self.settings), name="ensemble")
        batch = batch if self.dates else batch._replace(day=None)
        forecasts, attention = ensemble(
            batch, dropout, Variant._make([*switches, np.uint32(at << 16)])
        )
        if attention is not None:
            self.sow("intermediates", "attention", attention.mean(axis=0))
        return forecasts.swapaxes(0, 1)
