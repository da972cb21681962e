import logging
import threading
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from rnn_jax.config import AttentionConfig, BaselineConfig, StackedConfig, TrainConfig, Trial
from rnn_jax.data.windows import gather, gather_targets
from rnn_jax.evaluation.metrics import Scorer
from rnn_jax.models.baselines import Ridge
from rnn_jax.run_config import EngineConfig
from rnn_jax.training.blueprint import Blueprint
from rnn_jax.training.cohort import Cohort
from rnn_jax.training.engine import Engine
from rnn_jax.training.layout import Layout
from rnn_jax.training.member import Epoch, Member
from rnn_jax.training.placement import Placement
from rnn_jax.training.program import Program
from tests.helpers import Collector, hourly_frame, problem_of

PROBLEM = problem_of(hourly_frame())
GRU = StackedConfig(name="gru", cell="gru", hidden=4, depth=1)


def member(name="", model=GRU, seed=0, **train):
    trial = Trial(
        data=PROBLEM.config, model=model, train=TrainConfig(**{"epochs": 3, **train}), seed=seed
    )
    return Member(name, trial, PROBLEM)


def run(members, **engine):
    collector = Collector()
    Engine(EngineConfig(**engine), collector).run(members)
    return collector.outcomes


def company():
    return [
        member("a", replace(GRU, dropout=0.2), lr=0.02),
        member("b", seed=1, weight_decay=0.1, schedule="constant", epochs=2),
        member("c", seed=2, clip=None, average=0.9),
        member("wild", lr=1e30),
    ]


@pytest.mark.parametrize(("loss", "cell"), [("mse", "lstm"), ("mae", "gru"), ("huber", "rnn")])
def test_an_epoch_matches_a_plain_optax_loop(loss, cell):
    """The loop here has none of our compiler options. A width of 20 overflows the widest vector."""
    model = StackedConfig(name=cell, cell=cell, hidden=20, depth=2)
    settings = {"huber_delta": 0.3, "weight_decay": 0.5, "clip": 0.2, "warmup": 0.5}
    own = member(model=model, loss=loss, batch=64, epochs=1, **settings)
    program = Program(Blueprint.of(own.trial, PROBLEM), PROBLEM, Placement.choose(EngineConfig()))
    learner = program.learner
    params = learner.layout.tree(program.initial_params(0))
    rates = 0.01 * np.array([0.5, 1, 1, 0.5])  # two steps of warm-up, then a cosine over two
    optimiser = optax.chain(
        optax.clip_by_global_norm(0.2),
        optax.adamw(
            lambda step: rates[step],
            weight_decay=0.5,
            mask=jax.tree.map(lambda a: a.ndim > 1, params),
        ),
    )

    def objective(params, batch, target, seen):
        error = (learner.network.apply({"params": params}, batch) - target)[seen]
        return {"mse": error**2, "mae": abs(error), "huber": optax.huber_loss(error, delta=0.3)}[
            loss
        ].mean()

    state, order = optimiser.init(params), own.order(64, program.order_shape)
    assert sorted(order[order >= 0]) == PROBLEM.origins.train.tolist()
    for origins in (row[row >= 0] for row in order):
        windows = PROBLEM.steps, PROBLEM.shape, origins
        gradient = jax.grad(objective)(params, gather(*windows), *gather_targets(*windows))
        updates, state = optimiser.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
    got = run([own])[""].weights
    for name, expected in learner.layout.named(learner.layout.join(params)).items():
        np.testing.assert_allclose(got[name], expected, atol=1e-5)


def test_tau_has_its_own_rate_and_no_weight_decay():
    tau = AttentionConfig(name="", hidden=4, reweight="tau")
    step = {"epochs": 1, "batch": 256, "lr": 1e-3, "warmup": 0, "weight_decay": 100}
    outcomes = run([member(str(factor), tau, reweight_lr=factor, **step) for factor in (0, 10)])
    assert (outcomes["0"].weights["scorer_0/reweight_tau/tau"] == 1).all()
    moved = abs(outcomes["10"].weights["scorer_0/reweight_tau/tau"] - 1)
    assert np.median(moved) == pytest.approx(0.01, rel=0.05)  # Adam's first step is its rate
    assert outcomes["10"].attention["attention"].sum(-1) == pytest.approx(1)


def test_early_stopping_keeps_the_best_validation_weights():
    own = member(lr=0.5, schedule="constant", epochs=40, patience=2)
    outcome = run([own])[""]
    errors = [epoch.valid_mse for epoch in own.curve]
    assert len(errors) == np.argmin(errors) + 3 < 40
    forecast = PROBLEM.unscale(outcome.valid[:, 0], "valid")
    assert Scorer.of(PROBLEM, "valid").mse(forecast) == min(errors)


