"""Static and categorical covariates reach every model that takes covariates."""

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax import InputError
from rnn_jax.config.trial import ReadConfig
from rnn_jax.io.read import read_dataset
from tests.helpers import hourly_frame

DAYS = pd.date_range("2023-01-02", periods=400)
MODELS = ["ridge", "random_forest", "boosted_trees", "gru", "attention", "periodic"]
SETTINGS = {"model.hidden": 8, "train.epochs": 15, "train.lr": 0.02, "history": 6, "horizon": 3}


def weather():
    rng = np.random.default_rng(0)
    sky = rng.choice(["sun", "rain", "Snow"], 400)
    y = 50 + 30 * (sky == "sun") - 20 * (sky == "Snow") + rng.normal(size=400)
    return pd.DataFrame({"day": DAYS, "y": y, "sky": sky})


@pytest.mark.parametrize("model", MODELS)
def test_a_future_category_is_used_at_every_step_and_a_new_one_is_no_error(model):
    frame = weather()
    run = rnn_jax.fit(frame, SETTINGS, model=model, future="sky")

    def forecast(*skies):
        ahead = frame.assign(y=frame["y"][:-3], sky=[*frame["sky"][:-3], *skies])
        return run.predict(ahead)["forecast"]

    assert forecast("rain", "sun", "rain")[1] - forecast("rain", "snow", "rain")[1] > 25
    assert forecast("fog", "fog", None).between(10, 100).all()


def test_a_past_category_is_used_and_the_test_parts_levels_change_no_weight():
    frame = weather().assign(sky=lambda f: f["sky"].shift(-1))
    changed = frame.assign(sky=frame["sky"].where(frame.index < 350, "hail"))
    a, b = (rnn_jax.fit(f, model="ridge", past="sky", horizon=1) for f in (frame, changed))
    assert a.results["test_r2"][0] > 0.95
    np.testing.assert_equal(a.weights(), b.weights())


def test_an_empty_cell_is_none_of_the_levels():
    frame = weather().assign(sky=lambda f: f["sky"].where(f["sky"] == "sun"))
    assert rnn_jax.fit(frame, model="ridge", future="sky", horizon=2).results["test_r2"][0] > 0.75


def shops(kinds):
    """Whether a shop's sales follow or oppose the day before's depends on its kind."""
    frames = []
    for at in range(6):
        y = np.random.default_rng(at).normal(size=400)
        for day in range(1, 400):
            y[day] += (0.9 if at % 2 else -0.9) * y[day - 1]
        frames.append(pd.DataFrame({"unique_id": at, "ds": DAYS, "y": y, "kind": kinds[at % 2]}))
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("role", "kinds"), [("future", (10, 90)), ("past", ("mall", "kiosk"))])
def test_a_static_covariate_is_used(model, role, kinds):
    frame = shops(kinds)
    settings = {**SETTINGS, "train.epochs": 4, "history": 1, "horizon": 1, role: "kind"}
    run = rnn_jax.fit(frame, settings, model=model)
    assert not np.allclose(run.predict()["forecast"], run.predict(shops(kinds[::-1]))["forecast"])
    if model != "ridge":  # no sum of the two can tell
        assert run.results["test_r2"][0] > 0.4


def test_a_static_covariate_is_not_summed():
    dataset, _ = read_dataset(ReadConfig(past="kind", step="1w", aggregate="sum"), shops((10, 90)))
    assert set(dataset.values[:, 1]) == {10, 90}


def test_ids_in_several_columns_and_an_empty_series(train, cli, tmp_path):
    frame = shops("ab").assign(store=lambda f: f["unique_id"] // 2).drop(columns="unique_id")
    frame.loc[frame.index[-400:], "y"] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False)
    train(f"data.path={tmp_path / 'a.csv'}", "data.id=[store,kind]", "model=ridge")
    status, output = cli("forecast", tmp_path / "run", f"out={tmp_path / 'next.csv'}")
    assert status == 0 and "Skipped 1 series without any value: 2/b" in output
    assert pd.read_csv(tmp_path / "next.csv")["series"].unique().tolist() == [
        "0/a",
        "0/b",
        "1/a",
        "1/b",
        "2/a",
    ]


def test_all_other_columns_leave_out_a_row_counter_and_stop_at_the_targets_future():
    frame = hourly_frame().assign(No=range(1, 401), wind=hourly_frame(seed=1)["load"])
    frame["yesterday"], frame["hour"] = frame["load"].shift(24), frame["time"].dt.hour
    config = ReadConfig(target="load", past="*")
    assert read_dataset(config, frame)[0].past == ("wind", "yesterday", "hour")
    with pytest.raises(
        InputError, match=r"'next' is 'load' 3 steps ahead.*\[wind,yesterday,hour\]"
    ):
        read_dataset(config, frame.assign(next=frame["load"].shift(-3) / 1000))
