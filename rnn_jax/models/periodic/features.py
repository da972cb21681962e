"""Seasonal features: a profile, look-backs such as recent Mondays at 8, and the date."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rnn_jax.data import fill
from rnn_jax.data.calendar import day_of_year, usable_cycles
from rnn_jax.data.features import Features, Scaled, Window
from rnn_jax.data.local_scale import Array
from rnn_jax.data.prepare import rms_change
from rnn_jax.io.series import Dataset
from rnn_jax.io.step import DAY, Step

CYCLES, _DECAY = 8, 0.8
_PLAUSIBLE = 4  # local spreads: a look-back beyond them comes from before a launch


class SeasonalFeatures(Features):
    """A window gets those of these that apply:

    rms_change  (2, targets): the usual change within a history, as is and less the profile
    profile     (history + horizon, targets)
    lookback    (2 + horizon, targets, periods), from the step before the origin
    day         (history + horizon): of the year, from 0 to 365
    """

    def fit(self, data: Scaled, training: np.ndarray) -> dict[str, Any]:
        dataset, config, periods = data.dataset, data.config, data.periods
        assert config.history and config.period
        longest = int(np.bincount(dataset.series[training]).max())
        lookback = lookback_periods((*periods, config.period), dataset.step, longest)
        if config.fill != "fourier":  # only the calendar keeps a profile in phase in later files
            periods = tuple(p for p in periods if config.profile and p in dataset.step.cycles)
        frequencies = fill.harmonic_frequencies(periods, dataset.step)
        amplitudes = fill.fit_harmonics(dataset, data.targets, training, frequencies)
        rests = data.targets, data.targets - fill.harmonics_at(dataset, frequencies, amplitudes)
        lags = np.unique(np.linspace(1, config.history, 7, dtype=int))
        return {
            "mean": pd.DataFrame(data.targets).groupby(dataset.series).mean().fillna(0),
            "frequencies": frequencies,
            "cosines": amplitudes.real,
            "sines": amplitudes.imag,
            "rms_change": [rms_change(dataset, rest, training, lags) for rest in rests],
            "lookback": lookback if config.lookback else (),
            "cycles": usable_cycles(dataset.step, longest) if config.calendar else (),
        }

    def by_step(self, fitted: dict[str, np.ndarray], data: Scaled) -> dict[str, np.ndarray]:
        dataset, config, places = data.dataset, data.config, data.places
        arrays = {"rms_change": fitted["rms_change"].astype(np.float32)}
        if {"week", "year"} <= set(fitted["cycles"]):
            arrays["day"] = day_of_year(dataset.times)
        if config.transform.endswith("difference"):  # which is scaled by its usual size already
            return arrays | {"rms_change": np.ones_like(arrays["rms_change"])}
        own = np.s_[places, : len(dataset.targets)]
        amplitudes = fitted["cosines"][own] + 1j * fitted["sines"][own]
        waves = fill.harmonics_at(dataset, fitted["frequencies"], amplitudes)
        profile = (fitted["mean"][own][dataset.series] + waves).astype(np.float32)
        if config.profile:
            arrays["profile"] = profile
        if periods := fitted["lookback"].tolist():
            each = [
                look_back(dataset, data.targets, profile, p, config.horizon or 1) for p in periods
            ]
            arrays["lookback"] = np.stack(each, axis=-1, dtype=np.float32)
        return arrays

    def by_window(self, by_step: dict[str, Array], window: Window) -> dict[str, Array]:
        (origins, start, steps, values, local, _), xp = window, window.values.__array_namespace__()
        usual, history = by_step["rms_change"], values.shape[1]
        own: dict[str, Array] = {
            name: by_step[name][steps] for name in ("profile", "day") if name in by_step
        }
        own["rms_change"] = xp.broadcast_to(usual, (len(origins), *usual.shape))
        if "lookback" in by_step:
            around_horizon = origins[:, None] + np.arange(-1, steps.shape[1] - history + 1)
            own["lookback"] = by_step["lookback"][xp.maximum(around_horizon, start)]
        if local is None:
            return own
        # In a window that is scaled by itself, the profile gives way to the longest look-back.
        used, level = local.at(origins, values).used, values.mean(axis=1, keepdims=True)
        used, level = (x[..., : usual.shape[1], None] for x in (used, level))

        def plausible(lookback: Array) -> Array:
            lookback = local.apply(lookback, origins)
            return xp.where(used & (abs(lookback) > _PLAUSIBLE), level, lookback)

        if "lookback" in own:
            own["lookback"] = plausible(own["lookback"])
        if "profile" in own:
            instead = plausible(by_step["lookback"][steps]) if "lookback" in own else level
            own["profile"] = xp.where(used[..., 0], instead[..., -1], own["profile"])
        return own


def lookback_periods(periods: tuple[int, ...], step: Step, training_steps: int) -> tuple[int, ...]:
    """Those that training sees repeat. One day of last year says too little of this year's."""
    return tuple(
        period
        for period in sorted(set(periods))
        if 1 < period <= training_steps / 4
        and not (period > 100 and period * (step.duration or 0) > 300 * DAY)
    )


def look_back(
    dataset: Dataset,
    values: Float[np.ndarray, "steps targets"],
    profile: Float[np.ndarray, "steps targets"],
    period: int,
    horizon: int,
) -> Float[np.ndarray, "steps targets"]:
    """The profile, plus the weighted mean of observed departures from it, whole periods earlier.

    The nearest cycle lies at least `horizon` steps back, so no forecast reads past its origin.
    """
    departures, positions = values - profile, dataset.positions[:, None]
    total, weight = np.zeros_like(departures), np.zeros_like(departures)
    for cycle in range(CYCLES):
        lag = (cycle - (-horizon // period)) * period
        earlier = departures[: max(len(values) - lag, 0)]
        seen = ~np.isnan(earlier) & (positions[lag:] >= lag)
        total[lag:] += _DECAY**cycle * np.where(seen, earlier, 0)
        weight[lag:] += _DECAY**cycle * seen
    return profile + total / np.where(weight > 0, weight, 1)
