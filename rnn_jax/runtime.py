"""Process-wide JAX settings that the command line chooses, and a library should not."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

from rnn_jax.resources import cache_folder


def tune_jax() -> None:
    """Call before JAX is imported. The user's own environment variables win."""
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": str(cache_folder("compiled")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",  # our threads already run side by side
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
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
