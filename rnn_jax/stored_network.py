"""A stored trial's network with its weights, once it is known to compute what it was trained as."""

from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from rnn_jax.compiler import compiled, numerics, quick_options
from rnn_jax.config.trial import Trial
from rnn_jax.data.windows import Batch, SeriesArrays, WindowSpec, gather
from rnn_jax.errors import InputError, describe_error
from rnn_jax.evaluation.ensemble import SHARES, blend
from rnn_jax.evaluation.probe import stored_probe
from rnn_jax.models.base import Weights
from rnn_jax.store.migration import model_from_format_1
from rnn_jax.store.provenance import users_code
from rnn_jax.store.run import Run
from rnn_jax.training.forward import forecasts_of, forward, head_for, padded_chunks
from rnn_jax.training.placement import usable_devices

_CHUNK = 64
_FEW_WINDOWS = 256
_TOLERANCES = {"float32": 1e-3, "tensorfloat32": 0.02, "bfloat16": 0.1}  # of scaled forecasts


def check_users_code(run: Run, name: str, trial: Trial) -> None:
    """A baseline, a head or features of the user's, which run outside the network."""
    for part, digest in users_code(trial).items():
        if run.records[name].code.get(part, digest) != digest:
            raise _code_has_changed(name, part)


def _code_has_changed(name: str, cause: str) -> InputError:
    return InputError(
        f"The model's code has changed since trial {name} was trained ({cause}). Restore the "
        "code, or run the training command again with stale=retrain."
    )


class StoredNetwork:
    def __init__(
        self,
        run: Run,
        name: str,
        trial: Trial,
        spec: WindowSpec,
        weights: Weights,
        windows: int = 1,
    ) -> None:
        """It is compiled for forecasting about this many `windows`."""
        model: Any = model_from_format_1(trial.model) if run.folder.format == 1 else trial.model
        own = {k: w for k, w in weights.items() if k != SHARES and not k.startswith("calibration/")}
        change = np.array(run.scaler(name)["change"], np.float32)
        self._constants = jax.device_put(
            (unflatten_dict(own, sep="/"), change), usable_devices()[0]
        )
        self._model, self._train, self._spec, self._shares = (
            model,
            trial.train,
            spec,
            weights[SHARES],
        )
        self._options = quick_options() if windows <= _FEW_WINDOWS else {}
        self._chunk = 2 if windows <= 2 else _CHUNK
        self._executables: dict[Any, Any] = {}
        if probe := stored_probe(run.arrays(name, probe=True)):
            self._check(name, *probe, _TOLERANCES[trial.train.precision])

    def predict(self, arrays: SeriesArrays, origins: np.ndarray) -> np.ndarray:
        """Scaled forecasts of shape (windows, 1 + levels, horizon, targets).

        Windows are gathered on the host, so that the compile cache serves a file of any length.
        """
        chunks = [
            self._on_windows(gather(arrays, self._spec, padded))[: len(some)]
            for some, padded in padded_chunks(origins, self._chunk)
        ]
        return np.concatenate(chunks)

    @numerics()
    def _on_windows(self, batch: Batch) -> np.ndarray:
        def raw(constants: Any, batch: Batch) -> Any:
            return forward(self._model, self._spec, constants[0], batch, constants[1])[0]

        if (form := jax.tree.structure(batch)) not in self._executables:
            lowered = jax.jit(raw).lower(self._constants, batch)
            self._executables[form] = compiled(lowered, self._options)
        outputs = np.asarray(self._executables[form](self._constants, batch))
        head = head_for(self._model, self._train, batch.centre, batch.spread)
        return blend(forecasts_of(head, outputs, self._model.levels), self._shares)

    def _check(self, name: str, batch: Batch, expected: np.ndarray, tolerance: float) -> None:
        try:
            padded = jax.tree.map(lambda a: np.resize(a, (self._chunk, *a.shape[1:])), batch)
            got = self._on_windows(padded)[: len(expected)]
        except Exception as error:
            raise _code_has_changed(name, describe_error(error)) from error
        if not np.allclose(got, expected, rtol=tolerance, atol=tolerance):
            raise _code_has_changed(name, "its weights now give other forecasts")
