"""No series trains on a date on which another is scored, and no odd series spoils the others."""

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from tests.helpers import problem_of

DAYS = pd.date_range("2020-01-01", periods=400)
TINY = {"model.hidden": 4, "model.depth": 1, "train.epochs": 4, "history": 14, "horizon": 2}


def panel(**series):
    """NaN stands for an absent row."""
    frames = (pd.DataFrame({"unique_id": n, "ds": DAYS, "y": y}) for n, y in series.items())
    return pd.concat(frames, ignore_index=True).dropna()


def weekly(seed, level=10.0):
    noise = np.random.default_rng(seed).normal(size=400)
    return level * (1 + 0.3 * np.sin(np.arange(400) * 2 * np.pi / 7) + 0.1 * noise)


def between(start, stop, values, otherwise=np.nan):
    return np.where((np.arange(400) >= start) & (np.arange(400) < stop), values, otherwise)


def ragged():
    return panel(
        a=weekly(0),
        b=weekly(1),
        early=between(0, 150, weekly(2, 100)),
        late=between(260, 400, weekly(3, 1e4)),
        later=between(350, 400, weekly(4, 1e-3)),
    )


def spans(problem):
    return pd.Series(problem.dataset.times).groupby(problem.parts).agg(["min", "max"]).to_numpy()


@pytest.mark.parametrize(
    "settings", [{}, {"folds": 3, "fold": 1}, {"split": (-1, 50, 50), "split_by": "time"}]
)
def test_each_part_ends_before_the_next_begins_in_any_series(settings):
    train, valid, test, *_ = spans(problem_of(ragged(), **settings))
    assert train[1] < valid[0] and valid[1] < test[0]


def test_shares_count_the_whole_panels_steps_and_equal_spans_are_cut_as_one_series_is():
    shares = np.bincount(problem_of(ragged()).parts) / len(ragged())
    np.testing.assert_allclose(shares, [0.5625, 0.1875, 0.25], atol=0.005)
    even = panel(a=weekly(0), b=weekly(1), c=weekly(2))
    for fold in ({}, {"folds": 4, "fold": 2}):
        by_time, by_series = (problem_of(even, split_by=by, **fold) for by in ("time", "series"))
        np.testing.assert_array_equal(by_time.parts, by_series.parts)


def test_step_counts_and_the_series_split_cut_each_series_on_its_own():
    counted, by_series = (
        problem_of(ragged(), split=(-1, 8, 8)),
        problem_of(ragged(), split_by="series"),
    )
    for problem, expected in ((counted, [8] * 5), (by_series, [100, 100, 38, 35, 13])):
        assert np.bincount(problem.dataset.series[problem.parts == 2]).tolist() == expected
        assert problem.config.split_by == "series"


def test_white_noise_that_the_series_share_cannot_be_forecast():
    shock = np.random.default_rng(0).normal(size=400)
    old = {f"old{at}": between(0, 215, shock) for at in range(6)}
    frame = panel(**old, **{f"new{at}": shock for at in range(3)})
    r2 = {
        by: rnn_jax.fit(frame, model="random_forest", split_by=by, horizon=1).results["test_r2"][0]
        for by in (None, "series")
    }
    assert r2[None] < 0.02 and r2["series"] > 0.15


@pytest.mark.parametrize("model", ["ridge", "periodic"])
def test_series_that_start_late_or_end_early_are_forecast_at_their_own_levels(model):
    frame = ragged()
    run = rnn_jax.fit(frame, TINY, model=model)
    rows = run.predict().groupby("unique_id").agg({"forecast": "mean", "ds": "min"})
    np.testing.assert_allclose(rows["forecast"], [10, 10, 100, 1e4, 1e-3], rtol=0.4)
    assert rows["ds"]["early"] == DAYS[150]
    assert run.records["t000"].left_out["test_mse"] == ["early", "late", "later"]

    stored = run.predictions()
    stored = stored[stored["origin"] == DAYS[390]]
    fresh = run.predict(frame[frame["ds"] <= DAYS[390]]).query("unique_id != 'early'")
    np.testing.assert_allclose(fresh["forecast"], stored["forecast"], rtol=1e-4)
    late = run.predictions().query("series == 'late'")
    assert (late["forecast"] - late["actual"]).std() < 0.7 * late["actual"].std()


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_no_forecast_of_a_late_series_sees_past_its_origin(scale):
    frame = ragged()
    changed = frame.assign(y=frame["y"].where(frame["ds"] <= DAYS[360], frame["y"] * 50))
    a, b = (rnn_jax.fit(f, TINY, model="periodic", scale=scale) for f in (frame, changed))
    np.testing.assert_equal(a.weights(), b.weights())
    early = a.predictions()["origin"] <= DAYS[360]
    columns = ["forecast", "q0.1", "q0.9"]
    pd.testing.assert_frame_equal(*(run.predictions()[early][columns] for run in (a, b)))


