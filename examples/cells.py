import flax.linen as nn
import jax.numpy as jnp

from rnn_jax.parts import Cell, GatedCell, SequenceLayer, Traced, linear_scan


class MinimalGated(GatedCell):
    products = {"forget": ("sigmoid",), "candidate": ("tanh",)}

    @staticmethod
    def step(state, gates):
        (h,) = state
        (f,) = gates("forget", h)
        (g,) = gates("candidate", f * h)
        return ((1 - f) * h + f * g,)


class Wary(Cell):
    """Takes in less of a step whose first input was filled in."""

    trust: Traced = 0.3

    @nn.compact
    def __call__(self, h, x, observed, elapsed):
        new = jnp.tanh(nn.Dense(self.hidden)(jnp.concatenate([x, h], axis=-1)))
        h += jnp.where(observed[:, :1], 1, self.trust) * (new - h)
        return h, h


class MovingAverages(SequenceLayer):
    """Each unit has a memory of its own length."""

    @nn.compact
    def __call__(self, x, observed, elapsed, carry=None):
        keep = nn.sigmoid(self.param("keep", nn.initializers.normal(2.0), (self.hidden,)))
        h = linear_scan(keep, (1 - keep) * jnp.tanh(nn.Dense(self.hidden)(x)), carry)
        return h, h[-1]
