import gzip
import hashlib
import http.server
import threading
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rnn_jax import InputError
from rnn_jax.config.trial import ReadConfig, Source
from rnn_jax.io import unpack
from rnn_jax.io.files import read_table
from rnn_jax.io.read import read_dataset
from rnn_jax.io.sources import fetch
from tests.helpers import hourly_frame


def rows(times, header="time,y"):
    return "\n".join([header, *(f"{time},{at}" for at, time in enumerate(times))])


def test_absent_rows_blanks_and_sentinels_are_missing(read):
    text = "t,y\n2020-01-01 00:00,1\n2020-01-01 01:00,\n2020-01-01 03:00,-200\n"
    text += "2020-01-01 04:00,n/a\n2020-01-01 05:00,0\n2020-01-01 06:00\n"
    values = read(text, missing_value=-200).values[:, 0]
    np.testing.assert_array_equal(values, [1, *[np.nan] * 4, 0, np.nan])


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    marks=st.sampled_from(
        [(",", ".", ""), (";", ",", "."), (";", ".", ""), ("\t", ",", " "), ("|", ".", ",")]
    ),
    form=st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %B %Y %H:%M", "%Y%m%d%H%M"]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    title=st.sampled_from(["", "Export of meter 7\n\n"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    missing=st.sampled_from(["", "NA", "null", "#N/A"]),
    shuffle=st.booleans(),
)
def test_any_dialect_reads_back(
    tmp_path_factory, seed, marks, form, encoding, title, newline, missing, shuffle
):
    rng, (separator, point, thousands) = np.random.default_rng(seed), marks
    times = pd.date_range("2021-03-11", periods=90, freq="h")
    values = np.where(rng.random(90) < 0.1, np.nan, rng.normal(0, 3000, 90).round(2))
    spelling = str.maketrans({",": thousands, ".": point})
    cells = [missing if np.isnan(v) else f"{v:,.2f}".translate(spelling) for v in values]
    lines = [f"{t:{form}}{separator} {cell}" for t, cell in zip(times, cells, strict=True)]
    lines = [f"Zeit{separator}Temp °C ", *(rng.permutation(lines) if shuffle else lines)]
    path = tmp_path_factory.mktemp("dialect") / "a.csv"
    path.write_text(title + "\n".join(lines) + "\n\n", encoding, newline=newline)
    dataset, _ = read_dataset(ReadConfig(path=str(path), time="zeit", target="temp °c"))
    np.testing.assert_array_equal(dataset.values[:, 0], values)
    assert dataset.times.tolist() == times.tolist()


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet", "a.xlsx"])
def test_other_containers_give_the_same_series(tmp_path, name):
    frame, path = hourly_frame(), tmp_path / name
    if name == "a.zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.csv", frame.to_csv(index=False))
    else:
        getattr(frame, {"z": "to_csv", "t": "to_parquet", "x": "to_excel"}[name[-1]])(
            path, index=False
        )
    got, expected = (
        read_dataset(ReadConfig(path=str(path)))[0],
        read_dataset(ReadConfig(), frame)[0],
    )
    assert got.checksum() == expected.checksum()


@pytest.mark.parametrize(
    ("frequency", "step"),
    [
        ("ME", "1mo"),
        ("MS", "1mo"),
        ("BME", "1mo"),
        ("QE", "1q"),
        ("YS", "1y"),
        ("W-TUE", "1w"),
        ("B", "1 trading day"),
        ("15min", "15min"),
    ],
)
def test_calendar_steps_are_found_and_continued(read, frequency, step):
    times = pd.date_range("2019-01-01", periods=40, freq=frequency)
    dataset = read(rows(times[:30]))
    assert (str(dataset.step), dataset.times.tolist()) == (step, times[:30].tolist())
    assert dataset.step.following(dataset.times, 10).tolist() == times[30:].tolist()


def test_a_market_holiday_is_no_gap_but_an_absent_month_is(read):
    days = pd.bdate_range("2020-01-01", periods=30).delete(12)
    assert read(rows(days)).values[:, 0].tolist() == list(range(29))
    months = read(rows(pd.date_range("2020-01-31", periods=12, freq="ME").delete(1)))
    assert months.times[1] == pd.Timestamp("2020-02-29") and np.isnan(months.values[1, 0])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("frequency", ["30min", "h", "2h"])
def test_local_time_loses_and_doubles_no_hour(read, frequency, order):
    times = pd.date_range("2021-03-20", "2021-11-05", freq=frequency, tz="Europe/Warsaw")
    header, *lines = rows(times.tz_localize(None)).splitlines()
    dataset = read("\n".join([header, *lines[::order]]), timezone="Europe/Warsaw")
    assert dataset.values[:, 0].tolist() == list(range(len(times)))
    assert read(rows(times)).times.tolist() == times.tolist()  # with offsets, no zone is needed


def test_time_in_several_columns_with_hours_1_to_24(read):
    lines = [f"2020,1,{day},{hour},{day * 24 + hour}" for day in (1, 2) for hour in range(1, 25)]
    dataset = read("\n".join(["year,month,day,hour,y", *lines]))
    assert (
        dataset.times.tolist() == pd.date_range("2020-01-01 01:00", periods=48, freq="h").tolist()
    )


def test_jitter_unix_times_and_no_times(read):
    seconds = 1_600_000_200 + 600 * np.arange(200)
    dataset = read(rows(seconds + np.random.default_rng(0).integers(-9, 9, 200)))
    assert dataset.times.tolist() == pd.to_datetime(seconds, unit="s", utc=True).tolist()
    np.testing.assert_array_equal(read("y\n1.5\n\n2.5\n3\n").values[:, 0], [1.5, np.nan, 2.5, 3])


