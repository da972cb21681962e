"""Arrays and fitted preprocessing on disk, in formats that run no code when they are opened."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from rnn_jax.config.trial import DataConfig
from rnn_jax.data.prepare import Preprocessing
from rnn_jax.data.problem import Problem
from rnn_jax.data.scale import Scaler
from rnn_jax.data.split import VALID
from rnn_jax.io.covariates import is_static
from rnn_jax.store.files import damaged, write_atomically

Arrays = dict[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {"sha256": digest_of(arrays)}))


def read_arrays(path: Path) -> Arrays:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            expected = (file.metadata() or {}).get("sha256")
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise damaged(path) from error
    if digest_of(arrays) != expected:
        raise damaged(path)
    return arrays


def digest_of(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def scaler_text(problem: Problem) -> str:
    """scaler.json: all that was fitted on the training part, apart from the weights."""
    fitted, dataset = problem.preprocessing, problem.dataset
    arrays = {
        **fitted.scaler._asdict(),
        "deviation": np.nan_to_num(problem.units.deviation),
        "frequencies": fitted.frequencies,
        "cosines": fitted.amplitudes.real,
        "sines": fitted.amplitudes.imag,
        "change": fitted.change,
    }
    covariates = list(zip(dataset.columns, dataset.values.T, strict=True))[len(dataset.targets) :]
    fitted_on = problem.parts <= VALID
    validated_until = pd.Series(dataset.clock[fitted_on]).groupby(dataset.series[fitted_on]).max()
    return json.dumps(
        {
            "series": dataset.ids,
            "columns": dataset.columns,
            "validated_until": np.nan_to_num(
                validated_until.reindex(range(len(dataset.ids)))
            ).tolist(),
            "step": asdict(dataset.step),
            "periods": problem.periods,
            "cycles": fitted.cycles,
            "features": {name: a.tolist() for name, a in problem.fitted_features.items()},
            "levels": fitted.levels,
            "static": [name for name, values in covariates if is_static(dataset.series, values)],
            "log_shift": fitted.log_shift,
            "unscaled": None if fitted.unscaled is None else fitted.unscaled.tolist(),
            **{name: array.tolist() for name, array in arrays.items()},
        }
    )


def stored_preprocessing(
    stored: dict[str, Any], config: DataConfig, series: np.ndarray
) -> Preprocessing:
    """The preprocessing in scaler.json, for the series at these places in it."""

    def rows(name: str) -> np.ndarray:
        return np.array(stored[name], float)[series]

    return Preprocessing(
        config,
        stored["log_shift"],
        Scaler(*map(rows, Scaler._fields)),
        rows("unscaled").astype(bool) if stored.get("unscaled") else None,
        np.array(stored["change"], np.float32),
        tuple(stored["cycles"]),
        np.array(stored["frequencies"]),
        rows("cosines") + 1j * rows("sines"),
        stored.get("levels", {}),
    )
