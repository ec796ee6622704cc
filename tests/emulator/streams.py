"""Streams and graphs. Work is logged, and runs at once unless its stream is capturing.

An upload on any stream but the default one lands only when that stream is next used or awaited.
"""

import ctypes
import threading
from typing import NamedTuple

from .program import KernelFault


class Event(NamedTuple):
    kind: str  # kernel, memset, copy, graph, upload, download or allocation
    detail: object
    stream: "Stream"


class Stream:
    def __init__(self, gpu):
        self._gpu = gpu
        self._captured = None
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
        if self._captured is None:
            self.synchronize()
            self._gpu.log.append(Event(kind, detail, self))
            work()
        else:
            self._captured.append((kind, work, detail))

    def transfer(self, kind, detail):
        """Something that involves the host, which a graph cannot replay."""
        self.synchronize()
        self._gpu.log.append(Event(kind, detail, self))

    def synchronize(self):
        if self._captured is not None:
            raise KernelFault("the host waits for a stream that is capturing")
        with self._lock:
            while self._uploads:
                self._uploads.pop(0)()

    def upload(self, size, copy):
        self.transfer("upload", size)
        if self is self._gpu.default_stream:
            copy()
        else:
            self._uploads.append(copy)

    def begin_capture(self):
        if self not in self._gpu.selection.streams[self._gpu.id]:
            raise KernelFault("cannot capture on the default stream")
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._gpu, self._captured), None
        return graph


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


class Graph:
    """Like the real one, it holds addresses and keeps no array alive."""

    def __init__(self, gpu, nodes):
        self._gpu, self._nodes = gpu, nodes

    def launch(self):
        self._gpu.require_current()
        self._gpu.stream.submit("graph", lambda: None, len(self._nodes))
        for node in self._nodes:
            self._gpu.stream.submit(*node)
