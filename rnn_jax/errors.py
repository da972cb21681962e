"""The exceptions that users see as a message instead of a traceback."""

import difflib
from collections.abc import Iterable

WORK_IS_KEPT = "Finished work is kept: the same command with the same out continues."


class InputError(ValueError):
    """A file or setting cannot be used. The message gives the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def listing(items: Iterable[object], most: int = 8) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + (
        f" and {len(texts) - most:,} more" if len(texts) > most else ""
    )


def choices(wrong: str, valid: Iterable[str], most: int = 30) -> str:
    """The end of a message about a wrong name: the nearest valid one, and the list."""
    names = list(valid)
    near = difflib.get_close_matches(wrong, names, n=1)
    return (f"Did you mean '{near[0]}'? " if near else "") + f"Choose from: {listing(names, most)}."


class TrialsFailed(Exception):
    """Some trials failed or diverged, or a job that held them did not finish."""

    @classmethod
    def raise_for(cls, statuses: list[str | None]) -> None:
        counts = [f"{statuses.count(s)} {s}" for s in ("failed", "diverged") if s in statuses]
        if counts:
            raise cls(f"Of {len(statuses)} trials, {' and '.join(counts)}; see results.csv.")
