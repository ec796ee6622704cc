"""Arrays that are read a slice at a time, such as Zarr's, HDF5's and netCDF's."""

import threading
from typing import Any

import numpy as np

from gpukmeans._core.placement import device_of
from gpukmeans._core.shards import Shard
from .conversion import as_real

# What arrays in memory have, and sparse ones, data frames and Dask's. Each has a way in of its own.
OTHER_PROTOCOLS = (
    *("__dlpack__", "__array_interface__", "__cuda_array_interface__"),
    *("nnz", "columns", "__dask_graph__"),
)


def is_stored_array(value: Any) -> bool:
    """Whether it has only a matrix's shape, a dtype and slices."""
    kind = type(value)
    return (
        device_of(value) is None
        and not any(hasattr(kind, name) for name in OTHER_PROTOCOLS)
        and hasattr(kind, "__getitem__")
        and isinstance(getattr(value, "dtype", None), np.dtype)
        and len(getattr(value, "shape", None) or ()) == 2
    )


class StoredShard(Shard):
    encoded = True  # Its chunks may be compressed, or on another machine.

    def __init__(self, array: Any, name: str) -> None:
        n, d = array.shape
        self.name, self.shape, self._array = name, (int(n), int(d)), array
        self._lock = threading.Lock()  # Not every such library may be called by two threads.
        # netCDF gives floats for the integers that it declares, if it has a scale for them.
        self.dtype = self.read(0, min(n, 1)).dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._lock:
            return as_real(self._array[start:stop], f"{self.name}[{start}:{stop}]")
