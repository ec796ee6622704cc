"""Open the devices of a plan. Each backend is imported only when it is chosen."""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from gpukmeans._core.notices import warn
from gpukmeans._core.placement import device_of
from gpukmeans._core.problem import Problems
from .common.device import Device
from .plan import Plan

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_STUB_DRIVER, _NO_DEVICE = 34, 100  # In the driver's CUresult.

T = TypeVar("T")
P = ParamSpec("P")

_late_failure: ContextVar[RuntimeError | None] = ContextVar("late_failure", default=None)


def surviving_late_failure(call: Callable[P, T]) -> Callable[P, T]:
    """Kernels are compiled when first needed, so a GPU can prove unusable in the middle of a call.

    The call then starts again, and `on_devices` meets the same error as it opens the GPU.
    """

    @functools.wraps(call)
    def calling(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return call(*arguments, **options)
        except RuntimeError as error:
            from .cuda.gpu import GpuUnavailableError

            if not isinstance(error, GpuUnavailableError):
                raise
            token = _late_failure.set(error)
        try:
            return call(*arguments, **options)
        finally:
            _late_failure.reset(token)

    return calling


def on_devices(problems: Problems, plan: Plan, use: Callable[[Sequence[Device]], T]) -> T:
    """Call `use` with the plan's GPUs. Under "auto", the CPU stands in for one that fails."""
    if plan.gpus:
        from .cuda.gpu import GpuUnavailableError, open_gpu

        by_choice = plan.request.backend == "auto"
        try:
            if failure := _late_failure.get():
                raise failure
            gpus = [open_gpu(index) for index in plan.gpus]
            from .cuda.device import CudaDevice

            devices = [CudaDevice(gpu, plan, shares=gpus.count(gpu)) for gpu in gpus]
            if by_choice:
                devices[0].check_room(problems)
            return use(devices)
        except GpuUnavailableError as error:
            if not by_choice:
                raise
            if device_of(problems.rows) is not None or _card_is_present():
                warn(
                    f"Running on the CPU, although this machine has a GPU. {error} "
                    "Pass backend='cpu' to choose the CPU without this warning."
                )
    from .cpu.device import CpuDevice

    return use([CpuDevice(plan)])


def _card_is_present() -> bool:
    """Asks the driver itself, since CuPy may be what is missing. A hidden card does not count."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return False
    return driver.cuInit(0) not in (_STUB_DRIVER, _NO_DEVICE)
