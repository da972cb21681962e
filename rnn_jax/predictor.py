"""What `fit`, `sweep` and `load` return: one interface for networks and baselines alike."""

import shutil
import unicodedata
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from rnn_jax.errors import require
from rnn_jax.experiments.backtest import Backtest, backtest
from rnn_jax.experiments.console import ranked_tables
from rnn_jax.experiments.recompute import Predictions
from rnn_jax.runtime import rare_collections
from rnn_jax.store.folder import new_folder
from rnn_jax.store.run import Run

if TYPE_CHECKING:
    from rnn_jax.forecasting.blend import StoredBlend
    from rnn_jax.forecasting.stored import StoredTrial


class Predictor(Run):
    """A trained run or sweep. Methods use its best trial by validation unless one is named."""

    _frame: pd.DataFrame | None = None
    _last_used: Mapping[str, "StoredTrial | StoredBlend"] = {}

    @rare_collections()
    def predict(
        self,
        frame: pd.DataFrame | None = None,
        trial: str | None = None,
        *,
        path: str | Path | None = None,
        refit: bool = True,
    ) -> pd.DataFrame:
        """Forecasts past the end of `frame`, of the file at `path`, or of the training data.

        The weights are refitted on all the training data, once. `refit=False` uses the scored ones.
        """
        name, given = self.name(trial), self._frame_unless(frame, path)
        rows, _ = self._stored(name).forecast(frame, {"path": str(path)} if path else {}, refit)
        data = self.config(name)["data"]
        return in_layout(rows, given, data["id"], data["time"])

    @rare_collections()
    def predictions(
        self,
        trial: str | None = None,
        part: str = "test",
        *,
        frame: pd.DataFrame | None = None,
        path: str | Path | None = None,
    ) -> pd.DataFrame:
        """The forecasts of every window of a part, "test" or "valid".

        Those that were not kept are made again, from the training data: `frame` or `path`.
        """
        frame, file = self._frame_unless(frame, path), str(path) if path else None
        return Predictions(self, frame, file)(self.name(trial), part)

    @rare_collections()
    def backtest(
        self,
        frame: pd.DataFrame | None = None,
        *,
        folds: int = 4,
        refit: bool = False,
        stride: int = 1,
        trial: str | None = None,
        path: str | Path | None = None,
    ) -> Backtest:
        """Scores successive stretches of the test part. `frame` or `path` is the training data."""
        frame, file = self._frame_unless(frame, path), str(path) if path else None
        return backtest(self, self.name(trial), folds, refit, stride, frame, file)

    @rare_collections()
    def report(
        self,
        path: str | Path,
        reference: Sequence[str] = (),
        tune: Sequence[str] | None = None,
        *,
        metric: str | None = None,
        others: Sequence["str | Path | Predictor"] = (),
    ) -> Path:
        """`others` are further runs to join, or their folders."""
        from rnn_jax.report.page import write_report  # Matplotlib is slow to import

        runs = [self, *(Run(Path(other)) for other in others)]
        return write_report(runs, Path(path).expanduser(), reference, tune, metric)

    @rare_collections()
    def blend(
        self,
        out: str | Path,
        trials: Sequence[str] = (),
        *,
        frame: pd.DataFrame | None = None,
        path: str | Path | None = None,
    ) -> Self:
        """A new run with these trials, by default each model's best, and their blend.

        `frame` or `path` is the training data.
        """
        from rnn_jax.experiments.blend import blend_trials  # slow to import

        frame = self._frame_unless(frame, path)
        blend_trials(self, trials, Path(out), frame, str(path) if path else None)
        (made := self.load(out))._frame = frame
        return made

    def save(self, path: str | Path) -> Path:
        """Copies the run folder to a new place, from which `load` and the command line open it."""
        path = new_folder(path)
        self.check(*self.records)
        return Path(shutil.copytree(self.folder.path, path, dirs_exist_ok=True))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Opens a run folder, whether Python or the command line wrote it."""
        return cls(path)

    def __repr__(self) -> str:
        return ranked_tables(self.records.values())

    def _repr_html_(self) -> str:
        """For a notebook."""
        return ranked_tables(self.records.values(), as_html=True)

    def __fspath__(self) -> str:
        """So it can stand for its folder, as in train.init."""
        return str(self.folder.path)

    def _frame_unless(self, frame: pd.DataFrame | None, path: object) -> pd.DataFrame | None:
        require(frame is None or not path, "Give a frame or a path, not both.")
        return self._frame if frame is None and not path else frame

    def _stored(self, name: str) -> "StoredTrial | StoredBlend":
        """The last one is kept, with its compiled code."""
        from rnn_jax.forecasting.blend import open_trial  # slow to import

        if name not in self._last_used:
            self._last_used = {name: open_trial(weakref.proxy(self), name, self._frame)}
        return self._last_used[name]


def in_layout(rows: pd.DataFrame, frame: pd.DataFrame | None, *id_and_time: object) -> pd.DataFrame:
    """A frame with unique_id and ds gets its forecasts under those names, and its own ids."""
    if frame is None or id_and_time != ("unique_id", "ds") or "unique_id" not in frame:
        return rows
    ids = {
        unicodedata.normalize("NFKC", str(value).strip()): value
        for value in frame["unique_id"].unique()
    }
    rows = rows.assign(series=rows["series"].map(ids))
    return rows.rename(columns={"series": "unique_id", "time": "ds"})
