"""How each network of the default ensemble sees a window. No one view suits every series."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rnn_jax.data.windows import Batch, WindowSpec


class Variant(NamedTuple):
    """Scalars. The first five are switches, 0 or 1."""

    subtracts_level: Any  # the last value
    subtracts_profile: Any
    divides_by_spread: Any
    learns_dates: Any  # a vector for each date of the year, which finds holidays
    uses_effects: Any  # known features act straight on the forecast
    fading: Any  # a value counts as lag ** -fading
    dropout_rounds: Any  # as strong as this many dropouts in a row
    dropout_offset: Any


_VARIANTS = np.array(
    [
        [1, 1, 1, 0, 0, 1.0, 3],  # wary, for short or noisy series
        [1, 0, 1, 1, 1, 0.5, 1],
        [0, 0, 0, 0, 1, 0.75, 2],  # for series that return to a level
        [1, 1, 0, 1, 1, 0.75, 1],
    ],
    np.float32,
)


def variants(count: int, level: str) -> Variant:
    """The variants of `count` networks, stacked."""
    switches = _VARIANTS[np.arange(count) % len(_VARIANTS)]
    if level != "mixed":
        switches[:, 0] = level == "subtract"
    return Variant._make([*switches.T, np.arange(count, dtype=np.uint32) << 16])


class View(NamedTuple):
    """A row for each target of each window. Targets share weights and covariates."""

    values: Float[Array, "rows history"]  # less a baseline, and over the spread
    missing: Float[Array, "rows history"]
    since: Int[Array, "rows history"]
    gap: Int[Array, "rows history"]
    covariates: Float[Array, "rows history covariates"]
    known: Float[Array, "rows history+horizon features"]
    seasonal_features: Float[Array, "rows 2+horizon features"]  # the profile and the look-backs
    baseline: Float[Array, "rows horizon"]
    spread: Float[Array, "rows 1"]


def view_of(batch: Batch, spec: WindowSpec, variant: Variant) -> View:
    history, horizon, targets = spec[:3]

    def own(x: Array) -> Array:
        return x[:, :, :targets].swapaxes(1, 2).reshape(-1, x.shape[1], *x.shape[3:])

    values, since = own(batch.values), own(batch.since)
    season = jnp.zeros((len(values), history + horizon))
    around_horizon = np.maximum(np.arange(history - 2, history + horizon), 0)
    seasonal = [jnp.zeros((len(values), len(around_horizon), 0))]
    if "profile" in batch.features:
        profile = own(batch.features["profile"])
        season = variant.subtracts_profile * profile
        values -= season[:, :history]
        values *= 1 - variant.subtracts_profile * (since > 2)  # deep in a gap, trust the profile
        shape_ahead = profile[:, around_horizon] - profile[:, :history].mean(axis=1, keepdims=True)
        seasonal.append(shape_ahead[..., None])
    level = variant.subtracts_level * values[:, -1:]
    values -= level
    # Halfway between the window's own variance and the usual one, so that calm windows stay calm.
    rms_change = batch.features["rms_change"]
    usual = jnp.where(variant.subtracts_profile, rms_change[:, 1], rms_change[:, 0]).ravel()
    spread = jnp.sqrt((jnp.mean(values**2, axis=1) / usual**2 + 1) / 2)[:, None]
    spread = jnp.where(variant.divides_by_spread, spread, 1)
    if "lookback" in batch.features:
        lookback = own(batch.features["lookback"]) - season[:, around_horizon, None]
        seasonal.append((lookback - variant.subtracts_level * lookback[:, 1:2]) / spread[..., None])
    return View(
        values / spread,
        1.0 - own(batch.observed),
        since,
        own(batch.gap),
        jnp.repeat(batch.values[..., targets:], targets, axis=0),
        jnp.repeat(batch.known, targets, axis=0),
        jnp.concatenate(seasonal, axis=-1),
        season[:, history:] + level,
        spread,
    )
