"""What a cell of text looks like, before any column has a meaning."""

import re
import unicodedata
from typing import Literal

Kind = Literal["empty", "number", "time", "text"]

MISSING = frozenset(
    r"na n/a n.a. n.a #n/a #na <na> nan -nan nat null none nil missing \n "  # noqa: SIM905
    "- -- --- ---- ? . .. ... : – — * ** *** **** *****".split()
)
MONTHS = "january february march april may june july august september october november december"
TIME_NAMES = {"ds", "date", "time", "datetime", "date_time", "timestamp", "ts", "unix", "epoch"}
PERIOD_NAMES = {"year", "quarter", "month", "week", "day", "hour", "period", "step", "t"}

_NUMBER = re.compile(r"[-+(<]?[$€£¥]?[.,]?\d[\d.,' ]*(e[-+]?\d+)? ?[$€£¥%)*]?", re.IGNORECASE)
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_TIME_WORDS = [*f"{MONTHS} {_DAYS}".split(), "to", "at", "am", "pm", "st", "nd", "rd", "th", "week"]


def fold(name: str) -> str:
    """Without differences in letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def kind_of(cell: str) -> Kind:
    """`time` is anything that may be one: digits with marks, and at most a calendar's words."""
    cell = cell.strip()
    if not cell or cell.lower() in MISSING:
        return "empty"
    if _NUMBER.fullmatch(cell) and not re.search(
        r"\.\d+\.\d+$(?<!\.\d{3})|\d\.\d\d\.\d|\d \d{1,2}\.", cell
    ):
        return "number"
    words = re.findall(r"[^\W\d_]+", cell)
    if not re.search(r"\d", cell):
        return "text"
    if cell[0].isdigit():  # a zone's capitals may follow
        words = [word for word in words if not word.isupper() and len(word) > 1]
    elif re.fullmatch(r"[QqWw]\d\d?\W*\d{4}", cell):
        words = []
    is_calendar = [
        any(known.startswith(word.lower()) for known in _TIME_WORDS) and len(word) > 1
        for word in words
    ]
    return "time" if all(is_calendar[:1] if cell[0].isalpha() else is_calendar) else "text"
