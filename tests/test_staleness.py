"""A stored trial is reused exactly when the same numbers would be computed again."""

import importlib
import pkgutil
import sys
import types

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest

import rnn_jax
import rnn_jax.data
from rnn_jax.experiments.compose import Composer
from rnn_jax.experiments.plan import Planner
from rnn_jax.models.reweighting import Reweighting
from rnn_jax.store.provenance import host_code, source_digest
from tests.helpers import hourly_frame, snapshot

CHANGES_CODE = True  # see conftest.py


CELL = """
from rnn_jax.models.cells import ElmanCell
from leak_helper import leak

class Leaky(ElmanCell):
    @staticmethod
    def step(state, gates):
        return (leak(state[0], *gates("candidate", state[0])),)
"""
HELPER = "def leak(old, new):\n    return 0.5 * old + 0.5 * new\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves the extension, which is then imported anew, as by a new process."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def save(cell=CELL, helper=HELPER):
        for name, source in {"leaky": cell, "leak_helper": helper}.items():
            (tmp_path / f"{name}.py").write_text(source)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    return save


def test_a_comment_changes_nothing_but_an_imported_helper_does(train, cli, write, tmp_path):
    sweep, folder = ["-m", "model.cell=gru,leaky.Leaky", "seed=0,1"], tmp_path / "run"
    write()
    train(*sweep)
    before = snapshot(folder)
    write("# A comment.\n" + CELL, HELPER.replace("old", "earlier") + "\nUNUSED = 1\n")
    assert "0 trials" in train(*sweep) and snapshot(folder) == before
    assert cli("forecast", folder, "trial=t002", "refit=false")[0] == 0

    write(helper=HELPER.replace("0.5 * old", "0.1 * old"))
    for more in ([], ["seed=2"]):  # a new seed must not join the old ones
        output = train(*sweep, *more, status=2)
        assert "t002, t003: the code has changed" in output and "stale=retrain" in output
    for command in (["forecast"], ["backtest", "refit=true"]):
        status, output = cli(command[0], folder, "trial=t002", *command[1:])
        assert status == 2 and "code has changed" in output
    assert snapshot(folder) == before

    assert "To run: 2 trials" in train(*sweep, "stale=retrain")
    now, aside = pd.read_csv(folder / "results.csv"), rnn_jax.load(folder / "stale/1").results
    assert now["trial"].tolist() == ["t000", "t001", "t004", "t005"]
    assert aside["trial"].tolist() == ["t002", "t003"]
    assert not set(aside["test_mse"]) & set(now["test_mse"])
    assert "0 trials" in train(*sweep)


def test_a_trial_that_the_command_does_not_ask_for_is_checked_too(train, write):
    write()
    train("-m", "model.cell=leaky.Leaky", "model.hidden=3,4")
    write(helper=HELPER.replace("+", "-"))
    assert "2 of the 2 trials" in train(
        "-m", "model.cell=leaky.Leaky", "model.hidden=5,6", status=2
    )


def test_a_mended_extension_is_simply_tried_again(train, write):
    write(helper=HELPER.replace("* new", "* typo"))
    assert "NameError" in train("model.cell=leaky.Leaky", status=1)
    write()
    assert "1 trial" in train("model.cell=leaky.Leaky")


def test_a_class_redefined_in_a_notebook_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))

    def sweep(prior, seeds):
        class Prior(Reweighting):
            @nn.compact
            def __call__(self, context):
                return prior

        notebook.Prior = Prior
        settings = {"model.hidden": 4, "train.epochs": 1, "model.reweight": ["notebook.Prior"]}
        keys = {"model": "attention", "history": 12, "horizon": 1, "out": tmp_path}
        return rnn_jax.sweep(hourly_frame(), {"seed": seeds}, settings, **keys)

    sweep(np.linspace(1, 2, 12), [0])
    assert len(sweep(np.linspace(1, 2, 12), [0, 1]).results) == 2
    with pytest.raises(rnn_jax.InputError, match="2 of the 2 trials"):
        sweep(np.linspace(1, 3, 12), [0, 1, 2])


def test_new_data_can_be_retrained_on(train, tmp_path):
    for seed, more in enumerate([[], ["stale=retrain"]]):
        hourly_frame(seed=seed).to_csv(tmp_path / "a.csv", index=False)
        train(f"data.path={tmp_path / 'a.csv'}", "model=ridge", *more)
    assert pd.read_csv(tmp_path / "run/results.csv")["trial"].tolist() == ["t001"]


def test_a_login_node_and_an_accelerator_agree_on_the_digest(monkeypatch):
    ((trial, _),) = Composer().trials([["model=tau_mu", "data.history=6", "data.horizon=2"]])
    here = Planner(hourly_frame()).job(trial).code
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert Planner(hourly_frame()).job(trial).code == here
    assert "cannot be traced" not in here.values()


def test_our_own_sources_count_without_their_comments_and_docstrings():
    plain = b"class A:\n    def f(self):\n        return 1\n"
    noted = b'"M."\nclass A:\n  "A."\n  def f(self):  # why\n    "F."\n    return (1)\n'
    assert source_digest(plain) == source_digest(noted) != source_digest(plain.replace(b"1", b"2"))


@pytest.mark.parametrize("family", ["ridge", "gru"])
def test_all_code_that_prepares_data_counts_towards_staleness(family):
    modules = [module.name for module in pkgutil.iter_modules(rnn_jax.data.__path__)]
    ((trial, _),) = Composer().trials([[f"model={family}"]])
    assert "categories" in modules
    assert {f"rnn_jax/data/{module}.py" for module in modules} <= host_code(trial).keys()


BASELINE = """
import numpy as np
from rnn_jax.parts import Baseline
from leak_helper import leak

CALLS = []

class Leaky(Baseline):
    def predict(self, weights, windows):
        CALLS.append(1)
        values = windows.inputs().values
        return leak(values[:, -2:], values[:, -4:-2])
"""


def test_a_users_baseline_is_followed_into_its_helpers(train, cli, write, tmp_path):
    write(BASELINE)
    train("model=leaky.Leaky")
    assert cli("forecast", tmp_path / "run")[0] == 0
    write(
        BASELINE.replace("CALLS.", '"Why."\n        CALLS.'),
        HELPER.replace("old", "a"),
    )
    assert "0 trials" in train("model=leaky.Leaky")
    write(BASELINE, HELPER.replace("0.5 * old", "0.1 * old"))
    assert "the code has changed in leaky.Leaky" in train("model=leaky.Leaky", status=2)
    assert "code has changed" in cli("forecast", tmp_path / "run")[1]


def test_a_new_default_of_a_traced_setting_is_noticed(train, write):
    cell = CELL.replace("@staticmethod\n    def step(", "rate: Traced = 1.0\n    def step(self, ")
    cell = "from rnn_jax.parts import Traced" + cell.replace("(leak(", "(self.rate * leak(")
    write(cell)
    train("model.cell=leaky.Leaky")
    write(cell.replace("1.0", "0.5"))
    assert "model.cell.rate was 1.0 and is now 0.5" in train("model.cell=leaky.Leaky", status=2)
