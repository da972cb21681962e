"""The Python interface: the command line's code, on pandas frames."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from rnn_jax.config.parse import parse
from rnn_jax.config.part import TARGET
from rnn_jax.config.run import RunConfig
from rnn_jax.config.settings import keys_of
from rnn_jax.config.trial import DataConfig
from rnn_jax.errors import InputError, TrialsFailed, require
from rnn_jax.evaluation.left_out import describe_left_out
from rnn_jax.experiments.compose import Composer, assign
from rnn_jax.experiments.grid import grid as expand
from rnn_jax.experiments.hydra_configs import explained_errors
from rnn_jax.experiments.overrides import is_of_parts, python_value
from rnn_jax.predictor import Predictor, in_layout
from rnn_jax.runtime import rare_collections
from rnn_jax.store.folder import Record
from rnn_jax.store.results import ranked

if TYPE_CHECKING:
    from rnn_jax.experiments.session import Session

log = logging.getLogger(__name__)

load = Predictor.load


def fit(
    frame: pd.DataFrame | None = None, settings: Mapping[str, Any] | None = None, **keys: Any
) -> Predictor:
    """Trains and scores one model, then refits it on all the data unless `refit` is False.

    `settings` takes the command line's keys, such as {"train.epochs": 5}. Keyword arguments are
    short for the keys without a dot (model, seed, out, data) and the data keys (target, horizon).
    Without `out`, the run lives in a temporary folder until it is saved.
    """
    given = {**(settings or {}), **keys}
    refit = given.pop("refit", True)
    predictor, session = _train(frame, {}, given)
    TrialsFailed.raise_for(predictor.records.values(), session.first_error)
    if refit:
        from rnn_jax.forecasting.stored import ensure_refits  # slow to import

        with rare_collections():
            trials = predictor._stored(next(iter(session.asked))).members
            for trial in trials:
                trial.is_checked = True  # this process has trained it, or found it up to date
            ensure_refits({trial: trial.read() for trial in trials}, session.engine)
    return predictor


@rare_collections()
def forecast(
    frame: pd.DataFrame | None = None,
    horizon: int | None = None,
    quantiles: Sequence[float] | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """The pretrained model's forecasts past the end of each series, with no training.

    Keyword arguments are the data keys that say how to read the frame, such as target and id.
    """
    from rnn_jax.forecasting.zero_shot import zero_shot  # JAX is slow to import

    require((frame is None) == ("path" in keys), "Give a frame or path=, and only one of them.")
    keys |= {"path": str(keys["path"])} if frame is None else {}
    levels = None if quantiles is None else np.ravel(quantiles).tolist()
    rows, _, config = zero_shot(frame, {**keys, "horizon": horizon}, levels)
    return in_layout(rows, frame, config.id, config.time)


def sweep(
    frame: pd.DataFrame | None,
    grid: Mapping[str, Sequence[Any] | str],
    settings: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Predictor:
    """Trains every combination of the values in `grid` or, with search.method, draws from them.

    A key's values are a list, or text such as "interval(0,0.5)". The other arguments are `fit`'s.
    """
    return _train(frame, grid, {**(settings or {}), **keys})[0]


@rare_collections()
def _train(
    frame: pd.DataFrame | None, grid: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[Predictor, "Session"]:
    from rnn_jax.experiments.plan import Planner
    from rnn_jax.experiments.session import Session  # JAX is slow to import
    from rnn_jax.experiments.unused import Typed

    grid, given = _dotted(grid), _flattened(_dotted(settings))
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

    composer = Composer()

    def launch(jobs: Sequence[Sequence[str]]) -> list[Record]:
        composed = composer.trials(jobs)
        trials, choices = [job.trial for job in composed], [job.choices(grid) for job in composed]
        return session.run(trials, choices, partners=composer.partners(jobs))

    temporary = None if run.get("out") else tempfile.mkdtemp(prefix="rnn_jax_")
    try:
        config = parse(RunConfig, {**run, "out": run.get("out") or temporary})
        require(config.cluster.executor != "hosts", "Start a multi-host job with rnn-jax train.")
        with Session(config, planner=Planner(frame), typed=typed) as session:
            if config.search.method == "grid":
                launch(expand(overrides))
            else:
                from rnn_jax.experiments.search import run_search  # Optuna is slow to import

                run_search(config.search, overrides, composer, launch)
    except BaseException:
        if temporary:
            shutil.rmtree(temporary, ignore_errors=True)
        raise
    predictor = Predictor(session.folder.path)
    for settings_of_task in ranked(predictor.records.values()).values():
        if lines := describe_left_out(settings_of_task[0].best.left_out):
            log.warning("%s", "\n".join(lines))
    predictor._frame = None if frame is None else frame.copy(deep=False)
    if temporary:
        weakref.finalize(predictor, shutil.rmtree, temporary, ignore_errors=True)
    return predictor, session


def _override(key: str, values: Any) -> Override:
    message = f"The grid's {key} must be a list of values or a range, not {values!r}."
    require(hasattr(values, "__len__") and len(values), message)
    text = values if isinstance(values, str) else ",".join(map(python_value, values))
    classes = {value for value in values if callable(value)}
    require(
        len(set(map(python_value, classes))) == len(classes),
        f"Two classes for {key} have one name. Rename one, or give it a setting to sweep.",
    )
    with explained_errors():
        override = OverridesParser.create().parse_override(f"{key}={text}")
    require(override.is_sweep_override() or not isinstance(values, str), message)
    return override


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"data.{k}" if k in keys_of(DataConfig) else k: value for k, value in settings.items()}


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Sections become dotted keys. A part stays whole, since it replaces the one before it."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = "model" if prefix + name == f"model.{TARGET}" else prefix + name
        is_section = isinstance(value, Mapping) and not is_of_parts(key)
        flat |= _flattened(value, f"{key}.") if is_section else {key: value}
    return flat
