"""One member's training step, as pure functions of traced hyperparameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.windows import Steps, gather, gather_targets
from rnn_jax.models.attention import REWEIGHT_PREFIX
from rnn_jax.models.dropout import Dropout
from rnn_jax.models.fusion import computed_once
from rnn_jax.training.forward import Forecaster

NO_WINDOW = -1  # pads the last batch of an epoch

SCHEDULES = {
    "constant": optax.constant_schedule(1.0),
    "cosine": optax.cosine_decay_schedule(1.0, 1),
    "linear": optax.linear_schedule(1.0, 0.0, 1),
}


class Hyper(NamedTuple):
    """The settings that differ within a population, and so cost no compilation."""

    lr: Any
    dropout: Any
    weight_decay: Any
    clip: Any
    huber_delta: Any
    reweight_lr: Any
    average: Any
    warmup: Any
    total_steps: Any
    schedule: Any
    seed: Any

    @classmethod
    def of(cls, trial: Trial, batches: int) -> "Hyper":
        assert isinstance(trial.model, NetworkConfig)
        train = trial.train
        numbers = [train.lr, trial.model.dropout, train.weight_decay, train.clip or np.inf]
        numbers += [train.huber_delta, train.reweight_lr, train.average, train.warmup]
        with np.errstate(over="ignore"):
            floats = np.array([*numbers, (train.epochs or 1) * batches], np.float32)
        schedule = np.int32(list(SCHEDULES).index(train.schedule))
        return cls._make([*floats, schedule, np.uint32(trial.seed)])


class State(NamedTuple):
    params: Float[Array, " parameters"]
    averaged: Float[Array, " parameters"]  # what is validated; `params` unless train.average
    adam: optax.ScaleByAdamState
    loss: Float[Array, ""]  # summed over this epoch's batches

    @classmethod
    def fresh(cls, params: Any) -> "State":
        zeros = np.zeros(params.shape, np.float32)
        adam = optax.ScaleByAdamState(np.int32(0), zeros, zeros)
        return cls(params, params, adam, np.float32(0))  # type: ignore[arg-type]


def learning_rate(hyper: Hyper, step: Array) -> Float[Array, ""]:
    """A linear rise over the `warmup` share of all steps, then the schedule over the rest."""
    warmup_steps = hyper.warmup * hyper.total_steps
    progress = jnp.maximum(step - warmup_steps, 0) / (hyper.total_steps - warmup_steps)
    decay = jnp.stack([schedule(progress) for schedule in SCHEDULES.values()])[hyper.schedule]
    return hyper.lr * decay * jnp.minimum(1, (step + 1) / jnp.maximum(warmup_steps, 1))


def clipped(gradient: Float[Array, " parameters"], most: Array, networks: int) -> Array:
    """Each network's gradient, as it would be clipped if the network trained alone."""
    rows = gradient.reshape(networks, -1)
    norms = networks * jnp.sqrt(jnp.sum(rows**2, axis=1, keepdims=True))  # the loss is their mean
    return (rows * computed_once(jnp.where(norms > most, most / norms, 1))).ravel()


def huber_shares(networks: int) -> Float[np.ndarray, " ensemble"]:
    """Under `mixed`: 1 for the later half of every four networks, and 0.5 for a middle one."""
    at = np.arange(networks)
    group = np.minimum(networks - at // 4 * 4, 4)
    return np.clip(at % 4 + 1 - group / 2, 0, 1).astype(np.float32)


def pointwise_loss(
    name: str, error: Float[Array, "batch ensemble horizon targets"], huber_delta: Array
) -> Array:
    if name == "mixed":  # Huber's resists outliers, but only the MSE finds a skewed series' mean
        share = huber_shares(error.shape[1])[:, None, None]
        return share * pointwise_loss("huber", error, huber_delta) + (1 - share) * error**2
    if name == "huber":
        return optax.huber_loss(error, delta=huber_delta)  # type: ignore[arg-type]
    return error**2 if name == "mse" else jnp.abs(error)


@dataclass(frozen=True, eq=False)
class Learner(Forecaster):
    """What the members of a population share."""

    loss: str

    def batch_loss(
        self, params: Array, hyper: Hyper, steps: Steps, origins: Int[Array, " batch"], step: Array
    ) -> Float[Array, ""]:
        """The mean loss over observed targets, with each network of an ensemble on its own,
        plus what the network sows as losses.
        """
        real, origins = origins != NO_WINDOW, jnp.where(origins == NO_WINDOW, origins[0], origins)
        target, seen = gather_targets(steps, self.shape, origins)
        target, counted = computed_once((target[:, None], seen & real[:, None, None]))
        dropout = Dropout.at_step(hyper.dropout, hyper.seed, step)
        windows = gather(steps, self.shape, origins)
        forecast, sown = self.on_windows(params, windows, steps.change, dropout)
        forecast = computed_once(forecast)
        losses = pointwise_loss(self.loss, forecast[:, :, 0] - target, hyper.huber_delta)
        for head, level in enumerate(self.quantiles, 1):
            miss = target - forecast[:, :, head]
            losses += jnp.maximum(level * miss, (level - 1) * miss) / len(self.quantiles)
        return jnp.sum(losses.mean(axis=1), where=counted) / counted.sum() + sown.penalty

    def train(
        self,
        state: State,
        hyper: Hyper,
        order: Int[Array, "batches batch"],
        steps: Steps,
        start: Array,
        stop: Array,
    ) -> State:
        """Runs the batches from `start` to `stop`, usually a whole epoch, in one device loop."""
        is_reweight = self.layout.mask(lambda name, _: REWEIGHT_PREFIX in name)
        is_matrix = self.layout.mask(
            lambda name, shape: len(shape) > 1 and not name.endswith("bias")
        )
        decay = hyper.weight_decay * is_matrix * (1 - is_reweight)
        factor = jnp.where(is_reweight, hyper.reweight_lr, 1)
        adam = optax.scale_by_adam()

        def update(batch: Array, state: State) -> State:
            step = state.adam.count
            loss, gradient = jax.value_and_grad(self.batch_loss)(
                state.params, hyper, steps, order[batch], step
            )
            direction, moments = adam.update(
                clipped(gradient, hyper.clip, self.layout.networks), state.adam
            )
            rate = learning_rate(hyper, step)
            params = state.params - rate * (factor * direction + decay * state.params)
            kept = jnp.minimum(hyper.average, step / (step + 9))  # forgets the start quickly
            averaged = optax.incremental_update(params, state.averaged, 1 - kept)
            return State(params, averaged, moments, state.loss + loss)

        return jax.lax.fori_loop(start, stop, update, state)
