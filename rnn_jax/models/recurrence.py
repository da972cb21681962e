"""Runs a gated cell over time, with a gradient that keeps only the recurrence in its loops.

Input projections and weight gradients are one large product each, outside the loops. All gates
of a product share one tanh, since sigmoid(z) = (tanh(z / 2) + 1) / 2, and its output is the only
residual saved besides the state. On CPU, a loop of at most eight kernels skips XLA's scheduler.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from rnn_jax.models.cells import FAST_ACTIVATIONS, Activation, GatedCell, State, Weights
from rnn_jax.models.fusion import computed_once

ByProduct = dict[str, Array]


class Loop(NamedTuple):
    """The static part of a recurrence."""

    cell: type[GatedCell]
    reverse: bool = False
    unroll: int = 1


def has_fast_gradient(cell: type[GatedCell], hidden: int) -> bool:
    """A product has one buffer and one tanh, so `step` must ask for each exactly once."""
    asked = []

    def gates(name: str, h: Array) -> State:
        asked.append(name)
        return (h,) * len(cell.products[name])

    if not cell.activations() <= FAST_ACTIVATIONS:
        return False
    jax.eval_shape(lambda h: cell.step((h,) * cell.states, gates), np.zeros((1, hidden), "float32"))
    return sorted(asked) == sorted(cell.products)


def run_cell(
    loop: Loop,
    weights: Weights,
    x: Float[Array, "time batch inputs"],
    skip: Bool[Array, "time batch"] | None = None,
) -> Float[Array, "time batch hidden"]:
    """The cell's output at every step, from a zero state. Skipped steps repeat the state."""
    halved = {}
    for name, kinds in loop.cell.products.items():
        hidden = weights[name]["state"].shape[0]
        factor = np.repeat([0.5 if k == "sigmoid" else 1 for k in kinds], hidden).astype("float32")
        halved[name] = {part: array * factor for part, array in weights[name].items()}
    return _recur(loop, halved, x, skip)


def _activate(kinds: tuple[Activation, ...], parts: list[Array]) -> State:
    return tuple(0.5 * a + 0.5 if k == "sigmoid" else a for k, a in zip(kinds, parts, strict=True))


def _step(
    loop: Loop, state: State, squash: Callable[[str, Array], list[Array]], skip: Array | None
) -> State:
    new = loop.cell.step(
        state, lambda name, h: _activate(loop.cell.products[name], squash(name, h))
    )
    if skip is None:
        return new
    return tuple(jnp.where(skip[:, None], a, b) for a, b in zip(state, new, strict=True))


def _over_time(loop: Loop, length: int, step: Callable[[Any, Array], Any], held: Any) -> Any:
    def visit(count: Array, held: Any) -> Any:
        return step(held, length - 1 - count if loop.reverse else count)

    return lax.fori_loop(0, length, visit, held, unroll=loop.unroll)


def _forward(
    loop: Loop, weights: Weights, x: Array, skip: Array | None, saving: bool = True
) -> tuple[Array, Any]:
    def advance(held: tuple[State, State, ByProduct], t: Array) -> Any:
        state, trail, gates = held

        def squash(name: str, h: Array) -> list[Array]:
            w, drive = weights[name], _at(gates[name], t)
            squashed = jnp.tanh(drive + h @ w["state"] + w["bias"])
            if saving:
                gates[name] = _put(gates[name], squashed, t)
            return jnp.split(squashed, len(loop.cell.products[name]), -1)

        state = _step(loop, state, squash, _at(skip, t))
        return state, _put(trail, state, t + (not loop.reverse)), gates

    hidden = next(iter(weights.values()))["state"].shape[0]
    # Every state in time order, with the zero state at the end where the loop starts.
    trail = (jnp.zeros((len(x) + 1, x.shape[1], hidden), x.dtype),) * loop.cell.states
    drives = {name: x @ w["input"] for name, w in weights.items()}
    _, trail, squashed = _over_time(loop, len(x), advance, (_at(trail, 0), trail, drives))
    return trail[0][:-1] if loop.reverse else trail[0][1:], (weights, x, skip, trail, squashed)


