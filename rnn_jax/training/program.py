"""The compiled functions that all trials of one shape share."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from rnn_jax.config import NetworkConfig, Trial
from rnn_jax.data.problem import Problem
from rnn_jax.data.windows import Shape, gather
from rnn_jax.models.registry import build_network
from rnn_jax.training.background import in_background
from rnn_jax.training.compiler import QUICK_TO_COMPILE, cpu_options, numerics
from rnn_jax.training.forward import padded_chunks
from rnn_jax.training.layout import Layout
from rnn_jax.training.placement import Placement
from rnn_jax.training.step import Hyper, Learner, State

log = logging.getLogger(__name__)

_CPU_NARROW_WIDTH = 128
_CPU_CHUNK_STEPS = 4096  # windows times history in a forecast call: stays in the cache


@dataclass(frozen=True)
class Blueprint:
    """Everything that decides the compiled code. Trials with equal blueprints are a population."""

    model: NetworkConfig
    loss: str
    batch: int
    precision: str
    shape: Shape
    arrays: tuple[Any, ...]
    windows: int

    @classmethod
    def of(cls, trial: Trial, problem: Problem) -> "Blueprint":
        assert isinstance(trial.model, NetworkConfig)
        model, train = replace(trial.model, name="", dropout=0.0), trial.train
        leaves, structure = jax.tree.flatten(problem.steps)
        arrays = (structure, *(leaf.shape for leaf in leaves))
        # Rounded up, so that problems that differ by a few windows share their code.
        windows = 1 << (len(problem.origins.train) - 1).bit_length()
        batch = min(train.batch, windows)
        return cls(model, train.loss, batch, train.precision, problem.shape, arrays, windows)


class Executables(NamedTuple):
    train: Future[Any]
    predict: Future[Any]


class Program:
    """Compiles on first use, once for each cohort size. Arguments lead with a member axis."""

    def __init__(self, blueprint: Blueprint, problem: Problem, placement: Placement) -> None:
        self.blueprint, self.placement = blueprint, placement
        self.compile_seconds = 0.0
        self._steps = problem.steps
        self._lock = threading.RLock()
        self._learner: Learner | None = None
        self._executables: dict[int, Executables] = {}
        self.order_shape = (
            -(-blueprint.windows // blueprint.batch),
            placement.batch_places(blueprint.batch),
        )
        length = getattr(blueprint.model, "segments", blueprint.shape.history)
        chunk = max(blueprint.batch, _CPU_CHUNK_STEPS // length)
        on_cpu = placement.devices[0].platform == "cpu"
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
    def learner(self) -> Learner:
        with self._lock:
            if self._learner is None:
                self._learner = self._trace()
        return self._learner

    def initial_params(self, seed: int) -> np.ndarray:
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

    @numerics()
    def _trace(self) -> Learner:
        shape = self.blueprint.shape
        network = build_network(self.blueprint.model, shape)
        batch = gather(self._steps, shape, np.zeros(1, np.int32))
        layouts = []

        def init(seed: Any) -> Any:
            params = network.init(jax.random.key(seed, impl="threefry2x32"), batch)["params"]
            layouts.append(Layout(params))
            return layouts[0].join(params)

        lowered = jax.jit(init).lower(np.uint32(0))
        self._init = in_background(lambda: lowered.compile(QUICK_TO_COMPILE))
        return Learner(
            network, layouts[0], shape, self.blueprint.model.quantiles or (), self.blueprint.loss
        )

    @cached_property
    def _examples(self) -> tuple[State, Hyper, np.ndarray]:
        state = State.fresh(np.zeros(sum(self.learner.layout.sizes), np.float32))
        hyper = Hyper._make([*np.zeros(9, np.float32), np.int32(0), np.uint32(0)])
        return state, hyper, np.zeros(self.order_shape, np.int32)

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

        return Executables(
            in_background(
                lambda: build(learner.train, 3, state, hyper, order, steps, index, index)
            ),
            in_background(lambda: build(learner.forward, 1, state.params, steps, origins)),
        )


def _over_members(function: Callable[..., Any], own: int, places: int) -> Callable[..., Any]:
    """Maps over the member axis of the first `own` arguments. One member needs no vmap."""

    def lifted(*arguments: Any) -> Any:
        if places > 1:
            return jax.vmap(function, (0,) * own + (None,) * (len(arguments) - own))(*arguments)
        result = function(*jax.tree.map(lambda a: a[0], arguments[:own]), *arguments[own:])
        return jax.tree.map(lambda a: a[None], result)

    lifted.__name__ = function.__name__
    return lifted
