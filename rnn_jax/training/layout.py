"""All of a network's parameters as one flat vector, so that the optimiser is a few kernels."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float


class Layout:
    """An ensemble's networks, which are every parameter's first axis, lie one after another."""

    def __init__(self, params: Any, networks: int = 1) -> None:
        leaves = traverse_util.flatten_dict(params, sep="/")
        self.networks = networks
        self.shapes = {name: leaves[name].shape for name in sorted(leaves)}
        self.size = sum(map(math.prod, self.shapes.values()))
        self._sizes = [math.prod(shape) // networks for shape in self.shapes.values()]
        self._rows = (networks, -1) if networks > 1 else (-1,)

    def join(self, params: Any) -> Float[Array, " parameters"]:
        leaves = traverse_util.flatten_dict(params, sep="/")
        rows = [leaves[name].reshape(self._rows) for name in self.shapes]
        return jnp.concatenate(rows, axis=-1).ravel()

    def named(self, flat: Any) -> dict[str, Any]:
        """The parameters by path, such as "head/kernel", from a JAX or NumPy vector."""
        xp = flat.__array_namespace__()
        parts = xp.split(flat.reshape(self._rows), np.cumsum(self._sizes[:-1]), axis=-1)
        return {n: p.reshape(s) for (n, s), p in zip(self.shapes.items(), parts, strict=True)}

    def tree(self, flat: Float[Array, " parameters"]) -> Any:
        return traverse_util.unflatten_dict(self.named(flat), sep="/")

    def mask(self, chosen: Callable[[str, tuple[int, ...]], bool]) -> Float[Array, " parameters"]:
        """1 for the parameters that `chosen` picks by path and shape, and 0 for the rest."""
        flags = (float(chosen(name, shape)) for name, shape in self.shapes.items())
        own = jnp.concatenate([jnp.full(n, f) for n, f in zip(self._sizes, flags, strict=True)])
        return jnp.tile(own, self.networks)
