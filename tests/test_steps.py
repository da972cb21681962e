"""What absent rows mean: zeros in a log, gaps for a meter, nothing while a market is closed."""

import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax.config.trial import ReadConfig
from rnn_jax.io.read import read_dataset


def dataset_of(times, y=1.0, **keys):
    return read_dataset(ReadConfig(**keys), pd.DataFrame({"time": times, "y": y}))[0]


def order_log(days=364, orders=500):
    rng = np.random.default_rng(0)
    seconds = rng.integers(0, days, orders) * 86400 + rng.integers(8 * 3600, 18 * 3600, orders)
    times = pd.Timestamp("2023-01-02") + pd.to_timedelta(seconds, unit="s")
    return pd.DataFrame({"time": times, "item": rng.choice(["a", "b"], orders), "y": 4.0})


@pytest.mark.parametrize("stamps", ["times", "dates", "dates without a step", "every fourth day"])
def test_days_without_orders_sum_to_zero(stamps):
    log = order_log()
    if stamps != "times":
        log["time"] = log["time"].dt.floor("4D" if "fourth" in stamps else "D")
    if "fourth" in stamps:
        log = log.drop_duplicates(["time", "item"])
    keys = {"id": "item", "aggregate": "sum", "step": None if "without" in stamps else "1d"}
    dataset, config = read_dataset(ReadConfig(**keys), log)
    expected = log.groupby(["item", log["time"].dt.floor("D")])["y"].sum()
    index = pd.MultiIndex.from_arrays([np.array(dataset.ids)[dataset.series], dataset.times])
    np.testing.assert_array_equal(dataset.values[:, 0], expected.reindex(index, fill_value=0))
    assert dataset.values.sum() == log["y"].sum() and config.empty_bins == "zero"
    assert dataset.times[dataset.bounds[1:] - 1].nunique() == 1  # an item that sells no more
    run = rnn_jax.fit(log, model="ridge", horizon=28, **keys)
    assert run.predict()["forecast"].mean() == pytest.approx(log["y"].sum() / 728, rel=0.3)


def test_a_meters_absent_rows_stay_missing():
    hours = pd.date_range("2024-01-01", periods=240, freq="h").delete([*range(48, 84), 100])
    sums = dataset_of(hours, step="1d", aggregate="sum").values[:, 0]
    np.testing.assert_allclose(sums, [24, 24, np.nan, np.nan, *[24] * 6])
    told = dataset_of(hours, step="1d", aggregate="sum", empty_bins="zero").values[:, 0]
    assert told[:5].tolist() == [24, 24, 0, 12, 23]
    days = pd.date_range("2024-01-01", periods=100).delete(slice(20, 50))
    assert np.isnan(dataset_of(days, step="1d", aggregate="sum").values).sum() == 30


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
@pytest.mark.parametrize("frequency", ["D", "B", "h", "log"])
def test_an_unfinished_first_or_last_bin_is_dropped(frequency, aggregate):
    def months(start, end):
        times = pd.date_range(start, end, freq=frequency.replace("log", "h"), inclusive="left")
        if frequency == "log":
            times = times[np.random.default_rng(0).random(len(times)) < 0.2]
        dataset = dataset_of(times, step="1mo", aggregate=aggregate)
        assert not np.isnan(dataset.values).any()
        return dataset.times[[0, -1]].strftime("%Y-%m").tolist()

    assert months("2018-01-20", "2023-01-05") == ["2018-02", "2022-12"]
    assert months("2018-09-01", "2023-05-01") == ["2018-09", "2023-04"]


def test_days_follow_the_wall_clock_that_the_file_states(read):
    hours = pd.date_range(
        "2024-03-01", "2024-04-10", freq="h", tz="Europe/Warsaw", inclusive="left"
    )
    lines = "\n".join(["time,kwh", *(f"{t.isoformat()},1" for t in hours)])
    dataset = read(lines, step="1d", aggregate="sum")
    assert dataset.times.tolist() == pd.date_range("2024-03-01", periods=40).tolist()
    assert dataset.values[:, 0].tolist() == [24] * 30 + [23] + [24] * 9


def test_a_long_hole_in_trading_days_is_missing_and_a_holiday_is_not():
    days = pd.bdate_range("2022-01-03", periods=600)
    dataset = dataset_of(days.delete([10, 11, *range(200, 330)]))
    assert dataset.times.tolist() == days.delete([10, 11]).tolist()
    assert dataset.times[np.isnan(dataset.values[:, 0])].tolist() == days[200:330].tolist()


def test_one_saturday_is_a_trading_day_but_open_saturdays_are_not():
    days = pd.bdate_range("2022-01-03", periods=300).append(pd.DatetimeIndex(["2023-02-25"]))
    dataset = dataset_of(days)
    assert (str(dataset.step), dataset.times.tolist()) == ("1 trading day", days.tolist())
    assert dataset.step.following(days, 1)[0].day_name() == "Monday"
    assert str(dataset_of(pd.date_range("2022-01-03", periods=300)).step) == "1d"


