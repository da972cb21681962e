"""What `format_1.zip` was trained on. Version 0.1.0 wrote that run folder, and its forecasts."""

from typing import ClassVar

import flax.linen as nn
import numpy as np
import pandas as pd

from rnn_jax.models.cells import ElmanCell
from rnn_jax.models.reweighting import Reweighting

SETTINGS = {
    "model.hidden": 3,
    "model.depth": 1,
    "train.epochs": 2,
    "data.history": 8,
    "data.horizon": 2,
    "data.transform": "log",
}


class Rectified(ElmanCell):
    """It ran as tanh."""

    products: ClassVar = {"candidate": ("relu",)}


class MuDecay(Reweighting):
    """It replaced the built-in class of the same name."""

    @nn.compact
    def __call__(self, context):
        return 1 + self.param("slope", nn.initializers.zeros, (1,)) * context.lag


def panel():
    """Ragged, with a series that is constant in training."""
    days, step = pd.date_range("2022-01-01", periods=120), np.arange(120)
    wave = 20 + 5 * np.sin(step * 2 * np.pi / 7) + 3 * np.sin(step**2)
    series = {"a": wave, "b": 2 * wave[:80], "late": np.where(step < 90, 1, wave)}
    return pd.concat(
        pd.DataFrame({"unique_id": name, "ds": days[-len(y) :], "y": y.round(3)})
        for name, y in series.items()
    )


def daily():
    """Long enough for dates and look-backs, with gaps, covariates, and two rows to forecast."""
    days, step = pd.date_range("2020-01-01", periods=802), np.arange(802)
    heat, offer = np.cos(step * 2 * np.pi / 365), 1.0 * (step % 11 == 0)
    y = 30 + 5 * np.sin(step * 2 * np.pi / 7) + 4 * heat + 3 * offer + np.sin(step**2)
    y[(step % 97 < 4) | (step == 796) | (step >= 800)] = np.nan
    return pd.DataFrame({"day": days, "y": y.round(3), "heat": heat.round(3), "offer": offer})
