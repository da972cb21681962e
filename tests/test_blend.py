"""A blend of stored trials."""

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax.evaluation.blending import aligned, blended
from rnn_jax.experiments import partner, plan
from rnn_jax.store.folder import Record
from rnn_jax.store.results import ranked
from tests.helpers import hourly_frame


def test_a_blend_is_its_members_in_shares_that_the_test_part_has_no_say_in(tmp_path):
    def blend(frame, out):
        grid = {"model": ["seasonal_naive", "ridge", "naive"]}
        return rnn_jax.sweep(frame, grid, history=6, horizon=2).blend(tmp_path / out)

    frame = hourly_frame(gaps=[(30, 3), (240, 6)])
    run = blend(frame, "a")
    members, shares = run.members("t003"), run.weights("t003")["ensemble/shares"]
    assert run.best == "t003" and shares.sum() == pytest.approx(1) and shares.min() >= 0
    for make in (run.predictions, lambda name: run.predict(trial=name)):
        expected = sum(s * make(name)["forecast"] for name, s in zip(members, shares, strict=True))
        np.testing.assert_allclose(make("t003")["forecast"], expected, rtol=1e-6)
    rows = run.predictions()
    mse = ((rows["forecast"] - rows["actual"]) ** 2).mean() / frame["load"][:225].var(ddof=0)
    assert run.results["test_mse"].iloc[-1] == pytest.approx(mse)
    assert run.backtest().scores["mse"].iloc[-1] == pytest.approx(mse)

    frame.loc[300:, "load"] *= 3
    np.testing.assert_equal(blend(frame, "b").weights("t003"), run.weights("t003"))


def test_each_member_reads_its_own_covariates(tmp_path):
    frame = hourly_frame().assign(wind=np.random.default_rng(1).normal(size=400))
    grid = {"past": [None, "wind"]}
    run = rnn_jax.sweep(frame, grid, model="ridge", target="load", history=6, horizon=2)
    run = run.blend(tmp_path, ["t000", "t001"])
    members = [run.predict(trial=name)["forecast"] for name in run.members("t002")]
    expected = run.weights("t002")["ensemble/shares"] @ np.array(members)
    np.testing.assert_allclose(run.predict(trial="t002")["forecast"], expected, rtol=1e-6)


def test_a_member_that_validates_better_does_not_displace_its_blend():
    errors = {"blend": 2, "lucky": 1, "anchor": 4, "rival": 3}
    records = [
        Record(name, {"model": name}, "", "", {}, status="done", metrics={"valid_mse": error})
        for name, error in errors.items()
    ]
    records[0].members = ["anchor", "lucky"]
    assert [s.best.name for s in ranked(records)[""]] == ["blend", "lucky", "rival", "anchor"]


def test_quantiles_keep_their_distance_from_the_forecast_but_not_below_zero():
    point = pd.DataFrame({"step": [1, 2], "forecast": [10.0, 0.0]})
    band = point.assign(forecast=[20.0, 8.0], **{"q0.1": [14.0, 1.0], "q0.9": [22.0, 9.0]})
    rows = blended([point, band], np.array([0.5, 0.5]))
    np.testing.assert_allclose(rows[["forecast", "q0.1", "q0.9"]], [[15, 9, 17], [4, 0, 5]])


def test_what_cannot_be_blended_gets_a_message(train, cli, tmp_path):
    train("-m", "model=naive,ridge", "data.horizon=2,3", small=())
    run, out = tmp_path / "run", f"out={tmp_path / 'blend'}"
    for arguments, cause in [
        ((run, out), "different targets"),
        ((run, out, "trials=t000"), "needs two trials"),
        ((run, f"out={run}", "trials=t000,t001"), "already holds"),
    ]:
        status, output = cli("blend", *arguments)
        assert status == 2 and cause in output
    same = pd.read_csv(run / "results.csv").query("`data.horizon` == 2")["trial"]
    assert cli("blend", run, out, f"trials={','.join(same)}")[0] == 0
    assert cli("report", tmp_path / "blend")[0] == 0
    assert "holds a blend" in train("model=naive", out, status=2, small=())
    name = pd.read_csv(tmp_path / "blend/results.csv")["trial"].iloc[-1]
    assert cli("backtest", tmp_path / "blend", f"trial={name}", "refit=true")[0] == 0
    assert "is not trained" in train("model=naive", "model.family=blend", status=2, small=())


