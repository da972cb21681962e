"""The encoder and decoder of Cinar et al. (2017), with or without attention."""

from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rnn_jax.data.windows import Batch, Shape
from rnn_jax.models.attention import Memory, Reweightings, Scorer
from rnn_jax.models.cells import State
from rnn_jax.models.dropout import Dropout, drop
from rnn_jax.models.fusion import computed_once
from rnn_jax.models.layers import CellClass, Recurrent, dense, skipped_steps, time_major
from rnn_jax.models.reweighting import Context, lags

_UNROLLED_HORIZON = 8  # unrolling halves the cost of attention, but compiles slowly


class PeepholeCell(nn.Module):
    """An LSTM whose three gates, but not its candidate, also read the previous cell state."""

    hidden: int

    @nn.compact
    def __call__(self, state: State, x: Float[Array, "batch inputs"]) -> tuple[State, Array]:
        s, c = state
        drive = dense(4 * self.hidden, "gates")(jnp.concatenate([x, s], axis=-1))
        gates, candidate = jnp.split(drive, [3 * self.hidden], axis=-1)
        gates += dense(3 * self.hidden, "peepholes", use_bias=False)(c)
        i, f, o = jnp.split(nn.sigmoid(gates), 3, axis=-1)
        c = f * c + i * jnp.tanh(candidate)
        s = o * jnp.tanh(c)
        return (s, c), s


class Encoder(nn.Module):
    """Bidirectional layers. Gives every step's joined states, and both directions' end states."""

    cell: CellClass
    widths: tuple[int, ...]
    unroll: int = 1

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "time batch inputs"],
        skip: Bool[Array, "time batch"] | None,
        dropout: Dropout | None,
        site: int,
    ) -> tuple[Float[Array, "batch time features"], Float[Array, "batch features"]]:
        for layer, width in enumerate(self.widths):
            both = [
                Recurrent(self.cell, width, reverse, self.unroll, name=f"{name}_{layer}")(x, skip)
                for name, reverse in (("forward", False), ("backward", True))
            ]
            x = drop(jnp.concatenate(both, axis=-1), dropout, site + layer)
        return x.swapaxes(0, 1), jnp.concatenate([x[-1, :, :width], x[0, :, width:]], axis=-1)


class DecoderStep(nn.Module):
    """Reads its own previous output and the context; a linear layer on both gives the next."""

    hidden: int
    outputs: int

    @nn.compact
    def __call__(
        self, carry: tuple[State, Array], now: Any, memories: list[Memory], ends: Array
    ) -> tuple[tuple[State, Array], tuple[Array, list[Array]]]:
        (state, previous), (known, factors) = carry, now
        attended = [m.attend(state[0], *f) for m, f in zip(memories, factors, strict=True)]
        context = jnp.concatenate([c for c, _ in attended], axis=-1) if memories else ends
        inputs = jnp.concatenate([previous, context, known], axis=-1)
        state, s = PeepholeCell(self.hidden, name="cell")(state, inputs)
        output = dense(self.outputs, "output")(jnp.concatenate([s, context], axis=-1))
        state, output = computed_once((state, output))
        point = output[:, : previous.shape[1]]
        return (state, point), (output, [weights for _, weights in attended])


class AttentionForecaster(nn.Module):
    """An encoder and an attention for each variable, with their contexts joined.

    Without attention, the context is the encoders' end states at every output. The attention
    weights, of shape (batch, variables, horizon, history), are sown as "attention".
    """

    shape: Shape
    cell: CellClass
    widths: tuple[int, ...]
    attend: bool = True
    reweightings: Reweightings = ()
    combine: Literal["multiply", "add"] = "multiply"
    positions: bool = False
    unroll: int = 1
    heads: int = 1

    @nn.compact
    def __call__(
        self, batch: Batch, dropout: Dropout | None = None
    ) -> Float[Array, "batch horizon heads*targets"]:
        history, horizon, targets = self.shape[:3]
        hidden, known = self.widths[-1], batch.known
        if self.positions:
            place = np.linspace(-1, 1, history + horizon, dtype=np.float32)[:, None]
            known = jnp.concatenate([known, jnp.broadcast_to(place, (*known.shape[:2], 1))], -1)

        memories, all_ends = [], []
        for at in range(batch.values.shape[-1]):
            states, ends = Encoder(self.cell, self.widths, self.unroll, name=f"encoder_{at}")(
                time_major(batch.values[..., at, None], known[:, :history]),
                skipped_steps(batch, self.shape, batch.observed[..., at]),
                dropout,
                at * len(self.widths),
            )
            all_ends.append(ends)
            if self.attend:
                scorer = Scorer(hidden, self.reweightings, self.combine, name=f"scorer_{at}")
                since, gap = batch.since[:, None, :, at], batch.gap[:, None, :, at]
                context = Context(lags(history, horizon), since, gap)
                memories.append(scorer(states, context, batch.present))

        ends = jnp.concatenate(all_ends, axis=-1)
        s, c = jnp.split(dense(2 * hidden, "start")(ends), 2, axis=-1)
        decoder = nn.scan(
            DecoderStep,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=(0, nn.broadcast, nn.broadcast),
            unroll=horizon if horizon <= _UNROLLED_HORIZON else 1,
        )(hidden, self.heads * targets, name="decoder")
        _, (outputs, weights) = decoder(
            ((jnp.tanh(s), c), batch.values[:, -1, :targets]),
            (known[:, history:].swapaxes(0, 1), [(m.scale, m.shift) for m in memories]),
            memories,
            ends,
        )
        if weights:
            self.sow("intermediates", "attention", jnp.stack(weights).transpose(2, 0, 1, 3))
        return outputs.swapaxes(0, 1)
