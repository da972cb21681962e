"""The stored weights that a trial starts from, and those that train.freeze keeps."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rnn_jax.config.settings import listed
from rnn_jax.config.trial import matches
from rnn_jax.data.problem import Problem
from rnn_jax.data.split import TEST
from rnn_jax.errors import InputError, listing, require
from rnn_jax.models.base import Weights
from rnn_jax.store.arrays import read_arrays
from rnn_jax.store.run import Run

if TYPE_CHECKING:
    from rnn_jax.training.trace import Trace


class Start(NamedTuple):
    path: str  # a trial's own folder, so that a sweep's best cannot change under it
    weights: Weights
    scaler: dict = {}  # noqa: RUF012
    data_checksum: str = ""
    key: str = "train.init"

    @classmethod
    def pretrained(cls, file: Path) -> "Start":
        return cls("the pretrained weights", read_arrays(file), key="model.pretrained")

    @classmethod
    def read(cls, path: str) -> "Start":
        """From a trial's folder, or from the best trial of a run folder; a blend's first."""
        place = Path(path).expanduser().absolute()
        is_trial = (place / "trial.json").is_file()
        try:
            run = Run(place.parents[1] if is_trial else path)
            name = run.members(place.name if is_trial else None)[0]
            stored = run.weights(name), run.scaler(name), run.records[name].data_checksum
        except InputError as error:
            raise InputError(f"train.init: {error}") from error
        return cls(str(run.folder.trial(name)), *stored)

    def fitting(self, trace: "Trace", problem: Problem) -> tuple[Weights, str]:
        """The weights that have a place of their shape in this network, and a line to say so."""
        if self.data_checksum == problem.checksum:
            seen = np.array(self.scaler["validated_until"])[problem.dataset.series]
            require(
                not (problem.dataset.clock <= seen)[problem.parts == TEST].any(),
                f"train.init: {self.path} was fitted on steps that are in the test part here. "
                "Use its data.split.",
            )
        own = trace.named(trace.state.params)  # type: ignore[arg-type]
        kept = {n: w for n, w in self.weights.items() if n in own and w.shape == own[n].shape}
        require(
            kept,
            f"{self.key}: nothing from {self.path} fits this network. Use its model and widths.",
        )
        new = sorted({name.rpartition("/")[0] or name for name in own.keys() - kept})
        rest = f" These are new: {listing(new)}." if new else ""
        return kept, f"{len(kept)} of {len(own)} parameters start from {self.path}.{rest}"


def check_frozen(trace: "Trace") -> None:
    paths = list(trace.named(trace.state.params))  # type: ignore[arg-type]
    for pattern in listed(trace.key.train.freeze):
        require(
            any(matches(path, pattern) for path in paths),
            f"train.freeze: '{pattern}' matches no parameter. Match some of: {listing(paths, 30)}.",
        )
