import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from rnn_jax.parts import Network


class DLinear(Network):
    """One linear map for the trend, and one for the rest. Zeng et al. (2023)."""

    kernel: int = 25

    def build(self, spec, outputs):
        return TrendAndRest(self.kernel, spec.horizon, outputs, spec.targets)


class TrendAndRest(nn.Module):
    kernel: int
    horizon: int
    outputs: int
    targets: int

    @nn.compact
    def __call__(self, batch, key):
        x = batch.values[..., : self.targets].swapaxes(1, 2)  # batch, targets, history
        around = np.arange(x.shape[-1])[:, None] + np.arange(self.kernel) - self.kernel // 2
        trend = x[..., around.clip(0, x.shape[-1] - 1)].mean(-1)
        size = self.horizon * self.outputs
        y = nn.Dense(size, name="trend")(trend) + nn.Dense(size, name="rest")(x - trend)
        return jnp.moveaxis(y.reshape(len(x), self.targets, self.horizon, self.outputs), 1, -1)
