"""Turns a column of cells into numbers, with NaN for missing values."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError
from rnn_jax.io.cells import MISSING
from rnn_jax.io.table import Table

_PATTERNS = {
    "point": r"[-+]?(([1-9]\d{0,2}((,\d{2,3})*,\d{3}|([ ']\d{3})+)|\d+)(\.\d*)?|\.\d+)",
    "comma": r"[-+]?(([1-9]\d{0,2}([. ']\d{3})+|\d+)(,\d*)?|,\d+)",
}
_MARKS = {"point": (".", "[, ']"), "comma": (",", "[. ']")}
_SAMPLE = 2000
_UNIT = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|%"
_WITH_TEXT = r"[-+]?\d[\d.,]* ?[^\d\s.,:/-]{1,6}|[A-Z]{3} ?[-+]?\d[\d.,]*\.\d+"


def read_numbers(table: Table, name: str, config: ReadConfig) -> np.ndarray:
    """A column's values, with the configured sentinel as NaN."""
    column = table.cells[name]
    codes = [code for code in config.missing_values if not isinstance(code, str)]
    if column.dtype.kind == "M":
        raise InputError(f"Column '{name}' of {table.name} holds times, not numbers. Name another.")
    if column.dtype.kind == "O":
        values = _parse(table, _without_missing(column, config), config.decimal)
    else:
        values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise table.fault(column, np.isinf(values), "is infinite. Correct it, or leave it empty.")
    if codes:
        values = np.where(np.isin(values, codes), np.nan, values)
    elif "none" not in config.missing_values:
        _refuse_sentinel(table, name, values, config)
    return values


def looks_numeric(column: pd.Series, config: ReadConfig) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind != "M" and bool(column.notna().any())
    cells = _plain(_without_missing(_sample(column), config)).dropna()
    return len(cells) > 0 and max(_fits(cells, mark).mean() for mark in _PATTERNS) > 0.5


def holds_text(column: pd.Series, config: ReadConfig) -> bool:
    """Are its cells mostly words, rather than numbers, damaged or not, or marks of missing ones?"""
    if column.dtype.kind != "O" or looks_numeric(column, config) or looks_like_quantities(column):
        return False
    return bool(_plain(_without_missing(column.drop_duplicates(), config)).notna().any())


def looks_like_quantities(column: pd.Series) -> bool:
    """Numbers with text that cannot be read, such as `12 kWh`, which may still be the target."""
    cells = _sample(column) if column.dtype.kind == "O" else pd.Series()
    return cells.nunique() > 5 and cells.str.fullmatch(_WITH_TEXT).mean() > 0.5


def _sample(column: pd.Series) -> pd.Series:
    """From the whole column, since a series may start with a long run of marks."""
    starts = range(0, len(column), max(_SAMPLE // 10, len(column) // 10))
    cells = pd.concat([column.iloc[at : at + _SAMPLE // 10] for at in starts]).dropna()
    return cells if len(cells) else column.dropna().head(_SAMPLE)


def _without_missing(column: pd.Series, config: ReadConfig) -> pd.Series:
    texts = [code.lower() for code in config.missing_values if isinstance(code, str)]
    return column.mask(column.str.lower().isin(texts)) if set(texts) - {"none"} else column


def _plain(column: pd.Series) -> pd.Series:
    column = column.mask(column.str.lower().isin(MISSING))
    column = column.str.replace("(?i)^true$", "1", regex=True)
    column = column.str.replace("(?i)^false$", "0", regex=True)
    column = column.str.replace("[\u2212\u2013]", "-", regex=True).str.replace("\u2019", "'")
    column = column.str.replace("[\xa0\u202f\u2009]", " ", regex=True)
    # A currency or percent sign, a footnote's mark, and the sign of a bound, which is halved later.
    column = column.str.replace(rf" *(?:{_UNIT}) *|[*#]$|^< ?", "", regex=True)
    column = column.mask(column.isin(["", "-"]))
    return column.str.replace(r"^\(([\d.,' ]+)\)$", r"-\1", regex=True)  # as accountants write


def _fits(column: pd.Series, mark: str) -> pd.Series:
    pattern = (_PATTERNS[mark] + r"([eE][-+]?\d+)?").replace(
        r"\d", "[0-9]"
    )  # as Arrow's cast reads
    return column.str.fullmatch(pattern) | column.isna()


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
        cell = column[~best].iloc[0]
        remedy = "Correct it, or leave it empty."
        if not re.search(r"\d", cell) or (column == cell).sum() > 1:
            remedy = "If it marks a missing value, add it to data.missing_value; or correct it."
        raise table.fault(column, ~best, f"is not a number. {remedy}")
    mark = whole[0]
    if len(whole) == 2 and cells.str.contains("[.,]").any():
        mark = _settle_mark(table, column, cells)
    point, thousands = _MARKS[mark]
    values = _cast(cells.str.replace(thousands, "", regex=True).str.replace(point, "."))
    _refuse_mixed_units(table, column)
    if (is_bound := column.str.startswith("<").to_numpy(bool) & ~np.isnan(values)).any():
        table.notes.append(
            f"{is_bound.sum():,} cells of '{column.name}' such as '{column[is_bound].iloc[0]}' "
            "count as half their bound. To have them missing, add them to data.missing_value."
        )
    return np.where(is_bound, values / 2, values)


def _refuse_mixed_units(table: Table, column: pd.Series) -> None:
    if column.str.contains(_UNIT).any():
        units = column.str.replace(rf"^.*?({_UNIT}).*$", r"\1", regex=True)
        units = units.where(column.str.contains(_UNIT))
        if len(found := units.dropna().unique()) > 1:
            problem = (
                f"is in {found[1]}, but other rows are in {found[0]}. Convert them to one unit."
            )
            raise table.fault(column, units == found[1], problem)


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


def _refuse_sentinel(table: Table, name: str, values: np.ndarray, config: ReadConfig) -> None:
    """Stops at a code, such as -200 or 9999, that lies far outside the other values."""
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        code = re.fullmatch(
            r"-?(9{2,}(\.9+)?|9{3,}[08]|3276[78]|65535|.*e\+[23]\d)|-([1-9]0{2,}|8{3,}|7{3,})",
            f"{extreme:.10g}",
        )
        if not code:
            continue
        rest = values[(values != extreme) & ~np.isnan(values)]
        count = np.count_nonzero(values == extreme)
        if len(np.unique(rest[:: len(rest) // _SAMPLE + 1])) < 3:
            continue
        # A lone 99 or -100 may well be real, so it must lie further out.
        is_likely = count > 1 or code[0].startswith("-99") or abs(extreme) > 9000
        is_far = np.abs(rest - extreme).min() > np.ptp(rest) * (0.5 if is_likely else 3)
        if is_far or (is_likely and extreme < 0 <= rest.min()):
            rows = (
                f"{count} rows" if count > 1 else f"line {table.cells.index[values == extreme][0]}"
            )
            verb = (
                "add to data.missing_value: "
                if config.missing_values
                else "set data.missing_value="
            )
            raise InputError(
                f"Column '{name}' of {table.name} holds {extreme:g} in {rows}, while its other "
                f"values lie from {rest.min():g} to {rest.max():g}. If it marks missing values, "
                f"{verb}{extreme:g}; if it is real, {verb}none."
            )
