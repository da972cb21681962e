import shlex
import shutil

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from tests.helpers import finish, hourly_frame, start

TINY = {"model.hidden": 4, "model.depth": 1, "train.epochs": 2}


def panel():
    parts = [hourly_frame(n, seed).assign(unique_id=seed) for seed, n in enumerate([400, 260, 40])]
    frame = pd.concat(parts, ignore_index=True).rename(columns={"time": "ds", "load": "y"})
    return frame.assign(y=frame["y"] * 10.0 ** frame["unique_id"])


def test_a_moved_run_forecasts_in_a_new_process(train, tmp_path):
    train("model.quantiles=[0.9,0.1]", "data.fill=fourier", "data.calendar=true")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    frame = hourly_frame()
    frame[200:371].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    options = [
        f"{key}={tmp_path / name}"
        for key, name in [("data.path", "new.csv"), ("out", "next.csv"), ("plot", "a.png")]
    ]
    finish(start("forecast", tmp_path / "moved", *options))
    got, stored = (
        pd.read_csv(tmp_path / "next.csv", parse_dates=["time"]),
        rnn_jax.load(tmp_path / "moved").predictions(),
    )
    stored, columns = stored[stored["origin"] == frame["time"][370]], ["forecast", "q0.1", "q0.9"]
    assert got["time"].tolist() == stored["time"].tolist()
    np.testing.assert_allclose(got[columns], stored[columns], rtol=1e-4)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_forecast_refuses_rather_than_guesses(train, cli, series_file, tmp_path):
    train("model=ridge")
    hourly_frame()[::2].to_csv(tmp_path / "coarse.csv", index=False)
    for option, message in [
        ("data.path=nowhere.csv", "no file"),
        (f"data.path={tmp_path / 'coarse.csv'}", "trained on steps of 1h"),
        (f"out={series_file}", "would be lost"),
        ("data.horizon=9", "no option"),
        ("trial=t9", "no trial"),
    ]:
        status, output = cli("forecast", tmp_path / "run", option)
        assert status == 2 and message in output


def test_opening_a_run_imports_nothing_that_it_names(train, cli, tmp_path, monkeypatch):
    train()
    config = tmp_path / "run/trials/t000/config.yaml"
    config.write_text(config.read_text().replace('cell: "gru"', 'cell: "planted.Cell"'))
    (tmp_path / "run/planted.py").write_text("raise SystemExit('ran')")
    monkeypatch.syspath_prepend(tmp_path / "run")
    status, output = cli("forecast", tmp_path / "run")
    assert status == 2 and "--config-dir" in output


def test_a_panel_is_forecast_in_each_series_own_units_and_times():
    frame = panel()
    model = rnn_jax.fit(frame, TINY, model="periodic", history=48, horizon=3)
    rows = model.predict().set_index("unique_id")
    for series, own in frame.groupby("unique_id"):
        assert rows.loc[series, "ds"].iloc[0] == own["ds"].max() + pd.Timedelta("1h")
        assert (
            rows.loc[series, "forecast"].between(own["y"].min() * 0.7, own["y"].max() * 1.3).all()
        )
    assert (np.diff(model.predictions()[["q0.1", "q0.5", "q0.9"]]) >= 0).all()
    alone = model.predict(frame[frame["unique_id"] == 1])
    np.testing.assert_allclose(alone["forecast"], rows.loc[1, "forecast"], rtol=1e-5)
    with pytest.raises(rnn_jax.InputError, match="not trained on series '7'"):
        model.predict(frame[:400].assign(unique_id=7))


@pytest.mark.parametrize("model", ["ridge", "gru", "periodic"])
def test_a_future_covariate_is_used_and_required(model):
    frame = hourly_frame(800, gaps=())
    frame["offer"] = np.random.default_rng(0).integers(0, 2, 800)
    frame["load"] += 100 * frame["offer"]
    settings = {**TINY, "train.epochs": 20, "train.lr": 0.03}
    run = rnn_jax.fit(
        frame, settings, model=model, target="load", future="offer", history=12, horizon=2
    )
    ahead = frame.assign(load=frame["load"][:-2], offer=[*frame["offer"][:-2], 0, 1])
    assert np.diff(run.predict(ahead)["forecast"])[0] == pytest.approx(100, abs=25)
    with pytest.raises(rnn_jax.InputError, match="future covariate 'offer'"):
        run.predict(frame)


