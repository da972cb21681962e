"""Recurrent cells. Each states its equations once; `recurrence` derives the fast gradient."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rnn_jax.errors import InputError, choices, require
from rnn_jax.models.sown import Module

Activation = str  # the name of a function in flax.linen
FAST_ACTIVATIONS = {"sigmoid", "tanh"}
State = tuple[Float[Array, "*batch hidden"], ...]
Gates = Callable[[str, Float[Array, "*batch hidden"]], State]
Weights = dict[str, dict[str, Array]]

_ACTIVATIONS = FAST_ACTIVATIONS | {"relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu"}
_ACTIVATIONS |= {"silu", "swish", "softplus", "soft_sign", "hard_sigmoid", "hard_tanh"}
_ACTIVATIONS |= {"log_sigmoid"}


class GatedCell(Module):
    """A cell whose weights all sit in gates of the form activation(x W + h U + b).

    A subclass lists its gates in `products`, grouped by the vector that multiplies U, and
    writes `step`. There, `gates(name, h)` returns that group's activated gates. The state is a
    tuple of `states` arrays, of which the first is the output. Only a cell whose activations
    are all sigmoid or tanh, and whose `step` is a static method, gets the fast gradient.
    """

    hidden: int

    products: ClassVar[Mapping[str, tuple[Activation, ...]]]
    states: ClassVar[int] = 1
    initial_bias: ClassVar[Mapping[str, tuple[float, ...]]] = {}

    @staticmethod
    def step(state: State, gates: Gates) -> State:
        raise NotImplementedError

    @classmethod
    def activations(cls) -> set[Activation]:
        return {kind for kinds in cls.products.values() for kind in kinds}

    @classmethod
    def check(cls) -> None:
        """Refuses a definition of which some part would be ignored."""
        name = cls.__name__
        require(getattr(cls, "products", None), f"{name} has no gates. List them in `products`.")
        for kind in cls.activations() - _ACTIVATIONS:
            raise InputError(
                f"{name} has the unknown activation {kind!r}. "
                + choices(str(kind), sorted(_ACTIVATIONS))
            )
        for product, bias in cls.initial_bias.items():
            require(
                product not in cls.products or len(bias) == len(cls.products[product]),
                f"{name} needs a number in initial_bias['{product}'] for each of its gates.",
            )
        for product in vars(cls).get("initial_bias", {}).keys() - cls.products.keys():
            raise InputError(
                f"{name} has an initial_bias for '{product}'. {choices(product, cls.products)}"
            )
        require(
            cls.__call__ is GatedCell.__call__,
            f"{name} overrides __call__, but a GatedCell runs by its `step`. Move the equations "
            "there, or subclass rnn_jax.parts.Cell.",
        )

    @nn.nowrap
    def initialize_carry(self, key: Array, shape: tuple[int, ...]) -> Any:
        return (jnp.zeros((*shape[:-1], self.hidden), jnp.float32),) * self.states

    @nn.compact
    def weights(self, inputs: int) -> Weights:
        """W ("input"), U ("state") and b ("bias") of each product, gates side by side."""
        return {
            name: self.param(name, self._initial_weights, name, inputs) for name in self.products
        }

    def __call__(
        self, state: State, x: Float[Array, "*batch inputs"]
    ) -> tuple[State, Float[Array, "*batch hidden"]]:
        weights = self.weights(x.shape[-1])

        def gates(name: str, h: Array) -> State:
            w, kinds = weights[name], self.products[name]
            parts = jnp.split(x @ w["input"] + h @ w["state"] + w["bias"], len(kinds), -1)
            return tuple(getattr(nn, kind)(z) for kind, z in zip(kinds, parts, strict=True))

        state = self.step(state, gates)
        return state, state[0]

    @nn.nowrap
    def _initial_weights(self, key: Array, name: str, inputs: int) -> dict[str, Array]:
        count = len(self.products[name])
        draw = jax.random.uniform(key, (inputs + self.hidden, count * self.hidden), minval=-1.0)
        bias = self.initial_bias.get(name, (0.0,) * count)
        return {
            "input": draw[:inputs] * np.float32(np.sqrt(6 / (inputs + self.hidden))),
            "state": draw[inputs:] * np.float32(self.hidden**-0.5),
            "bias": jnp.asarray(np.repeat(np.array(bias, np.float32), self.hidden)),
        }


class ElmanCell(GatedCell):
    """h' = tanh(x W + h U + b). Verma and Sharma (2019), equation 1."""

    products: ClassVar = {"candidate": ("tanh",)}

    @staticmethod
    def step(state: State, gates: Gates) -> State:
        return gates("candidate", state[0])


class LSTMCell(GatedCell):
    """c' = f c + i a and h' = o tanh(c'). Verma and Sharma (2019), equation 2, with biases."""

    products: ClassVar = {"gates": ("sigmoid", "sigmoid", "tanh", "sigmoid")}
    states: ClassVar = 2
    initial_bias: ClassVar = {"gates": (0.0, 1.0, 0.0, 0.0)}  # start by remembering

    @staticmethod
    def step(state: State, gates: Gates) -> State:
        h, c = state
        i, f, a, o = gates("gates", h)
        c = f * c + i * a
        return o * jnp.tanh(c), c


class GRUCell(GatedCell):
    """h' = (1 - z) h + z g, with g = tanh(x W + (r h) U + b). Verma and Sharma (2019), equation 3.

    The reset gate acts before the recurrent product, unlike in Flax's and PyTorch's GRU.
    """

    products: ClassVar = {"gates": ("sigmoid", "sigmoid"), "candidate": ("tanh",)}

    @staticmethod
    def step(state: State, gates: Gates) -> State:
        (h,) = state
        z, r = gates("gates", h)
        (g,) = gates("candidate", r * h)
        return ((1 - z) * h + z * g,)
