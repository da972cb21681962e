"""Finds the devices, and what each can do, without taking memory that it will not use."""

import os
from functools import cache
from typing import Any

import jax

from rnn_jax.errors import InputError

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_AMPERE = 8.0  # older NVIDIA cards, such as the T4, have no TF32 or bfloat16 products


@cache
def usable_devices() -> tuple[Any, ...]:
    """Starts JAX, which would otherwise take three quarters of every GPU's memory at once."""
    is_ours = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        return tuple(jax.local_devices())
    except (RuntimeError, AssertionError) as error:  # the latter if no platform asked for exists
        cause = str(error).partition("\n")[0] or "It finds no device in JAX_PLATFORMS"
        raise InputError(
            f"JAX cannot start. {cause.rstrip('.')}. "
            "Install the extra for your accelerator, or set JAX_PLATFORMS=cpu."
        ) from error
    finally:
        if is_ours:
            del os.environ[_PREALLOCATE]


def host_device() -> Any:
    """The CPU, unless JAX_PLATFORMS leaves it out."""
    first = usable_devices()[0]
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return first


def precision_on(device: Any, asked: str) -> str:
    """The nearest to train.precision that the device has."""
    is_old = device.platform == "gpu" and (_capability(device) or _AMPERE) < _AMPERE
    return "float32" if is_old or (device.platform, asked) == ("cpu", "tensorfloat32") else asked


def _capability(device: Any) -> float:
    """CUDA's compute capability, or 0 for another maker's card."""
    text = str(getattr(device, "compute_capability", ""))
    return float(text) if text.replace(".", "").isdigit() else 0
