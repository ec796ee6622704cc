"""Streams and graphs. Work is logged, and runs at once.

An upload on any stream but the default one lands only when that stream is next used or awaited.
"""

import ctypes
import threading
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np


class Event(NamedTuple):
    kind: str  # kernel, memset, copy, graph, upload, download or allocation
    detail: object
    stream: "Stream"


class Stream:
    def __init__(self, gpu):
        self._gpu = gpu
        self.ptr = self
        self._uploads, self._lock = [], threading.Lock()

    def __enter__(self):
        self._gpu.require_current()
        self._gpu.selection.streams[self._gpu.id].append(self)
        return self.use()

    def __exit__(self, *exception):
        """Like CuPy's, it returns to the enclosing block's stream, whatever `use` had set."""
        blocks = self._gpu.selection.streams[self._gpu.id]
        blocks.pop()
        self._gpu.selection.stream_in_use[self._gpu.id] = blocks[-1] if blocks else None

    def use(self):
        self._gpu.selection.stream_in_use[self._gpu.id] = self
        return self

    def submit(self, kind, work, detail=None):
        self.transfer(kind, detail)
        work()

    def transfer(self, kind, detail):
        self.synchronize()
        self._gpu.log.append(Event(kind, detail, self))

    def synchronize(self):
        with self._lock:
            while self._uploads:
                self._uploads.pop(0)()

    def upload(self, size, copy):
        self.transfer("upload", size)
        if self is self._gpu.default_stream:
            copy()
        else:
            self._uploads.append(copy)


class Marker:
    """`cupy.cuda.Event`."""

    def __init__(self, gpu):
        self._gpu, self._copies = gpu, []

    def record(self):
        self._gpu.require_current()
        self._gpu.stream.synchronize()
        self._copies, self._gpu.in_transit[:] = self._gpu.in_transit[:], []

    def synchronize(self):
        for address, content in self._copies:
            ctypes.memmove(address, content, len(content))


class GraphDriver:
    """The graph calls of `cuda.bindings.driver`. A graph holds addresses, and keeps no array."""

    CUDA_KERNEL_NODE_PARAMS = SimpleNamespace

    def cuGraphCreate(self, flags):
        return 0, []

    def cuGraphAddKernelNode(self, graph, after, count, node):
        assert after == graph[-1:]
        assert count == len(after)
        sizes = node.func.parameter_sizes
        addresses = (ctypes.c_uint64 * len(sizes)).from_address(node.kernelParams)
        values = [
            np.frombuffer(ctypes.string_at(address, size), f"u{size}")[0]
            for address, size in zip(addresses, sizes, strict=True)
        ]
        grid, block = (node.gridDimX, node.gridDimY, node.gridDimZ), (node.blockDimX,)
        graph.append(lambda: node.func(grid, block, values, node.sharedMemBytes))
        return 0, graph[-1]

    def cuGraphInstantiate(self, graph, flags):
        return 0, list(graph)

    def cuGraphLaunch(self, executable, stream):
        stream.transfer("graph", len(executable))
        for launch in executable:
            launch()
        return (0,)

    def cuGraphDestroy(self, graph):
        graph.clear()
        return (0,)

    cuGraphExecDestroy = cuGraphDestroy
