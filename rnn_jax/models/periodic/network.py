"""The default forecaster: a small ensemble of recurrent networks over segments of the history."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rnn_jax.data.windows import Batch, WindowSpec
from rnn_jax.models.attention import Attention
from rnn_jax.models.dropout import Key, drop
from rnn_jax.models.layers import Recurrent, dense
from rnn_jax.models.periodic.model import Periodic
from rnn_jax.models.periodic.views import Variant, View, variants, view_of
from rnn_jax.models.reweighting import Context, lags
from rnn_jax.models.sown import SOWN

_DATE_FEATURES = 8
_LATEST = 6  # steps whose changes and masks the direct path reads


def _from_zero(features: int, name: str, use_bias: bool = False) -> nn.Dense:
    """A layer that does nothing until training gives it a reason, as for gaps never seen."""
    return nn.Dense(features, use_bias, kernel_init=nn.initializers.zeros, name=name)


class SegmentNetwork(nn.Module):
    """Embeds each segment, runs a cell over them, attends once, and forecasts all steps at once."""

    model: Periodic
    spec: WindowSpec
    outputs: int

    @nn.compact
    def __call__(
        self, batch: Batch, key: Key, variant: Variant
    ) -> tuple[Float[Array, "batch horizon outputs targets"], Array | None]:
        model, (history, horizon, targets), size = self.model, self.spec[:3], len(batch.values)
        rate = 1 - (1 - model.dropout) ** variant.dropout_rounds
        key = None if key is None else key + variant.dropout_offset
        view = view_of(batch, self.spec, variant)
        past, ahead = self._known(batch, view, variant)

        x = self._embed(view, past, ahead)
        seen = self._cut(1 - view.missing[..., None]).max(axis=2).swapaxes(0, 1) > 0
        for at, width in enumerate(model.widths):
            layer = Recurrent(model.cell, width, unroll=model.unroll, name=f"layer_{at}")
            x = layer(drop(x, rate, key, at), None, None if at else jnp.broadcast_to(seen, x.shape))
        features, attention = self._summarise(view, x) if model.attend else (x[-1], None)
        # Older values are scaled down, so that they need more evidence.
        faded = view.values * np.arange(history, 0, -1, dtype=np.float32) ** -variant.fading
        if model.direct:
            features = _joined(features, self._direct(view, faded, past[:, -1], ahead))
        features = drop(features, rate, key, len(model.widths))

        point = jnp.zeros((len(faded), horizon))
        if model.linear:
            point += _from_zero(horizon, "linear")(_joined(faded, view.seasonal_features / 2))
        own = [variant.uses_effects * view.known[:, history:], view.seasonal_features[:, -horizon:]]
        if count := sum(part.shape[-1] for part in own):  # each acts on the step that it is for
            effects = _from_zero(count, "effects", use_bias=True)(features)
            point += (jnp.concatenate(own, axis=-1) * effects[:, None]).sum(-1)
        output = _from_zero(self.outputs * horizon, "head", use_bias=True)(features)
        point = point * view.spread + view.baseline
        output = output * view.spread + jnp.pad(point, [(0, 0), (0, (self.outputs - 1) * horizon)])
        output = output.reshape(size, targets, self.outputs, horizon).transpose(0, 3, 2, 1)
        return output, attention

    @property
    def _length(self) -> int:
        return -(-self.spec.history // self.model.segments)

    @property
    def _ends(self) -> np.ndarray:
        """The last step of each segment. The oldest segment may be partial."""
        return np.arange(self.spec.history - 1, -1, -self._length)[::-1]

    def _cut(self, x: Float[Array, "rows history n"]) -> Float[Array, "rows segments length n"]:
        count = len(self._ends)
        x = jnp.pad(x, [(0, 0), (count * self._length - x.shape[1], 0), (0, 0)])
        return x.reshape(len(x), count, self._length, x.shape[-1])

    def _known(
        self, batch: Batch, view: View, variant: Variant
    ) -> tuple[Float[Array, "rows segments n"], Float[Array, "rows m"]]:
        """What is known of each segment, and of the horizon."""
        history, horizon, targets = self.spec[:3]
        some = history + np.unique(np.linspace(0, horizon - 1, 3, dtype=int))
        past, ahead = [self._cut(view.known[:, :history]).mean(axis=2)], [view.known[:, some]]
        if self.model.dates and "day" in batch.features:
            dates = nn.Embed(
                366, _DATE_FEATURES, embedding_init=nn.initializers.zeros, name="dates"
            )
            for features, at in ((past, self._ends), (ahead, some)):
                vectors = variant.learns_dates * dates(batch.features["day"][:, at])
                features.append(jnp.repeat(vectors, targets, axis=0))
        return jnp.concatenate(past, axis=-1), _joined(*ahead, view.seasonal_features)

    def _embed(self, view: View, past: Array, ahead: Array) -> Float[Array, "segments rows width"]:
        def by_segment(x: Array) -> Array:
            return self._cut(x).reshape(*past.shape[:2], -1).swapaxes(0, 1)

        width = self.model.widths[0]
        steps = by_segment(jnp.concatenate([view.values[..., None], view.covariates], axis=-1))
        x = dense(width, "embed")(jnp.concatenate([steps, past.swapaxes(0, 1)], axis=-1))
        x += _from_zero(width, "embed_gaps")(by_segment(view.missing[..., None]))
        if ahead.size:
            x += dense(width, "embed_ahead", use_bias=False)(ahead)
        return nn.relu(x)

    def _direct(self, view: View, faded: Array, now: Array, ahead: Array) -> Float[Array, "rows n"]:
        """A wide layer on the whole window, which sees the latest steps unsummarised."""
        width, latest = 3 * self.model.widths[-1], np.s_[:, -_LATEST:]
        inputs = 3 * faded, jnp.diff(view.values)[latest], view.covariates[latest], now, ahead
        gaps = _from_zero(width, "direct_gaps")(view.missing[latest])
        return nn.relu(dense(width, "direct")(_joined(*inputs)) + gaps)

    def _summarise(
        self, view: View, states: Float[Array, "segments rows width"]
    ) -> tuple[Float[Array, "rows 2*width"], Float[Array, "batch targets 1 history"]]:
        """The last state and its attention's context. Lags count segments; μ reads their ends."""
        since, gap = (x[:, None, self._ends] for x in (view.since, view.gap))
        attention = Attention(self.model, self.spec.pad, name="scorer_0")
        where = Context(lags(len(states), 1), since, gap)
        memory, factors = attention.prepare(states.swapaxes(0, 1), where)
        context, weights = attention(states[-1], memory, jax.tree.map(lambda f: f[0], factors))
        history, _, targets = self.spec[:3]
        by_step = jnp.repeat(weights / self._length, self._length, axis=1)[:, -history:]
        return _joined(states[-1], context), by_step.reshape(-1, targets, 1, history)


def _joined(*parts: Float[Array, "rows *features"]) -> Float[Array, "rows features"]:
    return jnp.concatenate([part.reshape(len(part), part[0].size) for part in parts], axis=1)


class PeriodicEnsemble(nn.Module):
    """Trains `SegmentNetwork`s that see the window differently. Validation decides their shares."""

    model: Periodic
    spec: WindowSpec
    outputs: int

    @nn.compact
    def __call__(
        self, batch: Batch, key: Key
    ) -> Float[Array, "batch ensemble horizon outputs targets"]:
        ensemble = nn.vmap(
            SegmentNetwork,
            variable_axes={"params": 0, SOWN: 0},
            split_rngs={"params": True},
            in_axes=(None, None, 0),
        )(self.model, self.spec, self.outputs, name="ensemble")
        forecasts, attention = ensemble(batch, key, variants(self.model.members, self.model.level))
        if attention is not None:
            self.sow("intermediates", "attention", attention.mean(axis=0))
        return forecasts.swapaxes(0, 1)
