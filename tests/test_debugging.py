"""A fault in a part fails only its trials, and leads to the user's own line."""

import inspect
import traceback

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rnn_jax
from rnn_jax import parts
from tests.helpers import ROOT, start, tiny_fit


class Forward(parts.Reweighting):
    @nn.compact
    def __call__(self, context):
        weight = self.param("weight", nn.initializers.zeros, ())
        return jnp.log(weight - 1)  # here


class Backward(parts.Reweighting):
    @nn.compact
    def __call__(self, context):
        weight = self.param("weight", nn.initializers.zeros, (2,))
        return 1 + jnp.sqrt(jnp.sum(weight**2))  # here


class Infinite(parts.Score):
    def __call__(self, query, keys):
        return (query * keys).sum(-1) / 0  # here


class InTheFastPath(parts.GatedCell):
    products = {"candidate": ("tanh",)}  # noqa: RUF012

    @staticmethod
    def step(state, gates):
        return (jnp.sqrt(gates("candidate", state[0])[0]),)  # here


class Unreadable(parts.Reweighting):
    def __call__(self, context):
        return np.load("nowhere.npy")  # here


class UnreadableLater(parts.Head):
    def loss(self, raw, y):
        return (raw[0] - y) ** 2

    def point(self, raw):
        return np.load("nowhere.npy")  # here


class NoFeatures(parts.Network):
    def features(self, data):
        return np.load("nowhere.npy") if data.history else None  # here


def place_of(part):
    lines, first = inspect.getsourcelines(part)
    return f"test_debugging.py:{first + next(at for at, t in enumerate(lines) if '# here' in t)}"


@pytest.mark.parametrize(
    ("key", "part"),
    [("reweight", Forward), ("reweight", Backward), ("score", Infinite), ("cell", InTheFastPath)],
)
def test_under_debug_nans_python_gets_the_line_that_made_the_nan(key, part):
    with jax.debug_nans(True), pytest.raises(rnn_jax.TrialsFailed, match=place_of(part)) as raised:
        tiny_fit({f"model.{key}": part}, history=3, horizon=1)
    assert "# here" in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("how", ["JAX_DEBUG_NANS", "JAX_DISABLE_JIT", "--debug"])
def test_the_command_shows_the_traceback_and_finishes_the_other_trials(series_file, tmp_path, how):
    command = f"train -m data.path={series_file} data.history=3 data.horizon=1 train.batch=256"
    command += f" model=tau model.hidden=4 train.epochs=1 wandb.mode=disabled out={tmp_path}"
    command += f" model.reweight=tau,{__name__}.Forward"
    flags, variables = ([how], {}) if how == "--debug" else ([], {how: "1"})
    process = start(*command.split(), *flags, PYTHONPATH=str(ROOT), **variables)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 1 and "return jnp.log(weight - 1)  # here" in output, output
    assert pd.read_csv(tmp_path / "results.csv")["status"].tolist() == ["done", "diverged"]


def test_without_jit_an_ensemble_gives_the_same_forecasts():
    settings = {"train.epochs": 1, "train.batch": 256, "model.members": 1, "model.segments": 2}
    expected = tiny_fit(settings, "periodic").predict(refit=False)
    with jax.disable_jit():
        pd.testing.assert_frame_equal(
            tiny_fit(settings, "periodic").predict(refit=False), expected, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("swept", "part"),
    [
        ("model.reweight=tau", Unreadable),
        ("model.head=point", UnreadableLater),
        ("model=tau", NoFeatures),
    ],
)
def test_a_parts_oserror_fails_only_its_trial(train, tmp_path, swept, part):
    output = train("-m", "model=tau", f"{swept},{__name__}.{part.__name__}", status=1)
    assert pd.read_csv(tmp_path / "run/results.csv")["status"].tolist() == ["done", "failed"]
    assert place_of(part) in output and "Traceback" not in output
