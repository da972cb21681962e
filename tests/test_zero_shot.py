"""Forecasts with the shipped weights and no run, on series of kinds that break forecasters."""

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from tests.helpers import ROOT, hourly_frame

HORIZON, DAYS = 14, np.arange(414)
COLUMNS = ["forecast", "q0.1", "q0.5", "q0.9"]


def kinds(rng):
    noise, week = rng.normal(size=len(DAYS)), np.array([0, 1, 2, 1, 4, 9, -7])[DAYS % 7]
    return {
        "weekly": 50 + week + noise,
        "gappy": np.where(rng.random(len(DAYS)) < 0.3, np.nan, 50 + week + noise),
        "own_period": 50 + 10 * (DAYS % 19 < 6) + noise,
        "shifted": 10 + 290 * (DAYS > 300) + noise,
        "growing": 1.01**DAYS * (1 + 0.03 * noise),
        "walk": noise.cumsum(),
        "counts": rng.poisson(0.4, len(DAYS)),
    }


def long_frame(series):
    days = pd.date_range("2020-01-06", periods=len(DAYS))
    return pd.concat(
        pd.DataFrame({"unique_id": name, "ds": days[: len(y)], "y": y})
        for name, y in series.items()
    )


@pytest.fixture(scope="module")
def scored():
    rng = np.random.default_rng(0)
    whole = {f"{kind} {at}": y for at in range(30) for kind, y in kinds(rng).items()}
    past = {name: y[:-HORIZON] for name, y in whole.items()}
    past |= {"tiny": past["weekly 0"] * 1e-9, "huge": past["weekly 0"] * 1e12}
    past |= {
        "one": [5.0],
        "two": [5.0, 6],
        "three": [5.0, 7, 6],
        "flat": [3.0] * 50,
        "none": [0.0] * 50,
    }
    rows = rnn_jax.forecast(long_frame(past), HORIZON).merge(long_frame(whole), "left")
    return rows.assign(
        kind=rows["unique_id"].str.split().str[0], error=(rows["y"] - rows["q0.5"]).abs()
    )


def test_each_kind_is_forecast_well_and_covered(scored):
    errors = scored.groupby("kind")["error"].mean()
    # The noise alone gives 0.8, and repeating the last cycle 1.13.
    assert (errors[["weekly", "gappy", "own_period", "shifted"]] < 1.05).all()
    growing = scored[scored["kind"] == "growing"]
    assert (growing["error"] / growing["y"]).mean() < 0.055  # repeating the last value gives 0.075
    seen = scored.dropna()
    coverage = seen["y"].between(seen["q0.1"], seen["q0.9"]).groupby(seen["kind"]).mean()
    assert coverage.drop("counts").between(0.68, 0.95).all(), coverage
    assert (np.diff(scored[COLUMNS[1:]]) >= 0).all()
    counts = scored[scored["kind"] == "counts"]
    assert (counts[COLUMNS] >= 0).all(axis=None)
    assert counts["forecast"].mean() == pytest.approx(0.4, abs=0.08)


def test_units_and_company_do_not_matter(scored):
    by_id = scored.set_index("unique_id")[COLUMNS]
    np.testing.assert_allclose(by_id.loc["tiny"] * 1e9, by_id.loc["weekly 0"], rtol=1e-4)
    np.testing.assert_allclose(by_id.loc["huge"] / 1e12, by_id.loc["weekly 0"], rtol=1e-4)
    gappy = kinds(np.random.default_rng(0))["gappy"][:-HORIZON]
    alone = rnn_jax.forecast(long_frame({"alone": gappy}), HORIZON)
    np.testing.assert_allclose(alone[COLUMNS], by_id.loc["gappy 0"], rtol=1e-4)


def test_a_few_points_or_a_constant_are_enough(scored):
    first = scored[scored["step"] == 1].set_index("unique_id")["q0.5"]
    assert first[["one", "two", "three"]].between(4, 8).all()
    assert first["flat"] == pytest.approx(3, abs=0.01) and first["none"] == pytest.approx(
        0, abs=1e-6
    )


def test_a_named_dataset_stands_for_its_file(cli):
    named, file = (
        cli("forecast", data, "data.horizon=14")
        for data in ("data=demo", f"data.path={ROOT / 'data/seattle_temperature_2010.csv'}")
    )
    assert named == file and named[0] == 0 and "2011-01-01 13:00:00,14," in named[1]


def test_the_command_writes_a_table_and_a_plot(cli, series_file, tmp_path):
    files = [f"out={tmp_path / 'next.csv'}", f"plot={tmp_path / 'next.png'}"]
    status, output = cli(
        "forecast", f"data.path={series_file}", "model.quantiles=[0.025,0.975]", *files
    )
    assert status == 0, output
    rows = pd.read_csv(tmp_path / "next.csv")
    assert list(rows.columns[-3:]) == ["forecast", "q0.025", "q0.975"] and len(rows) == 24
    cycle = 50 + 10 * np.sin(2 * np.pi * np.arange(400, 424) / 24)
    assert np.abs(rows["forecast"] - cycle).mean() < 0.8
    assert (tmp_path / "next.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"future": "heat"}, "It needs training"),
        ({"traget": "load"}, "Did you mean 'target'"),
        ({"horizon": 0}, "at least 1"),
        ({"quantiles": [10, 90]}, "between 0 and 1"),
        ({"path": "a.csv"}, "only one of them"),
    ],
)
def test_what_would_be_ignored_is_refused(keys, cause):
    with pytest.raises(rnn_jax.InputError, match=cause):
        rnn_jax.forecast(hourly_frame(), **keys)
