"""The compiled functions that all trials of one shape share."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal

import jax
import numpy as np

from rnn_jax.compiler import compiled, cpu_options, numerics, sooner_options
from rnn_jax.models.base import Weights
from rnn_jax.training.background import in_background
from rnn_jax.training.compile_key import Hyperparameters
from rnn_jax.training.placement import Placement
from rnn_jax.training.trace import Trace
from rnn_jax.training.trial_state import TrialState

log = logging.getLogger(__name__)

_CPU_CHUNK_STEPS = 4096  # windows times history in a forecast call: stays in the cache


class Program:
    """Compiles on first use, once for each number of places. Arguments lead with a trial axis."""

    def __init__(self, trace: Trace, placement: Placement) -> None:
        self.trace, self.key, self.placement = trace, trace.key, placement
        self.compile_seconds = 0.0
        self._lock = threading.Lock()
        self._executables: dict[tuple[str, int], Future[Any]] = {}
        batch, on_cpu = self.key.train.batch, placement.devices[0].platform == "cpu"
        self.order_shape = self.key.batches, placement.batch_places(batch)
        chunk = max(batch, _CPU_CHUNK_STEPS // self.key.model.sequence_length(self.key.spec))
        self.chunk = placement.batch_places(min(chunk, 256) if on_cpu else 4 * batch)
        self._replays = on_cpu and placement.mode != "split"  # the trace fits as it is
        self._options = cpu_options(self._has_small_products) if on_cpu else {}
        self._options |= sooner_options() if on_cpu and self.key.model.compiles_slowly else {}

    @property
    def _has_small_products(self) -> bool:
        """Plain float32 ones. Batched, wide or bfloat16 products need XLA's usual library."""
        is_batched = self.placement.mode == "vmap" or self.key.model.ensemble
        return self.key.model.is_narrow and not is_batched and self.key.train.precision == "float32"

    @numerics()
    def initial_state(self, hyper: Hyperparameters, stored: Weights) -> list[np.ndarray]:
        """The leaves of a `State`. `stored` weights stand in for drawn ones."""
        state = jax.tree.map(np.array, self.trace.initializer.result()(hyper))
        if stored:
            for name, view in self.trace.named(state.params).items():
                view[...] = stored.get(name, view)
            state = jax.device_get(self.trace.learner.first_state(state.params, hyper))
        return jax.tree.leaves(state)

    @numerics()
    def trial_bytes(self) -> int:
        """A generous estimate of one trial's peak memory, from what its gradient saves."""
        trace, order = self.trace, np.zeros(self.order_shape, np.int32)

        def saved(params: Any, *rest: Any) -> Any:
            return jax.vjp(lambda p: trace.learner.batch_loss(p, *rest), params)[1]

        arguments = trace.state.params, trace.hyper, trace.arrays, order[0], trace.state.step
        floats = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(saved, *arguments)))
        return 4 * (4 * floats + 12 * trace.state.params.size + order.size)

    def prepare(self, trials: Sequence[TrialState], places: int) -> list[Future[Any]]:
        """Starts compiling all that these trials need, the slowest first."""
        needed = [self.executable("train", places)] if any(t.epochs for t in trials) else []
        if any(map(len, trials[0].problem.origins[1:])):
            needed.append(self.executable("predict", places))
        return [*needed, self.trace.initializer]

    def executable(self, job: Literal["train", "predict"], places: int) -> Future[Any]:
        """Asking for it starts compiling."""
        with self._lock:
            if (job, places) not in self._executables:
                self._executables[job, places] = self._compile(job, places)
            return self._executables[job, places]

    def _compile(self, job: str, places: int) -> Future[Any]:
        log.debug("Compiling %s to %s %d at once", self.key.model.family, job, places)
        where, trace, is_eager = self.placement.sharding, self.trace, self.placement.is_eager

        def abstract(tree: Any, sharding: Any, *lead: int) -> Any:
            return jax.tree.map(
                lambda a: jax.ShapeDtypeStruct((*lead, *a.shape), a.dtype, sharding=sharding), tree
            )

        state, hyper = abstract((trace.state, trace.hyper), where(trials=0), places)
        order = abstract(np.zeros(self.order_shape, np.int32), where(trials=0, batch=2), places)
        arrays, index = abstract((trace.arrays, np.int32(0)), where())
        origins = abstract(np.zeros(self.chunk, np.int32), where(batch=0))

        def build(function: Callable[..., Any], own: int, *arguments: Any) -> Future[Any]:
            """Lowering holds Python's lock, so only compiling is worth a thread."""
            lifted, precision = _over_trials(function, own, places), self.key.train.precision
            if is_eager:
                return in_background(lambda: numerics(precision, eager=True)(lifted))
            with numerics(precision):
                lowered = jax.jit(lifted, out_shardings=where(trials=0)).lower(*arguments)
            return in_background(lambda: self._compiled(lowered))

        if job == "predict":
            return build(trace.learner.predict, 2, state.params, hyper, arrays, origins)
        step = trace.replay_train if self._replays and not is_eager else trace.learner.train
        return build(step, 3, state, hyper, order, arrays, index, index)

    @numerics()
    def _compiled(self, lowered: Any) -> Any:
        started = time.perf_counter()
        executable = compiled(lowered, self._options)
        self.compile_seconds = max(self.compile_seconds, time.perf_counter() - started)
        return numerics()(executable) if self.placement.debugs else executable


def _over_trials(function: Callable[..., Any], own: int, places: int) -> Callable[..., Any]:
    """Maps over the trial axis of the first `own` arguments. One trial needs no vmap."""

    def lifted(*arguments: Any) -> Any:
        if places > 1:
            return jax.vmap(function, (0,) * own + (None,) * (len(arguments) - own))(*arguments)
        result = function(*jax.tree.map(lambda a: a[0], arguments[:own]), *arguments[own:])
        return jax.tree.map(lambda a: a[None], result)

    lifted.__name__ = function.__name__.removeprefix("replay_")
    return lifted
