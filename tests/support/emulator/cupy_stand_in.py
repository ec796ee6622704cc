"""The calls that gpukmeans makes to CuPy, answered by the emulator."""

import collections
import contextlib
import functools
import sys
import threading
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np

from gpukmeans._backends.cuda import graphs
from gpukmeans.kernels.cuda.runtime.kernel import Kernel
from tests.support.emulator import arrays
from tests.support.emulator.program import KernelFault, Program
from tests.support.emulator.streams import GraphDriver, Marker, Stream

# The most that a block may opt in to, by compute capability.
SHARED_KB = {(7, 0): 96, (7, 5): 64, (8, 0): 163, (8, 6): 99, (8, 9): 99, (9, 0): 227}
SHARED_KB |= {(10, 0): 227, (12, 0): 99}
DEFAULT_SHARED_BYTES = 48 * 1024
STATIC_SHARED, MAX_DYNAMIC_SHARED = 1, 8  # In the driver's CUfunction_attribute.

_decoded = functools.cache(Program)


@contextlib.contextmanager
def emulated_gpus(
    compute_capability=(8, 0), *, count=1, sm_count=2, memory_bytes=2**30, order="shuffled"
):
    """Make `import cupy` find `count` emulated GPUs, and yield that module.

    Blocks, warps and the lanes of an atomic run in `order`: "forward", "reverse", or "shuffled",
    which differs from launch to launch but not from run to run.
    """
    cupy = StandIn(compute_capability, count, sm_count, memory_bytes, order)
    compile_kernel = Kernel.compile

    def compile_and_note(kernel, architecture):
        binary = compile_kernel(kernel, architecture)
        cupy.sources[binary.cubin] = (kernel.name, binary.ptx)
        return binary

    previous = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    try:
        with (
            mock.patch.object(Kernel, "compile", compile_and_note),
            mock.patch.object(graphs, "driver", GraphDriver()),
        ):
            yield cupy
    finally:
        del sys.modules["cupy"]
        if previous is not None:
            sys.modules["cupy"] = previous


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class StandIn(ModuleType):
    """The module. Beyond CuPy's names, `log`, `launches` and `gpus[i].memory` serve tests."""

    ndarray = arrays.DeviceArray

    def __init__(self, compute_capability, count, sm_count, memory_bytes, order):
        super().__init__("cupy")
        self.compute_capability = compute_capability
        self.sm_count = sm_count
        self.shared_limit = SHARED_KB[compute_capability] * 1024
        self.order = np.random.default_rng(0) if order == "shuffled" else order
        self.selection = _Selection()
        self.log = []
        self.traffic = None  # Set it to a list to have each launch add its name and Traffic.
        self.gpus = [_Gpu(self.selection, self.log, index, memory_bytes) for index in range(count)]
        self.pooled_bytes = 0  # from the default pool
        self.private_pools = 0
        self.sources = {}
        self.programs = {}  # The name of each that has been loaded.
        self.cuda = SimpleNamespace(
            Device=self.gpus.__getitem__,
            Stream=lambda non_blocking: Stream(self.current),
            Event=lambda disable_timing: Marker(self.current),
            get_current_stream=lambda: self.current.stream,
            alloc_pinned_memory=bytearray,
            using_allocator=self._using_allocator,
            MemoryPool=self._private_pool,
            UnownedMemory=lambda ptr, size, owner, gpu: owner[-1],
            MemoryPointer=lambda memory, offset: memory,
            Module=functools.partial(_Module, self),
            driver=SimpleNamespace(
                funcGetAttribute=lambda attribute, function: function.attributes[attribute],
                funcSetAttribute=_Function.set_attribute,
            ),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                deviceSynchronize=lambda: None,
                driverGetVersion=lambda: 0,
                getDevice=lambda: self.current.id,
                getDeviceCount=self._count,
                getDeviceProperties=self._properties,
                memGetInfo=lambda: (memory_bytes - self.current.memory.used_bytes, memory_bytes),
            ),
        )

    @property
    def current(self):
        return self.gpus[self.selection.stack[-1]]

    @property
    def launches(self):
        """The names of the kernels that have run."""
        return [event.detail for event in self.log if event.kind == "kernel"]

    def empty(self, shape, dtype):
        self.current.stream.transfer("allocation", shape)
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if allocator := self.selection.allocator:
            return allocator(size).bytes.view(dtype).reshape(shape)
        self.pooled_bytes += size
        return self.current.memory.allocate(shape, dtype)

    def _private_pool(self):
        """Like the default pool, it holds nothing idle."""

        def malloc(size):
            block = self.current.memory.allocate(size, np.uint8)
            return SimpleNamespace(ptr=block.data.ptr, bytes=block)

        self.private_pools += 1
        return SimpleNamespace(malloc=malloc)

    @contextlib.contextmanager
    def _using_allocator(self, allocator):
        self.selection.allocator = allocator
        try:
            yield
        finally:
            self.selection.allocator = None

    def asarray(self, host_array):
        array = self.empty(host_array.shape, host_array.dtype)
        array.set(host_array)
        return array

    def get_default_memory_pool(self):
        """Memory is freed at once, so the pool never holds any idle."""
        return SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)

    def _count(self):
        if not self.gpus:
            raise CUDARuntimeError(100, "cudaErrorNoDevice: no CUDA-capable device is detected")
        return len(self.gpus)

    def _properties(self, index):
        major, minor = self.compute_capability
        return {
            "name": b"Emulated GPU",
            "major": major,
            "minor": minor,
            "multiProcessorCount": self.sm_count,
            "sharedMemPerBlockOptin": self.shared_limit,
            "sharedMemPerMultiprocessor": self.shared_limit + 1024 * (major >= 8),
        }


