"""Regular series with NaN for missing values: what every reader produces."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from rnn_jax.errors import require
from rnn_jax.io.step import Step


@dataclass(frozen=True, eq=False)
class Dataset:
    """One or more series, laid end to end. Columns are targets, then past, then future ones."""

    ids: tuple[str, ...]
    bounds: Int[np.ndarray, " series+1"]
    times: pd.Index
    values: Float[np.ndarray, "steps columns"]
    step: Step
    targets: tuple[str, ...]
    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # how the file was read
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of columns of codes

    @property
    def columns(self) -> tuple[str, ...]:
        return self.targets + self.past + self.future

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @cached_property
    def series(self) -> Int[np.ndarray, " steps"]:
        """The series that each step belongs to."""
        return np.repeat(np.arange(len(self.ids), dtype=np.int32), self.lengths)

    @property
    def positions(self) -> Int[np.ndarray, " steps"]:
        """Each step's number within its series."""
        return np.arange(len(self.times)) - self.bounds[self.series]

    @property
    def clock(self) -> Float[np.ndarray, " steps"]:
        """Each step's local time, counted in steps. It is the same in any file of the series."""
        return self.step.clock(self.times)

    @property
    def ticks(self) -> Int[np.ndarray, " steps"]:
        """The times as whole numbers, in UTC if they have a zone."""
        return (
            self.times.asi8 if isinstance(self.times, pd.DatetimeIndex) else self.times.to_numpy()
        )

    def keep(self, steps: np.ndarray) -> "Dataset":
        lengths = np.bincount(self.series[steps], minlength=len(self.ids))
        bounds = np.concatenate([[0], lengths.cumsum()])
        return replace(self, bounds=bounds, times=self.times[steps], values=self.values[steps])

    def only(self, is_kept: np.ndarray) -> "Dataset":
        """Some of the series."""
        kept, ids = self.keep(is_kept[self.series]), tuple(compress(self.ids, is_kept))
        return replace(kept, ids=ids, bounds=kept.bounds[np.r_[True, is_kept]])

    def followed_by(self, more: "Dataset") -> "Dataset":
        """Series without times, each continued by the one with its id in `more`."""
        series = np.r_[self.series, pd.Index(self.ids).get_indexer(more.ids)[more.series]]
        require(series.min() >= 0, "The second file has a series that the first lacks.")
        values = np.vstack([self.values, more.values])[np.argsort(series, kind="stable")]
        lengths = np.bincount(series)
        times = pd.Index(np.concatenate([np.arange(length) for length in lengths]))
        return replace(self, bounds=np.r_[0, lengths.cumsum()], times=times, values=values)

    def checksum(self, columns: int | None = None) -> str:
        """Identifies the times and values (of the first columns), however they were saved."""
        values = self.values[:, :columns]
        digest = hashlib.sha256(repr((self.ids, self.columns[:columns])).encode())
        for array in (self.bounds, self.ticks, np.where(np.isnan(values), np.inf, values)):
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()
