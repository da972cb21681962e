"""What we ask of JAX's compiler: number formats, and options that make small networks fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

# For code that runs too briefly to repay an optimising compiler.
QUICK_TO_COMPILE: Any = {"xla_backend_optimization_level": 0}
_PRECISIONS = {"float32": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


@contextmanager
def numerics(precision: str = "float32") -> Iterator[None]:
    """Our own number formats in this thread, whatever the user's program has told JAX."""
    with jax.enable_x64(False), jax.default_matmul_precision(_PRECISIONS[precision]):
        yield


def cpu_options(small_products: bool) -> dict[str, Any]:
    """XLA refuses an option that it has dropped, so experimental ones name their versions."""
    options: dict[str, Any] = {
        # Our kernels are too small to split, and the expander would undo `computed_once`.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
        "xla_backend_optimization_level": 1,  # higher levels fail to vectorise fused slices
        "xla_cpu_prefer_vector_width": 512,  # where the CPU has it; XLA would stop at 256
        "xla_cpu_copy_insertion_use_region_analysis": True,  # or loops copy what they carry
    }
    if small_products and jax.__version_info__ < (0, 13):  # YNNPACK is slow to start each one
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    if small_products and jax.__version_info__ < (0, 11):  # inlines them; later, to slow code
        options["xla_cpu_multi_thread_eigen"] = False
    return options
