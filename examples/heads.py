import jax.numpy as jnp
import numpy as np
from scipy import stats

from rnn_jax.parts import Head


class Laplace(Head):
    """A location, and the logarithm of a scale."""

    size = 2

    def loss(self, raw, y):
        return jnp.abs(y - raw[0]) * jnp.exp(-raw[1]) + raw[1]

    def quantile(self, raw, level):
        return stats.laplace.ppf(level, raw[0], np.exp(raw[1]))
