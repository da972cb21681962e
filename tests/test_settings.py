"""No setting is silently ignored: each takes effect, or is refused."""

import functools

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax.config.settings import keys_of
from rnn_jax.config.trial import DataConfig, ReadConfig, TrainConfig
from rnn_jax.experiments.compose import Composer
from rnn_jax.parts import Point
from tests.helpers import MODEL_CLASSES, hourly_frame, model_of

GRU = {"model": "gru", "model.hidden": 4, "train.epochs": 3, "train.loss": "huber"}
TAU = {"model": "tau", "model.hidden": 4, "train.epochs": 2}
PERIODIC = {"model": "periodic", "model.hidden": 4, "train.epochs": 1, "model.members": 2}
RIDGE = {"model": "ridge"}

# For each key: settings under which it applies, and a value that must change the result.
CHANGES = {
    "seed": (GRU, 1),
    "data.history": (RIDGE, 5),
    "data.horizon": (RIDGE, 3),
    "data.period": ({"model": "seasonal_naive"}, 5),
    "data.split": (RIDGE, [0.5, 0.2, 0.3]),
    "data.split_by": (RIDGE, "series"),
    "data.scale": (GRU, "minmax"),
    "data.fill": (RIDGE, "spline"),
    "data.transform": (RIDGE, "log"),
    "data.calendar": (RIDGE, True),
    "data.profile": (PERIODIC, False),
    "data.lookback": (PERIODIC, False),
    "data.folds": (RIDGE, 2),
    "data.fold": (RIDGE | {"data.folds": 2}, 1),
    "data.remove.rate": (RIDGE, 0.1),
    "data.remove.kind": (RIDGE | {"data.remove.rate": 0.1}, "gaps"),
    "data.remove.seed": (RIDGE | {"data.remove.rate": 0.1}, 1),
    "model.cell": (GRU, "rnn"),
    "model.hidden": (GRU, 3),
    "model.depth": (GRU, 1),
    "model.narrow": (GRU, 0.5),
    "model.dropout": (GRU, 0.2),
    "model.quantiles": (GRU, [0.5]),
    "model.head": (GRU | {"train.loss": "mse"}, "gaussian"),
    "model.score": (TAU, "dot"),
    "model.normalize": (TAU, "sparsemax"),
    "model.attend": (TAU | {"model.reweight": ()}, False),
    "model.reweight": (TAU, ["tau", "mu"]),
    "model.combine": (TAU, "add"),
    "model.positions": (TAU, True),
    "model.mask": (TAU, True),
    "model.bidirectional": (TAU, False),
    "model.segments": (PERIODIC, 3),
    "model.members": (PERIODIC, 1),
    "model.level": (PERIODIC, "keep"),
    "model.linear": (PERIODIC, False),
    "model.direct": (PERIODIC, False),
    "model.dates": (PERIODIC, False),
    "model.trees": ({"model": "random_forest", "model.trees": 2}, 3),
    "train.lr": (GRU, 0.02),
    "train.optimizer": (GRU, "lion"),
    "train.metric": (
        GRU
        | {"model.quantiles": (0.5,), "train.epochs": 30, "train.lr": 0.3, "train.patience": 2}
        | {"train.sampling": "windows"},
        "pinball",
    ),
    "train.freeze": (GRU, "layer_0"),
    "train.batch": (GRU, 16),
    "train.sampling": (GRU, "windows"),
    "train.epochs": (GRU, 2),
    "train.steps": (GRU | {"train.epochs": None, "train.steps": 50}, 150),
    "train.patience": (GRU | {"train.epochs": 30, "train.lr": 0.3}, 1),
    "train.loss": (GRU, "mixed"),
    "train.huber_delta": (GRU, 0.1),
    "train.clip": (GRU, 0.01),
    "train.weight_decay": (GRU, 0.5),
    "train.schedule": (GRU, "linear"),
    "train.warmup": (GRU, 0.5),
    "train.reweight_lr": (TAU, 10),
    "train.average": (GRU, 0.9),
    "train.windows": (GRU, 100),
    "data.holidays": (RIDGE, "US"),
}
# They name the model, or have tests of their own. test_read.py has the keys that read files.
OTHERS = {"model.name", "model.family", "model.unroll", "data.remove", "train.init"}
OTHERS |= {
    "train.precision",
    "model.pretrained",
    "model.decoder",
    "model.checkpoint",
    "model.context",
    "model.replays",
    "model.anchored",
    "model.date_penalty",
}


@functools.cache
def outcome(settings):
    days = pd.date_range("2020-01-01", periods=1400)
    y = hourly_frame(1400)["load"] + 5 * (days.day_of_week > 4)
    frame = pd.DataFrame({"unique_id": "a", "ds": days, "y": y})
    frame = pd.concat([frame, frame[:300].assign(unique_id="b")])
    run = rnn_jax.fit(frame, {"data.history": 12, "data.horizon": 2, **dict(settings)}, refit=False)
    return run.predictions().to_csv(), len(run.curves())