def bars(days, start="09:30", end="15:45", frequency="15min"):
    times = pd.date_range(days[0], days[-1] + pd.Timedelta("1D"), freq=frequency)
    times = times[times.normalize().isin(days)]
    return times[times.indexer_between_time(start, end)]


@pytest.mark.parametrize("count", [4, 10, 60])
def test_sessions_are_to_hours_what_trading_days_are_to_days(count):
    days = pd.bdate_range("2024-03-05", periods=count + 2)
    times = bars(days[:count].delete(2))
    dataset = dataset_of(times.delete(30))
    assert (str(dataset.step), dataset.times.tolist()) == ("15min within sessions", times.tolist())
    assert np.flatnonzero(np.isnan(dataset.values)).tolist() == [30]
    assert dataset.step.following(times, 52).tolist() == bars(days[count:]).tolist()
    assert list(dataset.step.cycles)[:2] == [26, 130]


def test_sessions_keep_their_wall_clock_and_can_be_resampled(read):
    times = bars(pd.bdate_range("2024-02-12", periods=40))
    lines = "\n".join(["t,y", *(f"{t},1" for t in times.tz_localize("America/New_York"))])
    assert read(lines).times.tolist() == times.tolist()
    for step, name, steps in [("30min", "30min within sessions", 520), ("1d", "1 trading day", 40)]:
        for aggregate in ("last", "sum"):
            dataset = read(lines, step=step, aggregate=aggregate)
            assert (str(dataset.step), np.isfinite(dataset.values).sum()) == (name, steps)
            assert len(dataset.times) == steps


def test_a_week_that_never_closes_at_night_skips_only_its_weekend():
    hours = pd.date_range("2024-01-01", periods=168 * 8, freq="h")
    hours = hours[(hours + pd.Timedelta("2h")).day_of_week < 5]
    assert dataset_of(hours).times.tolist() == hours.tolist()


@pytest.mark.parametrize("kept", [0.3, 0.6, 0.85])
@pytest.mark.parametrize("days", [4, 14, 22, 100])
def test_rows_that_are_absent_at_random_are_no_sessions(kept, days):
    hours = pd.date_range("2024-01-01", periods=24 * days, freq="h")
    for seed in range(10):
        some = hours[np.random.default_rng(seed).random(len(hours)) < kept]
        assert dataset_of(some, step="1h").step.kind == "fixed"


def test_a_model_of_sessions_forecasts_from_a_short_file(tmp_path):
    times = bars(pd.bdate_range("2024-03-04", periods=30))
    y = np.tile(np.arange(26.0), 30) + np.random.default_rng(0).normal(0, 0.3, 780)
    frame = pd.DataFrame({"time": times, "y": y})
    run = rnn_jax.fit(frame, {"model.hidden": 4, "train.epochs": 5}, model="periodic", horizon=3)
    assert run.config()["data"]["period"] == 26
    rows = run.predict(frame[-26:])
    assert rows["time"][0] == pd.Timestamp("2024-04-15 09:30")
    np.testing.assert_allclose(rows["forecast"], [0, 1, 2], atol=1.5)


@pytest.mark.parametrize("frequency", ["7D", "3MS"])
def test_the_series_of_a_panel_may_fall_on_other_days(frequency):
    starts = {"a": "2020-01-01", "b": "2020-02-01", "c": "2020-03-01"}
    own = {name: pd.date_range(start, periods=61, freq=frequency) for name, start in starts.items()}
    frame = pd.concat(
        pd.DataFrame({"unique_id": name, "ds": times[:60], "y": np.arange(60) % 4})
        for name, times in own.items()
    )
    run = rnn_jax.fit(frame, model="ridge", horizon=1)
    assert run.predict()["ds"].tolist() == [times[60] for times in own.values()]
    kept, refitted = run.backtest(folds=2), run.backtest(folds=2, refit=True)
    assert kept.predictions["origin"].tolist() == refitted.predictions["origin"].tolist()


def test_sessions_in_utc_need_the_markets_zone(read):
    times = bars(pd.bdate_range("2024-02-12", periods=40))
    in_utc = times.tz_localize("America/New_York").tz_convert("UTC")
    lines = "\n".join(["t,y", *(f"{t},1" for t in in_utc)])
    with pytest.raises(rnn_jax.InputError, match=r"move by an hour.*data\.timezone"):
        read(lines)
    assert read(lines, timezone="America/New_York").times.tolist() == times.tolist()


def test_a_column_that_is_read_less_often_lacks_nothing():
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=96, freq="h"), "y": 1.0})
    frame["rain"] = np.where(frame.index % 6 == 0, 2.0, np.nan)
    config = ReadConfig(target="y", future="rain", step="1d", aggregate="sum")
    assert read_dataset(config, frame)[0].values.tolist() == [[24, 8]] * 4


def test_a_log_keeps_its_sums_when_its_empty_bins_are_to_be_missing():
    log = order_log().assign(time=lambda f: f["time"].dt.floor("D"))
    config = ReadConfig(target="y", step="1w", aggregate="sum", empty_bins="missing")
    assert read_dataset(config, log)[0].values.sum() == log["y"].sum()
