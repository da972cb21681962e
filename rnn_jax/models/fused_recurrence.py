"""A gated cell's whole loop over time as one GPU kernel, and its gradient as another.

As in FlashRNN (Pöppel et al. 2024), the weights and the state stay on the chip. Each program takes
a few windows through all steps. The backward kernel computes the gates again and adds up the
weights' gradients itself, so only inputs and states pass through memory.
"""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool, Float

from rnn_jax.models.cells import GatedCell, State, Weights
from rnn_jax.models.recurrence import Loop, cell_step

ByGate = dict[str, list[dict[str, Any]]]  # each product's gates, each with its own weights

ROWS, WARPS, STAGES = 32, 4, 1
MODE = "whole"
_LEAST = 16  # Triton's products need sizes that are powers of two, from this one
_MOST_WEIGHTS = 4 * 64 * 64  # of U: they must fit a multiprocessor's shared memory
_ELEMENTWISE = {"add", "sub", "mul", "div", "neg", "tanh", "exp", "max", "min", "integer_pow"}

warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated")


def fits(cell: type[GatedCell], hidden: int) -> bool:
    """Layers are padded with idle units, which a step that mixes its units would notice."""

    def step(h: Array) -> State:
        return cell.step((h,) * cell.states, lambda name, h: (h,) * len(cell.products[name]))

    equations = jax.make_jaxpr(step)(np.zeros((1, hidden), np.float32))
    gates = sum(map(len, cell.products.values()))
    is_elementwise = {own.primitive.name for own in equations.eqns} <= _ELEMENTWISE
    return is_elementwise and not equations.consts and gates * _padded(hidden) ** 2 <= _MOST_WEIGHTS


def run_fused(
    loop: Loop,
    weights: Weights,
    x: Float[Array, "time batch inputs"],
    skip: Bool[Array, "time batch"] | None,
) -> Float[Array, "time batch hidden"]:
    """`weights` are those of one tanh for all gates."""
    (time, batch, inputs), hidden = x.shape, len(next(iter(weights.values()))["state"])
    rows, width = batch + -batch % ROWS, _padded(hidden)
    x = _pad(x, (time, rows, inputs))
    skip = None if skip is None else _pad(skip.astype(jnp.int32), (time, rows))

    def by_gate(array: Array, name: str, height: int) -> Array:
        gates = len(loop.cell.products[name])
        array = array.reshape(-1, gates, hidden).swapaxes(0, 1)
        return _pad(array, (gates, height, width))

    own = {name: {"state": by_gate(w["state"], name, width)} for name, w in weights.items()}
    if MODE == "whole" and _padded(inputs) <= 32 and width <= 32:
        x = _pad(x, (time, rows, _padded(inputs)))
        for name, w in weights.items():
            own[name]["input"] = by_gate(w["input"], name, _padded(inputs))
            own[name]["bias"] = by_gate(w["bias"], name, 1)
        drives = x
    else:
        drives = {}
        for name, w in weights.items():
            flat = lambda a, h: by_gate(a, name, h).swapaxes(0, 1).reshape(h, -1)
            drives[name] = x @ flat(w["input"], inputs) + flat(w["bias"], 1)
    return _recur(loop, own, drives, skip)[:, :batch, :hidden]


def _padded(size: int) -> int:
    return max(_LEAST, pl.next_power_of_2(size))


def _pad(array: Array, shape: tuple[int, ...]) -> Array:
    return jnp.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])


def _loaded(weights: Any) -> ByGate:
    return {
        name: [{k: ref[g] for k, ref in w.items()} for g in range(w["state"].shape[0])]
        for name, w in weights.items()
    }


def _inputs_at(x: Any, t: Array, gates: ByGate) -> Any:
    if not isinstance(x, dict):
        return x[t]
    width = len(next(iter(gates.values()))[0]["state"])
    return {
        n: [x[n][t, :, pl.ds(g * width, width)] for g in range(len(own))]
        for n, own in gates.items()
    }


def _one_step(loop: Loop, gates: ByGate, state: State, x: Any, skip: Array | None) -> State:
    def activate(name: str, h: Array) -> list[Array]:
        if isinstance(x, dict):
            return [_tanh(d + _dot(h, w["state"])) for d, w in zip(x[name], gates[name])]
        return [_tanh(_dot(x, w["input"]) + _dot(h, w["state"]) + w["bias"]) for w in gates[name]]

    return cell_step(loop, state, activate, skip)


def _dot(a, b):
    return jnp.dot(a, b, precision=PRECISION)


PRECISION = None
_tanh = jnp.tanh


