"""One GPU, through CuPy: its properties, its memory and kernel launches.

Importing this module imports neither CuPy nor the compiler. Every call queues its work on the
caller's current stream for that GPU, and leaves the caller's current device as it was.
"""

import functools
import importlib
import operator
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpukmeans.kernels.cuda.signature import Group, Parameter, Signature

if TYPE_CHECKING:
    from gpukmeans.kernels.cuda.kernel import Kernel

DeviceArray: TypeAlias = Any
"""A `cupy.ndarray`."""

Shape: TypeAlias = int | tuple[int, ...]

OLDEST_CAPABILITY = (7, 5)
_MAX_GRID = (2**31 - 1, 65535, 65535)
_SHARED_SIZE_BYTES, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 1, 8  # In the driver's CUfunction_attribute.
_INSTALL = (
    "Run `pip install 'gpukmeans[cuda13]'`, or 'gpukmeans[cuda12]' if nvidia-smi shows CUDA 12."
)


class DeviceUnavailableError(RuntimeError):
    """A GPU cannot be used. The message gives the cause and the cure."""


def device_index(array: object) -> int | None:
    """The GPU that holds a CuPy array, or None for anything else."""
    cupy = sys.modules.get("cupy")  # Whoever holds a CuPy array has imported it.
    return array.device.id if cupy is not None and isinstance(array, cupy.ndarray) else None


