"""Forecasts with a blend of trials."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from rnn_jax.config.parse import parse
from rnn_jax.errors import InputError
from rnn_jax.evaluation.blending import aligned, blended
from rnn_jax.evaluation.ensemble import SHARES
from rnn_jax.forecasting.stored import StoredTrial, ensure_refits
from rnn_jax.io.series import Dataset
from rnn_jax.models.blend import Blend
from rnn_jax.store.run import Run

log = logging.getLogger(__name__)


class StoredBlend:
    def __init__(self, run: Run, name: str, frame: pd.DataFrame | None = None) -> None:
        self._run, self._name, self._frame = run, name, frame
        self._model = parse(Blend, run.config(name)["model"], "model.")

    @cached_property
    def members(self) -> list[StoredTrial]:
        return [StoredTrial(self._run, own, self._frame) for own in self._run.members(self._name)]

    def of(self, members: Sequence[pd.DataFrame]) -> pd.DataFrame:
        shares = self._run.weights(self._name)[SHARES]
        return blended(aligned(members, self._model.anchored), shares)

    def forecast(
        self, frame: pd.DataFrame | None = None, file: Mapping[str, Any] = {}, refit: bool = True
    ) -> tuple[pd.DataFrame, Dataset]:
        given = {member: member.read(frame, file) for member in self.members}  # covariates differ
        if refit:
            ensure_refits(given)
        (first, (dataset, _)), *others = given.items()
        rows = first.forecast_of(dataset, refit)
        made = [self._beside(rows, other, own.dataset, refit) for other, own in others]
        return self.of([rows, *made]), dataset

    def _beside(
        self, first: pd.DataFrame, member: StoredTrial, dataset: Dataset, refit: bool
    ) -> pd.DataFrame:
        """An anchor stands in for a member in what that cannot forecast, such as a new series."""
        if not self._model.anchored:
            return member.forecast_of(dataset, refit)
        member.check_code()
        is_known = pd.Index(dataset.ids).isin(member.scored.scaler["series"])
        try:
            own = member.forecast_of(dataset.only(is_known), refit) if is_known.any() else first[:0]
        except InputError as error:
            log.warning(
                "The blend does without model=%s: %s", member.scored.trial.model.name, error
            )
            return first
        rows = first.reindex(columns=own.columns)
        places = rows.index[is_known.repeat(len(rows) // len(is_known))]
        return pd.concat([own.set_axis(places), rows.drop(places)]).sort_index()


def open_trial(run: Run, name: str, frame: pd.DataFrame | None = None) -> StoredTrial | StoredBlend:
    return (StoredBlend if run.records[name].members else StoredTrial)(run, name, frame)
