"""All of a network's parameters as one flat vector, so that the optimiser is a few kernels."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float


class Layout:
    def __init__(self, params: Any) -> None:
        leaves = traverse_util.flatten_dict(params, sep="/")
        self.shapes = {name: leaves[name].shape for name in sorted(leaves)}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]

    def join(self, params: Any) -> Float[Array, " parameters"]:
        leaves = traverse_util.flatten_dict(params, sep="/")
        return jnp.concatenate([leaves[name].ravel() for name in self.shapes])

    def named(self, flat: Any) -> dict[str, Any]:
        """The parameters by path, such as "head/kernel", from a JAX or NumPy vector."""
        parts = flat.__array_namespace__().split(flat, np.cumsum(self.sizes[:-1]))
        return {n: p.reshape(s) for (n, s), p in zip(self.shapes.items(), parts, strict=True)}

    def tree(self, flat: Float[Array, " parameters"]) -> Any:
        return traverse_util.unflatten_dict(self.named(flat), sep="/")

    def owners(self, networks: int) -> np.ndarray:
        """The network of an ensemble that each parameter belongs to: its first axis."""
        return np.concatenate([np.arange(size) * networks // size for size in self.sizes])

    def mask(self, chosen: Callable[[str, tuple[int, ...]], bool]) -> Float[Array, " parameters"]:
        """1 for the parameters that `chosen` picks by path and shape, and 0 for the rest."""
        flags = (float(chosen(name, shape)) for name, shape in self.shapes.items())
        return jnp.concatenate([jnp.full(n, f) for n, f in zip(self.sizes, flags, strict=True)])
