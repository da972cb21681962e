"""Heads: what a network's outputs mean, and the loss that trains them."""

from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rnn_jax.config.settings import Settings
from rnn_jax.config.trial import TrainConfig, Unused
from rnn_jax.data.problem import Problem
from rnn_jax.errors import require

Raw = Float[Array, "outputs batch ensemble horizon targets"]
Values = Float[Array, "batch ensemble horizon targets"]

USUAL_LEVELS = (0.1, 0.5, 0.9)


class Head(Settings):
    """Works on scaled targets, element by element. `raw[0]` is a location.

    Only `loss` must be traceable. The other methods get NumPy arrays, and so can use SciPy. If they
    also work on JAX's, an accelerator validates without the host.
    """

    model: Any = None
    train: TrainConfig = TrainConfig()
    centre: Any = 0  # target = centre + spread * scaled target
    spread: Any = 1

    size: ClassVar[int] = 1  # the outputs that it needs for each step and target
    locations: ClassVar[int] = 1  # so many of them add up over the steps, under a difference
    forecasts_mean: ClassVar[bool] = False  # see `ModelConfig.forecasts_mean`
    default_levels: ClassVar[tuple[float, ...]] = ()
    calibrated: ClassVar[bool] = False  # its quantiles need no offsets from validation

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "quantile" in vars(cls) and "default_levels" not in vars(cls):
            cls.default_levels = USUAL_LEVELS

    def loss(self, raw: Raw, y: Values) -> Values:
        raise NotImplementedError

    def point(self, raw: Any) -> np.ndarray:
        return raw[0]

    def quantile(self, raw: Any, level: float) -> np.ndarray:
        raise NotImplementedError

    def constrain(self, quantiles: np.ndarray) -> np.ndarray:
        """The last word on calibrated quantiles, in the data's units."""
        return quantiles

    def logs(self, raw: Any) -> dict[str, Any]:
        """Scalars and arrays for the store, the report and W&B."""
        return {}

    def check_data(self, problem: Problem) -> None:
        try:  # JAX would give the last output for any later one, but NumPy refuses
            zeros = np.zeros((self.size, 1, 1, 1, 1), np.float32)
            jax.eval_shape(lambda y: self.loss(zeros, y), zeros[0])  # type: ignore[arg-type]
        except Exception as error:  # any other is its trial's to report
            require(
                not isinstance(error, IndexError),
                f"model.head: the loss of {type(self).__name__} reads more than its {self.size} "
                "output(s). Set `size` in its class to the number that it needs.",
            )
        require(
            not self.model.levels or type(self).quantile is not Head.quantile,
            f"model.head: {type(self).__name__} has no `quantile` method. Write one, or set "
            "model.quantiles=[].",
        )

    def unused(self) -> Iterator[Unused]:
        for key in ("train.loss", "train.huber_delta"):
            yield Unused(key, "model.head=point", ("model.head",))


class Point(Head):
    """A point forecast by train.loss. Quantiles are offsets from it, by pinball loss."""

    default_levels: ClassVar = ()

    @property
    def size(self) -> int:  # type: ignore[override]
        return 1 + len(self.model.levels)

    locations = size  # type: ignore[assignment]

    @property
    def forecasts_mean(self) -> bool:  # type: ignore[override]
        return self._has_our_loss and self.train.loss in ("mse", "mixed")

    @property
    def _has_our_loss(self) -> bool:
        return (type(self).loss, type(self).point_loss) == (Point.loss, Point.point_loss)

    def loss(self, raw: Raw, y: Values) -> Values:
        losses, levels = self.point_loss(raw[0] - y), self.model.levels
        for level, offset in zip(levels, self._offsets(raw), strict=True):
            miss = y - (jax.lax.stop_gradient(raw[0]) + offset)
            losses += jnp.maximum(level * miss, (level - 1) * miss) / len(levels)
        return losses

    def point_loss(self, error: Values) -> Values:
        import optax  # slow to import, and forecasting does without it

        if self.train.loss in ("mse", "mae"):
            return error**2 if self.train.loss == "mse" else jnp.abs(error)
        huber = optax.huber_loss(error, delta=self.train.huber_delta)
        if self.train.loss == "huber":
            return huber
        # Huber's resists outliers, but only the MSE finds a skewed series' mean.
        return self.model.huber_share * huber + (1 - self.model.huber_share) * error**2

    def quantile(self, raw: Any, level: float) -> np.ndarray:
        return raw[0] + self._offsets(raw)[self.model.levels.index(level)]

    def unused(self) -> Iterator[Unused]:
        if not self._has_our_loss:
            yield from super().unused()
        elif self.train.loss not in ("huber", "mixed"):
            yield Unused("train.huber_delta", "train.loss=huber or mixed", ("train.loss",))

    def _offsets(self, raw: Any) -> list[Any]:
        """They rise from one level to the next, so quantiles never cross."""
        offsets = [raw[1] - 0.25 * (len(raw) - 2)] if len(raw) > 1 else []
        for at in range(2, len(raw)):
            offsets.append(offsets[-1] + abs(raw[at] + 0.5))
        return offsets
