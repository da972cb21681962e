"""Finds the columns of a wide table that are steps in time, from their names."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple

from rnn_jax.io.cells import MONTHS, kind_of
from rnn_jax.io.table import Table

AxisKind = Literal["dates", "months", "clocks", "numbered"]

_YEAR = re.compile(r"[A-Za-z]{0,2}((?:1[5-9]|2[01])\d\d)(?: \[\w+\])?")
_NUMBERED = re.compile(r"(\D{0,12}?)(\d+)")


class Axis(NamedTuple):
    kind: AxisKind
    columns: list[str]
    labels: list[str]  # dates, the months' numbers, times of day, or the numbers


def find_axis(table: Table) -> Axis | None:
    """The largest group of columns whose names are of one kind. Totals may stand between them."""
    groups: dict[tuple[AxisKind, str], dict[str, str]] = defaultdict(dict)
    for reading in (_date, _month, _clock, _number):
        for name in table.cells.columns:
            if label := reading(name):
                groups[label[:2]][name] = label[2]
    (kind, _), labels = max(
        groups.items(), key=lambda item: len(item[1]), default=(("dates", ""), {})
    )
    return Axis(kind, list(labels), list(labels.values())) if len(labels) > 1 else None


Label = tuple[AxisKind, str, str] | None  # the kind, what a group shares, and the column's label


def _date(name: str) -> Label:
    if year := _YEAR.fullmatch(name):
        return "dates", "year", year[1]
    is_date = kind_of(name) == "time" and not _clock(name) and re.search(r"\d\d", name)
    return ("dates", "", name) if is_date or re.fullmatch(r"(19|20)\d{4}(\d\d)?", name) else None


def _month(name: str) -> Label:
    word = name.lower().rstrip(".")
    if quarter := re.fullmatch(r"q(?:tr)? ?([1-4])", word):
        return "months", "quarter", str(3 * int(quarter[1]) - 2)
    fitting = [at for at, month in enumerate(MONTHS.split(), 1) if month.startswith(word)]
    return ("months", "", str(fitting[0])) if len(word) >= 3 and fitting else None


def _clock(name: str) -> Label:
    is_clock = re.fullmatch(r"\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?( ?[-–] ?\d\d?:\d\d.*)?", name)
    return ("clocks", "", name) if is_clock else None


def _number(name: str) -> Label:
    found = _NUMBERED.fullmatch(name)
    return ("numbered", found[1], found[2]) if found else None
