"""Slips that people make when they write a part. None may pass silently."""

from __future__ import annotations

import numpy as np
import optax
import pytest

import rnn_jax
from examples.dlinear import DLinear
from rnn_jax import parts
from rnn_jax.config.kinds import ScorePart
from rnn_jax.config.lookup import name_of
from rnn_jax.config.part import map_traced
from rnn_jax.experiments.compose import Composer, assign
from rnn_jax.experiments.overrides import to_hydra
from rnn_jax.store.provenance import _described
from tests.helpers import hourly_frame, tiny_fit


class Sized(parts.Head):
    def loss(self, raw, y):
        return (raw[0] - y) ** 2 + raw[1] ** 2


class Warm(parts.Score):
    temperature: parts.Traced

    def __call__(self, query, keys):
        return (query * keys).sum((-1, -2)) / self.temperature


class Sideways(parts.Reweighting):
    def __call__(self, context):
        return np.ones(context.lag.shape[::-1])


class OnlyState(parts.Cell):
    def __call__(self, h, x, observed, elapsed):
        return h


class Centred(parts.Features):
    def by_step(self, fitted, data):
        return {"centred": data.targets - np.nanmean(data.targets)}


class Peeking(DLinear):
    def features(self, data):
        return Centred()


class KeepsAnObject(parts.Baseline):
    def fit(self, data):
        return {"model": object()}


@pytest.mark.parametrize(
    ("settings", "model", "message"),
    [
        ({"model.head": Sized}, "gru", "Set `size`"),
        ({"model.score": Warm}, "tau", "temperature is not set"),
        ({"model.score": Warm, "model.score.temperature": "x"}, "tau", "must be a valid number"),
        ({"model.score": Warm, "model.score.temperature": 2}, "tau", "Warm must .*batch, history"),
        ({"model.reweight": Sideways}, "tau", "Sideways must .* broadcasts"),
        ({"model.cell": OnlyState}, "gru", "OnlyState must return a pair"),
        ({"model.reweight.tua": None}, "tau", "Did you mean 'tau'"),
        ({"train.optimizer": optax.sgd(0.1)}, "gru", "already built"),
        ({"model.hidden": 4}, DLinear, "no setting model.hidden"),
    ],
)
def test_a_slip_is_refused_with_its_cause(settings, model, message):
    with pytest.raises(rnn_jax.InputError, match=message):
        tiny_fit(settings, model)


def test_a_feature_that_reads_the_future_is_refused():
    with pytest.raises(rnn_jax.InputError, match="'centred' of Centred reads values after"):
        rnn_jax.fit(hourly_frame(), model=Peeking)


def test_weights_that_cannot_be_stored_fail_only_their_trial():
    results = rnn_jax.sweep(hourly_frame(), {"model": [KeepsAnObject, "naive"]}).results
    assert sorted(results["status"]) == ["done", "failed"]
    assert "flat dictionary" in results["error"].dropna().item()


def test_postponed_annotations_still_mark_a_setting_as_traced():
    part, traced = ScorePart(name_of(Warm), (("temperature", 2.0),)), {}
    map_traced(traced.__setitem__, part, "")
    assert traced == {"temperature": 2.0}


def test_naming_the_part_that_is_there_keeps_its_settings():
    settings = {"model": {"score": {"_target_": "dot", "heads": 2}}}
    assign(settings, "model.score", "dot")
    assert settings["model"]["score"]["heads"] == 2
    assign(settings, "model.score", "additive")
    assert settings["model"]["score"] == "additive"


def test_a_sweep_may_add_a_reweighting_or_leave_it_out():
    jobs = [["model=attention", to_hydra(f"model.reweight.a={v}", False)] for v in ("null", "tau")]
    assert [len(job.trial.model.reweight) for job in Composer().trials(jobs)] == [0, 1]


def test_a_helper_objects_attributes_count_as_code():
    class Scale:
        def __init__(self, factor):
            self.factor, self.owner = factor, self

    one, same, other = (_described(Scale(factor), "tests", set()) for factor in (1, 1, 2))
    assert one == same != other
