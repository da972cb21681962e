"""Cuts a text file into cells, at its separator or at runs of spaces."""

import csv
import io
import re
from itertools import islice

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from rnn_jax.config.trial import ReadConfig
from rnn_jax.errors import InputError, require
from rnn_jax.io.cells import kind_of
from rnn_jax.io.header import TOP_ROWS, Header, find_header

_TOP_BYTES = 4_000_000
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS += ["cp1252", "cp1250", "cp1251"]
_NO_SEPARATOR = "\x1f"


def as_utf8(name: str, content: bytes) -> bytes:
    """chardet checks all of it for valid UTF-8 before it guesses at anything else."""
    if content.isascii() and b"\0" not in content[:2]:  # plain ASCII is UTF-8 already
        return content
    encoding = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, no_match_encoding=None
    )["encoding"]
    if encoding is None:
        raise InputError(f"{name} is not text. Save it as CSV in UTF-8, Parquet or xlsx.")
    return content if encoding == "utf-8" else content.decode(encoding).encode()


def read_cells(name: str, content: bytes, config: ReadConfig) -> tuple[pd.DataFrame, Header, str]:
    """The cells of UTF-8 text below its header, by line number; the header; the separator."""
    top = _top_lines(content, config)
    require("".join(top).strip(), f"{name} is empty. Give a file with a header and rows.")
    body = [line for line in top if re.search(r"\d", line)] or top
    body = body[len(body) // 2 :][-40:] if len(body) > 6 else body
    separator = _separator(top, body)
    if spaces := _aligning_spaces(body, separator):
        content = re.sub(spaces, b"\t", re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", content))
        top, separator = _top_lines(content, config), "\t"

    def split(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    rows = [split(line) for line in top]
    header = find_header(name, rows, config)
    require(
        any(map(any, rows[header.first :])), f"{name} has no rows of data. Give a header and rows."
    )
    cells, ragged = _parse(content, separator, header)
    fitted = {
        line: _fitted(name, line, row, header, None if spaces else separator)
        for line, row in zip(ragged, map(split, ragged.values()), strict=True)
    }
    if fitted:
        extra = pd.DataFrame(fitted.values(), list(fitted), cells.columns, dtype="str")
        cells = pd.concat([cells, extra]).sort_index()
    return cells.set_axis(header.names, axis=1), header, separator


def _top_lines(content: bytes, config: ReadConfig) -> list[str]:
    start = content[:_TOP_BYTES].decode(errors="ignore")
    return list(islice(io.StringIO(start, newline=None), TOP_ROWS + (config.header_row or 0)))


def _separator(top: list[str], body: list[str]) -> str:
    """From the header and the rows below it. Prose further up has commas of its own."""
    is_numeric = [5 * sum(map(str.isdigit, line)) > len(line) for line in top]
    start = next((at for at in range(len(top)) if is_numeric[at : at + 4] == [True] * 4), 0)
    # Only the shape of the lines counts: cells in unusual formats would mislead the sniffer.
    shapes = re.sub(r'[^,;\t|"\n]+', "x", "".join(top[max(start - 1, 0) :][:60]))
    dialect = clevercsv.Sniffer().sniff(shapes, delimiters=[",", ";", "\t", "|"])
    separator = (dialect.delimiter if dialect else None) or _NO_SEPARATOR
    is_used = 2 * sum(separator in line for line in body) > len(body)
    return separator if is_used else _NO_SEPARATOR


def _aligning_spaces(body: list[str], separator: str) -> bytes | None:
    """The pattern between the columns, if they are aligned with spaces."""
    if separator != _NO_SEPARATOR:
        return None
    lines = [line.strip() for line in body if line.strip()]
    if all(re.fullmatch(r"[-+]?\d{1,3}( \d{3})*([.,]\d+)?", line) for line in lines):
        return None  # one column, with spaces for thousands
    if 2 * sum(" " in line for line in lines) <= len(lines):
        return None
    # A date and its time of day stay together.
    return rb"(?<!\d)[ \t]+|[ \t]{2,}|[ \t](?!\d\d?:\d\d)"


def _parse(content: bytes, separator: str, header: Header) -> tuple[pd.DataFrame, dict[int, str]]:
    """The rows as wide as the header, and the text of the others."""
    keys, ragged = [str(at) for at in range(len(header.names))], {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    def parse(threads: bool) -> pd.DataFrame:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=threads,
                block_size=_TOP_BYTES,
                skip_rows=header.first,
                column_names=keys,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=None if threads else set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        ).to_pandas()

    try:
        cells = parse(threads=True)
    except pa.ArrowInvalid:  # rows of another length: only one thread can tell their line numbers
        cells = parse(threads=False)
    lines = pd.RangeIndex(header.first + 1, header.first + 1 + len(cells) + len(ragged))
    return cells.set_axis(lines.difference(ragged)), ragged


def _fitted(
    name: str, line: int, row: list[str], header: Header, separator: str | None
) -> list[str]:
    """A row at the header's width. Aligned columns have no separator to mark an empty cell."""
    width, cells = len(header.names), [*row, *[""] * len(header.names)]
    if header.kind != "text" and kind_of(cells[header.key]) == "text":  # a note, such as a footer
        return cells[:width]
    surplus = "".join(row[width:]).strip()
    if separator:
        is_sound, remedy = not surplus, f"Put quotes around cells that hold {separator!r}"
    else:  # a remark may follow the numbers
        is_sound = len(row) >= width and not re.search(r"\d", surplus)
        remedy = (
            "Its columns are aligned with spaces: write NA for an empty cell, and _ for a space"
        )
    require(
        is_sound or not any(row),
        f"{name}, line {line}: {len(row)} cells, but the header (line {header.line}) has {width}. "
        f"{remedy}. If the column names are on another line, give it as data.header_row.",
    )
    return cells[:width]
