"""Turns a column of cells into numbers, with NaN for missing values."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from rnn_jax.config import ReadConfig
from rnn_jax.errors import InputError
from rnn_jax.io.table import Table

MISSING = frozenset(
    [
        "na",
        "n/a",
        "n.a.",
        "n.a",
        "#n/a",
        "#na",
        "<na>",
        "nan",
        "-nan",
        "nat",
        "null",
        "none",
        "nil",
        "missing",
        "\\n",
        "-",
        "--",
        "---",
        "?",
        ".",
        "..",
        "...",
        ":",
        "–",
        "—",
    ]
)
_PATTERNS = {
    "point": r"[-+]?(([1-9]\d{0,2}((,\d{2,3})*,\d{3}|([ ']\d{3})+)|\d+)(\.\d*)?|\.\d+)",
    "comma": r"[-+]?(([1-9]\d{0,2}([. ']\d{3})+|\d+)(,\d*)?|,\d+)",
}
_MARKS = {"point": (".", "[, ']"), "comma": (",", "[. ']")}
_SAMPLE = 2000


def read_numbers(table: Table, name: str, config: ReadConfig) -> np.ndarray:
    """A column's values, with the configured sentinel as NaN."""
    column = table.cells[name]
    if column.dtype.kind == "M":
        raise InputError(f"Column '{name}' of {table.name} holds times, not numbers. Name another.")
    if column.dtype.kind == "O":
        values = _parse(table, column, config.decimal)
    else:
        values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise table.fault(column, np.isinf(values), "is infinite. Correct it, or leave it empty.")
    if config.missing_value is None:
        _refuse_sentinel(table, name, values)
    elif config.missing_value != "none":
        values = np.where(np.isin(values, config.missing_value), np.nan, values)
    return values


def looks_numeric(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind != "M" and bool(column.notna().any())
    cells = _plain(column.dropna().head(_SAMPLE)).dropna()
    return len(cells) > 0 and max(_fits(cells, mark).mean() for mark in _PATTERNS) > 0.5


def _plain(column: pd.Series) -> pd.Series:
    column = column.mask(column.str.lower().isin(MISSING))
    column = column.str.replace("(?i)^true$", "1", regex=True)
    column = column.str.replace("(?i)^false$", "0", regex=True)
    column = column.str.replace("\u2212", "-").str.replace("\u2019", "'")
    column = column.str.replace(r"^\(([\d.,' ]+)\)$", r"-\1", regex=True)  # as accountants write
    return column.str.replace("[\xa0\u202f\u2009]", " ", regex=True)


def _fits(column: pd.Series, mark: str) -> pd.Series:
    return column.str.fullmatch(_PATTERNS[mark] + r"([eE][-+]?\d+)?") | column.isna()


def _cast(column: pd.Series) -> np.ndarray:
    return pa.array(column).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _marks_that_fit(column: pd.Series) -> list[str]:
    return [mark for mark in _PATTERNS if _fits(column, mark).all()]


def _parse(table: Table, column: pd.Series, decimal: str | None) -> np.ndarray:
    if decimal == "point" or (decimal is None and table.separator != ";"):
        try:
            return _cast(column)
        except pa.ArrowInvalid:
            pass  # not plain numbers: look at each cell
    cells = _plain(column)
    fits = {mark: _fits(cells, mark) for mark in ([decimal] if decimal else _PATTERNS)}
    whole = [mark for mark, fit in fits.items() if fit.all()]
    if not whole:
        best = max(fits.values(), key=lambda fit: fit.sum())
        raise table.fault(column, ~best, "is not a number. Correct it, or leave it empty.")
    mark = whole[0]
    if len(whole) == 2 and cells.str.contains("[.,]").any():
        mark = _settle_mark(table, column, cells)
    point, thousands = _MARKS[mark]
    return _cast(cells.str.replace(thousands, "", regex=True).str.replace(point, "."))


def _settle_mark(table: Table, column: pd.Series, cells: pd.Series) -> str:
    """Decides what 1.234 or 1,234 means from the rest of the file, or asks."""
    if table.separator != ";" and not cells.str.contains(",").any():
        return "point"
    others = [c.dropna().head(_SAMPLE) for _, c in table.cells.items() if c.dtype.kind == "O"]
    votes = {marks[0] for c in others if len(marks := _marks_that_fit(_plain(c))) == 1}
    if len(votes) == 1:
        return votes.pop()
    raise table.fault(
        column,
        cells.str.contains("[.,]"),
        "could hold a decimal mark or a thousands mark. "
        "Set data.decimal=point or data.decimal=comma to name the decimal mark.",
    )


def _refuse_sentinel(table: Table, name: str, values: np.ndarray) -> None:
    """Stops at a repeated code, such as -200 or 9999, that lies far outside the other values."""
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        code = re.fullmatch(
            r"-?(9{2,}(\.9+)?|9{3,}[08]|3276[78]|65535|.*e\+[23]\d)|-([1-9]0{2,}|8{3,}|7{3,})",
            f"{extreme:.10g}",
        )
        if not code:
            continue
        rest = values[(values != extreme) & ~np.isnan(values)]
        count = np.count_nonzero(values == extreme)
        if count < 2 or len(np.unique(rest[:_SAMPLE])) < 3:
            continue
        distance = np.abs(rest - extreme).min()
        if distance > np.ptp(rest) / 2 or extreme < 0 <= rest.min():
            raise InputError(
                f"Column '{name}' of {table.name} holds {extreme:g} in {count} rows, while its "
                f"other values lie from {rest.min():g} to {rest.max():g}. If it marks missing "
                f"values, set data.missing_value={extreme:g}; if it is real, "
                "set data.missing_value=none."
            )
