"""A network's initialisation and training as JAX sees them, and a digest of what they compute.

The digest follows the operations and constants, wherever their Python came from: an imported
helper, a notebook's cell or this package. Comments, names and layout leave no mark on it.
"""

import hashlib
import re
from functools import cached_property
from typing import Any

import jax
import numpy as np

from rnn_jax.data.windows import Steps, gather
from rnn_jax.models.fusion import as_on_cpu
from rnn_jax.models.registry import build_network
from rnn_jax.training.blueprint import Blueprint
from rnn_jax.training.compiler import numerics
from rnn_jax.training.layout import Layout
from rnn_jax.training.step import Hyper, Learner, State

_ADDRESS = re.compile(r" at 0x\w+")


class Trace:
    """It is the same on every platform, so that a login node and its workers agree."""

    def __init__(self, blueprint: Blueprint, steps: Steps) -> None:
        self._blueprint, self._steps = blueprint, steps
        model, shape = blueprint.model, blueprint.shape
        network, batch = build_network(model, shape), gather(steps, shape, np.zeros(1, np.int32))
        layouts = []

        def init(seed: Any) -> Any:
            params = network.init(jax.random.key(seed, impl="threefry2x32"), batch)["params"]
            layouts.append(Layout(params, getattr(model, "members", 1)))
            return layouts[0].join(params)

        with numerics(), as_on_cpu():
            self.init = jax.jit(init).trace(np.uint32(0))
        self.learner = Learner(network, layouts[0], shape, model.quantiles or (), blueprint.loss)
        self.state = State.fresh(np.zeros(layouts[0].size, np.float32))
        self.hyper = Hyper._make([*np.zeros(9, np.float32), np.int32(0), np.uint32(0)])

    @cached_property
    def train(self) -> Any:
        """`Learner.train` for one member, as a closed jaxpr."""
        order = np.zeros((self._blueprint.batches, self._blueprint.batch), np.int32)
        arguments = self.state, self.hyper, order, self._steps, np.int32(0), np.int32(0)
        with numerics(self._blueprint.precision), as_on_cpu():
            return jax.make_jaxpr(self.learner.train)(*arguments)

    def replay_train(self, *arguments: Any) -> State:
        """`Learner.train` on a CPU, without tracing it a second time."""
        leaves = jax.core.eval_jaxpr(
            self.train.jaxpr, self.train.consts, *jax.tree.leaves(arguments)
        )
        return jax.tree.unflatten(jax.tree.structure(self.state), leaves)

    @cached_property
    def digest(self) -> str:
        parts = self.init.jaxpr, self.train, str(self.learner.layout.shapes)
        return hashlib.sha256(_text(parts).encode()).hexdigest()[:12]


def _text(value: Any) -> str:
    """Unlike JAX's own printing, this holds large constants, and no function's name or address."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(_text, value))})"
    if hasattr(value, "eqns"):
        return _text(getattr(value, "consts", ())) + _equations(getattr(value, "jaxpr", value))
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if hasattr(value, "__array__"):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    return "" if callable(value) else _ADDRESS.sub("", repr(value))


def _equations(jaxpr: Any) -> str:
    numbers: dict[Any, int] = {}

    def variable(atom: Any) -> str:
        own = _text(atom.val) if hasattr(atom, "val") else numbers.setdefault(atom, len(numbers))
        return f"{own}:{atom.aval.dtype}{atom.aval.shape}" if hasattr(atom.aval, "dtype") else ""

    lines = [" ".join(map(variable, [*jaxpr.constvars, *jaxpr.invars]))]
    for equation in jaxpr.eqns:
        options = [item for item in sorted(equation.params.items()) if item[0] != "name"]
        atoms = map(variable, [*equation.invars, *equation.outvars])
        lines.append(" ".join([equation.primitive.name, _text(options), *atoms]))
    return "\n".join([*lines, *map(variable, jaxpr.outvars)])
