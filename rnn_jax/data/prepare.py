"""The preprocessing that is fitted on the training part, and then applied to any series."""

from dataclasses import dataclass

import numpy as np

from rnn_jax.config import DataConfig
from rnn_jax.data import fill
from rnn_jax.data.calendar import calendar_features, usable_cycles
from rnn_jax.data.scale import Scaler, fit_scaler
from rnn_jax.data.series import Dataset
from rnn_jax.data.windows import Steps


@dataclass(frozen=True, eq=False)
class Preprocessing:
    config: DataConfig
    scaler: Scaler
    cycles: tuple[str, ...]
    frequencies: np.ndarray  # empty unless data.fill=fourier
    amplitudes: np.ndarray

    @classmethod
    def fit(
        cls, config: DataConfig, dataset: Dataset, training: np.ndarray, periods: tuple[int, ...]
    ) -> "Preprocessing":
        scaler = fit_scaler(dataset, dataset.values, training, config.scale)
        longest = int(np.bincount(dataset.series[training]).max())
        cycles = usable_cycles(dataset.step, longest) if config.calendar else ()
        frequencies, amplitudes = np.zeros(0), np.zeros((len(dataset.ids), 0, 0), complex)
        if config.fill == "fourier":
            frequencies = fill.harmonic_frequencies(periods)
            variables = _scaled(dataset, scaler)[:, : len(dataset.targets + dataset.past)]
            amplitudes = fill.fit_harmonics(dataset, variables, training, frequencies)
        return cls(config, scaler, cycles, frequencies, amplitudes)

    def steps(self, dataset: Dataset) -> Steps:
        """The scaled and filled arrays that windows are gathered from."""
        count = len(dataset.targets + dataset.past)
        values, future = np.split(_scaled(dataset, self.scaler), [count], axis=1)
        mean, future_mean = np.split(self.scaler.mean[dataset.series], [count], axis=1)
        future = fill.hold(dataset, future, fill.find_gaps(dataset, future), future_mean)
        known = np.hstack([future, calendar_features(dataset.times, self.cycles)], dtype="float32")
        start = dataset.bounds[dataset.series].astype(np.int32)
        if not np.isnan(values).any():
            return Steps(values.astype(np.float32), known, start)

        gaps = fill.find_gaps(dataset, values)
        waves = np.zeros(())
        if len(self.frequencies):
            waves = fill.harmonics_at(
                dataset.series, dataset.positions, self.frequencies, self.amplitudes
            )
        rest = values - waves

        def with_waves(filled: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(values), filled + waves, values).astype(np.float32)

        fills = []
        if self.config.fill != "pad":
            fills = fill.interpolate(dataset, rest, gaps, spline=self.config.fill == "spline")
        return Steps(
            with_waves(fill.hold(dataset, rest, gaps, mean)),
            known,
            start,
            gaps,
            tuple(fill.Fill(with_waves(f.values), f.known_at) for f in fills),
        )

    def unscale(self, scaled: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Forecasts of shape (windows, horizon, targets) in the data's own units."""
        targets = np.s_[series, None, : scaled.shape[2]]
        return scaled * self.scaler.spread[targets] + self.scaler.centre[targets]


def _scaled(dataset: Dataset, scaler: Scaler) -> np.ndarray:
    return (dataset.values - scaler.centre[dataset.series]) / scaler.spread[dataset.series]
