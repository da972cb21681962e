"""The shapes of real exports: headers, footers, spellings of times and numbers, wide tables."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rnn_jax
from rnn_jax import InputError
from rnn_jax.config.trial import ReadConfig
from rnn_jax.io.read import read_dataset
from rnn_jax.io.text import as_utf8

VALUES = (50 + 10 * np.sin(np.arange(600) / 2) + np.arange(600) % 3).round(2)
HOURS = pd.date_range("2024-02-01", periods=600, freq="h")
DAYS = pd.date_range("2022-01-01", periods=600)
WEEKS = pd.date_range("2015-01-05", periods=600, freq="7D")
MONTHS = pd.date_range("1960-01-01", periods=600, freq="MS")
HOUR = pd.Timedelta("1h")


def text(head, times, row, foot=""):
    return "\n".join([head, *map(row, times, VALUES), foot])


def check(dataset, times):
    assert dataset.times.tolist() == times.tolist()
    np.testing.assert_allclose(dataset.values[:, 0], VALUES)


TIMES = {
    "compact weeks": ("week,y", WEEKS, lambda t, v: f"{t:%G%V},{v}"),
    "compact weeks without the name": ("t,y", WEEKS, lambda t, v: f"{t:%G%V},{v}"),
    "compact months": ("t,y", MONTHS, lambda t, v: f"{t:%Y%m},{v}"),
    "ISO weeks": ("when,y", WEEKS, lambda t, v: f"{t:%G-W%V},{v}"),
    "ISO week days": ("when,y", DAYS, lambda t, v: f"{t:%G-W%V-%u},{v}"),
    "year and week": ("YEAR,WEEK,y", WEEKS, lambda t, v: f"{t:%G},{int(f'{t:%V}')},{v}"),
    "year and day": ("YEAR,DOY,y", DAYS, lambda t, v: f"{t.year},{t.day_of_year},{v}"),
    "compact days": ("date,y", DAYS, lambda t, v: f"{t:%Y%j},{v}"),
    "two-digit years": ("month,y", MONTHS, lambda t, v: f"{t:%b-%y},{v}"),
    "two-digit years in dates": ("d,y", MONTHS, lambda t, v: f"{t:%d-%b-%y},{v}"),
    "year and month's name": ("Year,Month,y", MONTHS, lambda t, v: f"{t:%Y,%B},{v}"),
    "short parts": (
        "YEAR,MO,DY,HR,y",
        HOURS,
        lambda t, v: f"{t.year},{t.month},{t.day},{t.hour},{v}",
    ),
    "a buoy's parts": ("#YY,MM,DD,hh,mm,y", HOURS, lambda t, v: f"{t:%Y,%m,%d,%H,%M},{v}"),
    "intervals": (
        '"Period (UTC)","y"',
        HOURS,
        lambda t, v: f'"{t:%d.%m.%Y %H:%M} - {t + HOUR:%d.%m.%Y %H:%M}","{v}"',
    ),
    "intervals with a zone": (
        "MTU,y",
        HOURS,
        lambda t, v: f"{t:%d/%m/%Y %H:%M:%S} (CET) - {t + HOUR:%d/%m/%Y %H:%M:%S} (CET),{v}",
    ),
    "intervals with to": ("p,y", HOURS, lambda t, v: f"{t}\xa0to\xa0{t + HOUR},{v}"),
    "ISO intervals": (
        "p,y",
        HOURS,
        lambda t, v: f"{t:%Y-%m-%dT%H:%M}/{t + HOUR:%Y-%m-%dT%H:%M},{v}",
    ),
    "intervals of days": ("p,y", WEEKS, lambda t, v: f"{t:%F} - {t + 144 * HOUR:%F},{v}"),
    "hour ranges": ("date,hour,y", HOURS, lambda t, v: f"{t:%F},{t:%H}:00-{t.hour + 1:02}:00,{v}"),
    "bare hour ranges": (
        "date,Hours,y",
        HOURS,
        lambda t, v: f"{t:%F},{t:%H}\xa0-\xa0{t + HOUR:%H},{v}",
    ),
    "ranges after a date": ("t,y", HOURS, lambda t, v: f"{t:%F %H:%M}-{t + HOUR:%H:%M},{v}"),
    "hours as 1800": ("date,hour,y", HOURS, lambda t, v: f"{t:%F},{100 * t.hour},{v}"),
}


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("order", [1, -1])
def test_times_as_they_are_written(read, name, order):
    head, *lines = text(*TIMES[name]).splitlines()
    check(read("\n".join([head, *lines[::order]])), TIMES[name][1])


def test_an_offset_is_still_an_offset(read):
    dataset = read(text("t,y", HOURS, lambda t, v: f"{t:%F %H:%M}-05:00,{v}"))
    check(dataset, HOURS.tz_localize("Etc/GMT+5"))


def test_epidemiological_weeks_start_on_sunday(read):
    sundays = pd.date_range("2010-01-03", periods=600, freq="7D")  # 2014 has 53 of them, 2015 not
    wednesdays = sundays + 72 * HOUR
    lines = text("YEAR,WEEK,y", wednesdays, lambda t, v: f"{t.year},{(t.day_of_year + 6) // 7},{v}")
    check(read(lines), sundays)


def test_stamps_at_the_end_of_the_hour_cross_both_clock_changes(read):
    starts = pd.date_range("2023-03-01", "2023-11-20", freq="h", tz="America/New_York")
    lines = "\n".join(
        ["t,y", *(f"{t.tz_localize(None) + HOUR},{at}" for at, t in enumerate(starts))]
    )
    dataset = read(lines, timezone="America/New_York")
    assert dataset.times.tolist() == (starts + HOUR).tolist()
    assert dataset.values[:, 0].tolist() == list(range(len(starts)))
    with pytest.raises(InputError, match=r"clock change: set data\.timezone"):
        read(lines)


def plain(t, v):
    return f"{t:%F},{v},{2 * v}"


SHAPES = {
    "three header rows": text("Price,Close,Volume\nTicker,Z,Z\nDate,,", DAYS, plain),
    "a row of units": text("date,Close,rain\n,°C,mm", DAYS, plain),
    "units in brackets": text("sep=,\n,Close,feed\n,a,a\nDD.MM.YYYY,[Wh],[Wh]", DAYS, plain),
    "a logger's rows": text('TOA5,site,7,a,b\nTIMESTAMP,Close,T\nTS,V,C\n"","",Avg', DAYS, plain),
    "a block above": text("lat,lon,zone\n10.5,20.5,GMT\n\ntime,Close,rain", DAYS, plain),
    "facts above": text(
        "Station,Oslo,\nSince,2020-01-01,\n2024 report,,\ndate,Close,b", DAYS, plain
    ),
    "a block above counted rows": text(
        "lat,lon,height,zone\n10.5,20.5,3,1\n\nyear,doy,Close,b",
        DAYS,
        lambda t, v: f"{t:%Y,%j},{v},1",
    ),
    "prose with commas above": text(
        "# one, two, three, four\n" * 70 + "date;Close;b", DAYS, lambda t, v: f"{t:%F};{v};1"
    ),
    "decimal commas": text("date;Close", DAYS, lambda t, v: f"{t:%F};{v}".replace(".", ",")),
    "a total after an id": text("id,date,Close", DAYS, lambda t, v: f"a,{t:%F},{v}", "Total,,99"),
    "a rule below": text("=====\nReport\n=====\ndate,Close,b", DAYS, plain, "====="),
    "a total and a source": text(
        "date,Close,b", DAYS, plain, "Total,9,9\n\nSource: a, b, c, d 2024"
    ),
    "a footer after an id": text("id,date,Close", DAYS, lambda t, v: f"a,{t:%F},{v}", "Source: us"),
    "the header again": text(
        "date,Close,b",
        DAYS,
        lambda t, v: ("Data for a month\ndate,Close,b\n" if t.day == 9 else "") + plain(t, v),
    ),
    "a repeated name": text("date,Close,Close", DAYS, plain),
    "aligned with spaces": text(
        "A station\nGrid 1E, 2N, 3m\nMissing days are marked, once.\n  yyyy  mm  dd  Close  rain\n"
        "                degC    mm",
        DAYS,
        lambda t, v: (
            f"  {t.year} {t.month:3} {t.day:3} {v:6}{'*' * (t.day == 3)}   1.5"
            + "  Provisional" * (t.year > 2022)
        ),
        "Site closed",
    ),
    "spaces and a time of day": text("date Close b", DAYS, lambda t, v: f"{t} {v} 1"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_what_stands_above_and_below_the_data(read, name):
    check(read(SHAPES[name], target="Close"), DAYS)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("three header rows", "Choose from: Close, Volume"),
        ("units in brackets", "Choose from: Close, feed"),
        ("a logger's rows", "Choose from: Close, T"),
        ("a block above", "Choose from: Close, rain"),
        ("aligned with spaces", "Choose from: Close, rain"),
        ("a repeated name", "Choose from: Close, Close.1. The name 'Close' is repeated"),
    ],
)
def test_the_question_for_the_target_lists_the_real_names(read, name, message):
    with pytest.raises(InputError, match=message):
        read(SHAPES[name])


def test_a_second_header_row_tells_repeated_names_apart(read):
    lines = text("Price,Close,Close\nTicker,AAA,BBB\nDate,,", DAYS, plain)
    check(read(lines, target="Close AAA", time="Date"), DAYS)
    with pytest.raises(InputError, match="Choose from: Close AAA, Close BBB"):
        read(lines, target="Close")


def test_the_two_ways_out(read):
    odd = text("x\n7,8\nnotes,below", HOURS, lambda t, v: f"day {t:%j of %Y at %Hh},{v}")
    with pytest.raises(InputError, match=r"data\.header_row"):
        read(odd)
    with pytest.raises(InputError, match=r"data\.time_format"):
        read(odd, header_row=3)
    keys = {"header_row": 3, "time_format": "day %j of %Y at %Hh"}
    check(read(odd, **keys), HOURS)
    with pytest.raises(InputError, match=r"line 4.*does not fit data\.time_format='%Y'"):
        read(odd, **keys | {"time_format": "%Y"})
    assert read("2020,1.5\n2021,2.5\n2022,4", header_row=0, time="column1").values[0, 0] == 1.5


@pytest.mark.parametrize(
    "spell",
    [
        "${}".format,
        " $ {} ".format,
        "{} €".format,
        "{}%".format,
        "R${}".format,
        '"£{:,.2f}"'.format,
    ],
)
def test_currency_and_percent_signs(read, spell):
    lines = text("date,Last,Volume", DAYS, lambda t, v: f"{t:%F},{spell(v)},{t.day}")
    check(read(lines, target="Last"), DAYS)
    with pytest.raises(InputError, match="Choose from: Last, Volume"):
        read(lines)


def test_signs_of_amounts(read):
    values = read('t,y\n1,-$5\n2,$-6\n3,"($1,200.50)"\n4,$ -\n5,$7').values[:, 0]
    np.testing.assert_array_equal(values, [-5, -6, -1200.5, np.nan, 7])


def test_text_in_missing_value_and_bounds(read, cli, tmp_path):
    lines = "t,y\n1,<1\n2,***\n3,4\n4,X\n5,-1\n6,6"
    np.testing.assert_array_equal(read(lines, missing_value="x").values[:3, 0], [0.5, np.nan, 4])
    with pytest.raises(InputError, match=r"'X' is not a number.*data\.missing_value"):
        read(lines)
    status, output = cli("inspect", tmp_path / "a.csv", "data.missing_value=[<1,X,-1]")
    assert status == 0 and "4 missing" in output


@pytest.mark.parametrize(
    ("lines", "keys", "message", "wrong_advice"),
    [
        (text("t,y", DAYS, lambda t, v: f"{t:%F},{v}", "2023-08-24,-999"), {}, "line 602", "zone"),
        (text("t,a,b", DAYS, lambda t, v: f"{t:%F},{v} kWh,1"), {}, "Choose from: a, b", "wide"),
        ("t,y\n1,$4\n2,€5", {}, "other rows are in", "missing"),
        ("Month,y\n1-01,4\n1-02,5\n2-01,4", {}, "data.time=none", "other rows"),
        ("t y z\n1 2 3\n2 4\n3 5 6", {"target": "y"}, "line 3.*aligned with spaces", "quotes"),
        (text(*TIMES["short parts"]), {"time": "YEAR"}, r"\[YEAR,MO,DY,HR\]", "aggregate"),
        (
            "t,y\n2020-01-01 02:00,1\n2020-01-01 02:00,2\n2020-01-01 05:00,2",
            {"timezone": "UTC"},
            "repeated",
            "timezone",
        ),
        (
            text("d,store,item,y", range(600), lambda n, v: f"{n // 4},{n % 2},{n // 2 % 2},{v}"),
            {"time": "d", "id": "store"},
            r"data\.id=\[store,item\]",
            "aggregate",
        ),
        (
            "region,2001,2002,2003,2004,2005,2006\na,1,2,3,5,4,2\nb,2,3,4,5,1,1",
            {},
            "layout=wide",
            "time=",
        ),
    ],
)
def test_a_message_names_the_real_cause(read, lines, keys, message, wrong_advice):
    with pytest.raises(InputError, match=message) as caught:
        read(lines, **keys)
    assert wrong_advice not in str(caught.value)


def test_rows_of_data_are_never_taken_for_the_header(read):
    lines = text("code,a,b", range(600), lambda n, v: f"{'1-01' if n > 50 else 'QRS'},{v},1")
    check(read(lines, time="none", target="a"), pd.RangeIndex(600))
    dataset = read(text("t,a,b\nlatitude,1,2", DAYS, plain), target="a")
    assert "not for data: line 2" in dataset.notes[1]


def test_columns_may_be_named_by_numbers(read):
    dataset = read(text("date,101,102", DAYS, plain), target="*")
    check(dataset, DAYS)
    assert dataset.targets == ("101", "102")


def test_a_lone_outlier_is_no_sentinel(read):
    assert read(text("t,y", DAYS, lambda t, v: f"{t:%F},{v}", "2023-08-24,99")).values[-1, 0] == 99


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(st.characters(categories=["L", "P", "S", "N"]), max_size=8), min_size=1))
def test_valid_utf8_is_never_read_as_anything_else(names):
    content = ("store,y\n" + "".join(f"{name},1\n" for name in names)).encode()
    assert as_utf8("a.csv", content) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1250"])
def test_names_keep_their_letters_even_late_in_a_file(read, encoding):
    stores = ["Plain"] * 20_000 + ["Łódź", "Kraków", "Gdańsk"] * 30
    lines = "\n".join(["store,t,y", *(f"{name},{at},{at % 7}" for at, name in enumerate(stores))])
    assert read(lines, encoding, id="store").ids == ("Gdańsk", "Kraków", "Plain", "Łódź")


@pytest.mark.parametrize("form", ["zip", "gzip", "parquet", "excel"])
def test_a_file_is_known_by_its_content(tmp_path, form):
    frame, path = pd.DataFrame({"t": DAYS, "y": VALUES}), tmp_path / "a.csv"
    if form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("inner.dat", frame.to_csv(index=False))
    elif form == "gzip":
        path.write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    else:
        with path.open("wb") as file:
            getattr(frame, f"to_{form}")(file, index=False)
    check(read_dataset(ReadConfig(path=str(path)))[0], DAYS)


def test_monash_files(read):
    head = "# a note, with a comma\n@relation toy\n@attribute series_name string\n"
    dated = (
        head + "@attribute state string\n@attribute start_timestamp date\n@frequency {}\n@data\n"
    )
    body = "T1:NSW:2010-01-31 00-00-00:1,2,?,4\nT2:VIC:2011-03-31 00-00-00:5,6\n"
    dataset = read(dated.format("monthly") + body, past="state")
    assert dataset.times[1] == pd.Timestamp("2010-02-28") and dataset.ids == ("T1", "T2")
    np.testing.assert_array_equal(dataset.values[:, 0], [1, 2, np.nan, 4, 5, 6])
    assert str(read(dated.format("10_minutes") + body).step) == "10min"
    assert read(head + "@data\nT1:1,2,3\nT2:4,5\n").lengths.tolist() == [3, 2]


def across(labels, values=VALUES):
    return ",".join(map(str, labels)), ",".join(map(str, values[: len(labels)]))


@pytest.mark.parametrize(
    ("times", "form"),
    [
        (pd.date_range("1970", periods=50, freq="YS"), "%Y"),
        (pd.date_range("1970", periods=50, freq="YS"), "%Y [YR%Y]"),
        (DAYS[:50], "%m/%d/%y"),
        (MONTHS[:50], "%Y-%m"),
        (MONTHS[:50], "%b %Y"),
        (WEEKS[:50], "%G-W%V"),
    ],
)
@pytest.mark.parametrize("title", ["", '"Source","A bank",\n\n"Updated","2024-06-28",\n\n'])
def test_dates_across_with_other_columns_in_front(read, times, form, title):
    head, cells = across(times.strftime(form))
    rows = [f"Empty,E,0.5{',' * 50}", f"B,x,1.5,{cells}", f"A,x,2.5,,{cells.partition(',')[2]}"]
    lines = title + ",\n".join([f"land,code,lat,{head}", *rows, ""])
    dataset = read(lines, layout="wide", past="lat")
    assert dataset.ids == ("B", "A") and "without any value: Empty" in " ".join(dataset.notes)
    assert dataset.times.tolist() == [*times, *times[1:]]
    np.testing.assert_array_equal(dataset.values[:50], np.c_[VALUES[:50], [1.5] * 50])


def test_the_last_series_of_a_wide_table_may_start_late(read):
    dataset = read(
        "land,2001,2002,2003,2004\nA,1,2,3,4\nB,5,6,7,8\nC,,,9,8\nSource: us", layout="wide"
    )
    assert dataset.lengths.tolist() == [4, 4, 2]


def test_totals_between_the_dates_of_a_wide_table_are_no_steps(read):
    lines = "shop,Nov 2020,Dec 2020,Total,Jan 2021,Feb 2021,Mar 2021\na,1,2,3,4,5,7\nb,2,2,4,4,5,6"
    assert read(lines, layout="wide").values[:5, 0].tolist() == [1, 2, 4, 5, 7]


def test_a_header_that_states_the_order_of_day_and_month_settles_it(read):
    dataset = read("dd/MM/yyyy,y\n01/05/2016,1\n02/05/2016,2\n03/05/2016,4")
    assert dataset.times[1] == pd.Timestamp("2016-05-02")


def test_rows_with_one_id_are_told_apart_or_refused(read):
    head, cells = across(DAYS[:30].strftime("%m/%d/%y"))
    lines = f"province,land,lat,{head}\n,A,1,{cells}\nnorth,A,2,{cells}\n,B,3,{cells}"
    assert read(lines, layout="wide").ids == ("A", "north/A", "B")
    with pytest.raises(InputError, match=r"lines 2 and 3.*id 'A'.*data\.id=\[land,province\]"):
        read(lines, layout="wide", id="land")
    with pytest.raises(InputError, match=r"id 'A'\. Give each an id of its own"):
        read(lines.replace("north", ""), layout="wide")


def test_a_year_in_each_row(read):
    head = "Means\nYear,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec,J-D,DJF"
    years = [
        f"{1960 + at},{across(range(12), row)[1]},9,9"
        for at, row in enumerate(VALUES.reshape(-1, 12))
    ]
    check(read("\n".join([head, *years, "2010" + ",***" * 14]), layout="wide"), MONTHS)


@pytest.mark.parametrize(
    "labels",
    [[f"h{n}" for n in range(1, 25)], list(range(1, 25)), [f"{n}:00" for n in range(24)]],
)
@pytest.mark.parametrize(("front", "form"), [("date", "%F"), ("zone,year,month,day", "7,%Y,%m,%d")])
def test_a_day_in_each_row(read, labels, front, form):
    days = [
        f"{t:{form}},{across(labels, row)[1]}"
        for t, row in zip(HOURS[::24], VALUES.reshape(-1, 24), strict=True)
    ]
    check(read("\n".join([f"{front},{across(labels)[0]}", *days]), layout="wide"), HOURS)


def test_columns_may_run_backwards(read):
    table = pd.Series(VALUES, [MONTHS.year, MONTHS.month]).unstack().rename_axis("Year")
    named = table.set_axis(MONTHS[:12].strftime("%b"), axis=1)
    for own in (table, named):
        check(read(own.reset_index().iloc[:, ::-1].to_csv(index=False), layout="wide"), MONTHS)


def test_a_month_in_each_row(read):
    table = pd.Series(VALUES, [DAYS.year, DAYS.month, DAYS.day]).unstack()
    check(read(table.rename_axis(["year", "month"]).to_csv(), layout="wide"), DAYS)


def test_a_wide_frame_is_resampled_trained_on_and_forecast():
    frame = pd.DataFrame([VALUES, 2 * VALUES], pd.Index(["a", "b"], name="shop"), DAYS)
    run = rnn_jax.fit(frame, layout="wide", step="1w", model="ridge", horizon=2, target="units")
    rows = run.predict()
    assert rows["series"].tolist() == ["a", "a", "b", "b"] and rows["time"][0] == pd.Timestamp(
        "2023-08-21"
    )
    assert rows["forecast"][2] == pytest.approx(2 * rows["forecast"][0])
