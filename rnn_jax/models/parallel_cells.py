"""Layers whose recurrence is linear, and so runs as a parallel scan."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rnn_jax.config.settings import Traced
from rnn_jax.errors import require
from rnn_jax.models.layers import Inputs, Observed, Outputs, SequenceLayer, dense


def linear_scan(a: Array, b: Array, start: Array | None = None) -> Array:
    """h_t = a_t h_(t-1) + b_t for every t, in a depth that is logarithmic in time."""
    a = jnp.broadcast_to(a, b.shape)
    if start is not None:
        b = b.at[0].add(a[0] * start)
    return jax.lax.associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), (a, b))[1]


class MinGRU(SequenceLayer):
    """h' = (1 - z) h + z g, with z = sigmoid(x W + b) and g = x V + c.

    Feng et al. (2024), "Were RNNs All We Needed?", section 3.1.
    """

    @nn.compact
    def __call__(
        self, x: Inputs, observed: Observed, elapsed: Inputs, carry: Any = None
    ) -> tuple[Outputs, Any]:
        z = nn.sigmoid(dense(self.hidden, "gate")(x))
        h = linear_scan(1 - z, z * dense(self.hidden, "candidate")(x), carry)
        return h, h[-1]


class LRU(SequenceLayer):
    """h' = λ h + γ (x B) and y = gelu(Re(h' C) + x D), with λ = exp(-exp(ν) + i exp(θ)).

    Orvieto et al. (2023), "Resurrecting Recurrent Neural Networks for Long Sequences", equation
    7. λ starts on a ring between two radii. A GELU stands for the paper's gated block.
    """

    r_min: Traced = 0.5
    r_max: Traced = 0.99
    max_phase: Traced = np.pi

    def check(self) -> None:
        require(0 < self.r_min <= self.r_max < 1, "It needs 0 < r_min <= r_max < 1.")
        require(self.max_phase > 0, f"max_phase must be above 0, not {self.max_phase}.")

    @nn.compact
    def __call__(
        self, x: Inputs, observed: Observed, elapsed: Inputs, carry: Any = None
    ) -> tuple[Outputs, Any]:
        def uniform(key: Array, low: float, high: float) -> Array:
            return jax.random.uniform(key, (self.hidden,), minval=low, maxval=high)

        squares = self.r_min**2, self.r_max**2
        nu = self.param("nu", lambda key: jnp.log(-jnp.log(uniform(key, *squares)) / 2))
        theta = self.param("theta", lambda key: jnp.log(self.max_phase * uniform(key, 1e-4, 1)))
        log_gamma = self.param("log_gamma", lambda _: jnp.log(-jnp.expm1(-2 * jnp.exp(nu))) / 2)
        eigenvalues = jnp.exp(jax.lax.complex(-jnp.exp(nu), jnp.exp(theta)))
        drive = jax.lax.complex(*jnp.split(dense(2 * self.hidden, "B", use_bias=False)(x), 2, -1))
        h = linear_scan(eigenvalues, jnp.exp(log_gamma) * drive, carry)
        y = dense(self.hidden, "C", use_bias=False)(jnp.concatenate([h.real, -h.imag], axis=-1))
        return nn.gelu(y + dense(self.hidden, "D")(x)), h[-1]
