"""The weights that validated best so far. The host and the device keep them by the same rule."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

Array = Any  # a JAX or a NumPy array


class Best(NamedTuple):
    """Each network of an ensemble has a best epoch of its own. Epoch 0 is the initial weights."""

    params: Float[Array, "*ensemble parameters"]
    errors: Float[Array, " networks"]
    epochs: Int[Array, " networks"]

    @classmethod
    def initial(cls, params: np.ndarray) -> "Best":
        networks = params[..., 0].size
        return cls(params, np.full(networks, np.inf, np.float32), np.zeros(networks, np.int32))

    def after(
        self, epoch: Array, params: Array, errors: Array | None, counts: Any = True
    ) -> "Best":
        """Without validation errors, the latest weights are the best."""
        xp = self.errors.__array_namespace__()
        if errors is None:
            errors, improved = self.errors, xp.full(self.errors.shape, counts)
        else:
            errors = errors.astype(np.float32)
            improved = (errors < self.errors) & counts
        return Best(
            xp.where(improved.reshape(*params.shape[:-1], 1), params, self.params),
            xp.where(improved, errors, self.errors),
            xp.where(improved, epoch, self.epochs),
        )

    def is_patient(self, epoch: Array, patience: Array) -> Array:
        """After this epoch, is another worth trying?"""
        return epoch - self.epochs.max() < patience
