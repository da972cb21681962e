"""The model against a literal transcription of the slides, one-hot Δ and Pos included."""

import jax
import numpy as np
import pytest

from rnn_jax.config import AttentionConfig
from rnn_jax.data.windows import gather
from rnn_jax.models.registry import build_network
from rnn_jax.models.reweighting import Context, MuDecay, lags
from tests.helpers import hourly_frame, numpy_layer, problem_of, randomised, sigmoid

T, H = 9, 3


def factors(scorer, missing, origin, i, j):
    """Each reweighting's factor for output i and input j, both counted from 1."""
    at = origin - T + j
    last = max(k for k in range(at + 1) if not missing[k])
    for name, weights in scorer.items():
        if name == "reweight_tau":
            delta = [lag == T + i - j for lag in range(1, T + H)]
            yield weights["tau"] @ np.array(delta, float)
        elif name.startswith("reweight_mu") and len(weights["mu"]) == 1:
            yield np.exp(-weights["mu"][0] * (at - last)) if missing[at] else 1
        elif name.startswith("reweight_mu"):
            pos = np.zeros(3)
            if missing[at]:
                end = next((k for k in range(at, origin + 1) if not missing[k]), origin + 1)
                pos[int(3 * (at - last - 1 + 0.5) / (end - last - 1))] = 1
            yield 1 + weights["mu"] @ pos


def literal_forecast(params, config, values, missing, origin, pad):
    def dense(layer, x):
        return x @ layer["kernel"] + layer.get("bias", 0)

    encoded = []
    for at in range(values.shape[1]):
        skip = missing[origin - T + 1 : origin + 1, at, None] if pad else None
        both = [
            numpy_layer("lstm", layer["cell"], values[:, None, at, None], skip, "back" in name)
            for name, layer in sorted(params[f"encoder_{at}"].items(), reverse=True)
        ]
        encoded.append(np.concatenate(both, axis=-1)[:, 0])
    n, decoder = config.hidden, params["decoder"]
    ends = np.concatenate([np.r_[h[-1, :n], h[0, n:]] for h in encoded])
    start = dense(params["start"], ends)
    s, c, y, outputs = np.tanh(start[:n]), start[n:], values[-1, :1], []
    for i in range(1, H + 1):
        contexts = []
        for at, h in enumerate(encoded if config.attend else []):
            scorer, e = params[f"scorer_{at}"], np.zeros(T)
            for j in range(1, T + 1):
                beta = scorer["v"][:, 0] @ np.tanh(
                    s @ scorer["query"] + dense(scorer["key"], h[j - 1])
                )
                own = np.array(list(factors(scorer, missing[:, at], origin, i, j)))
                e[j - 1] = (
                    beta * own.prod() if config.combine == "multiply" else beta + (own - 1).sum()
                )
            contexts.append(np.exp(e) / np.exp(e).sum() @ h)
        context = np.concatenate(contexts) if contexts else ends
        drive = dense(decoder["cell"]["gates"], np.r_[y, context, s]).reshape(4, n)
        gate_i, gate_f, gate_o = sigmoid(
            drive[:3] + dense(decoder["cell"]["peepholes"], c).reshape(3, n)
        )
        c = gate_f * c + gate_i * np.tanh(drive[3])
        s = gate_o * np.tanh(c)
        outputs.append(y := dense(decoder["output"], np.r_[s, context]))
    return np.array(outputs)


@pytest.mark.parametrize(
    ("settings", "fill", "past"),
    [
        ({"attend": False}, "linear", None),
        ({"reweight": ("tau", "mu")}, "linear", "heat"),
        ({"reweight": ("tau", "mu")}, "pad", None),
        ({"reweight": ("tau", "mu_decay", "mu_thirds"), "combine": "add"}, "spline", None),
    ],
)
def test_forecasts_match_the_slides(settings, fill, past):
    frame = hourly_frame(gaps=[(30, 7), (40, 2)]).assign(
        heat=hourly_frame(seed=1, gaps=[(38, 4)])["load"]
    )
    problem = problem_of(frame, history=T, horizon=H, fill=fill, target="load", past=past)
    config = AttentionConfig(name="", hidden=4, **settings)
    origins = np.array([25, 34, 38, 42])  # no gap; one still open; one closed; one begun earlier
    batch, network = (
        gather(problem.steps, problem.shape, origins),
        build_network(config, problem.shape),
    )
    params = randomised(jax.eval_shape(network.init, jax.random.key(0), batch)["params"])
    got = jax.jit(network.apply)({"params": params}, batch)
    missing = np.isnan(problem.dataset.values)
    for window, origin in enumerate(origins):
        expected = literal_forecast(
            params, config, batch.values[window], missing, origin, fill == "pad"
        )
        np.testing.assert_allclose(got[window], expected, atol=2e-5)


@pytest.mark.parametrize("combine", ["multiply", "add"])
def test_untrained_tau_and_mu_are_exactly_plain_attention(combine):
    problem = problem_of(hourly_frame())
    batch = gather(problem.steps, problem.shape, np.arange(28, 40))
    plain, weighted = (
        build_network(
            AttentionConfig(name="", hidden=4, reweight=names, combine=combine), problem.shape
        )
        for names in ((), ("tau", "mu_decay", "mu_thirds"))
    )
    params = jax.jit(weighted.init)(jax.random.key(0), batch)["params"]
    np.testing.assert_array_equal(*(n.apply({"params": params}, batch) for n in (plain, weighted)))


def test_a_short_history_gives_the_forecast_of_a_shorter_window():
    problem = problem_of(hourly_frame())
    config, origins = AttentionConfig(name="", hidden=4), np.array([4])
    shapes = problem.shape._replace(short=True), problem.shape._replace(history=5)
    pairs = [(build_network(config, s), gather(problem.steps, s, origins)) for s in shapes]
    params = randomised(jax.eval_shape(pairs[0][0].init, jax.random.key(0), pairs[0][1])["params"])
    masked, shorter = (
        jax.jit(network.apply)({"params": params}, batch) for network, batch in pairs
    )
    np.testing.assert_allclose(masked, shorter, atol=1e-5)


def test_a_negative_mu_stays_finite_in_a_long_gap():
    context = Context(lags(2, 1), np.array([[[1, 100_000]]]), np.array([[[100_000] * 2]]))

    def total(mu):
        return MuDecay().apply({"params": {"mu": mu}}, context).sum()

    assert np.isfinite(jax.tree.leaves(jax.value_and_grad(total)(np.float32([-0.1]))[1])).all()
    assert total(np.float32([-0.1])) == pytest.approx(np.exp(0.1) + np.exp(5))
