"""A file's bytes, unpacked if need be, once it is known to be within the limits."""

import gzip
import zipfile
from pathlib import Path
from typing import IO

from rnn_jax.errors import require

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 50_000_000
PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")

_BLOCK = 1 << 20


def unpack(path: Path) -> tuple[bytes, str]:
    """The content, and the suffix that tells its format."""
    suffix = path.suffix.lower()
    check_size(path.name, path.stat().st_size)
    if suffix == ".gz":
        with gzip.open(path) as unpacked:
            return _read(path.name, unpacked, Path(path.stem))  # type: ignore[arg-type]
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [
                m
                for m in archive.infolist()
                if not m.is_dir() and not Path(m.filename).name.startswith(".")
            ]
            require(
                len(members) == 1,
                f"{path.name} holds {len(members)} files "
                f"({', '.join(m.filename for m in members[:5])}). Unpack the one to read.",
            )
            check_size(path.name, members[0].file_size)
            return _read(path.name, archive.open(members[0]), Path(members[0].filename))
    with path.open("rb") as file:
        return _read(path.name, file, path)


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


def _read(name: str, stream: IO[bytes], inner: Path) -> tuple[bytes, str]:
    """Measures before it keeps anything, so that a refusal needs no memory."""
    suffix, size, lines = inner.suffix.lower(), 0, 0
    while block := stream.read(_BLOCK):
        check_size(name, size := size + len(block))
        if suffix not in PARQUET + WORKBOOKS:
            check_rows(name, (lines := lines + block.count(b"\n")) - 1)
    stream.seek(0)
    return stream.read(size), suffix
