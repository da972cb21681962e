"""Blends the forecast tables of several trials."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from rnn_jax.errors import require
from rnn_jax.evaluation.predictions import outer_quantiles, quantile_columns

_REACH = 2.5  # in the anchor's standard deviations. A member so far away counts half.


def aligned(members: Sequence[pd.DataFrame], anchored: bool) -> list[pd.DataFrame]:
    """Their forecasts as they enter the blend. An anchor comes first."""
    first, *others = members
    keys = first.columns.drop(_forecast_columns(first))
    require(
        all(first[keys].equals(other[keys]) for other in others),
        "The blend's members forecast other steps of this data. Leave out rows without a target.",
    )
    return [first, *(_faded(other, first) if anchored else other for other in others)]


def blended(members: Sequence[pd.DataFrame], shares: np.ndarray) -> pd.DataFrame:
    """Quantiles lie as far from the blend's forecast as they do in the members that have any."""
    rows = members[0].drop(columns=_forecast_columns(members[0]))
    shares = shares.astype(float) / shares.sum(dtype=float)
    rows["forecast"] = np.array([member["forecast"] for member in members]).T @ shares
    having = [at for at, member in enumerate(members) if quantile_columns(member)]
    least = np.min([member[_forecast_columns(member)].min(axis=1) for member in members], axis=0)
    for name in quantile_columns(members[having[0]]) if having else ():
        if all(name in members[at] for at in having):
            offsets = [members[at][name] - members[at]["forecast"] for at in having]
            values = rows["forecast"] + np.average(offsets, 0, shares[having] + 1e-12)
            rows[name] = values.mask((values < 0) & (least >= 0), 0)
    return rows


def _faded(member: pd.DataFrame, anchor: pd.DataFrame) -> pd.DataFrame:
    """It gives way to the anchor in windows where it lies far outside the anchor's band.

    Validation cannot foresee a level shift or another unit, at which most models are lost.
    """
    low, high = outer_quantiles(anchor) or ("", "")
    width = NormalDist().inv_cdf(float(high[1:])) - NormalDist().inv_cdf(float(low[1:]))
    shape = -1, anchor["step"].max(), anchor["target"].nunique() if "target" in anchor else 1
    distance, reach = (
        (own.to_numpy(float).reshape(shape) ** 2).mean(axis=1, keepdims=True)
        for own in (
            member["forecast"] - anchor["forecast"],
            _REACH * (anchor[high] - anchor[low]) / width,
        )
    )
    with np.errstate(all="ignore"):
        weight = np.nan_to_num(1 / (1 + (distance / reach) ** 2)).repeat(shape[1], axis=1).ravel()
    shared = [name for name in _forecast_columns(member) if name in anchor]
    return member.assign(**{n: anchor[n] + weight * (member[n] - anchor[n]) for n in shared})


def _forecast_columns(rows: pd.DataFrame) -> list[str]:
    return ["forecast", *quantile_columns(rows)]
