"""Series that stop while a market or a shop is closed: trading days, and sessions within days."""

from itertools import pairwise

import numpy as np

from rnn_jax.io.step import DAY, HOUR, MONDAY, WEEK, YEAR, Step, open_ticks

_LONGEST_HOLIDAY = 7  # open days in a row. A longer absence is a gap in the data.
_STRAY = 0.02  # the share of rows that may come while it is closed
_WEEKDAYS = tuple(range(0, 5 * DAY, DAY))


def trades_on_weekdays(ticks: np.ndarray, expected: Step | None) -> bool:
    if expected is not None and expected.kind != "weekdays":
        return False
    days = np.unique(ticks // DAY)
    weekends = np.count_nonzero((days * DAY - MONDAY) % WEEK >= 5 * DAY)
    if np.ptp(days) < (21 if weekends else 9) and expected is None:
        return False
    return bool(weekends <= max(1, _STRAY * len(days)))


def find_sessions(ticks: np.ndarray, size: int) -> Step | None:
    """The weekly schedule of these local times, if they keep to one that has closed hours."""
    ticks = np.unique(ticks)
    days, clocks = np.divmod(ticks - MONDAY, DAY)
    count, span = len(np.unique(days)), np.ptp(ticks) // size + 1
    if count < 3 or len(ticks) > 0.9 * span:
        return None
    if np.ptp(days) >= 20:  # each weekday may have hours of its own
        slots, seen = np.unique((ticks - MONDAY) % WEEK, return_counts=True)
        slots = slots[seen >= max(2, len(np.unique(days // 7)) / 3)]
    else:
        usual, seen = np.unique(clocks, return_counts=True)
        weekdays = np.arange(7 if (days % 7 >= 5).any() else 5)
        slots = (weekdays[:, None] * DAY + usual[seen >= max(2, count / 3)]).ravel()
    if not len(slots) or len(open_ticks(tuple(slots), ticks[0], ticks[-1])) > 0.9 * span:
        return None
    is_open = np.isin((ticks - MONDAY) % WEEK, slots)
    possible = np.bincount(slots // DAY, minlength=7)[np.unique(days) % 7].sum()
    keeps_to_it = is_open.mean() >= 1 - _STRAY and is_open.sum() >= 0.75 * possible
    return Step("sessions", size, tuple(slots.tolist())) if keeps_to_it else None


def shifts_by_an_hour(ticks: np.ndarray) -> bool:
    """Do nearly all sessions open at one of two times an hour apart, each for a long stretch?"""
    ticks = np.unique(ticks)
    opens = ticks[1:][np.diff(ticks) > 4 * HOUR] % DAY
    usual, counts = np.unique(opens, return_counts=True)
    if len(usual) < 2 or len(opens) < 10:
        return False
    two = usual[np.argsort(-counts)[:2]]
    own = opens[np.isin(opens, two)]
    is_seasonal = np.count_nonzero(np.diff(own)) <= 2 + np.ptp(ticks) / YEAR * 2
    return bool(
        np.ptp(two) == HOUR
        and len(own) > 0.9 * len(opens)
        and is_seasonal
        and np.sort(counts)[-2] > 2
    )


def open_steps(step: Step, ticks: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place, and the time of each place.

    A series' steps are its rows, and the open times that it lacks, apart from holidays.
    """
    keys = ticks // DAY * DAY if step.kind == "weekdays" else ticks
    order = np.argsort(series, kind="stable")
    places, all_ticks, start = np.empty(len(ticks), np.int64), [], 0
    for first, stop in pairwise([0, *np.bincount(series).cumsum()]):
        rows = order[first:stop]
        own = keys[rows]
        usual = open_ticks(step.slots or _WEEKDAYS, own.min(), own.max())
        steps = np.union1d(own, usual[~_on_holiday(usual // DAY, own // DAY)])
        at = np.searchsorted(steps, own)
        steps[at] = ticks[rows]  # a trading day keeps its row's time of day
        places[rows], start = start + at, start + len(steps)
        all_ticks.append(steps)
    return places, np.concatenate(all_ticks)


def _on_holiday(open_days: np.ndarray, traded: np.ndarray) -> np.ndarray:
    days, at = np.unique(open_days, return_inverse=True)
    is_absent = ~np.isin(days, traded)
    run = np.cumsum(~is_absent)
    return (is_absent & (np.bincount(run, is_absent)[run] <= _LONGEST_HOLIDAY))[at]