def _forward_kernel(loop: Loop, inputs: Any, states: Any) -> None:
    weights, x, skip = inputs
    gates, length = _loaded(weights), states[0].shape[0]

    def step(count: Array, state: State) -> State:
        t = length - 1 - count if loop.reverse else count
        state = _one_step(loop, gates, state, _inputs_at(x, t, gates), skip and skip[0][t] > 0)
        for ref, own in zip(states, state, strict=False):
            ref[t] = own
        return state

    zeros = jnp.zeros(states[0].shape[1:], jnp.float32)
    lax.fori_loop(0, length, step, (zeros,) * loop.cell.states)


def _backward_kernel(loop: Loop, inputs: Any, outputs: Any) -> None:
    (weights, x, skip, states, d_outputs), (d_weights, d_x) = inputs, outputs
    gates, length = _loaded(weights), d_outputs.shape[0]

    def step(count: Array, carry: tuple[State, ByGate]) -> Any:
        d_state, totals = carry
        t = count if loop.reverse else length - 1 - count
        is_first = count == length - 1
        before = jnp.where(is_first, t, t + 1 if loop.reverse else t - 1)
        state = tuple(jnp.where(is_first, 0.0, ref[before]) for ref in states)
        now = partial(_one_step, loop, skip=skip and skip[0][t] > 0)
        _, pull = jax.vjp(now, gates, state, _inputs_at(x, t, gates))
        d_gates, d_state, d_now = pull((d_state[0] + d_outputs[t], *d_state[1:]))
        if isinstance(d_x, dict):
            for name, own in d_now.items():
                for g, d in enumerate(own):
                    d_x[name][t, :, pl.ds(g * d.shape[1], d.shape[1])] = d
        else:
            d_x[t] = d_now
        return d_state, jax.tree.map(jnp.add, totals, d_gates)

    zeros = jnp.zeros(d_outputs.shape[1:], jnp.float32)
    start = (zeros,) * loop.cell.states, jax.tree.map(jnp.zeros_like, gates)
    _, totals = lax.fori_loop(0, length, step, start)
    for name, own in totals.items():
        for g, gate in enumerate(own):
            for part, total in gate.items():
                d_weights[name][part][g] = total


def _whole(array: Any) -> pl.BlockSpec:
    return pl.BlockSpec(array.shape, lambda _: (0,) * array.ndim)


def _some_rows(array: Any) -> pl.BlockSpec:
    shape = (array.shape[0], ROWS, *array.shape[2:])
    return pl.BlockSpec(shape, lambda block: (0, block, 0)[: array.ndim])


def _one_copy(array: Any) -> pl.BlockSpec:
    return pl.BlockSpec((None, *array.shape[1:]), lambda block: (block, 0, 0, 0))


def _launch(kernel: Any, loop: Loop, inputs: Any, outputs: Any, out_specs: Any) -> Any:
    """The first of `inputs` is the weights, and all others have a row for each window."""
    specs = jax.tree.map(_whole, inputs[0]), *jax.tree.map(_some_rows, inputs[1:])
    options: dict[str, Any] = {"interpret": True}
    if not INTERPRET:
        from jax.experimental.pallas import triton

        options = {"compiler_params": triton.CompilerParams(num_warps=WARPS, num_stages=STAGES)}
    return pl.pallas_call(
        partial(kernel, loop),
        out_shape=[outputs],
        in_specs=[specs],
        out_specs=[out_specs],
        grid=(jax.tree.leaves(inputs[1])[0].shape[1] // ROWS,),
        name=kernel.__name__.strip("_"),
        **options,
    )(inputs)[0]


INTERPRET = False


def _forward(loop: Loop, weights: Weights, x: Any, skip: Array | None, saving: bool = True) -> Any:
    width = next(iter(weights.values()))["state"].shape[-1]
    state = jax.ShapeDtypeStruct((*jax.tree.leaves(x)[0].shape[:2], width), jnp.float32)
    kept = (state,) * (loop.cell.states if saving else 1)
    inputs = weights, x, None if skip is None else [skip]
    states = _launch(_forward_kernel, loop, inputs, kept, jax.tree.map(_some_rows, kept))
    return states[0], (*inputs, states)


def _backward(loop: Loop, saved: Any, d_outputs: Array) -> tuple[Weights, Any, None]:
    weights, x, blocks = *saved[:2], d_outputs.shape[1] // ROWS
    copies = jax.tree.map(lambda w: jax.ShapeDtypeStruct((blocks, *w.shape), w.dtype), weights)
    like_x = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), x)
    specs = jax.tree.map(_one_copy, copies), jax.tree.map(_some_rows, x)
    copies, d_x = _launch(_backward_kernel, loop, (*saved, d_outputs), (copies, like_x), specs)
    return jax.tree.map(lambda own: own.sum(axis=0), copies), d_x, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(loop: Loop, weights: Weights, x: Any, skip: Array | None) -> Array:
    return _forward(loop, weights, x, skip, saving=False)[0]


_recur.defvjp(_forward, _backward)
