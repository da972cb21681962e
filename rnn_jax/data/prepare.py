"""The preprocessing that is fitted on the training part, and then applied to any series."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from rnn_jax.config import DataConfig
from rnn_jax.data import fill
from rnn_jax.data.calendar import calendar_features, day_of_year, usable_cycles
from rnn_jax.data.categories import Levels, indicator_names
from rnn_jax.data.local_scale import local_scale
from rnn_jax.data.lookback import look_back, lookback_periods
from rnn_jax.data.scale import Scaler, fit_scaler
from rnn_jax.data.windows import Steps
from rnn_jax.errors import InputError
from rnn_jax.io.series import Dataset

_ENOUGH_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Preprocessing:
    config: DataConfig
    log_shift: float | None  # targets become log(y + shift)
    scaler: Scaler
    unscaled: np.ndarray | None  # by series and variable; None if no window is scaled locally
    change: np.ndarray
    swing: np.ndarray
    cycles: tuple[str, ...]
    lookback: tuple[int, ...]  # periods
    frequencies: np.ndarray  # of the harmonics behind the Fourier fill and the seasonal profile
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
        change = _usual_change(dataset, variables[:, :targets], training, [1])
        longest = int(np.bincount(dataset.series[training]).max())
        cycles = usable_cycles(dataset.step, longest) if config.calendar else ()
        assert config.history and config.period
        lookback = lookback_periods((*periods, config.period), dataset.step, longest)
        lookback = lookback if config.lookback else ()
        if config.fill != "fourier":  # only the calendar keeps a profile in phase in later files
            periods = tuple(p for p in periods if config.profile and p in dataset.step.cycles)
        frequencies = fill.harmonic_frequencies(periods, dataset.step)
        amplitudes = fill.fit_harmonics(dataset, variables, training, frequencies)
        waves = fill.harmonics_at(dataset, frequencies, amplitudes[:, :targets])
        lags = np.unique(np.linspace(1, config.history, 7, dtype=int))
        rests = variables[:, :targets], variables[:, :targets] - waves
        swing = np.stack([_usual_change(dataset, rest, training, lags) for rest in rests])
        local = unscaled if len(dataset.ids) > 1 else None
        return cls(
            config,
            shift,
            scaler,
            local,
            change,
            swing,
            cycles,
            lookback,
            frequencies,
            amplitudes,
            levels,
        )

    def steps(self, dataset: Dataset) -> Steps:
        """The scaled and filled arrays that windows are gathered from."""
        count = len(dataset.targets + dataset.past)
        scaled = _scaled(dataset, _logged(dataset, self.log_shift), self.scaler)
        values, future = np.split(scaled, [count], axis=1)
        mean, future_mean = np.split(self.scaler.mean[dataset.series], [count], axis=1)
        future = fill.hold(dataset, future, fill.find_gaps(dataset, future), future_mean)
        known = np.hstack([future, calendar_features(dataset.times, self.cycles)], dtype="float32")
        start = dataset.bounds[dataset.series].astype(np.int32)
        waves = fill.harmonics_at(dataset, self.frequencies, self.amplitudes)
        profile = (mean + waves)[:, : len(self.change)].astype(np.float32)
        steps = Steps(
            values.astype(np.float32),
            known,
            start,
            self.change,
            self.swing,
            profile if self.config.profile else None,
        )
        if self.unscaled is not None:
            history, kind = self.config.history or 1, self.config.scale
            steps = steps._replace(local=local_scale(dataset, values, self.unscaled, history, kind))
        if self.lookback:
            targets, horizon = values[:, : len(self.change)], self.config.horizon or 1
            views = [look_back(dataset, targets, profile, p, horizon) for p in self.lookback]
            steps = steps._replace(lookback=np.stack(views, axis=-1, dtype=np.float32))
        if {"week", "year"} <= set(self.cycles):
            steps = steps._replace(day=day_of_year(dataset.times))
        if not np.isnan(values).any():
            return steps

        gaps = fill.find_gaps(dataset, values)
        waves *= self.config.fill == "fourier"
        rest = values - waves

        def with_waves(filled: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(values), filled + waves, values).astype(np.float32)

        fills = []
        if self.config.fill != "pad":
            fills = fill.interpolate(dataset, rest, gaps, spline=self.config.fill == "spline")
        return steps._replace(
            held=with_waves(fill.hold(dataset, rest, gaps, mean)),
            gaps=gaps,
            fills=tuple(fill.Fill(with_waves(f.values), f.known_at) for f in fills),
        )

    def unscale(
        self,
        scaled: np.ndarray,
        steps: Steps,
        origins: np.ndarray,
        series: np.ndarray,
        mean_factors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Forecasts of shape (windows, horizon, targets) in the data's own units."""
        if steps.local is not None:
            scaled = steps.local.undo(scaled, origins)
        targets = np.s_[series, None, : scaled.shape[2]]
        values = scaled * self.scaler.spread[targets] + self.scaler.centre[targets]
        if self.log_shift is None:
            return values
        with np.errstate(over="ignore"):
            factors = 1 if mean_factors is None else mean_factors[series]
            return np.exp(values) * factors - self.log_shift


def _usual_change(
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
