"""Recurrent layers and stacks, over any cell."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from rnn_jax.data.windows import Batch, Shape
from rnn_jax.models.cells import GatedCell
from rnn_jax.models.recurrence import Loop, has_fast_gradient, run_cell
from rnn_jax.models.sown import SOWN

CellClass = type[GatedCell] | type[nn.RNNCellBase]

# Uniform draws compile much faster than Flax's default truncated normal ones.
uniform_init = nn.initializers.lecun_uniform()


def dense(features: int, name: str, use_bias: bool = True) -> nn.Dense:
    return nn.Dense(features, use_bias=use_bias, kernel_init=uniform_init, name=name)


class Recurrent(nn.Module):
    """One cell scanned over time from a zero state. Skipped steps repeat the state.

    A `GatedCell` takes the fast path if it can; any other cell is scanned with plain autodiff.
    """

    cell: CellClass
    hidden: int
    reverse: bool = False
    unroll: int = 1

    @nn.compact
    def __call__(
        self, x: Float[Array, "time batch inputs"], skip: Bool[Array, "time batch"] | None = None
    ) -> Float[Array, "time batch hidden"]:
        cell = self.cell(self.hidden, name="cell")  # type: ignore[arg-type, misc]
        if isinstance(cell, GatedCell) and has_fast_gradient(type(cell), self.hidden):
            loop = Loop(type(cell), self.reverse, self.unroll)
            return run_cell(loop, cell.weights(x.shape[-1]), x, skip)

        def step(cell: nn.Module, old: Any, now: tuple[Array, Array]) -> Any:
            new = cell(old[0], now[0])
            kept = jax.tree.map(lambda a, b: jnp.where(now[1][:, None], a, b), old, new)
            return kept, kept[1]

        scan = nn.scan(
            step,
            variable_broadcast="params",
            variable_axes={SOWN: 0},
            split_rngs={"params": False},
            reverse=self.reverse,
            unroll=self.unroll,
        )
        carry = cell.initialize_carry(jax.random.key(0), x.shape[1:])
        start = carry, jnp.zeros((x.shape[1], self.hidden), x.dtype)
        return scan(cell, start, (x, jnp.zeros(x.shape[:2], bool) if skip is None else skip))[1]


def skipped_steps(
    batch: Batch, shape: Shape, observed: Bool[Array, "batch history"]
) -> Bool[Array, "history batch"] | None:
    """Where the state is repeated: before a series began and, when padding, in its gaps."""
    if shape.pad:
        return ~observed.T
    return None if batch.present is None else ~batch.present.T


def time_major(*parts: Float[Array, "batch time _"]) -> Float[Array, "time batch features"]:
    return jnp.concatenate(parts, axis=-1).swapaxes(0, 1)