def _backward(loop: Loop, saved: Any, d_outputs: Array) -> tuple[Weights, Array, None]:
    weights, x, skip, trail, squashed = saved
    # Transposed once, or the loop would do it at every step.
    flipped = lax.optimization_barrier({name: w["state"].T for name, w in weights.items()})
    taps = {name: jnp.zeros_like(a[0]) for name, a in squashed.items()}

    def replay(state: State, taps: ByProduct, known: ByProduct, skip_now: Array | None) -> Any:
        """One step from its saved gates. `taps` is zero and collects each product's gradient."""
        multiplied = {}

        def squash(name: str, h: Array) -> list[Array]:
            multiplied[name] = h
            z = h @ flipped[name].T + taps[name]
            return _known_tanh(len(loop.cell.products[name]), z, known[name])

        return _step(loop, state, squash, skip_now), multiplied

    def retreat(held: tuple[State, ByProduct], t: Array) -> Any:
        d_state, gates = held
        known, skip_now = computed_once(_at((gates, skip), t))
        state = _at(trail, t + loop.reverse)
        _, pull = jax.vjp(lambda s, t: replay(s, t, known, skip_now)[0], state, taps)
        d_state, d_gates = pull((d_state[0] + _at(d_outputs, t), *d_state[1:]))
        return d_state, _put(gates, _after(d_state, d_gates), t)

    before = tuple(states[1:] if loop.reverse else states[:-1] for states in trail)
    _, multiplied = jax.vmap(replay, (0, None, 0, 0))(before, taps, squashed, skip)
    d_end = tuple(jnp.zeros_like(states[0]) for states in trail)
    backwards = loop._replace(reverse=not loop.reverse)
    _, d_drives = _over_time(backwards, len(x), retreat, (d_end, squashed))
    d_weights = {name: _weight_gradients(x, multiplied[name], d) for name, d in d_drives.items()}
    d_x = [d @ weights[name]["input"].T for name, d in d_drives.items()]
    return d_weights, sum(d_x[1:], d_x[0]), None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(loop: Loop, weights: Weights, x: Array, skip: Array | None) -> Array:
    return _forward(loop, weights, x, skip, saving=False)[0]


_recur.defvjp(_forward, _backward)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _known_tanh(gates: int, z: Array, value: Array) -> list[Array]:
    """tanh(z) by gate, given its value: the compiler drops the work of computing z again."""
    return jnp.split(value, gates, -1)


def _through_tanh(gates: int, value: Array, d_gates: list[Array]) -> tuple[Array, None]:
    """Selects the gates' gradients in one kernel. Concatenating would take one for each."""
    slope = 1 - value * value
    if gates == 1:
        return d_gates[0] * slope, None
    joined = d_gates[0][:, None]
    for gate in range(1, gates):
        joined = jnp.where(jnp.arange(gates)[:, None] == gate, d_gates[gate][:, None], joined)
    return computed_once(joined * slope.reshape(joined.shape)).reshape(value.shape), None


_known_tanh.defvjp(lambda gates, z, value: (_known_tanh(gates, z, value), value), _through_tanh)


def _weight_gradients(x: Array, h: Array, d_drive: Array) -> dict[str, Array]:
    """The gradients of W, U and b from one product, which reads `d_drive` only once."""
    rows = jnp.concatenate([x, h, jnp.ones_like(x[..., :1])], axis=-1)
    joint = rows.reshape(-1, rows.shape[-1]).T @ d_drive.reshape(-1, d_drive.shape[-1])
    return {"input": joint[: x.shape[-1]], "state": joint[x.shape[-1] : -1], "bias": joint[-1]}


def _at(arrays: Any, t: Array | int) -> Any:
    take = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda a: take(a, t), arrays)


def _put(arrays: Any, rows: Any, t: Array) -> Any:
    put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)
    return jax.tree.map(lambda a, row: put(a, row, t), arrays, rows)


def _after(state: State, arrays: ByProduct) -> ByProduct:
    """`arrays`, once `state` is computed. A write that might precede a read copies its buffer."""
    zero = sum((a[0, 0] > jnp.inf).astype(a.dtype) for a in state)
    return {name: array + zero for name, array in arrays.items()}
