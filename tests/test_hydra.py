"""Hydra's own features work with the population launcher, and a user's Hydra app is left alone."""

import os
import pickle
import re
from typing import ClassVar

import hydra
import pytest
from hydra.experimental.callback import Callback

import rnn_jax
from rnn_jax.experiments.compose import Composer
from rnn_jax.experiments.hydra_configs import bundled_loader
from tests.helpers import ROOT


class Listener(Callback):
    heard: ClassVar = []

    def on_run_start(self, config, **_):
        self.heard.append("run")

    def on_job_start(self, config, **_):
        self.heard.append((config.hydra.job.num, config.seed, os.environ["LAB"]))

    def on_job_end(self, config, job_return, **_):
        self.heard.append(job_return.return_value)

    def on_multirun_end(self, config, **_):
        self.heard.append("end")


def test_callbacks_and_env_set_work(train, tmp_path):
    own = f"+hydra.callbacks.own._target_={__name__}.Listener", "+hydra.job.env_set.LAB=north"
    pickles = "+hydra.callbacks.info._target_=hydra.experimental.callbacks.PickleJobInfoCallback"
    train("-m", "seed=4,5", pickles, *own)
    errors = rnn_jax.load(tmp_path / "run").results["valid_mse"].tolist()
    assert Listener.heard == [(0, 4, "north"), (1, 5, "north"), *errors, "end"]
    stored = pickle.loads((tmp_path / "run/trials/t001/.hydra/job_return.pickle").read_bytes())
    assert stored.cfg.seed == 5 and "LAB" not in os.environ
    Listener.heard.clear()
    train("seed=4", *own)
    assert Listener.heard == ["run", (0, 4, "north"), errors[0], "end"]


@pytest.mark.parametrize("value", ["${hydra.job.num}", "${seed}"])
def test_an_environment_for_each_job_is_refused(train, value):
    assert "share one process" in train("-m", "seed=0,1", f"+hydra.job.env_set.A={value}", status=2)


def test_parts_reach_the_jobs_of_another_launcher(train, tmp_path):
    sweep = ["-m", "model=ridge,tau", "model.reweight.tau.l1=0.5", "model.score=dot"]
    train(*sweep, "hydra/launcher=basic")
    model = rnn_jax.load(tmp_path / "run/1").config()["model"]
    assert (model["score"], model["reweight"]["tau"]["l1"]) == ("dot", 0.5)


def test_composing_inside_a_users_app_leaves_it_alone(tmp_path):
    (tmp_path / "mine.yaml").write_text("a: 1")
    bundled_loader.cache_clear()
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert Composer().trials([["model=gru"]])[0].trial.model.name == "gru"
        assert hydra.compose("mine") == {"a": 1}


def test_the_package_keeps_to_public_interfaces_and_models_to_their_own_files():
    sources = {
        p.relative_to(ROOT).as_posix(): p.read_text("utf-8") for p in ROOT.glob("rnn_jax/**/*.py")
    }
    assert not [name for name, text in sources.items() if re.search(r"hydra\._|unittest", text)]
    models = re.compile(r"\b(Periodic|Seq2Seq|Stacked|Ridge|RandomForest|periodic|segments)\b")
    knowing = {name for name, text in sources.items() if models.search(text)}
    assert {name for name in knowing if "/models/" not in name} == {"rnn_jax/config/kinds.py"}