def test_a_member_gives_way_to_the_anchor_in_windows_where_it_strays():
    anchor = pd.DataFrame({"step": [1, 2] * 3, "forecast": 10.0})
    anchor = anchor.assign(
        **{"q0.1": 10 - 1.2815516, "q0.9": 10 + 1.2815516}
    )  # a standard deviation of 1
    member = anchor[["step"]].assign(forecast=10 + np.array([0.1, -0.1, 2.5, -2.5, 1e3, 0]))
    _, faded = aligned([anchor, member], anchored=True)
    np.testing.assert_allclose(faded["forecast"] - 10, [0.1, -0.1, 1.25, -1.25, 0, 0], atol=1e-5)
    assert aligned([anchor, member], anchored=False)[1] is member


def panel(names):
    frames = [hourly_frame(seed=ord(name)).assign(id=name) for name in names]
    return pd.concat(frames, ignore_index=True)


@pytest.fixture
def short_is_long(monkeypatch):
    monkeypatch.setattr(partner, "_LEAST_STEPS", 200)
    monkeypatch.setattr(plan, "_EPOCHS", range(2, 3))


@pytest.mark.parametrize("refit", [False, True])
def test_the_default_on_long_series_is_a_blend_with_periodic(short_is_long, tmp_path, refit):
    """One test, since its two networks compile for half a minute."""

    def fit(**keys):
        keys |= {"id": "id", "history": 12, "horizon": 2, "out": tmp_path, "refit": refit}
        return rnn_jax.fit(panel("bd"), **keys)

    def predict(frame, name):
        return default.predict(frame, name, refit=refit)

    default = fit()
    assert list(default.results["model"]) == ["blend", "replay", "periodic"]
    assert default.members("t000") == ["t001", "t002"]
    assert len(list(tmp_path.glob("trials/*/refit.safetensors"))) == 2 * refit
    rows = [default.predictions(name) for name in default.records]
    low, high = np.sort([rows[1]["forecast"], rows[2]["forecast"]], axis=0)
    assert rows[0]["forecast"].between(low - 1e-4, high + 1e-4).all()
    assert not np.allclose(rows[0]["forecast"], rows[1]["forecast"])
    assert default.results["valid_mse"][0] < 1.01 * default.results["valid_mse"][1:].min()
    pd.testing.assert_frame_equal(default.curves("t000"), default.curves("t001"))

    # Replay alone forecasts new series and other units.
    both, alone = (predict(panel("abcd"), name) for name in ("t000", "t001"))
    is_new = both["series"].isin(["a", "c"])
    pd.testing.assert_frame_equal(both[is_new], alone[is_new], rtol=1e-5, check_dtype=False)
    known = predict(panel("bd"), "t000")["forecast"]
    np.testing.assert_allclose(both["forecast"][~is_new], known, rtol=1e-5)
    small = panel("bd").eval("load = load / 1000")
    both, alone = (predict(small, name)["forecast"] for name in ("t000", "t001"))
    np.testing.assert_allclose(both, alone, rtol=1e-3)

    pd.testing.assert_frame_equal(fit().results, default.results)
    default.records["t002"].code["numpy"] = "0"
    default.folder.write_record(default.records["t002"])
    with pytest.raises(ValueError, match="t000: a member of the blend is stale"):
        fit()
    assert fit(stale="retrain").members("t003") == ["t001", "t004"]


@pytest.mark.parametrize(
    "setting, trials",
    [
        ("seed=1", 2),
        ("model=replay", 1),
        ("train.lr=1e-3", 1),
        ("model.quantiles=[0.5]", 1),
        ("data.horizon=30", 1),
        ("data.limit=300", 1),
    ],
)
def test_who_gets_a_partner(short_is_long, cli, series_file, setting, trials):
    settings = {text.partition("=")[0]: text for text in ("data.horizon=2", setting)}.values()
    status, output = cli("train", f"data.path={series_file}", *settings, "--dry-run")
    assert status == 0 and f"To run: {trials} trial" in output
