"""Where a population runs: one trial a thread, vmapped over devices, or one batch over devices.

On a CPU, threads are faster than vmap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rnn_jax.config.run import EngineConfig
from rnn_jax.errors import InputError
from rnn_jax.resources import usable_cores
from rnn_jax.training.debugging import is_debugging

_HOST_BUDGET = 4 * 1024**3  # for devices that report no memory limit
_MEMORY_SHARE = 0.7


def usable_devices() -> tuple[Any, ...]:
    try:
        return tuple(jax.local_devices())
    except (RuntimeError, AssertionError) as error:  # the latter if no platform asked for exists
        cause = str(error).partition("\n")[0] or "It finds no device in JAX_PLATFORMS"
        raise InputError(
            f"JAX cannot start. {cause.rstrip('.')}. "
            "Install the extra for your accelerator, or set JAX_PLATFORMS=cpu."
        ) from error


@dataclass(frozen=True)
class Placement:
    mode: Literal["threads", "vmap", "split"]
    devices: tuple[Any, ...]
    workers: int = 1
    most_trials: int | None = None
    debugs: bool = False  # the source of a NaN is looked for
    is_eager: bool = False  # JAX_DISABLE_JIT: one trial at a time, for a debugger's sake

    @classmethod
    def choose(cls, config: EngineConfig) -> "Placement":
        devices, mode, debugs = usable_devices(), config.mode, is_debugging()
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return cls("threads", devices[:1], debugs=True, is_eager=True)
        if mode == "auto":
            mode = "threads" if devices[0].platform == "cpu" and len(devices) == 1 else "vmap"
        if mode == "threads":
            return cls(mode, devices[:1], config.workers or usable_cores(), debugs=debugs)
        return cls(mode, devices, 1, config.population, debugs)

    @property
    def device_name(self) -> str:
        device = self.devices[0]
        kind = "" if device.device_kind == device.platform else f" ({device.device_kind})"
        count = f"{len(self.devices)} x " if len(self.devices) > 1 else ""
        return count + device.platform + kind

    def __str__(self) -> str:
        how = {
            "threads": f"{self.workers} threads" if self.workers > 1 else "1 thread",
            "vmap": "trials under vmap",
            "split": "each batch split over the devices",
        }
        return f"{self.device_name}, {how[self.mode]}"

    def trials_at_once(self, trials: int, trial_bytes: Callable[[], int]) -> int:
        """How many trials train at once: equal groups that fit in memory."""
        if self.mode != "vmap":
            return 1
        limit = (self.devices[0].memory_stats() or {}).get("bytes_limit", _HOST_BUDGET)
        fitting = max(1, int(_MEMORY_SHARE * limit / trial_bytes())) * len(self.devices)
        groups = -(-trials // min(fitting, self.most_trials or fitting))
        return -(-trials // groups)

    def places(self, trials: int) -> int:
        """The trial count, rounded up so that every device holds equally many."""
        return trials + -trials % len(self.devices) if self.mode == "vmap" else trials

    def batch_places(self, batch: int) -> int:
        return batch + -batch % len(self.devices) if self.mode == "split" else batch

    def sharding(self, trials: int | None = None, batch: int | None = None) -> NamedSharding:
        """For an array with these trial and batch axes. Others are copied to every device."""
        axis = {"vmap": trials, "split": batch}.get(self.mode)
        spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "devices")
        return NamedSharding(Mesh(np.array(self.devices), ("devices",)), spec)
