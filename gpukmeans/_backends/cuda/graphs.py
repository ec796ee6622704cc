"""CUDA graphs, built node by node.

Stream capture would be less code, but while it lasts, a device synchronisation in any other thread
of the process fails, and spoils the capture too.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from .arguments import Launch

# Every argument fits in this many bytes. The driver reads as many of them as its parameter takes.
SLOT_BYTES = 8


class Graph:
    """Launches that run one after another. The caller keeps their arrays alive."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        graph, last = _checked(driver.cuGraphCreate(0)), list[Any]()
        try:
            for launch in launches:
                last = [_add_node(graph, last, launch)]
            self._executable = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        # The driver lets a graph that is still running finish.
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False

    def launch(self, stream: Any) -> None:
        _checked(driver.cuGraphLaunch(self._executable, stream.ptr))


def _add_node(graph: Any, after: list[Any], launch: Launch) -> Any:
    """The driver copies the arguments at once."""
    packed = b"".join([value.tobytes().ljust(SLOT_BYTES, b"\0") for value in launch.values])
    slots = np.frombuffer(packed, np.uint64)
    addresses = np.arange(0, len(packed), SLOT_BYTES) + slots.ctypes.data
    node = driver.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.kernelParams = launch.function.ptr, addresses.ctypes.data
    node.gridDimX, node.gridDimY, node.gridDimZ = (*launch.grid, 1, 1)[:3]
    node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
    node.sharedMemBytes = launch.shared_bytes
    return _checked(driver.cuGraphAddKernelNode(graph, after, len(after), node))


def _checked(answer: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then the result if there is one."""
    if answer[0]:
        raise RuntimeError(f"a CUDA graph failed with {answer[0]!r}")
    return answer[-1]
