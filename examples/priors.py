import flax.linen as nn
import jax.numpy as jnp

from rnn_jax.parts import Reweighting, Traced


class VonMises(Reweighting):
    """Favours lags near whole periods: f = 1 + height exp(kappa (cos(2π lag / period) - 1))."""

    period: Traced = 24.0
    kappa: Traced = 4.0
    height: Traced = 2.0  # at first; training then moves it

    @nn.compact
    def __call__(self, context):
        height = self.param("learned_height", nn.initializers.constant(self.height), ())
        bump = jnp.exp(self.kappa * (jnp.cos(2 * jnp.pi * context.lag / self.period) - 1))
        self.log("height", height)
        self.log("prior", 1 + height * bump[0, ::-1])  # by lag, for the first output
        return 1 + height * bump
