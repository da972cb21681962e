"""A file's bytes, unpacked if need be, once it is known to be within the limits."""

import gzip
import zipfile
from pathlib import Path
from typing import IO, Literal

import numpy as np

from rnn_jax.errors import listing, require

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 50_000_000

Form = Literal["text", "parquet", "workbook", "zip", "gzip"]

_BLOCK = 1 << 20
_STARTS: dict[bytes, Form] = {b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "workbook"}
_STARTS |= {b"PK\x03\x04": "zip", b"\x1f\x8b": "gzip"}
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


def unpack(path: Path) -> tuple[bytes, Form]:
    """The content and its form, which its first bytes tell, whatever its name."""
    check_size(path.name, path.stat().st_size)
    with path.open("rb") as file:
        form = _form(file)
        if form == "gzip":
            return _read(path.name, gzip.GzipFile(fileobj=file))  # type: ignore[arg-type]
        if form != "zip":
            return _read(path.name, file)
        archive = zipfile.ZipFile(file)
        members = [
            m
            for m in archive.infolist()
            if not m.is_dir() and not Path(m.filename).name.startswith(".")
        ]
        require(
            len(members) == 1,
            f"{path.name} is a zip of {len(members)} files "
            f"({listing(m.filename for m in members)}). Unpack the one to read.",
        )
        check_size(path.name, members[0].file_size)
        return _read(path.name, archive.open(members[0]))


def check_rows(name: str, rows: int) -> None:
    require(
        rows <= MAX_ROWS,
        f"{name} has more than {MAX_ROWS:,} rows, which is the limit. "
        "Keep a part of it, or resample it.",
    )


def check_size(name: str, size: int) -> None:
    require(
        size <= MAX_BYTES,
        f"{name} holds more than {MAX_BYTES // 1024**3} GiB when unpacked, which is the limit. "
        "Keep only the rows and columns that you need.",
    )


def _form(stream: IO[bytes]) -> Form:
    stream.seek(0)
    start = stream.read(4)
    form: Form = next((form for mark, form in _STARTS.items() if start.startswith(mark)), "text")
    if form == "zip" and _WORKBOOK_MEMBERS & {*zipfile.ZipFile(stream).namelist()}:
        form = "workbook"
    stream.seek(0)
    return form


def _read(name: str, stream: IO[bytes]) -> tuple[bytes, Form]:
    """Measures before it keeps anything, so that a refusal needs no memory."""
    form, size, lines = _form(stream), 0, 0
    while block := stream.read(_BLOCK):
        check_size(name, size := size + len(block))
        if form == "text":
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            check_rows(name, lines - 1)
    stream.seek(0)
    return stream.read(size), form
