"""Where a population runs: one member a thread, vmapped over devices, or one batch over devices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rnn_jax.errors import InputError
from rnn_jax.resources import usable_cores
from rnn_jax.run_config import EngineConfig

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
    most_members: int | None = None

    @classmethod
    def choose(cls, config: EngineConfig) -> "Placement":
        devices = usable_devices()
        mode = config.mode
        if mode == "auto":
            mode = "threads" if devices[0].platform == "cpu" and len(devices) == 1 else "vmap"
        if mode == "threads":
            return cls(mode, devices[:1], config.workers or usable_cores())
        return cls(mode, devices, 1, config.population)

    @property
    def device_name(self) -> str:
        device = self.devices[0]
        kind = "" if device.device_kind == device.platform else f" ({device.device_kind})"
        return f"{len(self.devices)} x " * (len(self.devices) > 1) + device.platform + kind

    def __str__(self) -> str:
        how = {
            "threads": f"{self.workers} thread{'s' * (self.workers > 1)}",
            "vmap": "members under vmap",
            "split": "each batch split over the devices",
        }
        return f"{self.device_name}, {how[self.mode]}"

    def cohort_size(self, members: int, member_bytes: Callable[[], int]) -> int:
        """How many members train at once: equal cohorts that fit in memory."""
        if self.mode != "vmap":
            return 1
        limit = (self.devices[0].memory_stats() or {}).get("bytes_limit", _HOST_BUDGET)
        fitting = max(1, int(_MEMORY_SHARE * limit / member_bytes())) * len(self.devices)
        cohorts = -(-members // min(fitting, self.most_members or fitting))
        return -(-members // cohorts)

    def places(self, members: int) -> int:
        """The member count, rounded up so that every device holds equally many."""
        return members + -members % len(self.devices) if self.mode == "vmap" else members

    def batch_places(self, batch: int) -> int:
        return batch + -batch % len(self.devices) if self.mode == "split" else batch

    def sharding(self, members: int | None = None, batch: int | None = None) -> NamedSharding:
        """For an array with these member and batch axes. Others are copied to every device."""
        axis = {"vmap": members, "split": batch}.get(self.mode)
        spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "devices")
        return NamedSharding(Mesh(np.array(self.devices), ("devices",)), spec)
