"""Optimisers. Clipping, the schedule, weight decay and freezing are added around any of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import optax
from jax.flatten_util import ravel_pytree

from rnn_jax.config.settings import Settings, Traced
from rnn_jax.errors import require


class Optimizer(Settings):
    """Builds any Optax transformation of the parameter tree; in an ensemble, of each network's."""

    elementwise: ClassVar[bool] = False  # it may see all parameters as one vector, which is faster

    def build(self, learning_rate: Any) -> optax.GradientTransformation:
        """It is called at every step, with that step's rate."""
        raise NotImplementedError

    def logs(self, state: Any) -> dict[str, Any]:
        """Scalars of the transformation's state, for each epoch's row."""
        return {}

    def check(self) -> None:
        for name in {"b1", "b2", "momentum"} & vars(self).keys():
            require(0 <= vars(self)[name] < 1, f"{name} must be at least 0 and below 1.")


class Adam(Optimizer):
    """Kingma and Ba (2015)."""

    b1: Traced = 0.9
    b2: Traced = 0.999
    eps: Traced = 1e-8

    elementwise: ClassVar = True

    def build(self, learning_rate: Any) -> optax.GradientTransformation:
        return optax.adam(learning_rate, self.b1, self.b2, self.eps)


class Lion(Optimizer):
    """Steps by the sign of b1 m + (1 - b1) g. Chen et al. (2023). It wants a lower train.lr."""

    b1: Traced = 0.9
    b2: Traced = 0.99

    elementwise: ClassVar = True

    def build(self, learning_rate: Any) -> optax.GradientTransformation:
        return optax.lion(learning_rate, self.b1, self.b2, weight_decay=0)


class Muon(Optimizer):
    """Orthogonalised momentum for matrices, and Adam for the rest. Jordan et al. (2024).

    Steps are scaled to Adam's usual size (Liu et al. 2025), so that one train.lr suits both.
    """

    momentum: Traced = 0.95

    def build(self, learning_rate: Any) -> optax.GradientTransformation:
        return optax.contrib.muon(learning_rate, beta=self.momentum, consistent_rms=0.2)


def on_tree(own: Any, unravel: Callable[[Any], Any]) -> optax.GradientTransformationExtraArgs:
    """A transformation of a parameter tree, as one of its vector. Keys are kept as plain arrays."""
    own = optax.with_extra_args_support(own)

    def where_keys(change: Callable[[Any], Any], state: Any, like: Any) -> Any:
        is_key = partial(jax.dtypes.issubdtype, b=jax.dtypes.prng_key)
        return jax.tree.map(lambda a, b: change(a) if is_key(b.dtype) else a, state, like)

    def init(params: Any) -> Any:
        state = jax.tree.map(jax.numpy.asarray, own.init(unravel(params)))
        return where_keys(jax.random.key_data, state, state)

    def update(gradient: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        gradient, params = unravel(gradient), unravel(params)
        if loss_at := extra.pop("loss_at", None):  # for a line search
            extra |= {"grad": gradient, "value_fn": lambda tree: loss_at(ravel_pytree(tree)[0])}
        like = jax.eval_shape(own.init, params)
        state = where_keys(jax.random.wrap_key_data, state, like)
        updates, state = own.update(gradient, state, params, **extra)
        return ravel_pytree(updates)[0], where_keys(jax.random.key_data, state, like)

    return optax.GradientTransformationExtraArgs(init, update)
