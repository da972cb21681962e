"""What a researcher's own part says takes effect, or is refused."""

import sys
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rnn_jax
from rnn_jax.models.cells import ElmanCell
from rnn_jax.models.layers import Recurrent
from rnn_jax.models.reweighting import Reweighting
from tests.helpers import randomised
from tests.helpers import tiny_fit as fit


class Rectified(ElmanCell):
    products: ClassVar = {"candidate": ("relu",)}


class Twice(ElmanCell):
    @staticmethod
    def step(state, gates):
        return gates("candidate", gates("candidate", state[0])[0])


@pytest.mark.parametrize("cell", [Rectified, Twice])
def test_a_cell_beyond_the_fast_path_runs_its_own_equations(cell):
    x, layer = np.random.default_rng(0).normal(size=(5, 2, 3)).astype("float32"), Recurrent(cell, 4)
    params = randomised(layer.init(jax.random.key(0), x))
    w, h, expected = params["params"]["cell"]["candidate"], np.zeros((2, 4)), []
    for now in x:
        drive = now @ w["input"] + w["bias"]
        if cell is Rectified:
            h = np.maximum(drive + h @ w["state"], 0)
        else:
            h = np.tanh(drive + np.tanh(drive + h @ w["state"]) @ w["state"])
        expected.append(h)
    np.testing.assert_allclose(layer.apply(params, x), expected, atol=1e-5)


class Misspelt(ElmanCell):
    products: ClassVar = {"candidate": ("rellu",)}


class StrayBias(ElmanCell):
    initial_bias: ClassVar = {"forget": (1.0,)}


class OwnCall(ElmanCell):
    def __call__(self, state, x):
        return state, x


class Pulled(Reweighting):
    """Nothing but its sown loss moves its parameter."""

    collection: ClassVar = "losses"

    @nn.compact
    def __call__(self, context):
        weight = self.param("weight", nn.initializers.zeros, (1,))
        self.sow(self.collection, "aux_loss", (weight - 0.5) ** 2)
        return jnp.ones(())


class PulledCell(nn.GRUCell):
    @nn.compact
    def __call__(self, carry, x):
        self.sow("losses", "pull", (self.param("weight", nn.initializers.zeros, (1,)) - 0.5) ** 2)
        return nn.GRUCell(self.features)(carry, x)


class Unheard(Pulled):
    collection: ClassVar = "penalties"


class Intermediate(Pulled):
    collection: ClassVar = "intermediates"


class Other:
    class Pulled(Reweighting):
        @nn.compact
        def __call__(self, context):
            return 1 + self.param("slope", nn.initializers.zeros, (1,)) * context.lag


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("cell", "Misspelt", "unknown activation 'rellu'. Did you mean 'relu'"),
        ("cell", "StrayBias", "initial_bias for 'forget'"),
        ("cell", "OwnCall", "overrides __call__"),
        ("reweight", "Unheard", "into 'penalties', which training would ignore"),
        ("reweight", "Intermediate", "into 'intermediates', which training would ignore"),
    ],
)
def test_what_would_be_ignored_is_refused(key, name, message):
    with pytest.raises(rnn_jax.InputError, match=message):
        fit({f"model.{key}": f"{__name__}.{name}"})


@pytest.mark.parametrize(
    ("model", "key", "name"),
    [
        ("attention", "reweight", "Pulled"),
        ("periodic", "reweight", "Pulled"),
        ("gru", "cell", "PulledCell"),
    ],
)
def test_a_sown_loss_is_minimised(model, key, name):
    weights = fit({f"model.{key}": f"{__name__}.{name}"}, model).weights()
    pulled = np.concatenate([w.ravel() for path, w in weights.items() if path.endswith("/weight")])
    assert len(pulled) and (abs(pulled - 0.5) < 0.3).all()


def test_two_reweightings_with_one_class_name_both_act(monkeypatch):
    monkeypatch.setitem(sys.modules, "other", Other)
    arrays = fit({"model.reweight": [f"{__name__}.Pulled", "other.Pulled"]}).arrays()
    assert arrays["tests_test_parts_Pulled_weight"] != 0 != arrays["other_Pulled_slope"]
    with pytest.raises(rnn_jax.InputError, match="twice"):
        fit({"model.reweight": ["tau", "tau"]})
