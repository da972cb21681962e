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

_NUMBER = re.compile(r"[-–−+(<]?[$€£¥]?[.,]?\d[\d.,' ]*(e[-+]?\d+)? ?[$€£¥%)*]?", re.IGNORECASE)
_ODD_TIME = re.compile(r"\d{1,4}\.\d\d?\.\d|[QqWw]\d\d?\W*\d{4}$")  # 31.1.2024, Q1 2024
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
    if _ODD_TIME.match(cell):
        return "time"
    if _NUMBER.fullmatch(cell):
        return "number"
    if not re.search(r"\d", cell) or re.fullmatch(r"\w{1,4}|\W.*", cell):  # or a code, as 7B
        return "text"
    words = re.findall(r"[^\W\d_]+", cell)
    if cell[0].isalpha():  # only its first word tells `May 5, 2024 EST` from `Meter 5`
        words = words[:1]
    else:  # the T of ISO and a zone's capitals may follow
        words = [word for word in words if len(word) > 1 and not word.isupper()]
    return "time" if all(map(_is_calendar_word, words)) else "text"


def _is_calendar_word(word: str) -> bool:
    return len(word) > 1 and any(known.startswith(word.lower()) for known in _TIME_WORDS)
