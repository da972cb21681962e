"""Sequence layers, and `Recurrent`, which runs any of them or any cell over a window."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rnn_jax.data.windows import Batch, WindowSpec
from rnn_jax.errors import require
from rnn_jax.models.cells import GatedCell
from rnn_jax.models.recurrence import Loop, has_fast_gradient, run_cell
from rnn_jax.models.sown import SOWN, Module

Inputs = Float[Array, "time batch inputs"]
Observed = Bool[Array, "time batch inputs"]
Outputs = Float[Array, "time batch hidden"]
Skipped = Bool[Array, "time batch"] | None

# Uniform draws compile much faster than Flax's default truncated normal ones.
uniform_init = nn.initializers.lecun_uniform()


def dense(features: int, name: str, use_bias: bool = True) -> nn.Dense:
    return nn.Dense(features, use_bias=use_bias, kernel_init=uniform_init, name=name)


class SequenceLayer(Module):
    """Maps a whole sequence at once, as a parallel scan does. No output may read a later input.

    `observed` is False where an input was filled in. `elapsed` counts the steps back to that
    input's previous observation. `carry` is None at the start of a series.
    """

    hidden: int

    reads_whole_sequence: ClassVar = True

    def __call__(
        self, x: Inputs, observed: Observed, elapsed: Inputs, carry: Any = None
    ) -> tuple[Outputs, Any]:
        raise NotImplementedError


class Cell(Module):
    """One step, with a `SequenceLayer`'s arguments but no time axis."""

    hidden: int

    @nn.nowrap
    def initialize_carry(self, key: Array, shape: tuple[int, ...]) -> Any:
        """The state before the first step, given the shape of `x`."""
        return jnp.zeros((*shape[:-1], self.hidden))

    def __call__(self, state: Any, x: Array, observed: Array, elapsed: Array) -> tuple[Any, Array]:
        raise NotImplementedError


class Recurrent(nn.Module):
    """One layer from a zero state. Skipped steps repeat the state and the output.

    `observed` covers the first inputs; the others always are. A `GatedCell` takes the fast path
    if it can, and any other cell is scanned with plain autodiff.
    """

    cell: Callable[..., Any]
    hidden: int
    reverse: bool = False
    unroll: int = 1

    @nn.compact
    def __call__(
        self, x: Inputs, skip: Skipped = None, observed: Observed | None = None
    ) -> Outputs:
        cell = self.cell(self.hidden, name="cell")
        if isinstance(cell, GatedCell) and has_fast_gradient(type(cell), self.hidden):
            loop = Loop(type(cell), self.reverse, self.unroll)
            return run_cell(loop, cell.weights(x.shape[-1]), x, skip)
        in_order = (lambda a: a[::-1]) if self.reverse else (lambda a: a)
        x, skip, observed = jax.tree.map(in_order, (x, skip, observed))
        inputs = (x, *_masks(x, observed)) if isinstance(cell, Cell | SequenceLayer) else (x,)
        if isinstance(cell, SequenceLayer):
            return in_order(_without_skipped(cell, inputs, skip))
        return in_order(self._scan(cell, inputs, skip))

    def _scan(self, cell: Any, inputs: tuple[Array, ...], skip: Skipped) -> Outputs:
        def step(cell: nn.Module, old: Any, now: tuple[Array, ...], skip: Array | None) -> Any:
            new = cell(old[0], *now)
            require(
                isinstance(new, tuple) and len(new) == 2,
                f"{type(cell).__name__} must return a pair: its new state, and its output.",
            )
            if skip is not None:
                new = jax.tree.map(lambda a, b: jnp.where(skip, a.T, b.T).T, old, new)
            return new, new[1]

        scan = nn.scan(
            step,
            variable_broadcast="params",
            variable_axes={SOWN: 0},
            split_rngs={"params": False},
            unroll=self.unroll,
            check_constancy_invariants=self.is_initializing(),  # it traces the step twice
        )
        shape = inputs[0].shape[1:]
        start = cell.initialize_carry(jax.random.key(0), shape), jnp.zeros((shape[0], self.hidden))
        return scan(cell, start, inputs, skip)[1]


def _masks(x: Inputs, observed: Observed | None) -> tuple[Observed, Inputs]:
    mask, time = jnp.ones(x.shape, bool), jnp.arange(len(x))[:, None, None]
    if observed is not None:
        mask = mask.at[..., : observed.shape[-1]].set(observed)
    last = jax.lax.cummax(jnp.where(mask, time, 0), axis=0)
    return mask, (time - jnp.concatenate([last[:1], last[:-1]])).astype(x.dtype)


def _without_skipped(layer: Any, inputs: tuple[Array, ...], skip: Skipped) -> Outputs:
    """Moves the skipped steps to the end, so that a layer need not know of them."""
    if skip is None:
        return layer(*inputs, None)[0]
    order = jnp.argsort(skip, axis=0, stable=True)[..., None]
    outputs, _ = layer(*(jnp.take_along_axis(a, order, axis=0) for a in inputs), None)
    latest = jnp.cumsum(~skip, axis=0)[..., None] - 1
    return jnp.where(latest < 0, 0, jnp.take_along_axis(outputs, jnp.maximum(latest, 0), axis=0))


def skipped_steps(batch: Batch, spec: WindowSpec, observed: Observed) -> Skipped:
    """Where the state is repeated: before a series began and, when padding, in its gaps."""
    if spec.pad:
        return ~observed.any(-1)
    return None if batch.present is None else ~batch.present.T


def time_major(*parts: Float[Array, "batch time _"]) -> Float[Array, "time batch features"]:
    return jnp.concatenate(parts, axis=-1).swapaxes(0, 1)
