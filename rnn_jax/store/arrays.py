"""Arrays and fitted preprocessing on disk, in formats that run no code when they are opened."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from rnn_jax.data.problem import Problem
from rnn_jax.store.files import damaged, write_atomically

Arrays = dict[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {"sha256": _digest(arrays)}))


def read_arrays(path: Path) -> Arrays:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            expected = (file.metadata() or {}).get("sha256")
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise damaged(path) from error
    if _digest(arrays) != expected:
        raise damaged(path)
    return arrays


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def scaler_text(problem: Problem) -> str:
    """scaler.json: all that was fitted on the training part, apart from the weights."""
    fitted, dataset = problem.preprocessing, problem.dataset
    arrays = {
        **fitted.scaler._asdict(),
        "deviation": problem.units.deviation,
        "frequencies": fitted.frequencies,
        "cosines": fitted.amplitudes.real,
        "sines": fitted.amplitudes.imag,
    }
    return json.dumps(
        {
            "series": dataset.ids,
            "columns": dataset.columns,
            "starts": dataset.times[dataset.bounds[:-1]].astype(str).tolist(),
            "step": asdict(dataset.step),
            "periods": problem.periods,
            "cycles": fitted.cycles,
            **{name: array.tolist() for name, array in arrays.items()},
        }
    )
