"""The plots of `rnn-jax inspect` and `rnn-jax forecast`."""

import numpy as np
import pandas as pd

from rnn_jax.data.periods import MOST_STEPS, autocorrelation
from rnn_jax.io.series import Dataset
from rnn_jax.report.figures import INK, Plot, draw_forecast, legend, panels, shade_gaps, style

_MOST_POINTS = 20_000
_MOST_PANELS = 6


def series_image(dataset: Dataset, periods: tuple[int, ...], form: str) -> bytes:
    """The first series with its gaps, and its autocorrelation with the periods found."""
    times, values = dataset.times[: dataset.bounds[1]], dataset.values[: dataset.bounds[1], 0]
    shown = np.s_[:: len(values) // _MOST_POINTS + 1]
    lags = max(1, min(2 * max(periods, default=25), len(values) // 2))
    with style():
        figure, (above, below) = panels(2)
        above.plot(times[shown], values[shown], color=INK, linewidth=0.6)
        shade_gaps(above, times[shown], np.isnan(values[shown]))
        above.set_title(f"{dataset.ids[0]} {dataset.targets[0]}, with gaps shaded".strip())
        below.plot(autocorrelation(values[-MOST_STEPS:], lags))
        for period in periods:
            below.axvline(period, color=INK, linewidth=0.6, linestyle="--")
        below.set(title="Autocorrelation, with the periods found", xlabel="lag, in steps")
        return Plot("", "", figure).image(form)


def future_image(dataset: Dataset, rows: pd.DataFrame, form: str) -> bytes:
    """The end of each of the first few series, followed by its forecast."""
    horizon, count = int(rows["step"].max()), len(dataset.targets)
    pairs = list(np.ndindex(len(dataset.ids), count))[:_MOST_PANELS]
    with style():
        figure, all_axes = panels(len(pairs), height=3 if len(pairs) == 1 else 2)
        for axes, (series, target) in zip(all_axes, pairs, strict=True):
            own = rows.iloc[series * horizon * count : (series + 1) * horizon * count][
                target::count
            ]
            past = np.flatnonzero(
                (dataset.series == series) & (dataset.times <= own["origin"].iloc[0])
            )
            past = past[-max(4 * horizon, 48) :]
            axes.plot(dataset.times[past], dataset.values[past, target], color=INK, label="actual")
            draw_forecast(axes, own, "forecast", band=True)
            axes.set_title(f"{dataset.ids[series]} {dataset.targets[target]}".strip())
        legend(figure, all_axes[0])
        return Plot("", "", figure).image(form)
