"""Opens a file as a table of named cells, indexed by line number. Nothing is interpreted yet."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import python_calamine

from rnn_jax.errors import InputError, choices, require
from rnn_jax.io.unpack import PARQUET, WORKBOOKS, check_rows, check_size, unpack

_TOP_LINES, _TOP_BYTES = 200, 4_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1250", "cp1251"]
_NUMBER_OR_DATE = re.compile(r"[-+(]?[.,]?\d.*|[^\W\d]{3,9}\.?,?[ -]+.*\d{2}.*")
_UNREADABLE = (
    OSError,
    EOFError,
    csv.Error,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
    python_calamine.CalamineError,
)


@dataclass(frozen=True)
class Table:
    name: str
    cells: pd.DataFrame
    separator: str | None = None

    def column(self, wanted: str, key: str) -> str:
        """The column that a setting names, whatever its letter case and spacing."""
        names = list(self.cells.columns)
        found = [n for n in names if n == wanted] or [n for n in names if _fold(n) == _fold(wanted)]
        require(found, f"{key}: {self.name} has no column '{wanted}'. {choices(wanted, names)}")
        require(
            len(found) == 1,
            f"{key}: {self.name} has {len(found)} columns named '{wanted}'. Rename all but one.",
        )
        return found[0]

    def fault(self, column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> InputError:
        """An error that points at the first bad cell."""
        at = int(np.argmax(np.asarray(bad)))
        cell = "" if pd.isna(column.iloc[at]) else str(column.iloc[at])[:60]
        return InputError(
            f"{self.name}, line {column.index[at]}, column '{column.name}': '{cell}' {problem}"
        )


def read_table(path: Path, sheet: str | None = None, named: tuple[str, ...] = ()) -> Table:
    """Reads text, Parquet or a workbook, packed or not. `named` columns mark the header."""
    try:
        content, suffix = unpack(path)
        if suffix in PARQUET:
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
            check_rows(path.name, file.metadata.num_rows)
            return table_from_frame(file.read().to_pandas(), path.name)
        if suffix in WORKBOOKS:
            return _tidy(path.name, _read_workbook(path.name, content, sheet, named), None)
        return _read_text(path.name, content, named)
    except _UNREADABLE as error:
        raise InputError(
            f"{path} cannot be read: {error}. Save it again as CSV, Parquet or xlsx."
        ) from error


def table_from_frame(frame: pd.DataFrame, name: str) -> Table:
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) or any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    for at, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.PeriodDtype):
            frame.isetitem(at, frame.iloc[:, at].dt.to_timestamp().array)
        elif dtype.kind not in "biufM":
            frame.isetitem(at, frame.iloc[:, at].astype("str").array)
    return _tidy(name, frame, None)


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _read_workbook(
    name: str, content: bytes, sheet: str | None, named: tuple[str, ...]
) -> pd.DataFrame:
    if zipfile.is_zipfile(io.BytesIO(content)):
        check_size(name, sum(m.file_size for m in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {s: book.get_sheet_by_name(s, load_merged_cells=False) for s in book.sheet_names}
    filled = [name for name, cells in sheets.items() if cells.height]
    require(filled, f"{name} is empty. Give a file with a header and rows.")
    if sheet is None and len(filled) == 1:
        sheet = filled[0]
    require(sheet in filled, f"Set data.sheet to a sheet of {name}. {choices(sheet or '', filled)}")
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheets[str(sheet)].to_python(skip_empty_area=False)
    ]
    first, header = _find_header(rows[:_TOP_LINES], named)
    lines = pd.RangeIndex(first + 1, len(rows) + 1)
    return pd.DataFrame(rows[first:], index=lines, columns=header, dtype="str")


def _read_text(name: str, content: bytes, named: tuple[str, ...]) -> Table:
    decoded = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise InputError(f"{name} is not text. Save it as CSV in UTF-8, Parquet or xlsx.")
    encoding = decoded.encoding
    del decoded  # it holds the whole text
    start = content[:_TOP_BYTES].decode(encoding, "ignore").removeprefix("\ufeff")
    top = list(islice(io.StringIO(start, newline=None), _TOP_LINES))
    require("".join(top).strip(), f"{name} is empty. Give a file with a header and rows.")
    # Only the shape of the lines counts: cells in unusual formats would mislead the sniffer.
    shapes = re.sub(r'[^,;\t|"\n]+', "x", "".join(top[:60]))
    dialect = clevercsv.Sniffer().sniff(shapes, delimiters=[",", ";", "\t", "|"])
    separator = (dialect and dialect.delimiter) or "\x1f"  # one column needs no separator

    def split(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    top_rows = [split(line) for line in top]
    first, header = _find_header(top_rows, named)
    width = len(header)
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = split(row.text)
        return "skip"

    def parse(threads: bool) -> pd.DataFrame:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=threads,
                block_size=_TOP_BYTES,
                skip_rows=first,
                column_names=keys,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=None if threads else set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        ).to_pandas()

    keys = [str(i) for i in range(width)]
    require(any(map(any, top_rows[first:])), f"{name} has no rows of data. Give a header and rows.")
    try:
        cells = parse(threads=True)
    except pa.ArrowInvalid:  # rows of another length: only one thread can tell their line numbers
        cells = parse(threads=False)
    cells.index = pd.RangeIndex(first + 1, first + 1 + len(cells) + len(ragged)).difference(ragged)
    for line, row in ragged.items():
        require(
            not "".join(row[width:]).strip(),
            f"{name}, line {line}: {len(row)} cells, but the header has {width}. "
            f"Put quotes around cells that hold the separator {separator!r}.",
        )
    if ragged:
        rows = [(row + [""] * width)[:width] for row in ragged.values()]
        extra = pd.DataFrame(rows, index=list(ragged), columns=keys, dtype="str")
        cells = pd.concat([cells, extra]).sort_index()
    return _tidy(name, cells.set_axis(header, axis=1), separator)


def _find_header(rows: list[list[str]], named: tuple[str, ...]) -> tuple[int, list[str]]:
    """The first row of data and the column names, skipping any title lines."""
    rows = [[cell.strip() for cell in row] for row in rows]
    wanted = set(map(_fold, named))
    sample = [row for row in rows[len(rows) // 2 :] if any(row)] or rows
    width = max(sum(map(bool, row)) for row in sample)

    def is_value(row: list[str], column: int) -> bool:
        return column < len(row) and bool(_NUMBER_OR_DATE.fullmatch(row[column]))

    columns = range(max(map(len, sample)))
    key = next((c for c in columns if 2 * sum(is_value(r, c) for r in sample) > len(sample)), 0)
    data_start = next(
        (i for i, r in enumerate(rows) if is_value(r, key) and len(r) >= min(2, width)), len(rows)
    )

    def likeness(at: int) -> tuple[int, int, int]:
        return len(wanted & set(map(_fold, rows[at]))), min(width, sum(map(bool, rows[at]))), at

    # A header of numbers, or a title that starts with one, needs the user's names to be found.
    candidates = [i for i, r in enumerate(rows) if wanted and wanted <= set(map(_fold, r))][:1]
    candidates += [i for i in range(data_start) if any(rows[i])]
    if not candidates:
        return data_start, [f"column{c + 1}" for c in columns]
    best = max(candidates, key=likeness)
    return best + 1, rows[best]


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


def _tidy(name: str, cells: pd.DataFrame, separator: str | None) -> Table:
    """Trims cells and names, and drops empty rows and unnamed empty columns."""
    columns, names = [], []
    with ThreadPoolExecutor() as pool:
        trimmed = list(pool.map(_trimmed, [column for _, column in cells.items()]))
    for at, (label, column) in enumerate(zip(cells.columns, trimmed, strict=True)):
        if str(label).strip() or column.notna().any():
            columns.append(column)
            names.append(str(label).strip() or f"column{at + 1}")
    require(columns and len(cells), f"{name} has no rows of data. Give a header and rows.")
    cells = pd.concat(columns, axis=1).set_axis(names, axis=1)
    filled = cells.notna().any(axis=1).to_numpy()
    require(filled.any(), f"{name} has no rows of data. Give a header and rows.")
    if len(names) == 1:  # in a lone column, an empty line between values is a missing value
        filled = np.maximum.accumulate(filled) & np.maximum.accumulate(filled[::-1])[::-1]
    return Table(name, cells if filled.all() else cells[filled], separator)
