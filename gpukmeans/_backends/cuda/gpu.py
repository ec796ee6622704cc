"""One GPU, through CuPy: its properties, its memory and kernel launches.

Importing this module imports neither CuPy nor the compiler. Every call queues its work on the
caller's current stream for that GPU, and leaves the caller's current device as it was.
"""

import contextlib
import copy
import functools
import importlib
import math
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .allocators import Allocator, private_pool, torch_cache
from .arguments import Launch, flatten

if TYPE_CHECKING:
    from gpukmeans.kernels.cuda.runtime.kernel import Binary, Kernel

DeviceArray: TypeAlias = Any
"""A `cupy.ndarray`."""

NULL: DeviceArray = None
"""For a pointer that the kernel will not follow."""

Shape: TypeAlias = int | tuple[int, ...]

StreamWork: TypeAlias = Callable[[], object]
"""Queues some work on the current stream of the current device. `Gpu.run` calls it."""

OLDEST_CAPABILITY = (7, 5)
CHUNK_BYTES = 1 << 23
LARGEST_POOLED_BYTES = 1 << 20
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_UNITS = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "bytes")]
_MAX_GRID = (2**31 - 1, 65535, 65535)
_SHARED_SIZE_BYTES, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 1, 8  # In the driver's CUfunction_attribute.
_INSTALL = (
    "Run `pip install 'gpukmeans[cuda13]'`, or 'gpukmeans[cuda12]' for CUDA 12. With PyTorch, "
    "match `torch.version.cuda`, which is 12 up to PyTorch 2.10. Without it, match nvidia-smi."
)


class GpuUnavailableError(RuntimeError):
    """A GPU cannot be used. The message gives the cause and the cure."""


def open_gpu(index: int | None = None) -> "Gpu":
    """GPU number `index`, or the caller's current one. Raises GpuUnavailableError."""
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:
        raise GpuUnavailableError(f"CuPy cannot be imported ({error}). {_INSTALL}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise GpuUnavailableError(
            f"CUDA finds no GPU or no suitable driver ({error}). Check that nvidia-smi lists a "
            "card and a CUDA version as new as CuPy's, and that CUDA_VISIBLE_DEVICES hides none."
        ) from error
    if index is None:
        index = cupy.cuda.runtime.getDevice()
    if not 0 <= index < count:
        raise GpuUnavailableError(
            f"There is no GPU {index}. Choose one from 0 to {count - 1}, "
            "or check CUDA_VISIBLE_DEVICES."
        )
    return _open(cupy, index)


@functools.cache
def _open(cupy: Any, index: int) -> "Gpu":
    gpu = Gpu(cupy, index)
    if gpu.properties.capability < OLDEST_CAPABILITY:
        has, needs = (f"{a}.{b}" for a, b in (gpu.properties.capability, OLDEST_CAPABILITY))
        raise GpuUnavailableError(
            f"GPU {index} ({gpu.properties.name}) has compute capability {has}, and the "
            f"kernels need {needs}. Use a newer card, or backend='cpu'."
        )
    try:
        # Asking for the versions loads NVIDIA's compiler and assembler libraries.
        importlib.import_module("gpukmeans.kernels.cuda.runtime.kernel").tool_versions()
    except Exception as error:  # A package that does not match the others can raise anything.
        raise GpuUnavailableError(f"numba-cuda cannot be loaded ({error}). {_INSTALL}") from error
    return gpu


class Properties(NamedTuple):
    name: str
    capability: tuple[int, int]
    sm_count: int
    shared_bytes_per_block: int
    shared_bytes_per_sm: int
    most_blocks: int = _MAX_GRID[1]  # for one problem

    @property
    def architecture(self) -> str:
        """What to compile for. Hopper's `wgmma` exists only under the suffix "a"."""
        major, minor = self.capability
        return "sm_90a" if (major, minor) == (9, 0) else f"sm_{major}{minor}"


