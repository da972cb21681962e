"""A gated cell's whole loop over time as one GPU kernel, and its gradient as another.

As in FlashRNN (Pöppel et al. 2024), the weights and the state stay on the chip. Each program takes
a few windows through all steps. The backward kernel computes the gates again and adds up the
gradient of U itself. Input projections are one large product, outside the kernels.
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

ByGate = dict[str, list[Array]]  # for each product, an array for each of its gates

INTERPRET = False  # runs the kernels as ordinary JAX, on any device
_ROWS, _WARPS = 32, 4  # the windows and the warps of a program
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
    rows, width = batch + -batch % _ROWS, _padded(hidden)
    x = _pad(x, (time, rows, inputs))
    skip = None if skip is None else _pad(skip.astype(jnp.int32), (time, rows))

    def widened(array: Array, height: int) -> Array:
        by_gate = array.reshape(-1, array.shape[-1] // hidden, hidden)
        return _pad(by_gate, (height, by_gate.shape[1], width)).reshape(height, -1)

    u = {name: widened(w["state"], width) for name, w in weights.items()}
    drives = {
        n: x @ widened(w["input"], inputs) + widened(w["bias"], 1) for n, w in weights.items()
    }
    return _recur(loop, u, drives, skip)[:, :batch, :hidden]


def _padded(size: int) -> int:
    return max(_LEAST, pl.next_power_of_2(size))


def _pad(array: Array, shape: tuple[int, ...]) -> Array:
    return jnp.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])


def _columns(ref: Any, width: int) -> list[Any]:
    return [pl.ds(start, width) for start in range(0, ref.shape[-1], width)]


def _load(refs: dict[str, Any], width: int, *at: Array) -> ByGate:
    """Triton cannot slice a value, so each gate is read by itself."""
    return {name: [ref[*at, :, own] for own in _columns(ref, width)] for name, ref in refs.items()}


def _store(refs: dict[str, Any], arrays: ByGate, *at: Array) -> None:
    for name, ref in refs.items():
        for own, array in zip(_columns(ref, arrays[name][0].shape[-1]), arrays[name], strict=True):
            ref[*at, :, own] = array


def _one_step(loop: Loop, skip: Array | None, u: ByGate, state: State, drives: ByGate) -> State:
    def activate(name: str, h: Array) -> list[Array]:
        return [jnp.tanh(d + jnp.dot(h, w)) for d, w in zip(drives[name], u[name], strict=True)]

    return cell_step(loop, state, activate, skip)


def _forward_kernel(loop: Loop, inputs: Any, states: Any) -> None:
    (weights, drives, skip), (length, rows, width) = inputs, states[0].shape
    u = _load(weights, width)

    def step(count: Array, state: State) -> State:
        t = length - 1 - count if loop.reverse else count
        skips = None if skip is None else skip[t] > 0
        state = _one_step(loop, skips, u, state, _load(drives, width, t))
        for ref, own in zip(states, state, strict=False):
            ref[t] = own
        return state

    lax.fori_loop(0, length, step, (jnp.zeros((rows, width), jnp.float32),) * loop.cell.states)


def _backward_kernel(loop: Loop, inputs: Any, outputs: Any) -> None:
    (weights, drives, skip, states, d_outputs), (d_weights, d_drives) = inputs, outputs
    length, rows, width = d_outputs.shape
    u = _load(weights, width)

    def step(count: Array, carry: tuple[State, ByGate]) -> Any:
        d_state, totals = carry
        t = count if loop.reverse else length - 1 - count
        is_first = count == length - 1
        before = jnp.where(is_first, t, t + 1 if loop.reverse else t - 1)
        state = tuple(jnp.where(is_first, 0.0, ref[before]) for ref in states)
        now = partial(_one_step, loop, None if skip is None else skip[t] > 0)
        _, pull = jax.vjp(now, u, state, _load(drives, width, t))
        d_u, d_state, d_now = pull((d_state[0] + d_outputs[t], *d_state[1:]))
        _store(d_drives, d_now, t)
        return d_state, jax.tree.map(jnp.add, totals, d_u)

    d_end = (jnp.zeros((rows, width), jnp.float32),) * loop.cell.states
    _store(d_weights, lax.fori_loop(0, length, step, (d_end, jax.tree.map(jnp.zeros_like, u)))[1])


def _whole(array: Any) -> pl.BlockSpec:
    return pl.BlockSpec(array.shape, lambda _: (0,) * array.ndim)


def _some_rows(array: Any) -> pl.BlockSpec:
    shape = (array.shape[0], _ROWS, *array.shape[2:])
    return pl.BlockSpec(shape, lambda block: (0, block, 0)[: array.ndim])


def _one_copy(array: Any) -> pl.BlockSpec:
    return pl.BlockSpec((None, *array.shape[1:]), lambda block: (block, 0, 0))


def _launch(kernel: Any, loop: Loop, inputs: Any, outputs: Any, out_specs: Any) -> Any:
    """The first of `inputs` is the weights, and all others have a row for each window."""
    specs = jax.tree.map(_whole, inputs[0]), *jax.tree.map(_some_rows, inputs[1:])
    options: dict[str, Any] = {"interpret": True}
    if not INTERPRET:
        from jax.experimental.pallas import triton

        options = {"compiler_params": triton.CompilerParams(num_warps=_WARPS, num_stages=1)}
    return pl.pallas_call(
        partial(kernel, loop),
        out_shape=[outputs],
        in_specs=[specs],
        out_specs=[out_specs],
        grid=(jax.tree.leaves(inputs[1])[0].shape[1] // _ROWS,),
        name=kernel.__name__.strip("_"),
        **options,
    )(inputs)[0]


def _forward(loop: Loop, u: Any, drives: Any, skip: Array | None, saving: bool = True) -> Any:
    shape = (*jax.tree.leaves(drives)[0].shape[:2], len(jax.tree.leaves(u)[0]))
    kept = (jax.ShapeDtypeStruct(shape, jnp.float32),) * (loop.cell.states if saving else 1)
    states = _launch(_forward_kernel, loop, (u, drives, skip), kept, jax.tree.map(_some_rows, kept))
    return states[0], (u, drives, skip, states)


def _backward(loop: Loop, saved: Any, d_outputs: Array) -> tuple[Any, Any, None]:
    blocks = d_outputs.shape[1] // _ROWS
    copies = jax.tree.map(lambda w: jax.ShapeDtypeStruct((blocks, *w.shape), w.dtype), saved[0])
    drives = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), saved[1])
    specs = jax.tree.map(_one_copy, copies), jax.tree.map(_some_rows, drives)
    copies, d_drives = _launch(_backward_kernel, loop, (*saved, d_outputs), (copies, drives), specs)
    return jax.tree.map(lambda own: own.sum(axis=0), copies), d_drives, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(loop: Loop, u: Any, drives: Any, skip: Array | None) -> Array:
    return _forward(loop, u, drives, skip, saving=False)[0]


_recur.defvjp(_forward, _backward)
