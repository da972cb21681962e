"""The default forecaster against docs/models.md, written out for one window at a time."""

import jax
import numpy as np
import pandas as pd
import pytest

from rnn_jax.data.windows import gather
from tests.format_1_inputs import daily
from tests.helpers import bound, model_of, numpy_layer, problem_of, tiny_fit
from tests.helpers import numpy_dense as dense

T, H, LENGTH = 11, 4, 3  # four segments, of which the oldest is partial
# Subtracts the last value, and the profile; divides; dates; effects; the power of the lag.
NETWORKS = [(1, 1, 1, 0, 0, 1), (1, 0, 1, 1, 1, 0.5), (0, 0, 0, 0, 1, 0.75), (1, 1, 0, 1, 1, 0.75)]


def literal_forecast(p, window, network):
    by_level, by_profile, divides, dates, effects, fading = network
    profile, since, known = window.features["profile"][:, 0], window.since[:, 0], window.known
    season = by_profile * profile
    x = np.where(by_profile & (since > 2), 0, window.values[:, 0] - season[:T])
    level = by_level * x[-1]
    x -= level
    usual = window.features["rms_change"][by_profile, 0]
    spread = np.sqrt((np.mean(x**2) / usual**2 + 1) / 2) if divides else 1
    x /= spread
    back = window.features["lookback"][:, 0] - season[T - 2 :, None]
    seasonal = np.c_[profile[T - 2 :] - profile[:T].mean(), (back - by_level * back[1]) / spread]

    def segments(steps):
        return np.split(np.r_[np.zeros((1, steps.shape[1])), steps], 4)

    ends, some = np.arange(1, T, LENGTH), T + np.array([0, 1, 3])
    days = dates * p["dates"]["embedding"][window.features["day"]]
    past = np.c_[[part.mean(0) for part in segments(known[:T])], days[ends]]
    ahead = np.r_[known[some].ravel(), days[some].ravel(), seasonal.ravel()]
    missing, heat = 1.0 * (since > 0), window.values[:, 1]
    embedded = [
        dense(p["embed"], np.r_[steps.ravel(), own])
        + dense(p["embed_gaps"], gaps.ravel())
        + dense(p["embed_ahead"], ahead)
        for steps, own, gaps in zip(
            segments(np.c_[x, heat]), past, segments(missing[:, None]), strict=True
        )
    ]
    h = numpy_layer("gru", p["layer_0"]["cell"], np.maximum(embedded, 0)[:, None])[:, 0]

    a = p["scorer_0"]
    e = np.tanh(h[-1] @ a["query"] + dense(a["key"], h)) @ a["v"][:, 0]
    for j, end in enumerate(ends):
        e[j] += a["reweight_tau"]["tau"][len(ends) - 1 - j] - 1
        if since[end]:
            e[j] += a["reweight_mu"]["mu"][int(3 * (since[end] - 0.5) / window.gap[end, 0])]
    faded = x / np.arange(T, 0, -1) ** fading
    direct = dense(p["direct"], np.r_[3 * faded, np.diff(x)[-6:], heat[-6:], past[-1], ahead])
    direct = np.maximum(direct + dense(p["direct_gaps"], missing[-6:]), 0)
    features = np.r_[h[-1], np.exp(e) / np.exp(e).sum() @ h, direct]

    y = dense(p["linear"], np.r_[faded, seasonal.ravel() / 2])
    y += np.c_[effects * known[T:], seasonal[2:]] @ dense(p["effects"], features)
    outputs = spread * dense(p["head"], features).reshape(2, H)
    outputs[0] += spread * y + season[T:] + level
    return outputs.T


def test_each_network_follows_the_manual():
    data = {"target": "y", "past": "heat", "future": "offer", "split": (700, 50, 50)}
    switches = dict.fromkeys(["calendar", "profile", "lookback"], True)
    problem = problem_of(daily(), history=T, horizon=H, **data, **switches)
    model = model_of("periodic", cell="gru", hidden=5, segments=4, reweight="tau,mu", combine="add")
    problem = problem.with_features(model.features(problem.config))
    batch = gather(problem.arrays, problem.spec, np.array([150, 197, 203]))  # no gap, open, closed
    network, params = bound(model, problem.spec, batch, outputs=2)
    got = network(params)
    for row, at in np.ndindex(3, 4):
        window = jax.tree.map(lambda a, row=row: a[row], batch)
        own = jax.tree.map(lambda a, at=at: a[at].astype(float), params["ensemble"])
        expected = literal_forecast(own, window, NETWORKS[at])
        np.testing.assert_allclose(got[row, at, ..., 0], expected, rtol=2e-4, atol=2e-4)


def test_the_profile_is_the_training_parts_mean_cycle():
    frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=280)})
    frame["y"] = np.tile([1.0, 4, 2, 9, 3, 0, 5], 40) + 50 * (frame.index >= 220)
    problem = problem_of(frame, profile=True, scale="minmax", split=(210, 35, 35))
    profile = problem.with_features(model_of("periodic").features(problem.config)).arrays.features[
        "profile"
    ]
    np.testing.assert_allclose(9 * profile[-7:, 0], frame["y"][:7], atol=0.06)


def test_it_forecasts_a_trend_from_its_changes():
    frame = pd.DataFrame({"y": np.arange(300) + np.sin(np.arange(300))})
    run = tiny_fit(
        {"model.members": 1, "train.epochs": 30}, "periodic", frame, transform="difference"
    )
    assert run.predict()["forecast"].to_numpy() == pytest.approx(
        300 + np.arange(2) + np.sin([300, 301]), abs=0.5
    )