def open_device(index: int | None = None) -> "Device":
    """GPU number `index`, or the caller's current one. Raises DeviceUnavailableError."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceUnavailableError(f"CuPy cannot be imported ({error}). {_INSTALL}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceUnavailableError(
            f"CUDA finds no GPU or no suitable driver ({error}). Check that nvidia-smi lists a "
            "card and a CUDA version as new as CuPy's, and that CUDA_VISIBLE_DEVICES hides none."
        ) from error
    if index is None:
        index = cupy.cuda.runtime.getDevice()
    if not 0 <= index < count:
        raise DeviceUnavailableError(
            f"There is no GPU {index}. Choose one from 0 to {count - 1}, "
            "or check CUDA_VISIBLE_DEVICES."
        )
    return _open(cupy, index)


@functools.cache
def _open(cupy: Any, index: int) -> "Device":
    device = Device(cupy, index)
    if device.compute_capability < OLDEST_CAPABILITY:
        has, needs = (f"{a}.{b}" for a, b in (device.compute_capability, OLDEST_CAPABILITY))
        raise DeviceUnavailableError(
            f"GPU {index} ({device.name}) has compute capability {has}, and the kernels need "
            f"{needs}. Use a newer card, or backend='cpu'."
        )
    try:
        importlib.import_module("gpukmeans.kernels.cuda.kernel")
    except ImportError as error:
        raise DeviceUnavailableError(
            f"numba-cuda cannot be imported ({error}). {_INSTALL}"
        ) from error
    return device


class Device:
    """A GPU, from `open_device`. Allocations raise MemoryError when it is full."""

    def __init__(self, cupy: Any, index: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.index = index
        self.name: str = properties["name"].decode()
        self.compute_capability: tuple[int, int] = (properties["major"], properties["minor"])
        self.sm_count: int = properties["multiProcessorCount"]
        self.shared_bytes_per_block: int = properties["sharedMemPerBlockOptin"]
        self.shared_bytes_per_sm: int = properties["sharedMemPerMultiprocessor"]
        self._cupy = cupy
        self._functions: dict[Kernel, Any] = {}
        self._lock = threading.Lock()

    @property
    def architecture(self) -> str:
        """What to compile for. Hopper's `wgmma` exists only under the suffix "a"."""
        major, minor = self.compute_capability
        return "sm_90a" if (major, minor) == (9, 0) else f"sm_{major}{minor}"

    def free_bytes(self) -> int:
        """What the driver has left, plus what CuPy's pool holds idle."""
        with self._selected():
            free, _ = self._cupy.cuda.runtime.memGetInfo()
            return free + self._cupy.get_default_memory_pool().free_bytes()

    def release_idle_memory(self) -> None:
        """Hand what CuPy's pool holds idle back to the driver."""
        with self._selected():
            self._cupy.get_default_memory_pool().free_all_blocks()

    def empty(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        with self._selected():
            return self._cupy.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        return self.fill(self.empty(shape, dtype), 0)

    def fill(self, array: DeviceArray, value: float) -> DeviceArray:
        with self._selected():
            array.fill(value)
        return array

    def upload(self, array: np.ndarray, out: DeviceArray | None = None) -> DeviceArray:
        """Copy a host array of any layout to `out`, or to a new C-ordered array."""
        if out is None:
            out = self.empty(array.shape, array.dtype)
        with self._selected():
            out.set(array)
        return out

    def download(self, array: DeviceArray) -> np.ndarray:
        """Wait for the work queued so far, and copy `array` to the host."""
        with self._selected():
            return array.get()

    def copy(self, array: DeviceArray, out: DeviceArray | None = None) -> DeviceArray:
        """Copy a device array of any layout to `out`, or to a new C-ordered array."""
        if out is None:
            out = self.empty(array.shape, array.dtype)
        with self._selected():
            self._cupy.copyto(out, array)
        return out

    def launch(self, kernel: "Kernel", grid: Shape, *arguments: Any, shared_bytes: int = 0) -> None:
        """Queue `kernel` on `grid` blocks, each with `shared_bytes` of dynamic shared memory.

        An empty grid does nothing. None stands for a null pointer.
        """
        blocks = tuple(map(operator.index, grid if isinstance(grid, tuple) else (grid,)))
        if not all(0 <= size <= limit for size, limit in zip(blocks, _MAX_GRID, strict=False)):
            raise ValueError(f"{kernel.name}: the grid {blocks} does not fit in {_MAX_GRID}")
        values = tuple(self._flatten(kernel.name, kernel.signature, arguments))
        if 0 not in blocks:  # CuPy would run one block.
            with self._selected():
                self._load(kernel)(blocks, (kernel.threads,), values, shared_mem=shared_bytes)

    def _selected(self) -> Any:
        return self._cupy.cuda.Device(self.index)

    def _load(self, kernel: "Kernel") -> Any:
        with self._lock:
            if kernel not in self._functions:
                binary = kernel.compile(self.architecture)
                module = self._cupy.cuda.Module()
                module.load(binary.cubin)
                function = module.get_function(binary.entry)
                # Over 48 KB needs this opt-in. It is a ceiling, and reserves nothing.
                driver = self._cupy.cuda.driver
                static_bytes = driver.funcGetAttribute(_SHARED_SIZE_BYTES, function.ptr)
                limit = self.shared_bytes_per_block - static_bytes
                driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, limit)
                self._functions[kernel] = function
            return self._functions[kernel]

    def _flatten(self, owner: str, signature: Signature, values: Sequence[Any]) -> Iterator[Any]:
        """CuPy checks no argument, and would pass any Python number in 64 bits."""
        if len(values) != len(signature):
            raise TypeError(f"{owner} takes {len(signature)} arguments, not {len(values)}")
        for parameter, value in zip(signature, values, strict=True):
            name = f"{owner}.{parameter.name}"
            if isinstance(parameter, Group):
                if not isinstance(value, parameter.tuple_class):
                    raise TypeError(f"{name} must be a {parameter.tuple_class.__name__}")
                yield from self._flatten(name, parameter.fields, value)
            elif parameter.is_pointer:
                yield self._pointer(name, parameter, value)
            else:
                yield _scalar(name, parameter, value)

    def _pointer(self, name: str, parameter: Parameter, array: DeviceArray | None) -> np.uint64:
        if array is None:
            return np.uint64(0)
        if device_index(array) != self.index:
            raise TypeError(f"{name} must be an array on GPU {self.index}")
        if array.dtype != parameter.dtype:
            raise TypeError(f"{name} must hold {parameter.dtype}, not {array.dtype}")
        if not array.flags.c_contiguous:
            raise TypeError(f"{name} must be C-contiguous")
        return np.uint64(array.data.ptr)


def _scalar(name: str, parameter: Parameter, value: Any) -> np.generic:
    dtype = parameter.dtype
    if isinstance(value, int | np.integer):
        return dtype.type(int(value))  # NumPy checks the range of a Python int only.
    if isinstance(value, float | np.floating) and dtype.kind == "f":
        return dtype.type(value)
    raise TypeError(f"{name} must be a scalar that fits {dtype}, not {type(value).__name__}")
