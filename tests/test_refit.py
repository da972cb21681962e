"""Forecasts come from weights refitted on all the data, and scores from weights that are not."""

import logging

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax.config.trial import ReadConfig
from rnn_jax.data.holidays import holiday_features
from rnn_jax.io.read import read_dataset
from rnn_jax.parts import Baseline
from tests.helpers import hourly_frame, snapshot


def level_shift(steps=800):
    """The level shifts in the test part, where only a refit can learn of it."""
    hours, noise = np.arange(steps), np.random.default_rng(0).normal(0, 0.1, steps)
    y = 5 + np.where(hours < 0.75 * steps, 0, 10) + noise
    return pd.DataFrame({"time": pd.date_range("2021-03-01", periods=steps, freq="h"), "y": y})


class TunedMean(Baseline):
    def fit(self, data):
        assert len(data.valid.origins)
        return {"mean": data.train.targets()[0][-50:].mean()}

    def predict(self, weights, windows):
        return np.full((len(windows.origins), windows.spec.horizon, 1), weights["mean"])


@pytest.mark.parametrize(
    "model", ["ridge", "random_forest", "boosted_trees", "gru", "periodic", TunedMean]
)
def test_a_refit_has_seen_the_new_level(model):
    small = {"model.hidden": 4, "model.depth": 1, "train.epochs": 10, "train.lr": 0.03}
    fitted = rnn_jax.fit(
        level_shift(),
        small if model in ("gru", "periodic") else {},
        model=model,
        history=12,
        horizon=2,
    )
    assert (fitted.folder.trial("t000") / "refit.safetensors").exists()
    refitted, scored = (fitted.predict(refit=refit)["forecast"] for refit in (True, False))
    assert (refitted - 15).abs().max() < 4.5 and not refitted.equals(scored)


def test_the_command_refits_once_and_leaves_the_scores_alone(cli, train, series_file, tmp_path):
    train("model=ridge")
    run, before = tmp_path / "run", snapshot(tmp_path / "run")
    scored = cli("forecast", run, "refit=false")[1]
    assert snapshot(run) == before
    first, second = (cli("forecast", run)[1] for _ in range(2))
    assert "Refitting" in first and "Refitting" not in second
    assert first.splitlines()[:3] == second.splitlines()[:3] != scored.splitlines()[:3]
    assert before.items() < snapshot(run).items()
    (run / "trials/t000/refit.safetensors").write_bytes(b"cut")
    assert cli("forecast", run)[1] == first


def test_a_refit_is_ridge_on_all_windows_with_the_validated_penalty():
    from sklearn.linear_model import Ridge

    frame = hourly_frame(gaps=())
    model = rnn_jax.fit(frame, model="ridge", history=12, horizon=1)
    y = frame["load"].to_numpy()
    windows = np.lib.stride_tricks.sliding_window_view((y - y.mean()) / y.std(), 12)
    peer = Ridge(float(model.weights()["penalty"]) * (len(windows) - 1)).fit(
        windows[:-1], windows[1:, -1]
    )
    expected = y.mean() + y.std() * peer.predict(windows[-1:])
    np.testing.assert_allclose(model.predict()["forecast"], expected, rtol=1e-5)


def test_the_scored_weights_stand_in_where_a_refit_would_leak_or_cannot_be_made(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rnn_jax")
    frame = hourly_frame(500)
    model = rnn_jax.fit(frame[:400], model="ridge", refit=False, out=tmp_path / "run")
    assert rnn_jax.load(tmp_path / "run").predict(frame).equals(model.predict(frame, refit=False))
    assert "not at hand" in caplog.text
    assert rnn_jax.load(tmp_path / "run").predict(frame[:400]).equals(model.predict())
    assert not model.predict(frame).equals(model.predict(frame, refit=False))
    assert model.predict(frame[:380]).equals(model.predict(frame[:380], refit=False))
    assert "has seen the steps that follow" in caplog.text


@pytest.mark.parametrize(
    ("steps", "model", "split"), [(45, "ridge", [-1, 12, 0]), (19, "naive", [1, 0, 0])]
)
def test_a_short_series_gets_a_forecast_and_no_test_score(steps, model, split, caplog):
    fitted = rnn_jax.fit(hourly_frame(steps, gaps=()), model=model, horizon=12)
    assert "no test score" in caplog.text and fitted.config()["data"]["split"] == split
    assert len(fitted.predict()) == 12 and fitted.results["test_mse"].isna().all()
    with pytest.raises(rnn_jax.InputError, match="no test score"):
        fitted.predictions()


def test_only_a_series_that_was_never_negative_is_kept_above_zero():
    for offset, is_bounded in [(0, True), (-0.6, False)]:
        frame = pd.DataFrame({"y": np.linspace(100, 0.1, 200) + offset})
        model = rnn_jax.fit(frame, model="ridge", history=6, horizon=8, time="none")
        assert (model.predict()["forecast"].min() == 0) == is_bounded
        assert model.predict()["forecast"].min() <= 0


def test_holidays_and_their_bridges_are_known():
    frame = pd.DataFrame({"day": pd.date_range("2024-05-06", periods=21), "y": np.arange(21.0)})
    dataset, _ = read_dataset(ReadConfig(), frame)
    holiday, before, after, bridge = (
        frame["day"].dt.day[column > 0].tolist() for column in holiday_features(dataset, "FR").T
    )
    assert (holiday, before, after, bridge) == ([8, 9, 20], [7, 8, 19], [9, 10, 21], [10])