LAUNCHES = {
    "constant": between(240, 400, weekly(9, 5000), 0),
    "jitter": between(240, 400, weekly(9, 5000), 1e-6 * weekly(8)),
    "one sale": between(240, 400, weekly(9, 5000), np.arange(400) == 100),
    "in the test part": between(330, 400, weekly(9, 5000), 1e-6 * weekly(8)),
    "three days of training": between(222, 400, weekly(9, 5000)),
}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_launch_swamps_neither_the_errors_nor_the_others_bands(launch):
    ordinary = {f"s{seed}": weekly(seed) for seed in range(6)}
    settings = {**TINY, "model.quantiles": [0.1, 0.9], "train.epochs": 10}
    alone, joined = (
        rnn_jax.fit(panel(**ordinary, **extra), settings, model="gru")
        for extra in ({}, {"late": LAUNCHES[launch]})
    )

    def width(run):
        rows = run.predictions().query("series != 'late'")
        return (rows["q0.9"] - rows["q0.1"]).mean()

    assert width(joined) == pytest.approx(width(alone), rel=0.15)
    for metric in ("valid_mse", "test_mse", "test_mase", "test_pinball"):
        assert joined.results[metric][0] == pytest.approx(alone.results[metric][0], rel=0.25)
    assert joined.records["t000"].left_out["test_mse"] == ["late"]
    assert joined.predict().query("unique_id == 'late'")["forecast"].between(3000, 7000).all()
    assert joined.backtest().scores["mse"].iloc[-1] == pytest.approx(joined.results["test_mse"][0])


def test_the_series_that_a_metric_leaves_out_are_counted_and_named(train, cli, tmp_path):
    frame = panel(a=weekly(0), flat=np.full(400, 3.0), ends=between(0, 290, weekly(1), 0))
    frame.to_csv(tmp_path / "a.csv", index=False)
    output = train(f"data.path={tmp_path / 'a.csv'}", "model=ridge")
    assert cli("report", tmp_path / "run")[0] == 0
    for text in (output, (tmp_path / "run/report.html").read_text()):
        assert "Test MSE, MAE and MASE leave out 1 of 3 series: flat." in text
        assert "Test R2 leaves out 2 of 3 series: ends, flat." in text
    assert (
        rnn_jax.load(tmp_path / "run").predict().query("series == 'flat'")["forecast"] == 3
    ).all()


def test_series_that_never_overlap_get_a_message_with_the_remedy(caplog):
    frame = panel(a=between(0, 280, weekly(0)), b=between(280, 400, weekly(1)))
    with pytest.raises(rnn_jax.InputError, match=r"data\.split_by=series"):
        rnn_jax.fit(frame, model="ridge", horizon=2, split=[0.6, 0.2, 0.2])
    assert len(rnn_jax.fit(frame, model="ridge", horizon=2).predict()) == 4
    assert "no test score" in caplog.text and "data.split_by=series" in caplog.text


def test_backtest_folds_of_a_ragged_panel_are_common_stretches_of_time():
    run = rnn_jax.fit(ragged(), model="ridge", horizon=3, history=14)
    kept, refitted = run.backtest(folds=3), run.backtest(folds=3, refit=True)
    pd.testing.assert_frame_equal(
        *(b.predictions.drop(columns="forecast") for b in (kept, refitted))
    )
    assert (kept.scores["last_origin"][:2].to_numpy() < kept.scores["first_origin"][1:3]).all()


def test_a_series_of_zeros_is_forecast_as_zero_under_a_logarithm():
    skewed = np.random.default_rng(0).lognormal(0, 1.5, 400)
    run = rnn_jax.fit(panel(a=skewed, none=np.zeros(400)), model="ridge", transform="log")
    assert (run.predict().query("unique_id == 'none'")["forecast"] == 0).all()


def test_a_skewed_series_does_not_raise_a_calm_ones_mean():
    skewed = np.random.default_rng(0).poisson(np.random.default_rng(1).lognormal(2, 1.5, 400))
    frame = panel(skewed=skewed, small=weekly(0, level=0.01))
    rows = rnn_jax.fit(frame, model="ridge", transform="log", horizon=7).predict()
    means = rows.groupby("unique_id")["forecast"].mean()
    assert means["small"] == pytest.approx(0.01, rel=0.1) and means["skewed"] > 1.5 * np.exp(2)
