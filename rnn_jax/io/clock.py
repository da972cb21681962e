"""Times of day, offsets and time zones."""

import zoneinfo
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rnn_jax.errors import InputError
from rnn_jax.io.dates import Stamps
from rnn_jax.io.table import Table

_CLOCK = (
    r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[AaPp]\.?[Mm]\.?)? ?(?P<zone>Z|UTC|GMT)? ?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
_RANGE = (
    r"^(?P<start>(?P<from>\d\d?)(?:[:.](?P<past>\d\d))?(?::00)?(?: ?[AaPp][Mm])?)"
    r"[ \x{a0}]*(?:-|–|to)[ \x{a0}]*"
    r"(?P<to>\d\d?)(?:[:.]?(?P<until>\d\d))?(?::\d\d)?(?: ?[AaPp][Mm])?$"
)


def extract(column: pd.Series, pattern: str) -> pd.DataFrame:
    """Like `str.extract`, in Arrow's much faster engine. Groups that match nothing are ''."""
    groups = pa.Table.from_struct_array(pc.extract_regex(pa.array(column), pattern))
    return groups.to_pandas().set_axis(column.index)


def looks_like_clock(column: pd.Series) -> bool:
    cells = column.dropna().head(50).astype("str")
    pattern = r"\d\d?(:\d\d|\.\d\d\.\d\d$|\s*[-–]\s*\d\d?$)"
    return len(cells) > 0 and bool(cells.str.replace("\xa0", " ").str.match(pattern).all())


def add_clock(table: Table, stamps: Stamps, column: pd.Series) -> Stamps:
    """Dates plus times of day. A range such as 00:00-01:00 stands for its start."""
    codes, distinct = pd.factorize(column)
    parts = extract(_starts_of_ranges(pd.Series(distinct)), f"^{_CLOCK}$")
    hour, minute, second = (_number(parts[key]) for key in ("hour", "minute", "second"))
    bad = ~((hour <= 24) & (minute < 60) & (second <= 60))
    if bad.any():
        raise table.fault(
            column,
            bad.to_numpy()[codes],
            "is not a time of day. Write it like 18:30, or give its format in data.time_format.",
        )
    half = parts["half"].str.lower().str[:1]
    hour = hour.where(~half.isin(["a", "p"]), hour % 12 + 12 * (half == "p"))
    micros = ((hour * 3600 + minute * 60 + second) * 1e6).round().to_numpy("int64")
    local = stamps.times + micros[codes].astype("timedelta64[us]")
    zoned = (parts["offset"] != "") | (parts["zone"] != "")
    if zoned.any() and not zoned.all():
        problem = "has no offset, unlike other rows. Add it."
        raise table.fault(column, ~zoned.to_numpy()[codes], problem)
    if not zoned.any() or len(np.unique(micros)) == 1:  # a daily stamp's offset only follows DST
        return stamps._replace(times=local)
    offset = parts["offset"].str.replace(":", "").str.ljust(5, "0").astype(int).to_numpy()
    minutes = np.sign(offset) * (abs(offset) // 100 * 60 + abs(offset) % 100)
    instants = (local - minutes[codes].astype("timedelta64[m]")).tz_localize("UTC")
    if len(np.unique(minutes)) > 1:
        return stamps._replace(times=instants, wall_clock=local)
    return stamps._replace(times=instants.tz_convert(timezone(timedelta(minutes=int(minutes[0])))))


def _number(texts: pd.Series) -> pd.Series:
    return texts.str.replace(",", ".").replace("", "0").astype(float)


def _starts_of_ranges(clocks: pd.Series) -> pd.Series:
    """The end of a range moves with its start. An offset, as in 09:00-05:00, stays put."""
    parts = extract(clocks, _RANGE)
    if parts["start"].isna().mean() > 0.1 or len(clocks) < 2:
        return clocks
    start, end = (
        60 * _number(parts[h]) + _number(parts[m]) for h, m in [("from", "past"), ("to", "until")]
    )
    lengths = (end - start) % 720
    is_range = lengths.value_counts().max() > len(clocks) / 2 and end.nunique() > len(clocks) / 3
    return parts["start"].fillna(clocks) if is_range else clocks


def in_zone(times: pd.DatetimeIndex, series: np.ndarray, name: str) -> pd.DatetimeIndex:
    """Places wall-clock times in a zone, so that no hour is lost or doubled at a clock change."""
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"data.timezone: '{name}' is unknown. Give a name such as Europe/Warsaw or UTC."
        ) from error
    if times.tz is not None:
        return times.tz_convert(zone)

    def repeats(placed: pd.DatetimeIndex) -> int:
        return int(pd.DataFrame({"series": series, "time": placed}).duplicated().sum())

    starts = _localised(times, series, zone)
    if not (repeated := repeats(starts)):
        return starts
    # A stamp at the end of its hour is on the clock that held just before it.
    moment = np.timedelta64(1, "us")
    ends = _localised(times - moment, series, zone) + moment
    return ends if repeats(ends) < repeated else starts


def _localised(
    times: pd.DatetimeIndex, series: np.ndarray, zone: zoneinfo.ZoneInfo
) -> pd.DatetimeIndex:
    summer, winter = (
        times.tz_localize(zone, np.full(len(times), dst), nonexistent=pd.Timedelta(hours=1))
        for dst in (True, False)
    )
    twice = np.flatnonzero(summer != winter)
    if not len(twice):
        return summer
    # An hour that comes twice is summer time when it first appears in the file's own direction.
    rows = pd.DataFrame({"series": series[twice], "time": times[twice]})
    moves = np.diff(times.asi8)
    ascending = (moves > 0).sum() >= (moves < 0).sum()
    is_winter = rows.duplicated(keep="first" if ascending else "last").to_numpy(copy=True)
    lone = ~rows.duplicated(keep=False).to_numpy()
    plain = np.unique(np.delete(summer.asi8, twice))
    if len(plain) > 1:  # a stamp that comes once takes the reading that lies on the grid
        step = int(np.median(np.diff(plain)))
        is_winter |= lone & ((summer.asi8[twice] - plain[0]) % step != 0)
    chosen = np.zeros(len(times), bool)
    chosen[twice] = is_winter
    return pd.DatetimeIndex(summer.where(~chosen, winter))
