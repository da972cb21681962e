"""The preprocessing that is fitted on the training part, and then applied to any series."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rnn_jax.config.trial import DataConfig
from rnn_jax.data import fill
from rnn_jax.data.calendar import calendar_features, usable_cycles
from rnn_jax.data.categories import Levels, indicator_names
from rnn_jax.data.holidays import holiday_features
from rnn_jax.data.local_scale import local_scale
from rnn_jax.data.scale import Scaler, fit_scaler
from rnn_jax.data.windows import SeriesArrays
from rnn_jax.errors import InputError
from rnn_jax.io.series import Dataset

_ENOUGH_STEPS = 1_000_000
_LOG_OF_ZERO = -50  # stands for minus infinity


@dataclass(frozen=True, eq=False)
class Preprocessing:
    config: DataConfig
    log_shift: float | None  # targets become log(y + shift)
    scaler: Scaler
    unscaled: np.ndarray | None  # by series and variable; None if no window is scaled locally
    change: np.ndarray
    cycles: tuple[str, ...]
    frequencies: np.ndarray  # of the harmonics behind the Fourier fill
    amplitudes: np.ndarray
    levels: Levels = field(default_factory=dict)  # of the categories that became indicators

    @classmethod
    def fit(
        cls,
        config: DataConfig,
        dataset: Dataset,
        training: np.ndarray,
        periods: tuple[int, ...],
        levels: Levels,
    ) -> "Preprocessing":
        targets, shift = len(dataset.targets), None
        if config.transform.startswith("log"):
            shift = float((dataset.values[training, :targets] == 0).any())
        values = _logged(dataset, shift)
        scaler, unscaled = fit_scaler(
            dataset, values, training, config.scale, indicator_names(levels)
        )
        variables = _scaled(dataset, values, scaler)[:, : len(dataset.targets + dataset.past)]
        variables[unscaled[dataset.series]] = np.nan
        change = rms_change(dataset, variables[:, :targets], training, [1])
        longest = int(np.bincount(dataset.series[training]).max())
        cycles = usable_cycles(dataset.step, longest) if config.calendar else ()
        periods = periods if config.fill == "fourier" else ()
        frequencies = fill.harmonic_frequencies(periods, dataset.step)
        amplitudes = fill.fit_harmonics(dataset, variables, training, frequencies)
        local = unscaled if len(dataset.ids) > 1 else None
        return cls(config, shift, scaler, local, change, cycles, frequencies, amplitudes, levels)

    def with_own_scales(self, dataset: Dataset, is_new: np.ndarray) -> "Preprocessing":
        """For a model that reads any scale: each target by all its values, whatever their unit.

        So are the covariates that `is_new` marks, by series and column.
        """
        groups = pd.DataFrame(_logged(dataset, self.log_shift)).groupby(dataset.series)
        deviation = groups.std(ddof=0).to_numpy()
        centre, spread = groups.mean().fillna(0), np.where(deviation > 0, deviation, 1)
        is_own = is_new | (np.arange(len(dataset.columns)) < len(dataset.targets))
        pairs: Any = zip((centre, spread, 0), self.scaler, strict=True)
        return replace(self, scaler=Scaler(*(np.where(is_own, *pair) for pair in pairs)))

    def scaled(self, dataset: Dataset) -> Dataset:
        values = _scaled(dataset, _logged(dataset, self.log_shift), self.scaler)
        return replace(dataset, values=values)

    @property
    def zeros(self) -> np.ndarray:
        """By series and target: what a value of 0 is scaled to."""
        zero = _LOG_OF_ZERO if self.log_shift == 0 else 0
        return ((zero - self.scaler.centre) / self.scaler.spread)[:, : len(self.change)]

    def arrays(self, dataset: Dataset) -> SeriesArrays:
        """The scaled and filled arrays that windows are gathered from."""
        count = len(dataset.targets + dataset.past)
        values, future = np.split(self.scaled(dataset).values, [count], axis=1)
        mean, future_mean = np.split(self.scaler.mean[dataset.series], [count], axis=1)
        future = fill.hold(dataset, future, fill.find_gaps(dataset, future), future_mean)
        calendar = calendar_features(dataset.times, self.cycles)
        holidays = holiday_features(dataset, self.config.holidays)
        arrays = SeriesArrays(
            values.astype(np.float32),
            np.hstack([future, holidays, calendar], dtype=np.float32),
            dataset.series,
            dataset.bounds[:-1].astype(np.int32),
            np.array(self.scaler[:2], np.float32)[..., : len(self.change)],
            self.change,
        )
        if self.unscaled is not None:
            history, kind = self.config.history or 1, self.config.scale
            local = local_scale(dataset, values, self.unscaled, history, kind)
            arrays = arrays._replace(local=local)
        if not np.isnan(values).any():
            return arrays

        gaps = fill.find_gaps(dataset, values)
        frequencies = self.frequencies if self.config.fill == "fourier" else self.frequencies[:0]
        waves = fill.harmonics_at(dataset, frequencies, self.amplitudes)
        rest = values - waves

        def with_waves(filled: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(values), filled + waves, values).astype(np.float32)

        fills = []
        if self.config.fill != "pad":
            fills = fill.interpolate(dataset, rest, gaps, spline=self.config.fill == "spline")
        return arrays._replace(
            forward_filled=with_waves(fill.hold(dataset, rest, gaps, mean)),
            gaps=gaps,
            fills=tuple(fill.Fill(with_waves(f.values), f.known_at) for f in fills),
        )

    def unscale(
        self,
        scaled: np.ndarray,
        arrays: SeriesArrays,
        origins: np.ndarray,
        series: np.ndarray,
        mean_factors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Forecasts of shape (windows, horizon, targets) in the data's own units."""
        values = self.without_scale(scaled, arrays, origins, series)
        if self.log_shift is None:
            return values
        with np.errstate(over="ignore"):
            factors = 1 if mean_factors is None else mean_factors[series]
            return np.exp(values) * factors - self.log_shift

    def without_scale(
        self, scaled: np.ndarray, arrays: SeriesArrays, origins: np.ndarray, series: np.ndarray
    ) -> np.ndarray:
        """The linear part of `unscale`, which leaves a logarithm as it is."""
        if arrays.local is not None:
            scaled = arrays.local.undo(scaled, origins)
        targets = np.s_[series, None, : scaled.shape[2]]
        return scaled * self.scaler.spread[targets] + self.scaler.centre[targets]


