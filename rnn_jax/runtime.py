"""Process-wide settings. The Python API changes only those that it can restore."""

import ctypes
import gc
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnn_jax.resources import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
# Faster than XLA's own tile on AVX2, with equal results. No compile option can set it.
_SMALL_PRODUCT_TILES = "--xla_backend_extra_options=xla_llvm_ir_gemm_tile_size=4:4:2*vectwidth"


@contextmanager
def rare_collections() -> Iterator[None]:
    """At Python's default rate, collecting garbage slows imports and tracing."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def keep_freed_memory() -> None:
    """Or glibc may hand XLA's scratch buffers back to the system after every call."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc would raise them to by itself
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def tune_jax() -> None:
    """Call before JAX is imported. The user's own environment variables win."""
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": str(cache_folder("compiled")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",  # our threads already run side by side
        "XLA_FLAGS": _SMALL_PRODUCT_TILES,
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    keep_freed_memory()
    show = warnings.showwarning

    def repair_cache(message: Any, *where: Any, **options: Any) -> None:
        """JAX compiles again after a damaged cache entry, but would never replace the entry."""
        found = re.match(
            r"Error (\w+) persistent compilation cache entry for '(\w+)'", str(message)
        )
        if not found:
            show(message, *where, **options)
        elif found[1] == "reading":
            for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{found[2]}-*-cache"):
                entry.unlink(missing_ok=True)

    warnings.showwarning = repair_cache
