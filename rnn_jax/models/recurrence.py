"""Runs a gated cell over time, with a gradient that keeps only the recurrence in its loops.

Input projections and weight gradients are one large product each, outside the loops. All gates
of a product share one tanh, since sigmoid(z) = (tanh(z / 2) + 1) / 2, and its output is the only
residual saved besides the state.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from rnn_jax.models.cells import Activation, GatedCell, State, Weights

ByProduct = dict[str, Array]


class Loop(NamedTuple):
    """The static part of a recurrence."""

    cell: type[GatedCell]
    reverse: bool = False
    unroll: int = 1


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


def _split(loop: Loop, name: str, joined: Array) -> list[Array]:
    return jnp.split(joined, len(loop.cell.products[name]), -1)


def _forward(
    loop: Loop, weights: Weights, x: Array, skip: Array | None, saving: bool = True
) -> tuple[Array, Any]:
    def advance(
        held: tuple[State, ByProduct], now: tuple[Array, Array | None]
    ) -> tuple[Any, State]:
        (state, gates), (t, skip_now) = held, now

        def squash(name: str, h: Array) -> list[Array]:
            w, drive = weights[name], _at(gates[name], t)
            squashed = jnp.tanh(drive + h @ w["state"] + w["bias"])
            if saving:  # in the place of the input projection, which is done with
                gates[name] = lax.dynamic_update_index_in_dim(
                    gates[name], squashed, t, 0, allow_negative_indices=False
                )
            return _split(loop, name, squashed)

        new = _step(loop, state, squash, skip_now)
        return (new, gates), new

    hidden = next(iter(weights.values()))["state"].shape[0]
    start = (jnp.zeros((x.shape[1], hidden), x.dtype),) * loop.cell.states
    drives = {name: x @ w["input"] for name, w in weights.items()}
    (_, squashed), states = lax.scan(
        advance,
        (start, drives),
        (jnp.arange(len(x)), skip),
        reverse=loop.reverse,
        unroll=loop.unroll,
    )
    return states[0], (weights, x, skip, states, squashed)


def _at(array: Array, t: Array | int) -> Array:
    return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)


def _backward(loop: Loop, saved: Any, d_outputs: Array) -> tuple[Weights, Array, None]:
    weights, x, skip, states, squashed = saved
    before = tuple(_previous(state, loop.reverse) for state in states)
    # Transposed once, or the loop would do it at every step.
    flipped = lax.optimization_barrier({name: w["state"].T for name, w in weights.items()})

    def replay(state: State, taps: ByProduct, known: ByProduct, skip_now: Array | None) -> Any:
        """One step from its saved gates. `taps` is zero and collects each product's gradient."""
        multiplied = {}

        def squash(name: str, h: Array) -> list[Array]:
            multiplied[name] = h
            z = _split(loop, name, h @ flipped[name].T + taps[name])
            return list(map(_known_tanh, z, _split(loop, name, known[name])))

        return _step(loop, state, squash, skip_now), multiplied

    taps = {name: jnp.zeros_like(a[0]) for name, a in squashed.items()}

    def retreat(d_state: State, now: Any) -> tuple[State, ByProduct]:
        state, known, skip_now, d_output = now
        _, pull = jax.vjp(lambda s, t: replay(s, t, known, skip_now)[0], state, taps)
        return pull((d_state[0] + d_output, *d_state[1:]))

    d_last = tuple(jnp.zeros_like(state[0]) for state in states)
    d_drives = _scan_ahead(retreat, d_last, (before, squashed, skip, d_outputs), loop)
    _, multiplied = jax.vmap(replay, (0, None, 0, 0))(before, taps, squashed, skip)
    d_weights = {name: _weight_gradients(x, multiplied[name], d) for name, d in d_drives.items()}
    d_x = [d @ weights[name]["input"].T for name, d in d_drives.items()]
    return d_weights, sum(d_x[1:], d_x[0]), None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(loop: Loop, weights: Weights, x: Array, skip: Array | None) -> Array:
    return _forward(loop, weights, x, skip, saving=False)[0]


_recur.defvjp(_forward, _backward)


@jax.custom_jvp
def _known_tanh(z: Array, value: Array) -> Array:
    """tanh(z), given its value: the compiler drops the work of computing z again."""
    return value


_known_tanh.defjvps(lambda dz, _, z, value: dz * (1 - value * value), None)


def _previous(states: Array, reverse: bool) -> Array:
    zero = jnp.zeros_like(states[:1])
    return jnp.concatenate([states[1:], zero] if reverse else [zero, states[:-1]])


def _weight_gradients(x: Array, h: Array, d_drive: Array) -> dict[str, Array]:
    """The gradients of W, U and b from one product, which reads `d_drive` only once."""
    rows = jnp.concatenate([x, h, jnp.ones_like(x[..., :1])], axis=-1)
    joint = rows.reshape(-1, rows.shape[-1]).T @ d_drive.reshape(-1, d_drive.shape[-1])
    return {"input": joint[: x.shape[-1]], "state": joint[x.shape[-1] : -1], "bias": joint[-1]}


def _scan_ahead(step: Callable[[Any, Any], Any], carry: Any, xs: Any, loop: Loop) -> Any:
    """The outputs of a scan against the loop's direction.

    On CPU each step's inputs are fetched one step early: XLA does not vectorise arithmetic that
    is fused with the slicing.
    """
    scan = partial(lax.scan, reverse=not loop.reverse, unroll=loop.unroll)
    if jax.default_backend() != "cpu":
        return scan(step, carry, xs)[1]
    length = len(jax.tree.leaves(xs)[0])
    first, move = (0, 1) if loop.reverse else (length - 1, -1)

    def fetch(t: Array | int) -> Any:
        return jax.tree.map(lambda a: _at(a, t), xs)

    def ahead(held: Any, _: None) -> Any:
        carry, x, t = held
        carry, y = step(carry, x)
        # Always zero. A fetch that depends on the step may overwrite its inputs without a copy.
        t += move + sum((a[0, 0] > jnp.inf).astype(jnp.int32) for a in carry)
        return (carry, fetch(t), t), y

    return scan(ahead, (carry, fetch(first), first), None, length=length)[1]