def rms_change(
    dataset: Dataset, values: np.ndarray, training: np.ndarray, lags: Iterable[int]
) -> np.ndarray:
    """The root mean square of each column's changes over these lags, in the training part."""
    squares, count = np.zeros((2, values.shape[1]))
    at = np.flatnonzero(training)
    at = at[:: len(at) // _ENOUGH_STEPS * 2 + 1]
    positions = at - dataset.bounds[dataset.series[at]]
    for lag in lags:
        changes = values[at[positions >= lag]] - values[at[positions >= lag] - lag]
        squares += np.nansum(changes**2, axis=0)
        count += np.isfinite(changes).sum(axis=0)
    return np.where(squares > 1e-12 * count, np.sqrt(squares / np.maximum(count, 1)), 1).astype(
        np.float32
    )


def _logged(dataset: Dataset, shift: float | None) -> np.ndarray:
    if shift is None:
        return dataset.values
    targets, others = np.split(dataset.values, [len(dataset.targets)], axis=1)
    for step, column in np.argwhere(targets + shift <= 0)[:1]:
        raise InputError(
            f"Column '{dataset.targets[column]}' is {targets[step, column]:g} at "
            f"{dataset.times[step]}, which has no logarithm. Leave log out of data.transform."
        )
    return np.hstack([np.log(targets + shift), others])


def _scaled(dataset: Dataset, values: np.ndarray, scaler: Scaler) -> np.ndarray:
    return (values - scaler.centre[dataset.series]) / scaler.spread[dataset.series]
