import flax.linen as nn
import jax
import numpy as np
import pytest

from rnn_jax.compiler import traced_for
from rnn_jax.config.kinds import CellPart
from rnn_jax.data.windows import gather
from rnn_jax.models.dropout import drop, step_key
from rnn_jax.models.layers import Recurrent
from rnn_jax.models.recurrence import Loop, run_cell
from tests.helpers import (
    bound,
    hourly_frame,
    model_of,
    numpy_cell,
    numpy_layer,
    problem_of,
    randomised,
)

TIME, BATCH, INPUTS, HIDDEN = 7, 2, 3, 5
CELLS = {name: CellPart(name).definition for name in ("rnn", "lstm", "gru")}


def weights_of(kind):
    return randomised(
        CELLS[kind](HIDDEN).init(jax.random.key(0), INPUTS, method="weights")["params"]
    )


@pytest.mark.parametrize("kind", CELLS)
def test_one_step_matches_numpy(kind):
    rng, weights = np.random.default_rng(1), weights_of(kind)
    state, x = tuple(rng.normal(size=(2, BATCH, HIDDEN))), rng.normal(size=(BATCH, INPUTS))
    cell = CELLS[kind](HIDDEN)
    got, _ = cell.apply({"params": weights}, state[: cell.states], x)
    np.testing.assert_allclose(got, numpy_cell(kind, weights, state, x)[: cell.states], atol=1e-5)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize(("reverse", "skips", "unroll"), [(False, False, 1), (True, True, 3)])
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_outputs_match_numpy_and_gradients_match_finite_differences(
    kind, reverse, skips, unroll, platform
):
    rng, weights = np.random.default_rng(2), weights_of(kind)
    x, probe = rng.normal(size=(TIME, BATCH, INPUTS)), rng.normal(size=(TIME, BATCH, HIDDEN))
    skip = rng.random((TIME, BATCH)) < 0.4 if skips else None

    def ours(weights, x):
        return run_cell(Loop(CELLS[kind], reverse, unroll), weights, x, skip)

    expected = numpy_layer(kind, weights, x, skip, reverse)
    gradient = jax.grad(lambda *a: (ours(*a) * probe).sum(), (0, 1))
    trials = jax.tree.map(lambda w: np.stack([0 * w, w]), weights)
    with traced_for(platform):
        both = jax.jit(jax.vmap(lambda w, x: (ours(w, x), gradient(w, x)), (0, None)))(trials, x)
    outputs, gradients = jax.tree.map(lambda a: np.asarray(a)[1], both)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
    point = jax.tree.map(lambda a: np.array(a, float), (weights, x))
    for array, gradient in zip(jax.tree.leaves(point), jax.tree.leaves(gradients), strict=True):
        differences = np.zeros(array.shape)
        for at in np.ndindex(array.shape):
            for sign in (1, -1):
                array[at] += sign * 1e-6
                differences[at] += sign * (numpy_layer(kind, *point, skip, reverse) * probe).sum()
                array[at] -= sign * 1e-6
        np.testing.assert_allclose(gradient, differences / 2e-6, atol=2e-4)


def test_any_flax_cell_is_scanned_and_repeats_its_state_when_skipped():
    x = np.random.default_rng(0).normal(size=(TIME, BATCH, INPUTS)).astype("float32")
    skip = np.repeat(np.arange(TIME)[:, None] == 3, BATCH, axis=1)
    layer = Recurrent(nn.GRUCell, HIDDEN)
    params = layer.init(jax.random.key(0), x)["params"]
    reference = nn.RNN(nn.GRUCell(HIDDEN), time_major=True)
    expected = reference.apply({"params": params}, np.delete(x, 3, axis=0))
    got = layer.apply({"params": params}, x, skip)
    np.testing.assert_allclose(got, np.insert(expected, 3, expected[2], axis=0), atol=1e-5)


@pytest.mark.parametrize("fill", ["linear", "pad"])
def test_narrowing_stack_matches_numpy(fill):
    problem = problem_of(hourly_frame(), fill=fill)
    config = model_of("stacked", cell="lstm", hidden=8, depth=3, narrow=0.5)
    batch = gather(problem.arrays, problem.spec, np.array([20, 36]))
    network, params = bound(config, problem.spec, batch)
    x, skip = batch.values.swapaxes(0, 1), ~batch.observed[..., 0].T if fill == "pad" else None
    for layer, width in enumerate([8, 4, 2]):
        x = numpy_layer("lstm", params[f"layer_{layer}"]["cell"], x, skip)
        assert x.shape[-1] == width
    expected = x[-1] @ params["head"]["kernel"] + params["head"]["bias"]
    np.testing.assert_allclose(network(params)[..., 0, 0], expected, atol=1e-5)


def test_dropout_has_the_right_rate_and_independent_masks():
    def mask(rate=0.3, seed=0, step=0, site=0):
        key = step_key(np.uint32(seed), jax.numpy.asarray(step))
        return np.asarray(drop(np.ones(200_000, "float32"), rate, key, site))

    first = mask()
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    others = [mask(seed=1), mask(step=1), mask(site=1), np.roll(first, 1), np.roll(first, 32)]
    assert np.abs(np.corrcoef([first, *others])[0, 1:]).max() < 0.012
    assert (mask(rate=0.0) == 1).all()
