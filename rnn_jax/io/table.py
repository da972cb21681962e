"""A table of named cells, indexed by line number. Nothing is interpreted yet."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rnn_jax.errors import InputError, choices, listing, require
from rnn_jax.io.cells import fold, kind_of
from rnn_jax.io.header import Header, column_names

_FOOTER_LINES = 20


@dataclass(frozen=True)
class Table:
    name: str
    cells: pd.DataFrame
    separator: str | None = None
    aliases: Mapping[str, set[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what reading has decided, for the user
    header_hint: str = ""  # ends a message that a wrong header could have caused

    def column(self, wanted: str, key: str) -> str:
        """The column that a setting names, by any of its header cells, in any case and spacing."""
        if wanted in self.cells.columns:
            return wanted
        names = list(self.cells.columns)
        found = [n for n in names if fold(n) == fold(wanted)] or [
            n for n in names if fold(wanted) in map(fold, self.aliases.get(n, ()))
        ]
        require(
            found,
            f"{key}: {self.name} has no column '{wanted}'. "
            f"{choices(wanted, names)}{self.header_hint}",
        )
        require(
            len(found) == 1,
            f"{key}: {self.name} has {len(found)} columns named '{wanted}'. {choices('', found)}",
        )
        return found[0]

    def with_cells(self, cells: pd.DataFrame) -> "Table":
        return replace(self, cells=cells)

    def fault(self, column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> InputError:
        """An error that points at the first bad cell."""
        at = int(np.argmax(np.asarray(bad)))
        cell = "" if pd.isna(column.iloc[at]) else str(column.iloc[at])[:60]
        return InputError(
            f"{self.name}, line {column.index[at]}, column '{column.name}': '{cell}' {problem}"
        )


def table_from_frame(frame: pd.DataFrame, name: str) -> Table:
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) or any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    for at, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.PeriodDtype):
            frame.isetitem(at, frame.iloc[:, at].dt.to_timestamp().array)
        elif dtype.kind not in "biufM":
            frame.isetitem(at, frame.iloc[:, at].astype("str").array)
    levels = [frame.columns.get_level_values(at) for at in range(frame.columns.nlevels)]
    main, *others = ([str(label).strip() for label in level] for level in levels)
    names, aliases, notes = column_names(main, others)
    table = _tidy(name, frame.set_axis(names, axis=1))
    return replace(table, aliases=aliases, notes=list(notes))


def table_from_text(name: str, cells: pd.DataFrame, header: Header, separator: str | None) -> Table:
    """From the cells below a header. Footers, and notes between the rows, are left out."""
    table = _tidy(name, cells)
    key = "".join(header.names[header.key : header.key + 1]) or f"column{header.key + 1}"
    where = f"line {header.line}" if header.line else "no line"
    table = replace(
        table,
        separator=separator,
        aliases=header.aliases,
        notes=list(header.notes),
        header_hint=f" The names were taken from {where}; data.header_row names another.",
    )
    if key not in table.cells or header.kind == "text":
        return table
    if not len(lines := _note_lines(table.cells, table.cells[key], header)):
        return table
    table.notes.append(f"Skipped as notes or totals: line {listing(lines)}.")
    return table.with_cells(table.cells.drop(lines))


def _note_lines(cells: pd.DataFrame, key: pd.Series, header: Header) -> pd.Index:
    """Rows with text for a time: all at the end, and others that are a remark or the header."""
    lengths = pc.min_max(pc.binary_length(pa.chunked_array(key)))
    if lengths["min"] == lengths["max"] and not key.hasnans and kind_of(key.iloc[-1]) != "text":
        return cells.index[:0]  # times of one length, which spares a large file a search
    starts_as_value = key.str.match(r"[-+.]?\d").to_numpy(bool)
    odd = key[~starts_as_value | (key.index >= key.index[-1] - _FOOTER_LINES)]
    codes, distinct = pd.factorize(odd)
    is_text = np.array([*(kind_of(cell) == "text" for cell in distinct), False])[codes]
    is_lone = (cells.loc[odd.index].notna().sum(axis=1) == 1).to_numpy() & (cells.shape[1] > 1)
    is_note, is_blank = is_text, odd.isna().to_numpy()
    if header.key > 0 and header.kind == "time":  # such as `Total,,1234`, which is no series' row
        is_note = is_text | (
            is_blank & ~cells.iloc[:, 0].duplicated(keep=False)[odd.index].to_numpy()
        )
    elif header.key > 0:  # the key is one value among others, and may well be missing
        is_note = is_lone & (is_text | is_blank)
    last_data = cells.index.difference(odd.index[is_note]).max()
    is_remark = is_text & is_lone & (header.kind == "time")
    is_header = (odd == key.name).to_numpy() & is_text
    return odd.index[(is_note & (odd.index > last_data)) | is_remark | is_header]


def _trimmed(column: pd.Series) -> pd.Series:
    """Without padding and stray quotes, and with empty cells missing."""
    if column.dtype.kind != "O":
        return column
    chunks = []
    for chunk in pa.chunked_array(column.astype("str")).chunks:
        trimmed = pc.utf8_trim(chunk, ' \t\xa0"')
        if pc.any(empty := pc.equal(trimmed, "")).as_py():
            trimmed = pc.if_else(empty, None, trimmed)
        chunks.append(chunk if trimmed.equals(chunk) else trimmed)  # most need no second copy
    cells = pd.array(pa.chunked_array(chunks, pa.large_string()), "str")
    return pd.Series(cells, column.index, copy=False)


def _tidy(name: str, cells: pd.DataFrame) -> Table:
    """Trims cells, and drops empty rows and unnamed empty columns."""
    columns, names = [], []
    with ThreadPoolExecutor() as pool:
        trimmed = list(pool.map(_trimmed, [column for _, column in cells.items()]))
    for at, (label, column) in enumerate(zip(cells.columns, trimmed, strict=True)):
        if label or column.notna().any():
            columns.append(column)
            names.append(label or f"column{at + 1}")
    require(columns and len(cells), f"{name} has no rows of data. Give a header and rows.")
    cells = pd.concat(columns, axis=1).set_axis(names, axis=1)
    filled = cells.notna().any(axis=1).to_numpy()
    require(filled.any(), f"{name} has no rows of data. Give a header and rows.")
    if len(names) == 1:  # in a lone column, an empty line between values is a missing value
        filled = np.maximum.accumulate(filled) & np.maximum.accumulate(filled[::-1])[::-1]
    return Table(name, cells if filled.all() else cells[filled])
