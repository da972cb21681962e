"""The model against a literal transcription of the slides, one-hot Δ and Pos included."""

import jax
import numpy as np
import pytest

from rnn_jax.data.windows import gather
from rnn_jax.models.reweighting import Context, MuDecay, lags
from tests.helpers import (
    bound,
    hourly_frame,
    model_of,
    numpy_entmax,
    numpy_layer,
    problem_of,
    sigmoid,
)
from tests.helpers import numpy_dense as dense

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
    encoded = []
    for at in range(values.shape[1]):
        skip = missing[origin - T + 1 : origin + 1, at, None] if pad else None
        x = np.c_[values[:, at], missing[origin - T + 1 : origin + 1, at]][:, : 1 + config.mask]
        both = [
            numpy_layer("lstm", layer["cell"], x[:, None].astype("float32"), skip, "back" in name)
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
            scorer, heads = params[f"scorer_{at}"], dict(config.score.settings)["heads"]
            q, k = np.split(s @ scorer["query"], heads), np.split(dense(scorer["key"], h), heads, 1)
            values_of = np.split(dense(scorer["value"], h) if heads > 1 else h, heads, 1)
            for head in range(heads):
                e = np.zeros(T)
                for j in range(1, T + 1):
                    if config.score.target == "dot":
                        beta = q[head] @ k[head][j - 1] / np.sqrt(n / heads)
                    else:
                        beta = np.split(scorer["v"][:, 0], heads)[head] @ np.tanh(
                            q[head] + k[head][j - 1]
                        )
                    own = np.array(list(factors(scorer, missing[:, at], origin, i, j)))
                    is_product = config.combine == "multiply"
                    e[j - 1] = beta * own.prod() if is_product else beta + (own - 1).sum()
                is_sparse = config.normalize.target == "sparsemax"
                weights = numpy_entmax(e, 2) if is_sparse else np.exp(e) / np.exp(e).sum()
                contexts.append(weights @ values_of[head])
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
        ({"attend": False, "mask": True}, "linear", None),
        ({"reweight": ("tau", "mu")}, "linear", "heat"),
        ({"reweight": ("tau", "mu")}, "pad", None),
        ({"reweight": ("tau", "mu_decay", "mu_thirds"), "combine": "add"}, "spline", None),
        ({"reweight": "tau,mu", "score": "dot", "normalize": "sparsemax"}, "linear", None),
        ({"reweight": "tau,mu", "score": {"_target_": "dot", "heads": 2}}, "pad", "heat"),
        ({"reweight": "tau,mu", "score": {"_target_": "additive", "heads": 3}}, "linear", None),
    ],
)
def test_forecasts_match_the_slides(settings, fill, past):
    frame = hourly_frame(gaps=[(30, 7), (40, 2)]).assign(
        heat=hourly_frame(seed=1, gaps=[(38, 4)])["load"]
    )
    problem = problem_of(frame, history=T, horizon=H, fill=fill, target="load", past=past)
    config = model_of("attention", hidden=6, **settings)
    origins = np.array([25, 34, 38, 42])  # no gap; one still open; one closed; one begun earlier
    batch = gather(problem.arrays, problem.spec, origins)
    network, params = bound(config, problem.spec, batch)
    got = network(params)[:, :, 0]
    missing = np.isnan(problem.dataset.values)
    for window, origin in enumerate(origins):
        expected = literal_forecast(
            params, config, batch.values[window], missing, origin, fill == "pad"
        )
        np.testing.assert_allclose(got[window], expected, atol=2e-5)


@pytest.mark.parametrize("combine", ["multiply", "add"])
def test_untrained_tau_and_mu_are_exactly_plain_attention(combine):
    problem = problem_of(hourly_frame())
    batch = gather(problem.arrays, problem.spec, np.arange(28, 40))
    plain, weighted = (
        model_of("attention", hidden=4, reweight=names, combine=combine).build(problem.spec, 1)
        for names in ((), ("tau", "mu_decay", "mu_thirds"))
    )
    params = {"params": jax.jit(weighted.init)(jax.random.key(0), batch, None)["params"]}
    np.testing.assert_array_equal(*(n.apply(params, batch, None) for n in (plain, weighted)))


@pytest.mark.parametrize("parts", [{}, {"cell": "lru", "normalize": "entmax"}, {"cell": "slstm"}])
def test_a_short_history_gives_the_forecast_of_a_shorter_window(parts):
    problem, model = problem_of(hourly_frame()), model_of("attention", hidden=4, **parts)
    (masked, params), (shorter, _) = (
        bound(model, spec, gather(problem.arrays, spec, np.array([4])))
        for spec in (problem.spec._replace(short=True), problem.spec._replace(history=5))
    )
    np.testing.assert_allclose(masked(params), shorter(params), atol=1e-5)


def test_a_negative_mu_stays_finite_in_a_long_gap():
    context = Context(lags(2, 1), np.array([[[1, 100_000]]]), np.array([[[100_000] * 2]]))

    def total(mu):
        return MuDecay().apply({"params": {"mu": mu}}, context).sum()

    assert np.isfinite(jax.tree.leaves(jax.value_and_grad(total)(np.float32([-0.1]))[1])).all()
    assert total(np.float32([-0.1])) == pytest.approx(np.exp(0.1) + np.exp(5))
