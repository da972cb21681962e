"""Each built-in part against its paper's formula, written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy import special, stats

from rnn_jax.config.kinds import CellPart, OptimizerPart
from rnn_jax.config.trial import TrainConfig
from rnn_jax.models.layers import Recurrent
from rnn_jax.models.likelihoods import log_negative_binomial
from rnn_jax.models.normalizers import MASKED, Entmax, Sparsemax
from rnn_jax.models.parallel_cells import linear_scan
from rnn_jax.models.reweighting import Context, Tau, lags
from rnn_jax.models.sown import SOWN, Sown
from tests.helpers import model_of, numpy_dense, numpy_entmax, randomised, sigmoid

TIME, BATCH, INPUTS, HIDDEN = 11, 2, 3, 6


def min_gru(p, xs, *_):
    h = np.zeros(HIDDEN)
    for x in xs:
        z = sigmoid(numpy_dense(p["gate"], x))
        yield (h := (1 - z) * h + z * numpy_dense(p["candidate"], x))


def lru(p, xs, *_):
    eigenvalues, h = np.exp(-np.exp(p["nu"]) + 1j * np.exp(p["theta"])), np.zeros(HIDDEN)
    b = p["B"]["kernel"][:, :HIDDEN] + 1j * p["B"]["kernel"][:, HIDDEN:]
    c = p["C"]["kernel"][:HIDDEN] + 1j * p["C"]["kernel"][HIDDEN:]
    for x in xs:
        h = eigenvalues * h + np.exp(p["log_gamma"]) * (x @ b)
        y = (h @ c).real + numpy_dense(p["D"], x)
        yield y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))


def slstm(p, xs, *_, forget=lambda f: sigmoid(f + 1)):
    """Without the stabiliser, which must change nothing."""
    h = c = n = np.zeros(HIDDEN)
    for x in xs:
        by_head = np.split(numpy_dense(p["input"], x), len(p["state"]))
        by_head += np.array(
            [own @ r for own, r in zip(np.split(h, len(by_head)), p["state"], strict=True)]
        )
        z, i, f, o = np.hstack([head.reshape(4, -1) for head in by_head])
        c, n = forget(f) * c + np.exp(i) * np.tanh(z), forget(f) * n + np.exp(i)
        yield (h := sigmoid(o) * c / n)


def gru_d(p, xs, masks, deltas):
    h, last = np.zeros(HIDDEN), np.zeros(INPUTS)
    for x, m, delta in zip(xs, masks, deltas, strict=True):
        gamma_x = np.exp(-np.maximum(0, p["input_decay"] * delta + p["input_decay_bias"]))
        h = np.exp(-np.maximum(0, numpy_dense(p["state_decay"], delta))) * h
        x, last = m * x + (1 - m) * (gamma_x * last + (1 - gamma_x) * 0), np.where(m, x, last)
        z, r = np.split(sigmoid(numpy_dense(p["gates"], np.r_[x, h, m])), 2)
        yield (h := (1 - z) * h + z * np.tanh(numpy_dense(p["candidate"], np.r_[x, r * h, m])))


@pytest.mark.parametrize(("reverse", "skips"), [(False, False), (True, True)])
@pytest.mark.parametrize(
    ("cell", "literal"),
    [
        ("min_gru", min_gru),
        ("lru", lru),
        ("gru_d", gru_d),
        ({"_target_": "slstm", "heads": 2}, slstm),
        ({"_target_": "slstm", "forget": "exp"}, lambda *a: slstm(*a, forget=np.exp)),
    ],
)
def test_a_cell_follows_its_paper(cell, literal, reverse, skips):
    rng, layer = np.random.default_rng(0), Recurrent(CellPart.of(cell), HIDDEN, reverse)
    x, observed = rng.normal(size=(TIME, BATCH, INPUTS)), rng.random((TIME, BATCH, 2)) < 0.6
    skip = rng.random((TIME, BATCH)) < 0.3 * skips
    arguments = x.astype("float32"), skip if skips else None, observed
    params = randomised(jax.eval_shape(layer.init, jax.random.key(0), *arguments))
    got, order = jax.jit(layer.apply)(params, *arguments), np.s_[:: -1 if reverse else 1]
    for row in range(BATCH):
        mask, kept = np.c_[observed[order, row], np.ones(TIME)], ~skip[order, row]
        deltas = [np.zeros(INPUTS)]
        for previous in mask[:-1]:  # Che et al., equation 2
            deltas.append(np.where(previous, 1, 1 + deltas[-1]))
        own = params["params"]["cell"], x[order, row][kept], mask[kept], np.array(deltas)[kept]
        expected = np.array([np.zeros(HIDDEN), *literal(*own)])[kept.cumsum()]
        np.testing.assert_allclose(got[order, row], expected, atol=2e-5)


@pytest.mark.parametrize("name", ["min_gru", "lru"])
def test_a_parallel_scan_has_no_loop_and_goes_on_from_its_carry(name):
    layer, x = CellPart(name)(HIDDEN), np.random.default_rng(0).normal(size=(TIME, BATCH, INPUTS))
    params, apply = layer.init(jax.random.key(0), x, None, None), jax.jit(layer.apply)
    first, carry = apply(params, x[:4], None, None)
    joined = np.concatenate([first, apply(params, x[4:], None, None, carry)[0]])
    np.testing.assert_allclose(joined, apply(params, x, None, None)[0], atol=1e-5)
    assert "while" not in apply.lower(params, x, None, None).as_text()


@pytest.mark.parametrize(("shape", "unit"), [((TIME, BATCH, HIDDEN), 1), ((HIDDEN,), 0.6 + 0.8j)])
def test_the_parallel_scan_has_the_gradient_of_a_plain_loop(shape, unit):
    def plain(a, b, h):
        a = jnp.broadcast_to(a, b.shape)
        return jnp.stack([h := a[t] * h + b[t] for t in range(TIME)])

    rng = np.random.default_rng(0)
    arguments = [unit * rng.random(s) for s in (shape, (TIME, BATCH, HIDDEN), (BATCH, HIDDEN))]
    got, expected = (
        jax.jit(jax.grad(lambda *x, scan=scan: jnp.sin(scan(*x).real).sum(), (0, 1, 2)))(*arguments)
        for scan in (linear_scan, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), got, expected)


def test_the_lru_starts_on_its_ring_with_unit_gain():
    layer = CellPart.of({"_target_": "lru", "r_min": 0.8, "r_max": 0.9, "max_phase": 0.5})(500)
    p = layer.init(jax.random.key(0), np.ones((1, 1, 1)), None, None)["params"]
    radii = np.exp(-np.exp(p["nu"]))
    np.testing.assert_allclose(
        [radii.min(), radii.max(), np.exp(p["theta"]).max()], [0.8, 0.9, 0.5], 0.02
    )
    np.testing.assert_allclose(np.exp(p["log_gamma"]), np.sqrt(1 - radii**2), 1e-4)


def logits(size):
    z = np.random.default_rng(0).normal(size=(4, size)) * [[0.01], [1], [3], [30]]
    return np.where(np.arange(size) < 2, MASKED, z)


@pytest.mark.parametrize("size", [3, 9, 700])
def test_sparsemax_is_the_sorting_algorithm_of_its_paper(size):
    for z, got in zip(logits(size), Sparsemax().apply({}, logits(size)), strict=True):
        ordered, k = np.sort(z)[::-1], np.arange(1, size + 1)
        support = k[1 + k * ordered > ordered.cumsum()].max()
        expected = np.maximum(z - (ordered[:support].sum() - 1) / support, 0)
        np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("alpha", [1.01, 1.25, 1.5, 2.0])
def test_entmax_and_its_gradient_match_a_root_finder(alpha):
    def ours(z):
        return Entmax(alpha).apply({}, z)

    for size in (9, 700):
        expected = [numpy_entmax(z, alpha) for z in logits(size)]
        np.testing.assert_allclose(ours(logits(size)), expected, atol=2e-5)
    z = logits(9)[1]
    slopes = [
        (numpy_entmax(z + d, alpha) - numpy_entmax(z - d, alpha)) / 2e-5 for d in 1e-5 * np.eye(9)
    ]
    np.testing.assert_allclose(jax.jacrev(ours)(z), slopes, atol=1e-4)


def test_the_penalties_on_tau_are_their_sums():
    tau, context = np.float32([1, 0.5, 2, 1.25]), Context(lags(3, 2), None, None)
    _, sown = Tau(0.3, 0.7).apply({"params": {"tau": tau}}, context, mutable=SOWN)
    assert Sown.of(sown).penalty == pytest.approx(0.3 * 1.75 + 0.7 * (0.25 + 2.25 + 0.5625))


@pytest.mark.parametrize("name", ["gaussian", "student_t", "negative_binomial"])
def test_a_head_is_its_distribution(name):
    rng, centre, spread = np.random.default_rng(0), 7.0, 4.0
    head = model_of("stacked", head=name).make_head(TrainConfig(), centre, spread)
    raw, y = rng.normal(size=(head.size, 50)), (rng.integers(0, 25, 50) - centre) / spread
    soft = np.log1p(np.exp(raw)) + 1e-3
    if name == "negative_binomial":
        mean = np.log1p(np.exp(centre + spread * raw[0])) + 1e-3
        r = mean * (mean + 1) / (spread * soft[1]) ** 2
        k, peer = centre + spread * y, stats.nbinom(r, r / (r + mean))
        likelihood = special.poch(r, k) / special.gamma(k + 1)
        likelihood *= (r / (r + mean)) ** r * (mean / (r + mean)) ** k
        point, quantile = ((x - centre) / spread for x in (peer.mean(), peer.ppf(0.8)))
    else:
        t, v = (y - raw[0]) / soft[1], 2 + soft[-1]
        density, peer = np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi), stats.norm()
        if name == "student_t":
            density = (1 + t**2 / v) ** (-(v + 1) / 2) / np.sqrt(v) / special.beta(0.5, v / 2)
            peer = stats.t(v)
        likelihood, point, quantile = density / soft[1], raw[0], raw[0] + soft[1] * peer.ppf(0.8)
    np.testing.assert_allclose(jax.jit(head.loss)(raw, y), -np.log(likelihood), 1e-4, 1e-4)
    np.testing.assert_allclose([head.point(raw), head.quantile(raw, 0.8)], [point, quantile], 1e-6)


@pytest.mark.parametrize("mean", [0.01, 3, 400, 2e6])
@pytest.mark.parametrize("r", [0.05, 2, 1e3, 1e8])
def test_the_negative_binomial_keeps_its_digits_in_float32(mean, r):
    peer = stats.nbinom(r, r / (r + mean))
    k = np.r_[0, 1, peer.ppf([0.01, 0.5, 0.99])]
    got, slopes = jax.vmap(jax.value_and_grad(log_negative_binomial, (1, 2)), (0, None, None))(
        k, 1.0 * mean, 1.0 * r
    )
    np.testing.assert_allclose(got, peer.logpmf(k), rtol=2e-3, atol=2e-3)
    by_mean = r * (k - mean) / (mean * (r + mean))
    np.testing.assert_allclose(slopes[0], by_mean, rtol=0.02, atol=1e-3 / peer.std())
    assert np.isfinite(slopes[1]).all()


def lion(gradients, rate):
    momentum = 0
    for g in gradients:
        yield -rate * np.sign(0.9 * momentum + 0.1 * g)
        momentum = 0.99 * momentum + 0.01 * g


def muon(gradients, rate):
    """Nesterov momentum, with Adam's correction of its start, then five Newton-Schulz steps."""
    momentum = 0
    for t, g in enumerate(gradients, 1):
        momentum = 0.95 * momentum + 0.05 * g
        x = 0.95 * momentum / (1 - 0.95 ** (t + 1)) + 0.05 * g / (1 - 0.95**t)
        x /= np.linalg.norm(x)
        for _ in range(5):
            a = x @ x.T
            x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
        yield -rate * 0.2 * np.sqrt(max(g.shape)) * x


@pytest.mark.parametrize("literal", [lion, muon])
def test_an_optimiser_follows_its_paper(literal):
    gradients = np.random.default_rng(0).normal(size=(4, 3, 5)).astype("float32")
    optimizer, params = OptimizerPart(literal.__name__)().build(0.1), {"w": np.ones((3, 5), "f")}
    state = optimizer.init(params)
    for gradient, expected in zip(gradients, literal(gradients, 0.1), strict=True):
        updates, state = optimizer.update({"w": gradient}, state, params)
        np.testing.assert_allclose(flatten_dict(updates)["w",], expected, atol=1e-5)
