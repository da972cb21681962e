"""The exceptions that users see as a message instead of a traceback."""

import difflib
import functools
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

WORK_IS_KEPT = "Finished work is kept: the same command with the same out continues."
_REMEDIES = {
    "FrozenInstanceError": ". A part is frozen: return what it learns from `fit`",
    "InvalidRngError": ". For dropout, call rnn_jax.parts.drop in a network",
}


class InputError(ValueError):
    """A file or setting cannot be used. The message gives the cause and the remedy."""


class WriteError(OSError):
    """A result cannot be stored. Unlike a part's own OSError, it stops the whole sweep."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def once(say: Callable[[str], None]) -> Callable[[str], None]:
    """Says each message only the first time."""
    return functools.cache(say)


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


def is_users_file(file: str) -> bool:
    """Is it outside this package, Python and the installed libraries?"""
    ours = f"{Path(__file__).parent}{os.sep}", sysconfig.get_path("stdlib"), "<frozen", "<string"
    return not (file.startswith(ours) or "site-packages" in file or "dist-packages" in file)


def users_line(error: BaseException) -> str:
    """The last line of the user's own code that led to it, or nothing."""
    for one in filter(None, (error.__cause__, error)):  # JAX gives a gradient's source as a cause
        for frame in reversed(traceback.extract_tb(one.__traceback__)):
            if is_users_file(frame.filename):
                return f"{Path(frame.filename).name}:{frame.lineno}"
    return ""


def describe_error(error: BaseException) -> str:
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    text += _REMEDIES.get(type(error).__name__, "")
    return f"{text} (at {line})" if (line := users_line(error)) else text


class TrialsFailed(Exception):
    """Some trials failed or diverged, or a job that held them did not finish."""

    @classmethod
    def raise_for(cls, records: Iterable[Any], cause: BaseException | None = None) -> None:
        statuses, errors = zip(*((record.status, record.error) for record in records), strict=True)
        counts = [f"{statuses.count(s)} {s}" for s in ("failed", "diverged") if s in statuses]
        if counts and len(statuses) == 1:
            raise cls(f"The trial {statuses[0]}. {errors[0]}") from cause
        if counts:
            summary = f"Of {len(statuses)} trials, {' and '.join(counts)}; see results.csv."
            raise cls(summary) from cause
