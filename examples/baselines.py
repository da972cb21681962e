import numpy as np

from rnn_jax.parts import Baseline


class Smoothing(Baseline):
    """A weighted mean of the history, whose decay is chosen on validation."""

    candidates: int = 9

    seeded = False

    def fit(self, data):
        tried = [{"decay": decay} for decay in np.linspace(0.1, 0.9, self.candidates)]
        return min(tried, key=lambda weights: data.error(self.predict(weights, data.valid)))

    def predict(self, weights, windows):
        history, horizon, targets = windows.spec[:3]
        shares = weights["decay"] ** np.arange(history)[::-1]
        level = np.average(windows.inputs().values[..., :targets], axis=1, weights=shares)
        return np.repeat(level[:, None], horizon, axis=1)

    def logs(self, weights):
        return {"decay": weights["decay"]}
