"""Cells that are more than gates of the usual form: sLSTM, and GRU-D."""

from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from rnn_jax.errors import require
from rnn_jax.models.cells import State
from rnn_jax.models.layers import Cell, dense


class SLSTMCell(Cell):
    """c' = f c + i z, n' = f n + i and h' = o c' / n', with i = exp(·).

    Beck et al. (2024), "xLSTM", equations 8 to 17. The stabiliser m keeps the exponentials finite.
    Units mix their memories only within a head.
    """

    heads: int = 1
    forget: Literal["sigmoid", "exp"] = "sigmoid"

    @nn.nowrap
    def initialize_carry(self, key: Array, shape: tuple[int, ...]) -> Any:
        zeros = jnp.zeros((*shape[:-1], self.hidden))
        return zeros, zeros, zeros, zeros - 1e9

    @nn.compact
    def __call__(self, state: State, x: Array, observed: Array, elapsed: Array) -> Any:
        require(
            self.heads >= 1 and self.hidden % self.heads == 0,
            f"model.cell.heads ({self.heads}) must divide the layer's width ({self.hidden}). "
            "Change one of them.",
        )
        (h, c, n, m), size = state, self.hidden // self.heads
        draw = nn.initializers.lecun_uniform(batch_axis=0)
        mixing = self.param("state", draw, (self.heads, size, 4 * size))
        drive = dense(4 * self.hidden, "input")(x).reshape(len(x), self.heads, -1)
        drive += jnp.einsum("bks,ksg->bkg", h.reshape(len(x), self.heads, size), mixing)
        z, log_i, f, o = (gate.reshape(h.shape) for gate in jnp.split(drive, 4, axis=-1))
        log_f = nn.log_sigmoid(f + 1) if self.forget == "sigmoid" else f  # starts by remembering
        new_m = jnp.maximum(log_f + m, log_i)
        i, f = jnp.exp(log_i - new_m), jnp.exp(log_f + m - new_m)
        c, n = f * c + i * jnp.tanh(z), f * n + i
        h = nn.sigmoid(o) * c / n
        return (h, c, n, new_m), h


class GRUDCell(Cell):
    """A GRU that reads the mask, and whose inputs and state decay over a gap.

    Che et al. (2018), "Recurrent Neural Networks for Multivariate Time Series with Missing
    Values", equations 10 to 16. It ignores data.fill's values: a missing input decays from its
    last observation to 0, which is the training mean under data.scale=standard.
    """

    @nn.nowrap
    def initialize_carry(self, key: Array, shape: tuple[int, ...]) -> Any:
        return jnp.zeros((*shape[:-1], self.hidden)), jnp.zeros(shape)

    @nn.compact
    def __call__(self, state: State, x: Array, observed: Array, elapsed: Array) -> Any:
        (h, last), inputs = state, x.shape[-1]
        # Rates start above 0, where max(0, ·) would pass no gradient.
        rate = self.param("input_decay", nn.initializers.constant(0.05), (inputs,))
        bias = self.param("input_decay_bias", nn.initializers.zeros, (inputs,))
        slow = nn.initializers.uniform(0.1 / inputs)
        h *= jnp.exp(-nn.relu(nn.Dense(self.hidden, kernel_init=slow, name="state_decay")(elapsed)))
        last = jnp.where(observed, x, last)
        x = jnp.where(observed, x, jnp.exp(-nn.relu(rate * elapsed + bias)) * last)

        def gates(name: str, count: int, h: Array) -> Array:
            return dense(count * self.hidden, name)(jnp.concatenate([x, h, observed], axis=-1))

        z, r = jnp.split(nn.sigmoid(gates("gates", 2, h)), 2, axis=-1)
        h = (1 - z) * h + z * jnp.tanh(gates("candidate", 1, r * h))
        return (h, last), h
