"""The Python interface: the command line's code, on pandas frames."""

import logging
import shutil
import tempfile
import unicodedata
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from rnn_jax.config import DataConfig
from rnn_jax.errors import InputError, TrialsFailed, require
from rnn_jax.evaluation.left_out import describe_left_out
from rnn_jax.run_config import RunConfig
from rnn_jax.runtime import rare_collections
from rnn_jax.settings import keys_of, parse
from rnn_jax.store.files import flatten
from rnn_jax.store.folder import Record
from rnn_jax.store.results import ranked
from rnn_jax.store.run import Run
from rnn_jax.sweeping.backtest import Backtest, backtest
from rnn_jax.sweeping.compose import assign, compose_trials, explained_errors
from rnn_jax.sweeping.grid import grid as expand
from rnn_jax.sweeping.overrides import python_value

log = logging.getLogger(__name__)


class Model(Run):
    """A trained run or sweep. Methods use its best trial by validation unless one is named."""

    @rare_collections()
    def predict(
        self,
        frame: pd.DataFrame | None = None,
        trial: str | None = None,
        *,
        path: str | Path | None = None,
    ) -> pd.DataFrame:
        """Forecasts past the end of `frame`, of the file at `path`, or of the training data."""
        from rnn_jax.forecasting import forecast  # JAX is slow to import

        name, frame = self.name(trial), self._frame_unless(frame, path)
        rows, _ = forecast(self, name, frame, {"path": str(path)} if path else {})
        return self._in_layout(rows, name, frame)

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
        self, path: str | Path, reference: Sequence[str] = (), tune: Sequence[str] | None = None
    ) -> Path:
        from rnn_jax.report.page import write_report  # Matplotlib is slow to import

        return write_report(self, Path(path).expanduser(), reference, tune)

    def save(self, path: str | Path) -> Path:
        """Copies the run folder to a new place, from which `load` and the command line open it."""
        path = Path(path).expanduser()
        require(
            not path.exists() or (path.is_dir() and not any(path.iterdir())),
            f"{path} already holds something. Name a new folder.",
        )
        self.check(*self.records)
        return Path(shutil.copytree(self.folder.path, path, dirs_exist_ok=True))

    _frame: pd.DataFrame | None = None

    def _frame_unless(self, frame: pd.DataFrame | None, path: object) -> pd.DataFrame | None:
        require(frame is None or not path, "Give a frame or a path, not both.")
        return self._frame if frame is None and not path else frame

    def _in_layout(self, rows: pd.DataFrame, name: str, frame: pd.DataFrame | None) -> pd.DataFrame:
        """A frame with unique_id and ds gets its forecasts under those names, and its own ids."""
        data = self.config(name)["data"]
        if (
            frame is None
            or (data["id"], data["time"]) != ("unique_id", "ds")
            or "unique_id" not in frame
        ):
            return rows
        ids = {
            unicodedata.normalize("NFKC", str(value).strip()): value
            for value in frame["unique_id"].unique()
        }
        rows = rows.assign(series=rows["series"].map(ids))
        return rows.rename(columns={"series": "unique_id", "time": "ds"})


def fit(
    frame: pd.DataFrame | None = None, settings: Mapping[str, Any] | None = None, **keys: Any
) -> Model:
    """Trains one trial.

    `settings` takes the command line's keys, such as {"train.epochs": 5}. Keyword arguments are
    short for the keys without a dot (model, seed, out, data) and the data keys (target, horizon).
    Without `out`, the run lives in a temporary folder until it is saved.
    """
    model = sweep(frame, {}, settings, **keys)
    TrialsFailed.raise_for([record.status for record in model.records.values()])
    return model


@rare_collections()
def sweep(
    frame: pd.DataFrame | None,
    grid: Mapping[str, Sequence[Any] | str],
    settings: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Model:
    """Trains every combination of the values in `grid` or, with search.method, draws from them.

    A key's values are a list, or text such as "interval(0,0.5)". The other arguments are `fit`'s.
    """
    from rnn_jax.sweeping.plan import Planner
    from rnn_jax.sweeping.session import Session  # JAX is slow to import
    from rnn_jax.sweeping.unused import Typed

    grid, given = _dotted(grid), flatten(_dotted({**(settings or {}), **keys}))
    for key in given.keys() & {"sweep", "size", "dry_run"}:
        raise InputError(f"{key} belongs to the command line. Use rnn-jax train, or leave it out.")
    typed = Typed({*grid, *given})
    require(
        frame is None or "data.path" not in typed.keys,
        "The frame is the data, so path= would be ignored. Give only one of them.",
    )
    run: dict[str, Any] = {"wandb": {"mode": "disabled"}}
    for key in [key for key in given if key.partition(".")[0] in keys_of(RunConfig)]:
        value = given.pop(key)
        assign(run, key, str(value) if isinstance(value, Path) else value)
    overrides = [_override(key, [value]) for key, value in given.items()]
    overrides += [_override(key, values) for key, values in grid.items()]

    def launch(jobs: Sequence[Sequence[str]]) -> list[Record]:
        composed = compose_trials(jobs)
        return session.run([job.trial for job in composed], [job.choices(grid) for job in composed])

    temporary = None if run.get("out") else tempfile.mkdtemp(prefix="rnn_jax_")
    try:
        config = parse(RunConfig, {**run, "out": run.get("out") or temporary})
        require(config.cluster.executor != "hosts", "Start a multi-host job with rnn-jax train.")
        with Session(config, planner=Planner(frame), typed=typed) as session:
            if config.search.method == "grid":
                launch(expand(overrides))
            else:
                from rnn_jax.sweeping.search import run_search  # Optuna is slow to import

                run_search(config.search, overrides, launch)
    except BaseException:
        if temporary:
            shutil.rmtree(temporary, ignore_errors=True)
        raise
    model = Model(session.folder.path)
    for settings_of_task in ranked(model.records.values()).values():
        if lines := describe_left_out(settings_of_task[0].best.left_out):
            log.warning("%s", "\n".join(lines))
    model._frame = None if frame is None else frame.copy(deep=False)
    if temporary:
        weakref.finalize(model, shutil.rmtree, temporary, ignore_errors=True)
    return model


def load(path: str | Path) -> Model:
    """Opens a run folder, whether Python or the command line wrote it."""
    return Model(path)


def _override(key: str, values: Any) -> Override:
    message = f"The grid's {key} must be a list of values or a range, not {values!r}."
    require(hasattr(values, "__len__") and len(values), message)
    text = values if isinstance(values, str) else ",".join(map(python_value, values))
    with explained_errors():
        override = OverridesParser.create().parse_override(f"{key}={text}")
    require(override.is_sweep_override() or not isinstance(values, str), message)
    return override


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"data.{k}" if k in keys_of(DataConfig) else k: value for k, value in settings.items()}