@pytest.mark.parametrize("key", CHANGES)
def test_every_setting_changes_the_result(key):
    settings, value = CHANGES[key]
    changed = settings | {key: tuple(value) if isinstance(value, list) else value}
    assert outcome(tuple(settings.items())) != outcome(tuple(changed.items()))


def test_the_list_of_settings_is_complete():
    kinds = [DataConfig, TrainConfig, *MODEL_CLASSES]
    keys = {f"{kind.section}.{key}" for kind in kinds for key in keys_of(kind)}
    assert keys - {*CHANGES, *OTHERS} == {f"data.{key}" for key in keys_of(ReadConfig)}


def test_unrolling_changes_the_program_and_not_the_result():
    plain, unrolled = (
        rnn_jax.fit(hourly_frame(), GRU | {"model.unroll": n}, history=12).records["t000"]
        for n in (1, 2)
    )
    assert plain.code != unrolled.code
    assert plain.metrics["test_mse"] == pytest.approx(unrolled.metrics["test_mse"], rel=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        "train.huber_delta=0.5",
        "train.steps=100",
        "train.reweight_lr=5",
        "model.narrow=0.5",
        "model=attention model.combine=add",
        "data.profile=true",
        "model=periodic data.transform=difference data.lookback=true",
        "data.time=none data.target=load data.calendar=true",
        "data.remove.kind=gaps",
        "-m data.remove.seed=0,1",
        "search.trials=4",
        "search.first_rung=3",
        "cluster.gpus=1",
        "cluster.sbatch.account=lab",
        "engine.mode=vmap engine.workers=1",
        "model=attention +without=tau",
        "+without=lookback",
        "model.head=gaussian train.loss=mae",
        "model.cell=min_gru model.unroll=2",
        "model=attention model.attend=false model.score.heads=2",
        "data.split=[0.8,0,0.2] train.patience=3",
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(train, tmp_path, arguments):
    assert "would change nothing" in train(*arguments.split(), status=2)
    assert not (tmp_path / "run").exists()


class Quartic(Point):
    def point_loss(self, error):
        return error**4


def test_train_loss_is_refused_where_a_head_has_replaced_it(train):
    assert "change nothing" in train(f"model.head={__name__}.Quartic", "train.loss=mae", status=2)


def test_a_setting_of_another_model_in_the_sweep_is_skipped(train):
    assert "2 trials" in train("-m", "model=gru,tau", "model.combine=add", "--dry-run")


def test_a_setting_that_some_trials_use_is_skipped_aloud_by_the_others(train):
    output = train("-m", "model=gru,ridge", "train.loss=mse,huber", "train.huber_delta=0.5")
    assert "train.huber_delta is skipped in trials that lack train.loss=huber" in output
    assert "train.epochs is skipped in trials that lack a network" in output


@pytest.mark.parametrize(
    ("model", "without", "left"),
    [
        ("tau", "tau", ()),
        ("mu", "mu", ()),
        ("tau_mu", "mu", ("tau",)),
        ("periodic", "tau", ("mu",)),
    ],
)
def test_without_takes_away_and_adds_nothing(model, without, left):
    ((trial, _),) = Composer().trials([[f"model={model}", f"+without={without}"]])
    assert tuple(dict(trial.model.reweight.settings)) == left


def test_the_mixed_loss_is_half_hubers_for_any_number_of_networks():
    def huber_shares(count):
        return model_of("periodic", members=count).huber_share.ravel()

    assert all(huber_shares(count).mean() == 0.5 for count in range(1, 10))
    assert huber_shares(2).tolist() == [0, 1] and huber_shares(8).tolist() == [0, 0, 1, 1] * 2


@pytest.mark.parametrize(
    ("settings", "wants"),
    [
        (RIDGE, "mean"),
        (GRU | {"train.loss": "mse"}, "mean"),
        (GRU | {"train.loss": "mae"}, "median"),
    ],
)
def test_under_a_logarithm_the_forecast_is_what_the_loss_asks_for(settings, wants):
    rng, days = np.random.default_rng(0), pd.date_range("2000-01-01", periods=6000)
    sigmas = {"calm": 0.3, "wild": 1.2}
    frame = pd.concat(
        pd.DataFrame({"unique_id": name, "ds": days, "y": rng.lognormal(0, sigma, 6000)})
        for name, sigma in sigmas.items()
    )
    run = rnn_jax.fit(frame, settings, transform="log", history=4, horizon=2)
    expected = [np.exp(sigma**2 / 2) if wants == "mean" else 1 for sigma in sigmas.values()]
    rows = run.predictions()
    np.testing.assert_allclose(rows.groupby("series")["forecast"].mean(), expected, rtol=0.1)
    stored = rows[rows["origin"] == days[5900]]["forecast"]
    np.testing.assert_allclose(
        run.predict(frame[frame["ds"] <= days[5900]])["forecast"], stored, 1e-4
    )
