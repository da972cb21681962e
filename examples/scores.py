from rnn_jax.parts import Score, Traced


class Distance(Score):
    """β = -|q - k|² / temperature."""

    temperature: Traced = 1.0

    def __call__(self, query, keys):
        return -((query - keys) ** 2).sum(-1) / self.temperature
