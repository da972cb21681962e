"""A stored trial's forecasts, made again from its weights if the run had no room to keep them."""

import functools
import logging
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from rnn_jax.data.problem import Part
from rnn_jax.errors import require
from rnn_jax.evaluation.finishing import chunks_of, finished_chunks
from rnn_jax.evaluation.predictions import prediction_rows
from rnn_jax.store.run import Run
from rnn_jax.store.trials import check_file_exists, stored_trial

if TYPE_CHECKING:
    from rnn_jax.experiments.plan import Job

log = logging.getLogger(__name__)


def planned_again(run: Run, name: str, frame: pd.DataFrame | None, path: str | None) -> "Job":
    """On the data that it was trained on. `path` is that file's new place."""
    from rnn_jax.experiments.plan import Planner  # slow to import

    trial = stored_trial(name, run.config(name), {"path": path} if path else {})
    require(
        frame is not None or trial.data.name != "frame" or path,
        "This needs the training data. Give the frame that the run was trained on.",
    )
    if frame is None and not path:
        check_file_exists(trial)
    job = Planner(frame).job(trial)
    require(
        job.problem.checksum == run.records[name].data_checksum,
        "The data has changed since this trial was trained. Restore it, or train again.",
    )
    return job


class Predictions:
    """`frame` or `path` is the training data. It is planned only if needed, once for a trial."""

    def __init__(
        self, run: Run, frame: pd.DataFrame | None = None, path: str | None = None
    ) -> None:
        self.run = run
        self.job = functools.cache(lambda name: planned_again(run, name, frame, path))

    def __call__(self, name: str, part: str) -> pd.DataFrame:
        record = self.run.records[name]
        if record.keeps_forecasts:
            return self.run.kept_predictions(name, part)
        self.run.check_part(name, part)
        if record.members:
            from rnn_jax.forecasting.blend import StoredBlend  # slow to import

            return StoredBlend(self.run, name).of([self(own, part) for own in record.members])
        log.info("Trial %s kept no forecasts (see forecasts_gb), so they are made again.", name)
        return self._made_again(name, cast(Part, part))

    def _made_again(self, name: str, part: Part) -> pd.DataFrame:
        from rnn_jax.forecasting.stored import StoredTrial  # JAX is slow to import
        from rnn_jax.models.base import Windows

        problem = self.job(name).problem
        (stored := StoredTrial(self.run, name)).check_code()
        origins, forecaster = getattr(problem.origins, part), stored.scored

        def scaled(windows: range) -> np.ndarray:
            some = Windows(problem.arrays, problem.spec, origins[windows.start : windows.stop])
            return forecaster.scaled(some, problem.dataset, widens=part == "test")

        chunks = finished_chunks(problem, part, forecaster.trial, forecaster.weights, scaled)
        rows = (
            prediction_rows(problem.dataset, origins[windows], problem.spec.horizon)
            for windows in chunks_of(problem, part)
        )
        pairs = zip(rows, chunks, strict=True)
        return pd.concat((some.assign(**chunk.columns) for some, chunk in pairs), ignore_index=True)