def test_repeated_times_merge_if_they_agree_or_are_aggregated(read):
    text = "time,y,other\n2020-01-01,1,5\n2020-01-01,1,6\n2020-01-02,2,7\n"
    assert read(text, target="y").values[:, 0].tolist() == [1, 2]
    assert read(text, target="other", aggregate="sum").values[:, 0].tolist() == [11, 7]


def test_a_finer_covariate_never_runs_ahead_of_the_target():
    frame = pd.DataFrame(
        {"time": pd.date_range("2020-01-01", periods=9, freq="30min"), "x": range(9)}
    )
    frame["y"] = frame["x"].where(frame["x"] % 2 == 0)
    dataset, _ = read_dataset(ReadConfig(target="y", past="x", step="1h"), frame)
    assert dataset.values.tolist() == [[0, 0], [2, 1.5], [4, 3.5], [6, 5.5], [8, 7.5]]


def test_series_of_a_panel_keep_their_own_spans_and_names(read):
    dataset = read(
        "unique_id,ds,y\n007,2020-01-02,1\nb,2020-01-01,2\n007,2020-01-03,3\nb,2020-01-03,4\nb,2020-01-04,5\n"
    )
    assert (dataset.ids, dataset.lengths.tolist()) == (("007", "b"), [2, 4])


DAYS = pd.date_range("2020-01-01", periods=30).strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", {}, "is empty"),
        ("time,y\n", {}, "no rows"),
        (rows(DAYS), {"target": "yy"}, "no column 'yy'. Did you mean 'y'"),
        ("time,a,b\n2020-01-01,1,2\n2020-01-02,2,3\n", {}, "Set data.target.*a, b"),
        (rows(DAYS) + "\n2020-01-31,oops", {}, "line 32, column 'y': 'oops' is not a number"),
        (rows(DAYS) + "\n2020-01-31,inf", {}, "line 32.*infinite"),
        (rows(DAYS) + "\n2020-01-31,1,5", {}, "line 32: 3 cells"),
        (rows([*DAYS[:9], "oops", *DAYS[9:]]), {}, "line 11.*not a date"),
        (rows([*DAYS, "2202-01-31"]), {}, "line 32.*from the other rows"),
        (rows([*DAYS, DAYS[0]]), {}, "lines 2 and 32.*repeated"),
        (rows(DAYS) + "\n2020-01-31,-9999\n2020-02-01,-9999", {}, "data.missing_value=-9999"),
        (rows(["01/02/2020 10:00", "01/02/2020 11:00"]), {}, "data.date_order"),
        ("time;y\n2020-01-01;1.234\n2020-01-02;2.345\n", {}, "data.decimal"),
        ("id,t,y\nab,1,1\nAb,2,2\nab,3,3\n", {"id": "id"}, "look like one"),
        (rows(DAYS), {"timezone": "Mars/Base"}, "data.timezone"),
        (rows(DAYS), {"step": "1ms"}, "mostly empty"),
    ],
)
def test_a_doubtful_file_gets_a_message(read, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, **keys)


def test_spreadsheet_day_numbers_are_dates(read):
    assert read(rows(range(43831, 43861), "Date,y")).times.strftime("%Y-%m-%d").tolist() == DAYS


def test_real_zeros_and_outliers_pass(read):
    values = [0, 0, 0, 501, 502, 503, 90_000, 90_000]
    text = "\n".join(["time,y", *(f"{d},{v}" for d, v in zip(DAYS, values, strict=False))])
    assert read(text).values[:, 0].tolist() == values


def test_an_oversized_archive_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_BYTES", 10_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1\n" * 10_000))
    with pytest.raises(InputError, match="when unpacked"):
        read_table(tmp_path / "a.csv.gz")


def test_named_data_is_found_locally_or_downloaded_once_and_checked(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_bytes(b"y\n1\n")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.csv"
        source = Source(file="a.csv", url=url, sha256=hashlib.sha256(b"y\n1\n").hexdigest())
        downloaded = fetch(source)
        with pytest.raises(InputError, match="checksum is wrong"):
            fetch(Source(file="a.csv", url=url, sha256="0" * 64))
        server.shutdown()
    assert fetch(source) == downloaded and downloaded.read_bytes() == b"y\n1\n"
    with pytest.raises(InputError, match=r"Ask its makers.*RNN_JAX_DATA"):
        fetch(Source(file="a.csv", hint="Ask its makers."))
    monkeypatch.setenv("RNN_JAX_DATA", str(tmp_path))
    assert fetch(source) == tmp_path / "a.csv"


def test_too_many_rows_are_refused_in_plain_and_packed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_ROWS", 399)
    for name in ("a.csv", "a.csv.gz", "a.csv.zip"):
        hourly_frame(399).to_csv(tmp_path / name, index=False)
        assert len(read_dataset(ReadConfig(path=str(tmp_path / name)))[0].times) == 399
        hourly_frame(400).to_csv(tmp_path / name, index=False)
        with pytest.raises(InputError, match="more than 399 rows"):
            read_dataset(ReadConfig(path=str(tmp_path / name)))


def test_a_number_in_brackets_is_negative(read):
    values = read('t,y\n1,(23)\n2,"(1,200.50)"\n3,4.5').values[:, 0]
    assert values.tolist() == [-23, -1200.5, 4.5]