def test_transforms_are_undone_for_several_targets():
    growth = np.exp(0.02 * np.arange(300))
    frame = pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=300), "a": growth, "b": 5 / growth}
    )
    settings = {**TINY, "train.epochs": 30}
    run = rnn_jax.fit(
        frame,
        settings,
        model="gru",
        target=["a", "b"],
        transform="log_difference",
        history=4,
        horizon=3,
    )
    rows, truth = run.predict(), np.exp(0.02 * np.arange(300, 303))
    np.testing.assert_allclose(rows["forecast"], np.c_[truth, 5 / truth].ravel(), rtol=0.01)
    assert rows["series"].tolist() == ["a", "b"] * 3


def test_backtest_folds_cover_the_test_part_and_refits_see_only_the_past():
    frame = hourly_frame()
    run = rnn_jax.fit(frame, model="ridge", history=12, horizon=3)
    kept, refitted = run.backtest(folds=3), run.backtest(folds=3, refit=True)
    assert kept.scores["mse"].iloc[-1] == pytest.approx(run.results["test_mse"][0])
    pd.testing.assert_frame_equal(
        *(b.predictions.drop(columns="forecast") for b in (kept, refitted))
    )
    same = kept.predictions["forecast"] == refitted.predictions["forecast"]
    assert (same == (kept.predictions["fold"] == 0)).all()
    assert run.backtest(stride=10).predictions["origin"].nunique() == 10

    changed = frame.assign(load=frame["load"].where(frame.index <= 370, 9.0))
    other = rnn_jax.fit(changed, model="ridge", history=12, horizon=3).backtest(folds=3, refit=True)
    early = refitted.predictions["origin"] <= frame["time"][370]
    assert (other.predictions["forecast"] == refitted.predictions["forecast"])[early].all()


def test_the_backtest_command_writes_its_scores(train, cli, tmp_path):
    train("model=naive")
    assert cli("backtest", tmp_path / "run", "folds=2", "refit=true")[0] == 0
    (scores,) = tmp_path.glob("run/backtests/*.csv")
    assert pd.read_csv(scores)["fold"].tolist() == ["0", "1", "all"]


def test_inspect_prints_a_command_that_trains(cli, series_file, tmp_path):
    status, output = cli("inspect", f"data.path={series_file}", f"plot={tmp_path / 'a.png'}")
    assert status == 0 and "20 from 2021-03-14 18:00:00" in output and "in steps: 24" in output
    command = shlex.split(next(line for line in output.splitlines() if "rnn-jax train" in line))
    assert (
        cli(*command[1:], "model=naive", "wandb.mode=disabled", f"out={tmp_path / 'run'}")[0] == 0
    )


def test_the_wide_layout_reads_a_series_from_each_row(tmp_path):
    values = hourly_frame(gaps=())["load"].astype(str).tolist()
    lines = [
        ["id", *(f"V{i}" for i in range(400))],
        ["H1", *values],
        ["H2", *values[:300], *[""] * 100],
    ]
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, lines)))
    run = rnn_jax.fit(
        path=tmp_path / "a.csv", layout="wide", model="naive", split=[-1, 8, 8], horizon=8
    )
    assert run.predictions().groupby("series")["time"].max().to_dict() == {"H1": 399, "H2": 299}


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_search_in_python_draws_what_the_command_line_draws(train, series_file, tmp_path, method):
    search = {"search": {"method": method, "trials": 3}}
    typed = f"search.method={method}", "search.trials=3"
    train("-m", *typed, "model=ridge", "data.history=int(interval(2,40))", "data.fill=pad,linear")
    space = {"history": "int(interval(2,40))", "fill": ["pad", "linear"]}
    found = rnn_jax.sweep(None, space, search, path=series_file, model="ridge", horizon=2).results
    columns = ["data.history", "data.fill", "valid_mse"]
    assert len(found) == 3
    pd.testing.assert_frame_equal(found[columns], rnn_jax.load(tmp_path / "run").results[columns])


def test_a_grid_in_python_keeps_its_values_exact():
    names = ["a, b", "it's", "${x}", "back\\", "2020", "null"]
    frame = hourly_frame()
    frame = frame.assign(**{name: frame["load"] + at for at, name in enumerate(names)})
    run = rnn_jax.sweep(frame, {"target": names, "limit": [None]}, model="naive")
    assert [run.config(trial)["data"]["target"] for trial in sorted(run.records)] == names


@pytest.mark.parametrize(
    ("grid", "settings", "message"),
    [
        ({"model": "ridge"}, {}, "must be a list"),
        ({"train.lr": "interval(0.1,1)"}, {}, "search.method"),
        ({"engine.workers": [1, 2]}, {}, "cannot be swept"),
        ({}, {"sweep": "depth"}, "belongs to the command line"),
    ],
)
def test_python_refuses_what_it_would_otherwise_ignore(grid, settings, message):
    with pytest.raises(rnn_jax.InputError, match=message):
        rnn_jax.sweep(hourly_frame(), grid, settings)
