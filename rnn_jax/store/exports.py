"""Writes reports, forecasts and plots where the user asks, but never over a file of the user's.

A file may be replaced only if it has the form that we give it. Each one written also leaves its
checksum in the cache, so that it is kept once the user has edited it.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from rnn_jax.errors import require
from rnn_jax.resources import cache_folder
from rnn_jax.store.files import write_atomically

CREATOR = "rnn_jax figure"  # in the metadata of every image

_ROWS = rb"series,(target,)?origin,time,step,"
_FORECASTS = rb"forecast(,q[-\d.e]+)*"
_FORMS = {
    "page": rb"(?s)\s*<!DOCTYPE html>.{0,1000}: rnn_jax report</title>",
    "table": rb"task,rank,trial,.*verdict",
    "latex": rb"% rnn_jax table: |% .*\n\\begin\{tabular\}\{\w+\}\n\\toprule\nrank & trial & ",
    "summary": rb"arm,ratio,ratio_low,ratio_high,p_holm,verdict,mean_rank,",
    "forecast": _ROWS + _FORECASTS + rb"\n",
    "backtest": _ROWS + rb"actual," + _FORECASTS + rb",fold\n",
    "scores": rb"fold,first_origin,last_origin,mse,mae,mae_data(,coverage)?\n",
    "leaderboard": rb"task,model,mase,wql\n",
    "plot": rb"(?s)(\x89PNG|%PDF|<\?xml).*" + CREATOR.encode(),
}


class Export:
    """A place to write, checked before any work is done and again when it is written."""

    def __init__(self, path: Path, form: str) -> None:
        self.path, self._form = path, form
        self._check()

    def write(self, content: bytes | str) -> None:
        self._check()
        content = content.encode() if isinstance(content, str) else content
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # without a cache, the form alone decides
            self._receipt.unlink(missing_ok=True)
        write_atomically(self.path, content)
        with suppress(OSError):
            self._receipt.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._receipt, _digest(content))

    @property
    def _receipt(self) -> Path:
        return cache_folder("written") / _digest(os.fsencode(self.path.resolve()))

    def _check(self) -> None:
        if not os.path.lexists(self.path):
            return
        remedy = "It would be lost, so nothing was written. Name another file, or move it away."
        require(
            self.path.is_file() and re.match(_FORMS[self._form], self._start()),
            f"{self.path} exists, and is no {self._form} that rnn_jax wrote. {remedy}",
        )
        if os.path.isfile(self._receipt):  # noqa: PTH113  Path's raises if the cache is unreadable
            require(
                self._receipt.read_text() == _digest(self.path.read_bytes()),
                f"{self.path} has been edited since rnn_jax wrote it. {remedy}",
            )

    def _start(self) -> bytes:
        """Enough to tell the form by. A Parquet file gives its columns, as a CSV's header."""
        if self.path.suffix.lower() == ".parquet":
            with suppress(pa.ArrowException):
                return ",".join(pyarrow.parquet.read_schema(self.path).names).encode() + b"\n"
        with self.path.open("rb") as file:
            return file.read(-1 if self._form == "plot" else 1 << 16)  # a PDF's metadata is last


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
