"""Layers whose recurrence is linear, and so runs as a parallel scan."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rnn_jax.compiler import computed_once
from rnn_jax.config.settings import Traced
from rnn_jax.errors import require
from rnn_jax.models.layers import Inputs, Observed, Outputs, SequenceLayer, dense


def linear_scan(a: Array, b: Array, start: Array | None = None) -> Array:
    """h_t = a_t h_(t-1) + b_t along the first axis, in a depth that is logarithmic in time.

    `a` broadcasts to `b`. On CPU this is several times as fast as `jax.lax.associative_scan`.
    """
    a = jnp.broadcast_to(a, jnp.broadcast_shapes(jnp.shape(a), (len(b), *[1] * (b.ndim - 1))))
    a, b = (x.astype(jnp.result_type(a, b)) for x in (a, jnp.asarray(b)))
    return _scan(a, b if start is None else b.at[0].add(a[0] * start))


def _delayed(h: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(h[:1]), h[:-1]])


def _by_pairs(a: Array, b: Array) -> Array:
    """Joins neighbouring steps, scans the half as many, and fills in those between."""
    if (length := len(b)) == 1:
        return b
    a, b = (jnp.concatenate([x, x[: length % 2]]).reshape(-1, 2, *x.shape[1:]) for x in (a, b))
    joined = computed_once((a[:, 1] * a[:, 0], a[:, 1] * b[:, 0] + b[:, 1]))
    second = computed_once(_by_pairs(*joined))
    first = a[:, 0] * _delayed(second) + b[:, 0]
    return jnp.stack([first, second], axis=1).reshape(-1, *b.shape[2:])[:length]


def _backward(saved: tuple[Array, Array], d_h: Array) -> tuple[Array, Array]:
    """The gradient is the same kind of scan, run from the end."""
    a, h = saved
    d_b = _by_pairs(_delayed(a[::-1]), d_h[::-1])[::-1]
    shared = [axis for axis in range(h.ndim) if a.shape[axis] < h.shape[axis]]
    return (d_b * _delayed(h)).sum(shared, keepdims=True), d_b


_scan = jax.custom_vjp(_by_pairs)
_scan.defvjp(lambda a, b: ((h := _by_pairs(a, b)), (a, h)), _backward)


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
