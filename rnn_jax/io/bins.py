"""What a bin means when it has no rows, or only some of them.

A log of events, such as orders, has a row only when something happens, so its empty bins sum to 0.
A meter owes a row at every step, so its absent rows are missing.
"""

import numpy as np
import pandas as pd

from rnn_jax.errors import InputError
from rnn_jax.io.dates import Stamps
from rnn_jax.io.grid import JITTER, Grid, bin_grid, find_grid, gaps_within
from rnn_jax.io.placing import Placing, place
from rnn_jax.io.rows import Rows
from rnn_jax.io.step import DAY, Step, sample

NEARLY_WHOLE = 0.9


def is_event_log(rows: Rows, step: Step | None) -> bool:
    """Are the rows irregular, in their times or in how many share one? `step` is the bins'."""
    if not isinstance(rows.stamps.times, pd.DatetimeIndex):
        return False
    ticks = rows.stamps.times.asi8
    repeats = pd.Series(ticks).groupby([rows.series, ticks]).size()
    if repeats.value_counts(normalize=True).max() < NEARLY_WHOLE:
        return True
    if step is None or len(repeats) == len(rows.ids):
        return step is not None
    gaps = sample(gaps_within(ticks, rows.series))
    usual, length = np.median(gaps), step.duration or 0
    is_usual = abs(gaps - usual) <= 2 * JITTER * usual
    if usual > 1.5 * length:
        return True
    # Where the rows are the bins already, asking for a sum says that absent ones may be zeros.
    return bool(is_usual.mean() < (NEARLY_WHOLE if usual > 0.75 * length else 0.5))


def in_unfinished_bin(
    rows: Rows, grid: Grid, observed: np.ndarray, is_log: bool, is_sum: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a first, and of a last bin, that the file covers less of than it does the others.

    A meter's series each have their own ends. A log's series all share the log's.
    """
    series = np.zeros_like(rows.series) if is_log else rows.series
    length = grid.step.duration or 0
    times = rows.stamps.local if length >= DAY else rows.stamps.times
    frame = pd.DataFrame({"series": series, "place": grid.places, "tick": times.asi8})[observed]
    bins = frame.groupby(["series", "place"])["tick"].agg(["min", "max"]).reset_index()
    place, own = bins["place"].to_numpy(), bins["series"].to_numpy()
    is_first, is_last = np.diff(own, prepend=-1) != 0, np.diff(own, append=-1) != 0
    before = bins["min"].to_numpy() - grid.times(place, own).asi8
    after = grid.times(place + 1, own).asi8 - bins["max"].to_numpy()

    gap = float(np.median(sample(gaps_within(times.asi8, series))))
    margin = max(1.5 * gap, 0.1 * length)  # a mean suffers less from a missing end than a sum does
    if is_sum:
        margin = max(gap / 2, 0.05 * length if is_log else 0)
    inner, ends = ~is_first & ~is_last, []
    for uncovered, is_end, least in ((before, is_first, 0), (after, is_last, gap)):
        usual = np.quantile(uncovered[inner], 0.95 if is_log else 0.9) if inner.any() else least
        is_unfinished = is_end & (uncovered > usual + margin)
        end = np.full(series.max() + 1, np.iinfo(np.int64).min)
        end[own[is_unfinished]] = place[is_unfinished]
        ends.append(grid.places == end[series])
    return ends[0], ends[1]


def shares_read(rows: Rows, grid: Grid, placing: Placing, values: np.ndarray) -> np.ndarray | float:
    """For each bin and column, the share of a meter's readings that the file holds."""
    try:
        own = place(rows, find_grid(rows.stamps, rows.series))
    except InputError:  # it has no step of its own to count by
        return 1.0
    row_at = np.full(len(own.times), -1)
    row_at[own.slots] = np.arange(len(own.slots))
    last_read = np.maximum.accumulate(np.where(row_at >= 0, np.arange(len(row_at)), 0))
    row, since = row_at[last_read], own.times - own.times[last_read]
    owed = Stamps(rows.stamps.times[row] + since, "", wall_clock=rows.stamps.local[row] + since)
    bins = placing.slots[row] + bin_grid(owed, grid.step).places - grid.places[row]
    shares = np.empty((len(placing.times), values.shape[1]))
    owed_counts = np.bincount(bins, minlength=len(shares))[: len(shares)]
    for at, column in enumerate(values.T):
        read = np.unique(own.slots[~np.isnan(column)])
        every = np.median(np.diff(read)) if len(read) > 1 else 1  # a column may be read less often
        counts = np.bincount(bins[read], minlength=len(shares))
        shares[:, at] = counts / np.maximum(owed_counts // every, 1)
    return np.minimum(shares, 1)
