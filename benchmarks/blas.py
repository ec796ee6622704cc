"""The BLAS kernel that the peers run: the best for this processor, and a record of it.

Each peer's wheel brings its own OpenBLAS, which picks a kernel as it loads. `OPENBLAS_CORETYPE` can
hold it to an old instruction set. Left alone, an old build such as FAISS's falls back to SSE on a
processor newer than itself. Either would flatter us, so the kernel is named from the instructions
that the processor has.
"""

import os
from pathlib import Path

from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info

# Best first. Every OpenBLAS in use knows these two names, and the kernels named for later
# processors take their float32 and float64 products from them.
KERNELS = {
    "SkylakeX": ("avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"),
    "Haswell": ("avx2", "fma"),
}


def best_kernel(features: dict[str, bool]) -> str | None:
    """None leaves the choice to OpenBLAS, as on ARM."""
    return next((name for name, needs in KERNELS.items() if all(map(features.get, needs))), None)


def use_best_kernel() -> None:
    """For each OpenBLAS loaded from now on, by this process or one that it starts."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    if kernel := best_kernel(get_host_cpu_features()):
        os.environ["OPENBLAS_CORETYPE"] = kernel


def loaded_libraries() -> dict[str, dict[str, str]]:
    """The version and kernel of each BLAS in this process, by the package that brought it."""
    return {
        Path(library["filepath"]).parent.name.removesuffix(".libs"): {
            "version": f"{library['internal_api']} {library['version']}",
            "kernel": library.get("architecture") or "its own choice",
        }
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
