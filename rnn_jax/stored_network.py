"""A stored trial's network with its weights, once it is known to compute what it was trained as."""

from typing import Any

import jax
import numpy as np
from flax import traverse_util

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.windows import Batch, Shape, Steps, gather
from rnn_jax.errors import InputError
from rnn_jax.evaluation.ensemble import SHARES, blend
from rnn_jax.evaluation.probe import stored_probe
from rnn_jax.models.registry import build_network, find_cell
from rnn_jax.store.migration import cell_from_format_1
from rnn_jax.store.run import Run
from rnn_jax.training.compiler import QUICK_TO_COMPILE, numerics
from rnn_jax.training.forward import Forecaster, padded_chunks
from rnn_jax.training.layout import Layout
from rnn_jax.training.placement import usable_devices

_CHUNK = 64
_FEW_WINDOWS = 256
_TOLERANCES = {"float32": 1e-3, "tensorfloat32": 0.02, "bfloat16": 0.1}  # of scaled forecasts


class StoredNetwork:
    def __init__(
        self, run: Run, name: str, trial: Trial, shape: Shape, change: np.ndarray, windows: int = 1
    ) -> None:
        """It is compiled for forecasting about this many `windows`."""
        assert isinstance(trial.model, NetworkConfig)
        weights = run.weights(name)
        own = {k: w for k, w in weights.items() if k != SHARES and not k.startswith("calibration/")}
        layout = Layout(traverse_util.unflatten_dict(own, sep="/"))
        params = np.concatenate([own[name].ravel() for name in layout.shapes])
        self._params = jax.device_put(params, usable_devices()[0])
        self._shares, self._shape, self._change = weights[SHARES], shape, change
        cell = cell_from_format_1(find_cell(trial.model)) if run.folder.format == 1 else None
        network = build_network(trial.model, shape, cell)
        forecaster = Forecaster(network, layout, shape, trial.model.quantiles or ())
        # Windows are gathered on the host, so that the compile cache serves a file of any length.
        self._forward = jax.jit(
            lambda *arguments: forecaster.on_windows(*arguments)[0],
            compiler_options=QUICK_TO_COMPILE if windows <= _FEW_WINDOWS else None,
        )
        self._chunk = 2 if windows <= 2 else _CHUNK
        if probe := stored_probe(run.arrays(name, probe=True)):
            self._check(name, *probe, _TOLERANCES[trial.train.precision])

    def predict(self, steps: Steps, origins: np.ndarray) -> np.ndarray:
        """Scaled forecasts of shape (windows, heads, horizon, targets)."""
        return np.concatenate(
            [
                self._on_windows(gather(steps, self._shape, padded))[: len(some)]
                for some, padded in padded_chunks(origins, self._chunk)
            ]
        )

    @numerics()
    def _on_windows(self, batch: Batch) -> np.ndarray:
        return blend(np.asarray(self._forward(self._params, batch, self._change)), self._shares)

    def _check(self, name: str, batch: Batch, expected: np.ndarray, tolerance: float) -> None:
        def padded(array: Any) -> Any:
            return np.resize(array, (self._chunk, *array.shape[1:]))

        try:
            got = self._on_windows(jax.tree.map(padded, batch)._replace(swing=batch.swing))
            if np.allclose(got[: len(expected)], expected, rtol=tolerance, atol=tolerance):
                return
            cause = "its weights now give other forecasts"
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise InputError(
            f"The model's code has changed since trial {name} was trained ({cause}). Restore the "
            "code, or run the training command again with stale=retrain."
        )
