"""The encoder and decoder of Cinar et al. (2017), with or without attention."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Out
from jaxtyping import Array, Float

from rnn_jax.compiler import computed_once
from rnn_jax.data.windows import Batch, WindowSpec
from rnn_jax.models.attention import Attention, Memory
from rnn_jax.models.cells import State
from rnn_jax.models.dropout import Key, drop
from rnn_jax.models.layers import (
    Inputs,
    Observed,
    Recurrent,
    Skipped,
    dense,
    skipped_steps,
    time_major,
)
from rnn_jax.models.recurrent_model import AttendingModel
from rnn_jax.models.reweighting import Context, lags
from rnn_jax.models.sown import SOWN

_UNROLLED_HORIZON = 8  # unrolling halves the cost of attention, but compiles slowly


class Seq2Seq(AttendingModel):
    positions: bool = False
    mask: bool = False
    bidirectional: bool = True

    @property
    def needs_windows(self) -> str | None:
        if self.bidirectional:
            return "its encoder also reads backwards, unless model.bidirectional=false"
        return "model.positions counts from each window's start" if self.positions else None

    def sequence_stride(self, spec: WindowSpec) -> int:
        return spec.span  # every origin has a decoder to run

    def sequence_length(self, spec: WindowSpec) -> int:
        return spec.span * spec.history

    def build(self, spec: WindowSpec, outputs: int) -> nn.Module:
        return Seq2SeqNetwork(self, spec, outputs)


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
    """Gives the states of each origin's history, and the end states of its directions."""

    model: Seq2Seq
    spec: WindowSpec

    @nn.compact
    def __call__(
        self, x: Inputs, skip: Skipped, observed: Observed, key: Key, site: int
    ) -> tuple[Float[Array, "batch history features"], Float[Array, "batch features"]]:
        model = self.model
        for at, width in enumerate(model.widths):
            layers = (
                Recurrent(model.cell, width, name == "backward", model.unroll, name=f"{name}_{at}")
                for name in ("forward", "backward")[: 1 + model.bidirectional]
            )
            both = [layer(x, skip, None if at else observed) for layer in layers]
            x = drop(jnp.concatenate(both, axis=-1), model.dropout, key, site + at)
        states = self.spec.around_origins(x.swapaxes(0, 1), 1 - self.spec.history, 1)
        if model.bidirectional:
            return states, jnp.concatenate([x[-1, :, :width], x[0, :, width:]], axis=-1)
        return states, states[:, -1]


class DecoderStep(nn.Module):
    """Reads its own previous output and the context; a linear layer on both gives the next."""

    hidden: int
    outputs: int
    attentions: tuple[Attention, ...]

    @nn.compact
    def __call__(
        self, carry: tuple[State, Array], now: Any, memories: list[Memory], ends: Array
    ) -> tuple[tuple[State, Array], tuple[Array, list[Array]]]:
        (state, previous), (known, factors) = carry, now
        attended = [
            attend(state[0], memory, own)
            for attend, memory, own in zip(self.attentions, memories, factors, strict=True)
        ]
        context = jnp.concatenate([c for c, _ in attended], axis=-1) if memories else ends
        inputs = jnp.concatenate([previous, context, known], axis=-1)
        state, s = PeepholeCell(self.hidden, name="cell")(state, inputs)
        output = dense(self.outputs, "output")(jnp.concatenate([s, context], axis=-1))
        state, output = computed_once((state, output))
        point = output[:, : previous.shape[1]]
        return (state, point), (output, [weights for _, weights in attended])


class Seq2SeqNetwork(nn.Module):
    """An encoder and an attention for each variable, with their contexts joined.

    Without attention, the context is the encoders' end states at every output. The attention
    weights, of shape (batch, variables, horizon, history), are sown as "attention".
    """

    model: Seq2Seq
    spec: WindowSpec
    outputs: int

    @nn.compact
    def __call__(self, batch: Batch, key: Key) -> Float[Array, "batch horizon outputs targets"]:
        model, spec, (history, horizon, targets) = self.model, self.spec, self.spec[:3]
        hidden, known = model.widths[-1], batch.known
        if model.positions:
            place = np.linspace(-1, 1, history + horizon, dtype=np.float32)[:, None]
            known = jnp.concatenate([known, jnp.broadcast_to(place, (*known.shape[:2], 1))], -1)

        since, gap, present = _gaps_by_origin(batch, spec)
        attentions, memories, factors, all_ends = [], [], [], []
        for at in range(batch.values.shape[-1]):
            seen = batch.observed[..., at, None]
            mask = [1.0 - seen] if model.mask else []
            x = time_major(batch.values[..., at, None], *mask, known[:, : spec.length])
            observed = time_major(seen)
            states, ends = Encoder(model, spec, name=f"encoder_{at}")(
                x, skipped_steps(batch, spec, observed), observed, key, at * len(model.widths)
            )
            all_ends.append(ends)
            if model.attend:
                attentions.append(attention := Attention(model, spec.pad, name=f"scorer_{at}"))
                context = Context(
                    lags(history, horizon), since[:, None, :, at], gap[:, None, :, at]
                )
                memory, own = attention.prepare(states, context, present)
                memories.append(memory)
                factors.append(own)
                if self.is_initializing():  # a draw inside the loop would depend on its tracing
                    attention(ends[:, :hidden], memory, jax.tree.map(lambda f: f[0], own))

        ends = jnp.concatenate(all_ends, axis=-1)
        s, c = jnp.split(dense(2 * hidden, "start")(ends), 2, axis=-1)
        decoder = nn.scan(
            DecoderStep,
            variable_broadcast="params",
            variable_axes={SOWN: Out(0)},
            split_rngs={"params": False},
            in_axes=(0, nn.broadcast, nn.broadcast),
            check_constancy_invariants=self.is_initializing(),  # it traces the step twice
            unroll=horizon if horizon <= _UNROLLED_HORIZON else 1,
        )(hidden, self.outputs * targets, tuple(attentions), name="decoder")
        start = (jnp.tanh(s), c), spec.around_origins(batch.values, 0, 1)[:, 0, :targets]
        ahead = time_major(spec.around_origins(known, 1, horizon + 1))
        _, (outputs, weights) = decoder(start, (ahead, factors), memories, ends)
        if weights:
            self.sow("intermediates", "attention", jnp.stack(weights).transpose(2, 0, 1, 3))
        return outputs.swapaxes(0, 1).reshape(-1, horizon, self.outputs, targets)


def _gaps_by_origin(batch: Batch, spec: WindowSpec) -> tuple[Array, Array, Array | None]:
    """`since`, `gap` and `present`, as each origin's own window would have them."""
    if spec.span == 1:
        return batch.since, batch.gap, batch.present
    since, present = jax.tree.map(
        lambda x: spec.around_origins(jnp.asarray(x), 1 - spec.history, 1),
        (batch.since, batch.present),
    )
    at = jnp.arange(spec.history)[:, None]
    following = jax.lax.cummin(jnp.where(since > 0, spec.history, at), axis=1, reverse=True)
    return since, jnp.where(since > 0, since + following - at - 1, 0), present
