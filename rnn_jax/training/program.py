"""The compiled functions that all trials of one shape share."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from rnn_jax.data.problem import Problem
from rnn_jax.training.background import in_background
from rnn_jax.training.blueprint import Blueprint
from rnn_jax.training.compiler import QUICK_TO_COMPILE, cpu_options, numerics
from rnn_jax.training.forward import padded_chunks
from rnn_jax.training.placement import Placement
from rnn_jax.training.step import Hyper, Learner, State
from rnn_jax.training.trace import Trace

log = logging.getLogger(__name__)

_CPU_NARROW_WIDTH = 128
_CPU_CHUNK_STEPS = 4096  # windows times history in a forecast call: stays in the cache


class Executables(NamedTuple):
    train: Future[Any]
    predict: Future[Any]


class Program:
    """Compiles on first use, once for each cohort size. Arguments lead with a member axis."""

    def __init__(
        self,
        blueprint: Blueprint,
        problem: Problem,
        placement: Placement,
        trace: Trace | None = None,
    ) -> None:
        self.blueprint, self.placement = blueprint, placement
        self.compile_seconds = 0.0
        self._steps = problem.steps
        self._lock = threading.RLock()
        self._trace = trace
        self._init: Future[Any] | None = None
        self._executables: dict[int, Executables] = {}
        self.order_shape = blueprint.batches, placement.batch_places(blueprint.batch)
        length = getattr(blueprint.model, "segments", blueprint.shape.history)
        chunk = max(blueprint.batch, _CPU_CHUNK_STEPS // length)
        on_cpu = placement.devices[0].platform == "cpu"
        self._replays = on_cpu and placement.mode != "split"  # the trace fits as it is
        self._options = cpu_options(self._has_small_products) if on_cpu else None
        self.chunk = placement.batch_places(min(chunk, 256) if on_cpu else 4 * blueprint.batch)

    @property
    def _has_small_products(self) -> bool:
        """Plain float32 ones. Batched, wide or bfloat16 products need XLA's usual library."""
        model = self.blueprint.model
        is_batched = self.placement.mode == "vmap" or hasattr(model, "members")
        is_narrow = max(model.widths) <= _CPU_NARROW_WIDTH
        return is_narrow and not is_batched and self.blueprint.precision == "float32"

    @property
    def trace(self) -> Trace:
        with self._lock:
            if self._init is None:
                self._trace = self._trace or Trace(self.blueprint, self._steps)
                with numerics():
                    lowered = self._trace.init.lower()
                self._init = in_background(lambda: lowered.compile(QUICK_TO_COMPILE))
        assert self._trace
        return self._trace

    @property
    def learner(self) -> Learner:
        return self.trace.learner

    def initial_params(self, seed: int) -> np.ndarray:
        assert self.trace and self._init
        return np.asarray(self._init.result()(np.uint32(seed)))

    @numerics()
    def member_bytes(self) -> int:
        """A generous estimate of one member's peak memory, from what its gradient saves."""
        state, hyper, origins = self._examples
        saved = jax.eval_shape(
            lambda params, steps: jax.vjp(
                lambda p: self.learner.batch_loss(p, hyper, steps, origins[0], state.adam.count),
                params,
            )[1],
            state.params,
            self._steps,
        )
        floats = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(saved))
        return 4 * (4 * floats + 12 * state.params.size + origins.size)

    def executables(self, places: int) -> Executables:
        with self._lock:
            if places not in self._executables:
                self._executables[places] = self._compile(places)
            return self._executables[places]

    def forecasts(
        self, params: Any, steps: Any, origins: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """Chunks of origins, with every member's forecasts and (on the device) attention."""
        predict = self.executables(len(params)).predict.result()
        for some, padded in padded_chunks(origins, self.chunk):
            forecast, attention = predict(params, steps, padded)
            yield some, np.asarray(forecast)[:, : len(some)], attention

    @cached_property
    def _examples(self) -> tuple[State, Hyper, np.ndarray]:
        return self.trace.state, self.trace.hyper, np.zeros(self.order_shape, np.int32)

    def _compile(self, places: int) -> Executables:
        log.debug("Compiling %s for %d at once", self.blueprint.model, places)
        where, learner = self.placement.sharding, self.learner

        def abstract(tree: Any, sharding: Any, *lead: int) -> Any:
            return jax.tree.map(
                lambda a: jax.ShapeDtypeStruct((*lead, *a.shape), a.dtype, sharding=sharding), tree
            )

        state, hyper = abstract(self._examples[:2], where(members=0), places)
        order = abstract(self._examples[2], where(members=0, batch=2), places)
        steps, index = abstract((self._steps, np.int32(0)), where())
        origins = abstract(np.zeros(self.chunk, np.int32), where(batch=0))

        def build(function: Callable[..., Any], own: int, *arguments: Any) -> Any:
            started = time.perf_counter()
            lifted = jax.jit(_over_members(function, own, places), out_shardings=where(members=0))
            with numerics(self.blueprint.precision):
                executable = lifted.lower(*arguments).compile(self._options)
            self.compile_seconds = max(self.compile_seconds, time.perf_counter() - started)
            return executable

        train = self.trace.replay_train if self._replays else learner.train
        return Executables(
            in_background(lambda: build(train, 3, state, hyper, order, steps, index, index)),
            in_background(lambda: build(learner.forward, 1, state.params, steps, origins)),
        )


def _over_members(function: Callable[..., Any], own: int, places: int) -> Callable[..., Any]:
    """Maps over the member axis of the first `own` arguments. One member needs no vmap."""

    def lifted(*arguments: Any) -> Any:
        if places > 1:
            return jax.vmap(function, (0,) * own + (None,) * (len(arguments) - own))(*arguments)
        result = function(*jax.tree.map(lambda a: a[0], arguments[:own]), *arguments[own:])
        return jax.tree.map(lambda a: a[None], result)

    lifted.__name__ = function.__name__.removeprefix("replay_")
    return lifted
