"""Where the bundled folders and the user's caches are, and what the host has."""

import os
from contextlib import suppress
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


def usable_memory() -> int:
    """The host's bytes, or fewer in a container or a Slurm job."""
    limits = [int(os.environ.get("SLURM_MEM_PER_NODE") or 0) << 20]
    with suppress(OSError, ValueError):  # no control group, or "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(AttributeError):  # Windows
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(filter(None, limits), default=8 << 30)
