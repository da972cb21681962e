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
from rnn_jax.models.sown import SOWN
from rnn_jax.models.views import Variant, View, variants, view_of

_DATE_FEATURES = 8
_LATEST = 6  # steps whose changes and masks the direct path reads


def _from_zero(features: int, name: str, use_bias: bool = False) -> nn.Dense:
    """A layer that does nothing until training gives it a reason, as for gaps never seen."""
    return nn.Dense(features, use_bias, kernel_init=nn.initializers.zeros, name=name)


class SegmentNetwork(nn.Module):
    """Embeds each segment, runs a cell over them, attends once, and forecasts all steps at once."""

    shape: Shape
    cell: CellClass
    widths: tuple[int, ...]
    segments: int
    linear: bool
    direct: bool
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
        dropout = dropout and Dropout(
            1 - (1 - dropout.rate) ** variant.dropout_rounds, dropout.key + variant.dropout_offset
        )
        view = view_of(batch, self.shape, variant)
        past, ahead = self._known(batch, view, variant)

        x = self._embed(view, past, ahead)
        for layer, width in enumerate(self.widths):
            x = drop(x, dropout, layer)
            x = Recurrent(self.cell, width, unroll=self.unroll, name=f"layer_{layer}")(x)
        features, attention = self._summarise(view, x) if self.attend else (x[-1], None)
        # Older values are scaled down, so that they need more evidence.
        faded = view.values * np.arange(history, 0, -1, dtype=np.float32) ** -variant.fading
        if self.direct:
            features = _joined(features, self._direct(view, faded, past[:, -1], ahead))
        features = drop(features, dropout, len(self.widths))

        point = jnp.zeros((len(faded), horizon))
        if self.linear:
            point += _from_zero(horizon, "linear")(_joined(faded, view.guides / 2))
        own = [variant.uses_effects * view.known[:, history:], view.guides[:, -horizon:]]
        if count := sum(part.shape[-1] for part in own):  # each acts on the step that it is for
            effects = _from_zero(count, "effects", use_bias=True)(features)
            point += (jnp.concatenate(own, axis=-1) * effects[:, None]).sum(-1)
        output = _from_zero(self.heads * horizon, "head", use_bias=True)(features)
        point = point * view.spread + view.baseline
        output = output * view.spread + jnp.pad(point, [(0, 0), (0, (self.heads - 1) * horizon)])
        output = output.reshape(size, targets, self.heads, horizon).transpose(0, 3, 2, 1)
        return output.reshape(size, horizon, -1), attention

    @property
    def _length(self) -> int:
        return -(-self.shape.history // self.segments)

    @property
    def _ends(self) -> np.ndarray:
        """The last step of each segment. The oldest segment may be partial."""
        return np.arange(self.shape.history - 1, -1, -self._length)[::-1]

    def _cut(self, x: Float[Array, "rows history n"]) -> Float[Array, "rows segments length n"]:
        count = len(self._ends)
        x = jnp.pad(x, [(0, 0), (count * self._length - x.shape[1], 0), (0, 0)])
        return x.reshape(len(x), count, self._length, x.shape[-1])

    def _known(
        self, batch: Batch, view: View, variant: Variant
    ) -> tuple[Float[Array, "rows segments n"], Float[Array, "rows m"]]:
        """What is known of each segment, and of the horizon."""
        history, horizon, targets = self.shape[:3]
        some = history + np.unique(np.linspace(0, horizon - 1, 3, dtype=int))
        past, ahead = [self._cut(view.known[:, :history]).mean(axis=2)], [view.known[:, some]]
        if batch.day is not None:
            dates = nn.Embed(
                366, _DATE_FEATURES, embedding_init=nn.initializers.zeros, name="dates"
            )
            for features, at in ((past, self._ends), (ahead, some)):
                vectors = variant.learns_dates * dates(batch.day[:, at])
                features.append(jnp.repeat(vectors, targets, axis=0))
        return jnp.concatenate(past, axis=-1), _joined(*ahead, view.guides)

    def _embed(self, view: View, past: Array, ahead: Array) -> Float[Array, "segments rows width"]:
        def by_segment(x: Array) -> Array:
            return self._cut(x).reshape(*past.shape[:2], -1).swapaxes(0, 1)

        width = self.widths[0]
        steps = by_segment(jnp.concatenate([view.values[..., None], view.covariates], axis=-1))
        x = dense(width, "embed")(jnp.concatenate([steps, past.swapaxes(0, 1)], axis=-1))
        x += _from_zero(width, "embed_gaps")(by_segment(view.missing[..., None]))
        if ahead.size:
            x += dense(width, "embed_ahead", use_bias=False)(ahead)
        return nn.relu(x)

    def _direct(self, view: View, faded: Array, now: Array, ahead: Array) -> Float[Array, "rows n"]:
        """A wide layer on the whole window, which sees the latest steps unsummarised."""
        width, latest = 3 * self.widths[-1], np.s_[:, -_LATEST:]
        inputs = 3 * faded, jnp.diff(view.values)[latest], view.covariates[latest], now, ahead
        gaps = _from_zero(width, "direct_gaps")(view.missing[latest])
        return nn.relu(dense(width, "direct")(_joined(*inputs)) + gaps)

    def _summarise(
        self, view: View, states: Float[Array, "segments rows width"]
    ) -> tuple[Float[Array, "rows 2*width"], Float[Array, "batch targets 1 history"]]:
        """The last state and its attention's context. Lags count segments; μ reads their ends."""
        since, gap = (x[:, None, self._ends] for x in (view.since, view.gap))
        scorer = Scorer(self.widths[-1], self.reweightings, self.combine, name="scorer_0")
        memory = scorer(states.swapaxes(0, 1), Context(lags(len(states), 1), since, gap))
        context, weights = memory.attend(states[-1], memory.scale[0], memory.shift[0])
        history, _, targets = self.shape[:3]
        by_step = jnp.repeat(weights / self._length, self._length, axis=1)[:, -history:]
        return _joined(states[-1], context), by_step.reshape(-1, targets, 1, history)


def _joined(*parts: Float[Array, "rows *features"]) -> Float[Array, "rows features"]:
    return jnp.concatenate([part.reshape(len(part), part[0].size) for part in parts], axis=1)


class PeriodicForecaster(nn.Module):
    """Trains `SegmentNetwork`s that see the window differently. Validation decides their shares."""

    settings: tuple[tuple[str, Any], ...]
    members: int
    level: Literal["mixed", "keep", "subtract"]
    dates: bool

    @nn.compact
    def __call__(
        self, batch: Batch, dropout: Dropout | None = None
    ) -> Float[Array, "batch ensemble horizon heads*targets"]:
        ensemble = nn.vmap(
            SegmentNetwork,
            variable_axes={"params": 0, SOWN: 0},
            split_rngs={"params": True},
            in_axes=(None, None, 0),
        )(**dict(self.settings), name="ensemble")
        batch = batch if self.dates else batch._replace(day=None)
        forecasts, attention = ensemble(batch, dropout, variants(self.members, self.level))
        if attention is not None:
            self.sow("intermediates", "attention", attention.mean(axis=0))
        return forecasts.swapaxes(0, 1)
