"""Where the bundled folders and the user's caches are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def bundled(folder: str) -> Path:
    """conf, sweeps or data: inside the package in a wheel, beside it in a checkout."""
    inside = _PACKAGE / "bundled"
    return (inside if inside.is_dir() else _PACKAGE.parent) / folder


def cache_folder(name: str) -> Path:
    import platformdirs  # a bare accelerator image may lack it, and needs no cache

    return Path(os.environ.get("RNN_JAX_CACHE") or platformdirs.user_cache_dir("rnn_jax")) / name


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
