import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.optimize import brentq

import rnn_jax
from rnn_jax.config.kinds import MODELS
from rnn_jax.config.parse import model_class, parse, resolved
from rnn_jax.config.trial import DataConfig, ReadConfig
from rnn_jax.data.problem import make_problem
from rnn_jax.io.read import read_dataset
from rnn_jax.training.outcome import Observer

ROOT = Path(__file__).resolve().parents[1]
MODEL_CLASSES = [model_class({"family": family}) for family in MODELS]


def hourly_frame(steps=400, seed=0, gaps=((30, 3), (240, 6), (330, 20))):
    """A noisy daily cycle, with a gap in each part."""
    rng = np.random.default_rng(seed)
    load = 50 + 10 * np.sin(2 * np.pi * np.arange(steps) / 24) + rng.normal(size=steps)
    for start, length in gaps:
        load[start : start + length] = np.nan
    times = pd.date_range("2021-03-01", periods=steps, freq="h")
    return pd.DataFrame({"time": times, "load": load.round(3)})


def read_text(tmp_path, text, encoding="utf-8", **keys):
    (tmp_path / "a.csv").write_text(text, encoding)
    return read_dataset(ReadConfig(path=str(tmp_path / "a.csv"), **keys))[0]


def problem_of(frame, **settings):
    dataset, config = read_dataset(DataConfig(**{"history": 12, "horizon": 2, **settings}), frame)
    return make_problem(config, dataset)


def model_of(family, **settings):
    return resolved(parse(model_class({"family": family}), {"family": family, **settings}))


def bound(model, spec, batch, outputs=1):
    """The model's network as a function of its parameters, and random ones for it."""
    network = model.build(spec, outputs)
    params = jax.eval_shape(lambda: network.init(jax.random.key(0), batch, None))["params"]
    return jax.jit(lambda p: network.apply({"params": p}, batch, None)), randomised(params)


def tiny_fit(settings, model="attention", frame=None, **keys):
    tiny = {"train.epochs": 6, "train.lr": 0.02, "train.weight_decay": 0}
    tiny |= {"model.hidden": 4} if isinstance(model, str) or hasattr(model, "hidden") else {}
    frame = hourly_frame() if frame is None else frame
    return rnn_jax.fit(
        frame, tiny | settings, model=model, refit=False, **{"history": 12, "horizon": 2, **keys}
    )


def randomised(params, seed=0):
    """No weight is zero or one, so that a dropped bias or a swapped axis shows."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: rng.normal(0, 0.5, a.shape).astype(a.dtype), params)


def numpy_dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def numpy_entmax(z, alpha):
    """Peters et al. (2019), equation 13, with the threshold from a root finder."""

    def weights(threshold):
        return np.maximum((alpha - 1) * (z - z.max()) - threshold, 0) ** (1 / (alpha - 1))

    return weights(brentq(lambda t: weights(t).sum() - 1, -1 - 1e-9, 0, xtol=1e-15))


def numpy_cell(kind, weights, state, x):
    """One step of the papers' equations, gate by gate."""

    def gate(product, at, h):
        w = weights[product]
        own = slice(at * h.shape[-1], (at + 1) * h.shape[-1])
        return x @ w["input"][:, own] + h @ w["state"][:, own] + w["bias"][own]

    h, c = state
    if kind == "rnn":
        return np.tanh(gate("candidate", 0, h)), c
    if kind == "gru":
        z, r = sigmoid(gate("gates", 0, h)), sigmoid(gate("gates", 1, h))
        return (1 - z) * h + z * np.tanh(gate("candidate", 0, r * h)), c
    i, f, o = (sigmoid(gate("gates", at, h)) for at in (0, 1, 3))
    c = i * np.tanh(gate("gates", 2, h)) + f * c
    return o * np.tanh(c), c


def numpy_layer(kind, weights, x, skip=None, reverse=False):
    """Outputs for time-major inputs. `skip` has shape (time, batch)."""
    hidden = next(iter(weights.values()))["state"].shape[0]
    state, outputs = (np.zeros((x.shape[1], hidden)),) * 2, np.zeros((*x.shape[:2], hidden))
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        new = numpy_cell(kind, weights, state, x[t])
        if skip is not None:
            new = tuple(np.where(skip[t][:, None], a, b) for a, b in zip(state, new, strict=True))
        state, outputs[t] = new, new[0]
    return outputs


class Collector(Observer):
    def __init__(self):
        self.outcomes = {}

    def finished(self, trial, outcome):
        self.outcomes[trial.name] = outcome


def start(*arguments, **environment):
    """`rnn-jax` in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "rnn_jax", *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def snapshot(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found