class Gpu:
    """A GPU, from `open_gpu`. Allocations raise MemoryError when it is full."""

    def __init__(self, cupy: Any, index: int) -> None:
        found = cupy.cuda.runtime.getDeviceProperties(index)
        self.index = index
        self.properties = Properties(
            name=found["name"].decode(),
            capability=(found["major"], found["minor"]),
            sm_count=found["multiProcessorCount"],
            shared_bytes_per_block=found["sharedMemPerBlockOptin"],
            shared_bytes_per_sm=found["sharedMemPerMultiprocessor"],
        )
        self.driver_version: int = cupy.cuda.runtime.driverGetVersion()
        self._cupy = cupy
        self._functions: dict[Kernel, Any] = {}
        self._lock = threading.Lock()
        self._needed_bytes = 0
        self._allocator: Allocator | None = None
        self._side_streams: list[Any] = []  # one at most, shared with the copies for jobs

    def for_job(self, needed_bytes: int, library: str) -> Self:
        """The same GPU, for work that takes about `needed_bytes`, on an array of this library.

        Only CuPy's users can reuse what lies in CuPy's pool. So for the others, large arrays come
        from PyTorch's cache, or from a pool that lasts as long as they do.
        """
        job = copy.copy(self)
        job._needed_bytes = needed_bytes
        if library == "torch":
            job._allocator = torch_cache(self._cupy)
        elif library != "cupy":
            job._allocator = private_pool(self._cupy, self.index)
            with self._selected():
                if needed_bytes > self._cupy.cuda.runtime.memGetInfo()[0]:
                    self.empty_the_pool()
        return job

    def shrunk(self, blocks: int) -> Self:
        """The same GPU, planned for as if it ran only this many blocks at a time."""
        small = copy.copy(self)
        small.properties = self.properties._replace(sm_count=blocks, most_blocks=blocks)
        return small

    def empty_the_pool(self) -> None:
        """What CuPy's pool holds idle goes back to the driver."""
        with self._selected():
            self._cupy.get_default_memory_pool().free_all_blocks()

    def free_bytes(self) -> int:
        """What the driver has left, plus what CuPy's pool holds idle."""
        with self._selected():
            free, _ = self._cupy.cuda.runtime.memGetInfo()
            return free + self._cupy.get_default_memory_pool().free_bytes()

    def empty(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        size = np.dtype(dtype).itemsize * math.prod(_as_tuple(shape))
        try:
            with self._selected():
                if self._allocator is None or size <= LARGEST_POOLED_BYTES:
                    return self._cupy.empty(shape, dtype)
                with self._cupy.cuda.using_allocator(self._allocator):
                    return self._cupy.empty(shape, dtype)
        except (MemoryError, self._cupy.cuda.runtime.CUDARuntimeError) as error:
            if getattr(error, "status", _OUT_OF_MEMORY) != _OUT_OF_MEMORY:
                raise
            raise MemoryError(
                f"GPU {self.index} is out of memory: this call needs about "
                f"{spell_bytes(max(size, self._needed_bytes))} there, and its next "
                f"{spell_bytes(size)} did not fit in the {spell_bytes(self.free_bytes())} left. "
                "Free some of the card, or use backend='cpu'."
            ) from error

    def zeros(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        return self.filled(shape, dtype, 0)

    def filled(self, shape: Shape, dtype: DTypeLike, byte: int) -> DeviceArray:
        """An array in which every byte is `byte`."""
        array = self.empty(shape, dtype)
        self.run([self.filling(array, byte)])
        return array

    def upload(self, array: np.ndarray, out: DeviceArray | None = None) -> DeviceArray:
        """Copy a host array of any layout to `out`, or to a new C-ordered array."""
        if out is None:
            out = self.empty(array.shape, array.dtype)
        with self._selected():
            out.set(array)
        return out

    def holding(self, array: np.ndarray | DeviceArray) -> DeviceArray:
        """The array itself, unless it is on the host."""
        return self.upload(array) if isinstance(array, np.ndarray) else array

    def upload_rows(self, rows: np.ndarray, threads: int, out: DeviceArray = None) -> DeviceArray:
        """Copy a matrix of any size, layout and byte order, with no whole copy on the host.

        Each thread packs a chunk into its pinned buffer while the others' are on the bus.
        """
        dtype, (n, d) = rows.dtype.newbyteorder("="), rows.shape
        if rows.nbytes <= CHUNK_BYTES:
            return self.upload(rows.astype(dtype, copy=False), out)
        out = self.empty((n, d), dtype) if out is None else out
        step = max(1, CHUNK_BYTES // (d * dtype.itemsize))
        with self._selected():
            stream = self._cupy.cuda.get_current_stream()
            # The per-thread default stream is another stream in each of the threads.
            stream.synchronize()

        def send(thread: int) -> None:
            self.adopt_thread()
            pinned = self._cupy.cuda.alloc_pinned_memory(step * d * dtype.itemsize)
            buffer = np.frombuffer(pinned, dtype, step * d).reshape(step, d)
            for start in range(thread * step, n, threads * step):
                chunk = buffer[: min(step, n - start)]
                np.copyto(chunk, rows[start : start + step])
                out[start : start + step].set(chunk, stream=stream)
                stream.synchronize()

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(send, range(threads)))
        return out

    def adopt_thread(self) -> None:
        """For a new thread, in which leaving a `with` block would select GPU 0, and so open it."""
        self._selected().use()

    @contextlib.contextmanager
    def on_side_stream(self) -> Iterator[None]:
        """Work in this block runs beside the caller's stream, and is over when the block ends.

        CuPy's pool keeps each stream's memory apart. So an array that was made here may be
        dropped only once no other stream has work queued on it.
        """
        with self._selected(), self._keeping_the_stream():
            if not self._side_streams:
                self._side_streams.append(self._cupy.cuda.Stream(non_blocking=True))
            with self._side_streams[0] as stream:
                try:
                    yield
                finally:
                    stream.synchronize()

    def synchronize(self) -> None:
        with self._selected():
            self._cupy.cuda.get_current_stream().synchronize()

    def download(self, array: DeviceArray) -> np.ndarray:
        """Wait for the work queued so far, and copy `array` to the host."""
        with self._selected():
            return array.get()

    def pinned_like(self, array: DeviceArray) -> np.ndarray:
        """A host array that the card can write without the host's help."""
        with self._selected():
            memory = self._cupy.cuda.alloc_pinned_memory(array.nbytes)
        return np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)

    def event(self) -> Any:
        with self._selected():
            return self._cupy.cuda.Event(disable_timing=True)

    def copy(self, array: DeviceArray, out: DeviceArray = None) -> DeviceArray:
        """Of a contiguous array."""
        out = self.empty(array.shape, array.dtype) if out is None else out
        with self._selected():
            out.data.copy_from_device_async(array.data, array.nbytes)
        return out

    def filling(self, array: DeviceArray, byte: int) -> StreamWork:
        """A step that sets every byte of a contiguous array."""
        return lambda: array.data.memset_async(byte, array.nbytes)

    def bind(
        self,
        kernel: "Kernel",
        grid: Shape,
        *arguments: Any,
        threads: int | None = None,
        shared_bytes: int = 0,
    ) -> Launch:
        """A step that queues `kernel` on `grid` blocks, with that much dynamic shared memory.

        The arguments are checked now, and kept alive.
        """
        blocks = tuple(map(operator.index, _as_tuple(grid)))
        if not all(0 < size <= limit for size, limit in zip(blocks, _MAX_GRID, strict=False)):
            raise ValueError(f"{kernel.name}: the grid {blocks} is empty or exceeds {_MAX_GRID}")
        values = tuple(flatten(kernel.name, kernel.signature, arguments, self.index))
        function = self.load(kernel)
        return Launch(function, blocks, threads or kernel.threads, values, shared_bytes, arguments)

    def launch(self, kernel: "Kernel", grid: Shape, *arguments: Any, **options: int) -> None:
        self.run([self.bind(kernel, grid, *arguments, **options)])

    def run(self, steps: Iterable[StreamWork]) -> None:
        with self._selected():
            for step in steps:
                step()

    def graph(self, launches: Sequence[Launch]) -> StreamWork:
        """One step that queues all the launches. The caller keeps them alive."""
        from .graphs import Graph

        with self._selected():
            graph, current_stream = Graph(launches), self._cupy.cuda.get_current_stream
        return lambda: graph.launch(current_stream())

    @contextlib.contextmanager
    def _keeping_the_stream(self) -> Iterator[None]:
        """Leaving a `with Stream` block makes CuPy forget a stream that was set by `use()`."""
        callers = self._cupy.cuda.get_current_stream()
        try:
            yield
        finally:
            if self._cupy.cuda.get_current_stream() != callers:
                callers.use()

    def has_faulted(self) -> bool:
        """After a kernel's illegal access or instruction, all CUDA work in the process fails."""
        try:
            self.synchronize()
        except RuntimeError:
            return True
        return False

    def _selected(self) -> Any:
        return self._cupy.cuda.Device(self.index)

    def load(self, kernel: "Kernel") -> Any:
        """The kernel as a function on this GPU, compiled if need be."""
        with self._lock:
            if kernel not in self._functions:
                binary = self._compile(kernel)
                with self._selected():
                    module = self._cupy.cuda.Module()
                    module.load(binary.cubin)
                    function = module.get_function(binary.entry)
                    # Over 48 KB needs this opt-in. It is a ceiling, and reserves nothing.
                    driver = self._cupy.cuda.driver
                    static_bytes = driver.funcGetAttribute(_SHARED_SIZE_BYTES, function.ptr)
                    limit = self.properties.shared_bytes_per_block - static_bytes
                    driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, limit)
                self._functions[kernel] = function
            return self._functions[kernel]

    def _compile(self, kernel: "Kernel") -> "Binary":
        try:
            return kernel.compile(self.properties.architecture)
        except Exception as error:  # The compiler's errors have no common base class.
            cause = str(error).strip().partition("\n")[0]
            raise GpuUnavailableError(
                f"{kernel.name} does not compile: {type(error).__name__}: {cause}. {_INSTALL}"
            ) from error


def spell_bytes(size: int) -> str:
    unit, name = next((u, name) for u, name in _UNITS if size >= u or name == "bytes")
    return f"{size / unit:.4g} {name}"


def _as_tuple(shape: Shape) -> tuple[int, ...]:
    return shape if isinstance(shape, tuple) else (shape,)
