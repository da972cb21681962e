"""Forecasts with a network's stored weights, once it is known to compute what it was trained as."""

from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from rnn_jax.compiler import compiled, cpu_options, numerics, quick_options
from rnn_jax.config.trial import Trial
from rnn_jax.data.problem import window_spec
from rnn_jax.data.windows import Batch, WindowSpec
from rnn_jax.errors import InputError, describe_error
from rnn_jax.evaluation.ensemble import SHARES, blend
from rnn_jax.evaluation.probe import stored_probe
from rnn_jax.evaluation.widening import WIDENING
from rnn_jax.models.base import Weights, Windows
from rnn_jax.resources import usable_cores
from rnn_jax.store.provenance import users_code
from rnn_jax.store.run import Run
from rnn_jax.training.background import mapped_ahead
from rnn_jax.training.devices import host_device
from rnn_jax.training.forward import forecasts_of, forward, head_for, padded_chunks

_CHUNK = 64
_FEW_WINDOWS = 256
_TOLERANCES = {"float32": 1e-3, "tensorfloat32": 0.02, "bfloat16": 0.1}  # of scaled forecasts


class StoredNetwork:
    """`executables` keeps compiled code, which any weights of the same model can share."""

    def __init__(
        self, trial: Trial, weights: Weights, change: Any, executables: dict[Any, Any]
    ) -> None:
        self._model: Any = trial.model
        own = {k: w for k, w in weights.items() if k != SHARES and not k.startswith("calibration/")}
        constants = unflatten_dict(own, sep="/"), np.array(change, np.float32)
        self._constants = jax.device_put(constants, host_device())
        self._train, self._shares = trial.train, weights.get(SHARES, np.ones(1))
        self._executables, self._widening = executables, float(weights.get(WIDENING, 1))

    def predict(self, windows: Windows) -> np.ndarray:
        """Scaled forecasts of shape (windows, 1 + levels, horizon, targets).

        Windows are gathered on the host, so that the compile cache serves a file of any length.
        """
        count = len(windows.origins)

        def on_chunk(origins: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            batch = windows._replace(origins=origins[1]).inputs()
            return self.on_batch(batch, windows.spec, count <= _FEW_WINDOWS)[: len(origins[0])]

        first, *rest = padded_chunks(windows.origins, 2 if count <= 2 else _CHUNK)
        compiles = on_chunk(first)
        return np.concatenate([compiles, *mapped_ahead(on_chunk, rest, usable_cores())])

    @numerics()
    def on_batch(self, batch: Batch, spec: WindowSpec, is_brief: bool = True) -> np.ndarray:
        shapes, form = jax.tree.flatten(jax.tree.map(jax.typeof, (self._constants, batch)))
        if (key := (spec, form, *shapes, is_brief)) not in self._executables:

            def raw(constants: Any, batch: Batch) -> Any:
                return forward(self._model, spec, constants[0], batch, constants[1])[0]

            is_small = self._model.is_narrow and not self._model.ensemble
            options = quick_options() if is_brief else cpu_options(is_small)
            self._executables[key] = compiled(jax.jit(raw).lower(self._constants, batch), options)
        run = self._executables[key]
        outputs = np.asarray(run(self._constants, batch))
        head = head_for(self._model, self._train, batch.centre, batch.spread)
        return blend(forecasts_of(head, outputs, self._model.levels, self._widening), self._shares)


def check_code(run: Run, name: str, trial: Trial, executables: dict[Any, Any]) -> None:
    """Refuses a trial whose network, or whose user's baseline, head or features, has changed."""

    def changed(cause: str) -> InputError:
        return InputError(
            f"The model's code has changed since trial {name} was trained ({cause}). Restore the "
            "code, or run the training command again with stale=retrain."
        )

    for part, digest in users_code(trial).items():
        if run.records[name].code.get(part, digest) != digest:
            raise changed(part)
    if not (probe := stored_probe(run.arrays(name, probe=True))):
        return
    scaler, config = run.scaler(name), trial.data
    weights = {k: w for k, w in run.weights(name).items() if k != WIDENING}  # as on validation
    network = StoredNetwork(trial, weights, scaler["change"], executables)
    future = len(scaler["columns"]) - probe[0].values.shape[-1]
    spec = window_spec(config, len(scaler["change"]), probe[0].present is not None, future)
    spec = spec._replace(features=trial.model.features(config))
    try:
        got = network.on_batch(probe[0], spec)
    except Exception as error:
        raise changed(describe_error(error)) from error
    tolerance = _TOLERANCES[trial.train.precision]
    if not np.allclose(got, probe[1], rtol=tolerance, atol=tolerance):
        raise changed("its weights now give other forecasts")
