"""A recurrent network that reads how each candidate has fared, and weighs them for each step."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.lax import rsqrt, stop_gradient
from jaxtyping import Array, Float

from rnn_jax.compiler import computed_once
from rnn_jax.data.windows import Batch, WindowSpec
from rnn_jax.models.dropout import Key, drop
from rnn_jax.models.layers import Recurrent, dense
from rnn_jax.models.replay.candidates import Candidates, candidates
from rnn_jax.models.replay.covariates import EFFECTS, Covariates, Terms
from rnn_jax.models.replay.features import CYCLES, GAP_BITS, is_bounded
from rnn_jax.models.replay.head import KNOTS, MEDIAN, NORMAL_SCORES
from rnn_jax.models.replay.model import Replay
from rnn_jax.models.replay.periods import SLOTS
from rnn_jax.models.replay.summaries import COLUMNS, LAGS
from rnn_jax.models.reweighting import REWEIGHT_PREFIX, Context

_MEMORY = 0.94  # of a candidate's record, for each step
_SMALL = nn.initializers.variance_scaling(1e-3, "fan_in", "uniform")
# Quantiles are the median plus sums of gaps, so they never cross. At first they are a normal's.
_GAPS = np.arange(len(KNOTS) - 1)[:, None]
_SUMS = np.diff(NORMAL_SCORES)[:, None] * (
    1 * (np.arange(len(KNOTS)) > _GAPS) - (_GAPS < MEDIAN)
).astype(np.float32)


def _soft(x: Array) -> Array:
    """Like a signed square root, so that small and large errors both tell."""
    x = jnp.clip(x, -30, 30)
    return x * rsqrt(0.1 + abs(x))


def _joined(*parts: Array) -> Array:
    shape = jnp.broadcast_shapes(*(part.shape[:-1] for part in parts))
    parts = tuple(jnp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts)
    return computed_once(jnp.concatenate(parts, axis=-1, dtype=jnp.float32))


def _rows(layer: Callable[[Array], Array], x: Array) -> Array:
    """A plain matrix spares XLA two transposes."""
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


class ReplayNetwork(nn.Module):
    """It sees only differences from the last value, in units of the series' own changes."""

    model: Replay
    spec: WindowSpec

    @nn.compact
    def __call__(self, batch: Batch, key: Key) -> Float[Array, "batch horizon outputs targets"]:
        features = computed_once(batch.features)
        past, following = (
            {name[5:]: x for name, x in features.items() if name.startswith(half)}
            for half in ("past/", "next/")
        )
        trust = self._trust()
        tried = candidates(past, features["zero"], lambda g: stop_gradient(trust(g)))
        sizes = self.model.widths[0], self.model.decoder, self.model.date_penalty
        covariates = Covariates(*sizes, name="covariates")(past, following)
        state, record = self._read(features, tried, covariates.cell, key)
        offered = candidates(following, features["zero"], trust)
        outputs = self._forecast(features, state, record, offered, covariates)
        outputs = outputs.reshape(len(batch.values), self.spec.targets, -1, outputs.shape[-1])
        return jnp.moveaxis(outputs, 1, -1)

    def _trust(self) -> Callable[[Array], Array]:
        """A weight for each cycle's value. Here a lag counts cycles."""
        parts = [part(name=REWEIGHT_PREFIX + name) for name, part in self.model.reweight.settings]

        def trust(gaps: Array) -> Array:
            weights = (gaps >= 0) * float(self.model.replays)
            own = jnp.moveaxis(jnp.maximum(gaps, 0), 1, -1)
            flat = own.reshape(-1, 1, CYCLES)
            context = Context(np.arange(1, CYCLES + 1)[None], flat % 2**GAP_BITS, flat >> GAP_BITS)
            for part in parts:
                factor = jnp.broadcast_to(part(context), flat.shape).reshape(own.shape)
                weights *= jnp.moveaxis(abs(factor) + 1e-4, -1, 1)
            return weights

        return trust

    def _read(
        self, features: dict[str, Array], tried: Candidates, covariates: Array, key: Key
    ) -> tuple[Float[Array, "rows origins width"], Float[Array, "rows origins candidates"]]:
        """At each origin: the cell's state, and each candidate's recent mean error."""
        summary = features["past/summary"]
        unit, is_read = summary[..., COLUMNS.unit], features["is_read"]
        change = features["value"][..., None] - summary[..., COLUMNS.last]
        usable = tried.usable[:, :, 0]
        errors = computed_once(change - tried.forecasts[:, :, 0])
        scaled = _soft(errors / unit) * usable
        x = _joined(
            scaled,
            abs(scaled),
            _soft((change - summary[..., COLUMNS.slopes]) / unit),
            _soft(tried.scatter[:, :, 0, :SLOTS] / unit),
            jnp.minimum(tried.cycles[:, :, 0], 2) / 2,
            _soft((features["value"] - features["zero"])[..., None] / unit / 4),
            (features["value"] == features["zero"])[..., None],
            change == 0,
            rsqrt(1.0 + features["past/age"])[..., None],
            jnp.log(features["past/ahead"]),
            jnp.log(unit / jnp.concatenate([unit[:, :1], unit[:, :-1]], axis=1)).clip(-2, 2),
        )
        x = jnp.tanh(_rows(dense(self.model.widths[0], "embed"), x) + covariates).swapaxes(0, 1)
        for at, width in enumerate(self.model.widths):
            layer = Recurrent(self.model.cell, width, unroll=self.model.unroll, name=f"layer_{at}")
            x = layer(drop(x, self.model.dropout, key, at), ~is_read.T)

        behind = features["place"][..., None] - np.arange(is_read.shape[1])
        state = jnp.einsum("rot,trw->row", (behind == 0).astype(x.dtype), x)
        weights = jnp.where((behind >= 0) & is_read[:, None], _MEMORY ** abs(behind), 0)
        total, count = (
            jnp.einsum("rot,rtc->roc", weights, x) for x in (abs(errors) * usable, 1.0 * usable)
        )
        unit = features["next/summary"][..., COLUMNS.unit]
        return state, (total + 0.3 * unit) / (count + 0.3)

    def _at_origin(self, features: dict[str, Array], state: Array, record: Array) -> Array:
        """All that the steps ahead share."""
        summary = features["next/summary"]
        last, unit = summary[..., COLUMNS.last], summary[..., COLUMNS.unit]
        changes = summary[..., COLUMNS.changes.start : COLUMNS.cycle_changes.stop]
        swing = summary[..., COLUMNS.changes][..., 2:3] + unit
        x = _joined(
            state,
            jnp.log(record / unit).clip(-5, 5),
            jnp.log(changes / unit).clip(-5, 6) / 2,
            _soft((summary[..., COLUMNS.levels] - last) / swing),
            _soft(summary[..., COLUMNS.slopes] / unit),
            _soft((summary[..., COLUMNS.extremes] - last) / swing) / 2,
            _soft((last - features["zero"][..., None]) / swing / 4),
            summary[..., COLUMNS.shares],
            (summary[..., COLUMNS.extremes.start] >= features["zero"])[..., None],
            jnp.log1p(features["next/age"].clip(0, 2000))[..., None] / 2 - 2,
            jnp.log1p(features["slots"][:, None, :, 0].clip(0, 3000)) / 3,
            jnp.log(features["slots"][:, None, :, 2].clip(1, 3000)) / 3,
        )
        return nn.relu(_rows(dense(self.model.decoder, "origin"), x))

    def _forecast(
        self,
        features: dict[str, Array],
        state: Array,
        record: Array,
        offered: Candidates,
        covariates: Terms,
    ) -> Float[Array, "rows origins ahead outputs"]:
        summary, width = features["next/summary"][:, :, None], self.model.decoder
        ahead = features["next/ahead"][..., None].astype(jnp.float32)
        unit, zero = summary[..., COLUMNS.unit], features["zero"][..., None, None]
        near = nn.relu(1 - abs(jnp.log(ahead.clip(1, LAGS[-1])) / np.log(3) - np.arange(len(LAGS))))
        changes = summary[..., COLUMNS.changes]
        usual = jnp.sum(near * changes, -1, keepdims=True) * jnp.sqrt(unit / changes[..., :1])
        forecasts = jnp.clip(offered.forecasts, -100 * usual, 100 * usual)
        drifts = jnp.clip(summary[..., COLUMNS.slopes] * ahead, -20 * usual, 20 * usual)
        periods = features["slots"][:, None, None, :, 0]
        phase = 2 * np.pi * ahead / periods.clip(1)

        shared = _rows(dense(2 * width, "modulate"), self._at_origin(features, state, record))
        shift, gate = jnp.split(shared[:, :, None], 2, axis=-1)
        # Candidates are seen from a first blend by their records, or they would all look alike.
        record, seen = record[:, :, None], stop_gradient(forecasts)
        merit = offered.usable * (record.min(axis=-1, keepdims=True) / record) ** 2 + 1e-12
        merit /= merit.sum(axis=-1, keepdims=True)
        blend = jnp.sum(merit * seen, axis=-1, keepdims=True)
        doubt = jnp.sum(merit * (abs(seen - blend) + record / 2), axis=-1, keepdims=True)
        x = _joined(
            _soft((seen - blend) / doubt) * offered.usable,
            _soft(blend / usual),
            jnp.log(doubt / usual).clip(-6, 3) / 2,
            jnp.log(offered.scatter / doubt + 0.03).clip(max=4) / 2,
            offered.cycles / 4,
            jnp.cos(phase),
            jnp.log1p(ahead / periods.clip(1)) * (periods > 0),
            near,
            jnp.log(ahead) / 2,
            jnp.log(usual / unit).clip(-3, 6) / 2,
        )
        z = nn.relu(_rows(dense(width, "step"), x) + shift + covariates.decoder)
        z += nn.relu(_rows(dense(width, "mix"), z)) * (1 + jnp.tanh(gate))

        def output(name: str, size: int) -> Array:
            return _rows(nn.Dense(size, kernel_init=_SMALL, name=name), z)

        count, trends = forecasts.shape[-1], drifts.shape[-1]
        sizes = np.cumsum([trends + 1, 1, 1, 3, 1])
        trend, gain, strictness, spreads, bias, gaps = jnp.split(
            output("shape", sizes[-1] + len(KNOTS) - 1), sizes, axis=-1
        )
        logits = output("weights", count) - (1 + strictness) * jnp.log(record / unit)
        shares = nn.softmax(jnp.where(offered.usable, logits, -1e9))

        def weighed(x: Array, shares: Array = shares) -> Array:
            return jnp.sum(shares * x, axis=-1, keepdims=True)

        centre = weighed(forecasts)
        scales = usual, weighed(record), weighed(abs(forecasts - centre))
        factors = jnp.exp(spreads.clip(-10, 5) - 1.5)
        spread = sum(factors[..., at : at + 1] * scale for at, scale in enumerate(scales))
        spread += 1e-3 * usual
        # Shares cannot be negative, so each candidate may also push by a bounded amount.
        pushes = stop_gradient(jnp.tanh((forecasts - centre) / (3 * spread)) * offered.usable)
        centre += spread * (bias + weighed(pushes, output("pushes", count)) / 2)
        centre += (1 + jnp.tanh(gain)) * weighed(
            drifts, nn.softmax(trend + 3 * (np.arange(trends + 1) == trends))[..., :-1]
        )
        if (
            covariates.effects.ndim > 1
        ):  # each may also move the forecast directly, as in a regression
            slopes = 1 + _rows(dense(EFFECTS, "covariates_slopes"), stop_gradient(z)) / 4
            centre += usual * jnp.mean(covariates.effects * slopes, axis=-1, keepdims=True)
            # A smoothed mean over many cycles is a climate, for which there is no candidate.
            away = (offered.normals - centre).clip(-5 * usual, 5 * usual) * (offered.cycles > 1)
            pulls = _rows(
                nn.Dense(SLOTS, kernel_init=nn.initializers.zeros, name="covariates_pulls"),
                stop_gradient(z),
            )
            centre += weighed(stop_gradient(away), jnp.tanh(pulls))
        quantiles = centre + spread * _rows(lambda g: g @ _SUMS, jnp.exp(gaps.clip(-8, 4)))

        floor = zero - summary[..., COLUMNS.last]
        is_below = is_bounded(features)[..., None, None] & (quantiles < floor)
        quantiles = jnp.where(is_below, floor + 0.1 * (quantiles - floor), quantiles)
        return jnp.concatenate(
            [summary[..., COLUMNS.last] + quantiles, _loss_unit(quantiles, usual)], axis=-1
        )


def _loss_unit(quantiles: Array, usual: Array) -> Any:
    """The forecast's own width. Unlike the error itself, it leaves the pinball loss proper."""
    width = abs(quantiles - quantiles[..., MEDIAN, None]).mean(axis=-1, keepdims=True)
    return stop_gradient((width + width.mean(axis=2, keepdims=True)) / 2 + 0.02 * usual)