class _Selection(threading.local):
    """Each thread has a current device of its own, and a current stream for each device."""

    def __init__(self):
        self.stack = [0]
        self.streams = collections.defaultdict(list)
        self.stream_in_use = {}
        self.in_transit = []
        self.allocator = None


class _Gpu:
    def __init__(self, selection, log, index, memory_bytes):
        self.selection, self.log, self.id = selection, log, index
        self.memory = arrays.Memory(self, memory_bytes)
        self.default_stream = Stream(self)

    @property
    def stream(self):
        return self.selection.stream_in_use.get(self.id) or self.default_stream

    @property
    def in_transit(self):
        return self.selection.in_transit

    def require_current(self):
        if self.selection.stack[-1] != self.id:
            raise KernelFault(f"work for device {self.id}, which is not current")

    def __enter__(self):
        self.selection.stack.append(self.id)
        return self

    def __exit__(self, *exception):
        self.selection.stack.pop()

    def use(self):
        self.selection.stack[-1] = self.id


class _Module:
    def __init__(self, cupy):
        self._cupy = cupy

    def load(self, cubin):
        name, ptx = self._cupy.sources[cubin]
        program = _decoded(ptx)
        self._cupy.programs[program] = name
        major, minor = self._cupy.compute_capability
        if program.entry.target.removesuffix("a") != f"sm_{major}{minor}":
            raise KernelFault(f"code for {program.entry.target} on a {major}.{minor} device")
        self._functions = {program.entry.name: _Function(self._cupy, name, program)}

    def get_function(self, name):
        return self._functions[name]


class _Function:
    def __init__(self, cupy, name, program):
        self._cupy = cupy
        self._gpu = cupy.current
        self._name = name
        self._program = program
        self.attributes = {
            STATIC_SHARED: program.static_shared_bytes,
            MAX_DYNAMIC_SHARED: DEFAULT_SHARED_BYTES - program.static_shared_bytes,
        }
        self.ptr, self.parameter_sizes = self, list(program.entry.parameter_sizes.values())

    def set_attribute(self, attribute, value):
        if attribute != MAX_DYNAMIC_SHARED:
            raise NotImplementedError(f"function attribute {attribute}")
        if value + self.attributes[STATIC_SHARED] > self._cupy.shared_limit:
            raise KernelFault(f"the device cannot grant {value} bytes of dynamic shared memory")
        self.attributes[attribute] = value

    def __call__(self, grid, block, arguments, shared_mem=0):
        self._gpu.require_current()
        limit = self.attributes[MAX_DYNAMIC_SHARED]
        if not 0 <= shared_mem <= limit:
            raise KernelFault(f"{shared_mem} bytes of shared memory exceed {limit}")
        grid = tuple(max(1, size) for size in grid)
        scalars = [np.asarray(argument) for argument in arguments]

        def run():
            regions = self._gpu.memory.regions()
            order, count = self._cupy.order, self._cupy.traffic is not None
            traffic = self._program.run(grid, *block, scalars, shared_mem, regions, order, count)
            if count:
                self._cupy.traffic.append((self._name, traffic))

        self._gpu.stream.submit("kernel", run, self._name)
