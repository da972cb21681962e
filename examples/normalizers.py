import flax.linen as nn
import jax.numpy as jnp

from rnn_jax.parts import Normalizer, Traced


class Focused(Normalizer):
    """A softmax whose entropy is penalised."""

    strength: Traced = 0.01

    def __call__(self, logits):
        weights = nn.softmax(logits)
        entropy = -jnp.sum(weights * nn.log_softmax(logits), axis=-1).mean()
        self.penalize("entropy", self.strength * entropy)
        self.log("entropy", entropy)
        return weights
