"""Cheap forecasts for the network to weigh: levels, and earlier cycles replayed in several ways."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int

from rnn_jax.compiler import computed_once
from rnn_jax.models.replay.features import CYCLES
from rnn_jax.models.replay.periods import SLOTS
from rnn_jax.models.replay.summaries import COLUMNS

ByCycle = Float[Array, "slots cycles rows origins ahead"]

_DECAYS: list[Any] = [
    (decay ** np.arange(CYCLES, dtype=np.float32)).reshape(-1, 1, 1, 1)
    for decay in (0.03, 0.6, 0.92)
]
_LATEST, _RECENT, _STEADY = _DECAYS
_MOST_RATIO = 8.0


class Candidates(NamedTuple):
    forecasts: Float[Array, "rows origins ahead candidates"]  # less the last value; 0 if unusable
    usable: Bool[Array, "rows origins ahead candidates"]
    scatter: Float[Array, "rows origins ahead _"]  # how much the cycles disagree, in each form
    cycles: Float[Array, "rows origins ahead slots"]  # how many there are
    normals: Float[Array, "rows origins ahead slots"]  # smoothed means, less the last value; or 0


def candidates(
    read: Mapping[str, Array], zero: Array, trust: Callable[[Int[Array, "..."]], ByCycle]
) -> Candidates:
    """`read` is one half of `ReplayFeatures`. `trust` weighs each cycle's value, by τ and μ."""
    summary, zero = jnp.moveaxis(read["summary"], -1, 0)[..., None], zero[..., None]
    last, levels = summary[COLUMNS.last], summary[COLUMNS.levels]
    level, least = levels[:SLOTS], 0.3 * summary[COLUMNS.unit]
    target, anchor, anchor_level = read["target"], read["anchor"], read["anchor_level"]

    alone = trust(read["target_gaps"])
    paired = alone * trust(read["anchor_gaps"])
    departure, steady = target - read["target_level"], _STEADY * stop_gradient(alone)
    miss = abs(departure - _mean(departure, steady)[:, None])
    scatter = _mean(miss, steady)
    oddness = jnp.minimum(miss / (2 * scatter[:, None] + 1e-3 * least), 30)
    usual = 1 / (1 + oddness**4)  # outliers count less
    alone, paired, usual = computed_once((alone, paired, usual))
    single, both = ([_LATEST * w, _RECENT * w, _STEADY * w * usual] for w in (alone, paired))

    def ratio(base: ByCycle, now: Array, weights: ByCycle) -> tuple[Array, Array]:
        """A cycle in proportion to its base. That needs positive values."""
        weights = weights * (base - zero > least)
        ratios = jnp.clip((target - zero) / jnp.maximum(base - zero, least), 0, _MOST_RATIO)
        is_usable = (weights.sum(axis=1) > 0) & (summary[COLUMNS.extremes.start] >= zero)
        return zero + (now - zero) * _mean(ratios, weights), is_usable

    # What followed the origin's phase in each cycle, and how that phase compared with this one.
    change, rise, steady = target - anchor, target - anchor_level, _STEADY * stop_gradient(paired)
    unlike = (anchor - anchor_level) - (last - level)[:, None]
    distance = abs(unlike) + 0.3 * abs(anchor_level - level[:, None])
    similar = _STEADY * paired / (0.1 + distance / (_mean(distance, steady)[:, None] + least)) ** 2
    change_miss, rise_miss, unlike_miss, raw_miss = (
        x - _mean(x, steady)[:, None] for x in (change, rise, unlike, target)
    )
    size = _mean(abs(unlike_miss) + abs(rise_miss), steady)[:, None] + least
    variance = _mean((unlike_miss / size) ** 2, steady)
    slope = (_mean(unlike_miss / size * (rise_miss / size), steady) + 0.02) / (variance + 0.04)
    similar, slope = computed_once((similar, slope.clip(-0.5, 2)))
    scatters = [scatter, *(_mean(abs(x), steady) for x in (change_miss, rise_miss, raw_miss))]

    has_one, has_pair = alone.sum(axis=1) > 0, paired.sum(axis=1) > 0
    profile, profile_now = read["target_profile"][:, 0], read["anchor_profile"][:, 0]
    replays = [
        *((_mean(target, w), has_one) for w in single),
        *((last + _mean(change, w), has_pair) for w in both),
        *((level + _mean(rise, w), has_pair) for w in both),
        *(ratio(anchor, last, w) for w in both[:2]),
        (last + _mean(change, similar), has_pair),
        (level + _mean(rise, steady) - slope * _mean(unlike, steady), has_pair),  # a regression
        ratio(anchor_level, level, both[1]),
        ratio(read["target_level"], level, single[1]),
        ratio(read["target_level"], level, single[2]),
        (level + _mean(departure, single[2]), has_one),
        (level + _mean(read["target_smooth"] - read["target_level"], single[2]), has_one),
        (level + profile, has_one),
        (last + profile - profile_now, has_pair),
    ]
    plain = jnp.broadcast_to(summary[: COLUMNS.levels.stop], (1 + len(levels), *scatter.shape[1:]))
    forecasts = jnp.concatenate([plain, *(forecast for forecast, _ in replays)])
    usable = jnp.concatenate(
        [jnp.ones(plain.shape, bool), *(is_usable for _, is_usable in replays)]
    )
    parts = (
        jnp.where(usable, forecasts - last, 0),
        usable,
        jnp.concatenate(scatters),
        alone.sum(axis=1),
    )
    forecasts, *rest = (jnp.moveaxis(part, 0, -1) for part in computed_once(parts))
    normals = jnp.where(has_one, _mean(read["target_smooth"], alone) - last, 0)
    return Candidates(forecasts, *stop_gradient([*rest, jnp.moveaxis(normals, 0, -1)]))


def _mean(x: ByCycle, weights: ByCycle) -> Float[Array, "slots rows origins ahead"]:
    return (x * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-15)
