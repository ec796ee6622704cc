"""The one adapter over numba-cuda, which serves only to turn Python into PTX.

Two things differ from plain numba-cuda. Every callee is inlined, including functions marked
with `numba.extending.register_jitable`. And no multiply is ever fused with an add, by NVVM or by
the assembler, so arithmetic gives the same bits as on the CPU unless it calls `ptx.fma_f32`.
"""

import contextlib
import functools
import importlib.metadata
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np


@contextlib.contextmanager
def _row_stack_restored() -> Iterator[None]:
    """numba-cuda 0.30 registers an overload of `np.row_stack`, which NumPy 2.5 removed."""
    if hasattr(np, "row_stack"):
        yield
        return
    vars(np)["row_stack"] = lambda rows: np.vstack(rows)
    try:
        yield
    finally:
        del vars(np)["row_stack"]


with _row_stack_restored():
    # Numba has a `numba.cuda` of its own; this name makes the absence of NVIDIA's an ImportError.
    import numba_cuda  # type: ignore[import-untyped]
    from numba import cuda, types
    from numba.cuda import cgutils, compiler, dispatcher
    from numba.cuda.core import imputils
    from numba.cuda.core.compiler_lock import global_compiler_lock
    from numba.cuda.cudadrv.nvvm import NVVM
    from numba.cuda.extending import intrinsic, lower_builtin, models, register_model
    from numba.cuda.np import arrayobj  # noqa: F401  (the module that needs row_stack)

__all__ = [
    "cgutils",
    "compile_to_ptx",
    "cuda",
    "device_function",
    "imputils",
    "intrinsic",
    "lower_builtin",
    "models",
    "register_model",
    "types",
    "version",
]

# Casts. Numba widens all integer arithmetic to 64 bits, and takes float literals as float64.
i32, i64, f32, f64 = types.int32, types.int64, types.float32, types.float64


def device_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that kernels may call. It is compiled for each set of argument types.

    One that declares static shared memory can be called from only one other function.
    """
    return cuda.jit(device=True)(function)


@functools.cache
def version() -> str:
    """The versions of everything between Python source and PTX."""
    packages = [importlib.metadata.version(name) for name in ("numba", "llvmlite", "numpy")]
    return repr([*packages, numba_cuda.__version__, NVVM().get_version()])


def compile_to_ptx(
    function: Callable[..., None], argument_types: Sequence[Any], launch_bounds: tuple[int, ...]
) -> str:
    """Compile a kernel, with no driver.

    NVVM always aims at the oldest card, and passes newer inline instructions through unread. So
    every card runs the same PTX, which is the one that the tests emulate.
    """
    capability = (7, 5)
    compile_cuda = compiler.compile_cuda

    def compile_kernel(*args: Any, nvvm_options: dict[str, Any], **options: Any) -> Any:
        return compile_cuda(*args, nvvm_options=nvvm_options | {"fma": False}, **options)

    def compile_callee(*args: Any, **options: Any) -> Any:
        return compile_cuda(*args, **options | {"forceinline": True})

    # numba-cuda has no option for the first two, and asks the driver for a callee's target.
    device = SimpleNamespace(compute_capability=capability)
    with (
        global_compiler_lock,
        _replaced(compiler, "compile_cuda", compile_kernel),
        _replaced(dispatcher, "compile_cuda", compile_callee),
        _replaced(dispatcher, "get_current_device", lambda: device),
    ):
        ptx, _ = cuda.compile_ptx(
            function, types.void(*argument_types), cc=capability, launch_bounds=launch_bounds
        )
    return ptx


@contextlib.contextmanager
def _replaced(module: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, replacement)
    try:
        yield
    finally:
        setattr(module, name, original)
