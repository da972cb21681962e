import optax

from rnn_jax.parts import Optimizer, Traced


class CentredAdam(Optimizer):
    """Adam on gradients whose mean is removed."""

    b1: Traced = 0.9

    def build(self, learning_rate):
        return optax.chain(optax.centralize(), optax.adam(learning_rate, self.b1))
