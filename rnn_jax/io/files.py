"""Opens a file of any form as a table."""

import csv
import io
import zipfile
import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import python_calamine

from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError, choices, require
from rnn_jax.io.header import TOP_ROWS, find_header
from rnn_jax.io.table import Table, table_from_frame, table_from_text
from rnn_jax.io.text import as_utf8, read_cells
from rnn_jax.io.tsf import is_tsf, read_tsf
from rnn_jax.io.unpack import check_rows, check_size, unpack

_UNREADABLE = (
    OSError,
    EOFError,
    UnicodeError,
    csv.Error,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
    python_calamine.CalamineError,
)


def read_table(path: Path, config: ReadConfig | None = None) -> Table:
    """Reads text, Parquet or a workbook, packed or not. The config's names mark the header."""
    config, name = config or ReadConfig(), path.name
    try:
        content, form = unpack(path)
        if form == "parquet":
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
            check_rows(name, file.metadata.num_rows)
            return table_from_frame(file.read().to_pandas(), name)
        if form == "workbook":
            return _read_workbook(name, content, config)
        content = as_utf8(name, content)
        if is_tsf(content):
            return read_tsf(name, content.decode())
        return table_from_text(name, *read_cells(name, content, config))
    except _UNREADABLE as error:
        raise InputError(
            f"{path} cannot be read: {error}. Save it again as CSV, Parquet or xlsx."
        ) from error


def _read_workbook(name: str, content: bytes, config: ReadConfig) -> Table:
    if zipfile.is_zipfile(io.BytesIO(content)):
        check_size(name, sum(m.file_size for m in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {s: book.get_sheet_by_name(s, load_merged_cells=False) for s in book.sheet_names}
    filled = [name for name, cells in sheets.items() if cells.height]
    require(filled, f"{name} is empty. Give a file with a header and rows.")
    sheet = filled[0] if config.sheet is None and len(filled) == 1 else config.sheet
    require(sheet in filled, f"Set data.sheet to a sheet of {name}. {choices(sheet or '', filled)}")
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheets[str(sheet)].to_python(skip_empty_area=False)
    ]
    header = find_header(name, rows[: TOP_ROWS + (config.header_row or 0)], config)
    lines = pd.RangeIndex(header.first + 1, len(rows) + 1)
    cells = pd.DataFrame(rows[header.first :], index=lines, columns=header.names, dtype="str")
    return table_from_text(name, cells, header, None)