@pytest.mark.parametrize(
    ("engine", "tolerance"),
    [({"mode": "threads"}, 0), ({"mode": "vmap"}, 1e-4), ({"mode": "vmap", "population": 3}, 1e-4)],
)
def test_a_trial_does_not_depend_on_its_company(engine, tolerance, caplog, monkeypatch):
    monkeypatch.setattr(Cohort, "_should_shrink", lambda *_: False)
    with caplog.at_level(logging.DEBUG, "rnn_jax"):
        together = run(company(), **engine)
    assert caplog.text.count("Compiling") == 1
    assert together["wild"].status == "diverged" or abs(together["wild"].test).max() > 1e6
    for own in company()[:3]:
        alone = run([own], mode="threads")[own.name]
        np.testing.assert_allclose(together[own.name].test, alone.test, rtol=0, atol=tolerance)


def test_a_cohort_shrinks_or_splits_without_changing_results(monkeypatch):
    expected, sizes, build = run(company()[:3]), [], Cohort.__init__

    def cramped(self, program, members, places, observer):
        sizes.append(places)
        if places > 2:
            raise RuntimeError("RESOURCE_EXHAUSTED")
        build(self, program, members, places, observer)

    monkeypatch.setattr(Cohort, "__init__", cramped)
    monkeypatch.setattr(
        Cohort, "_should_shrink", lambda self, going, _: len(going) < len(self.members)
    )
    for name, outcome in run(company()[:3], mode="vmap").items():
        np.testing.assert_allclose(outcome.test, expected[name].test, atol=1e-4)
    assert sizes == [3, 2, 1, 2]


def test_a_trial_resumed_in_mid_epoch_is_identical(monkeypatch):
    def fresh():
        return member(model=replace(GRU, dropout=0.2), batch=8)

    class Stopping(Collector):
        def save(self, member):
            self.checkpoint = member.checkpoint()
            if len(member.curve) == 1 and member.batch > 3:
                engine.interrupted.set()

    expected, stopping, resumed = run([fresh()])[""], Stopping(), fresh()
    with monkeypatch.context() as patch:
        patch.setattr("rnn_jax.training.cohort.SAVE_SECONDS", 0)
        engine = Engine(EngineConfig(mode="threads"), stopping)
        engine.run([fresh()])
    resumed.restore(stopping.checkpoint)
    assert resumed.batch and not stopping.outcomes
    np.testing.assert_array_equal(run([resumed], mode="threads")[""].test, expected.test)


def test_cohorts_are_sized_to_fit_memory():
    placement = Placement.choose(EngineConfig(mode="vmap"))
    limit = (placement.devices[0].memory_stats() or {}).get("bytes_limit", 4 * 1024**3)
    assert placement.cohort_size(10, lambda: 1000) == 10
    assert placement.cohort_size(10, lambda: limit * len(placement.devices) // 6) == 4


@pytest.mark.parametrize("precision", ["tensorfloat32", "bfloat16"])
def test_a_lower_precision_trains_to_nearly_the_same_forecasts(precision):
    outcomes = run([member("full"), member("lower", precision=precision)])
    np.testing.assert_allclose(outcomes["lower"].test, outcomes["full"].test, atol=0.05)


def test_each_network_of_an_ensemble_keeps_its_own_best_epoch():
    layout, own = Layout({"a": np.zeros((2, 2)), "b": np.zeros(2)}, 2), member(patience=2, epochs=9)
    for epoch, errors in enumerate([[3, 3], [1, 4], [2, 2], [2, 3]], 1):
        own.record(Epoch(0, min(errors)), np.array(errors), np.full(6, epoch))
    best = layout.named(own.best_params)
    assert (best["a"].tolist(), best["b"].tolist()) == ([[2, 2], [3, 3]], [2, 3])
    assert own.best_epoch == 3 and own.is_training


def test_a_signal_does_not_wait_for_a_fit_that_cannot_be_interrupted(monkeypatch):
    engine, released = Engine(observer=Collector()), threading.Event()

    def fit(*_):
        engine.interrupted.set()
        released.wait()

    monkeypatch.setattr(Ridge, "fit", fit)
    try:
        engine.run([member(model=BaselineConfig(name="ridge", family="ridge"))])
    finally:
        released.set()
    assert engine.observer.outcomes == {}
