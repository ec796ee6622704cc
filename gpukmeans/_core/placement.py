"""Which device an array is on, and copies between devices. Nothing here imports CuPy."""

import contextlib
import sys
from typing import Any

import numpy as np

from .problem import Array


def device_of(array: object) -> int | None:
    """The GPU that holds a CuPy array; None for anything else."""
    cupy = sys.modules.get("cupy")  # Whoever holds a CuPy array has imported it.
    return array.device.id if cupy is not None and isinstance(array, cupy.ndarray) else None


def library_of(array: Array) -> Any:
    return np if device_of(array) is None else sys.modules["cupy"]


def selecting(array: Array) -> contextlib.AbstractContextManager[object]:
    """CuPy computes on the current device, which need not be the array's."""
    return contextlib.nullcontext() if device_of(array) is None else array.device


def to_host(array: Array) -> np.ndarray:
    if device_of(array) is None:
        return array.compute() if hasattr(array, "__dask_graph__") else array
    with array.device:
        return array.get()


def beside(rows: Array, array: Array) -> Array:
    """`array` in the library and on the device of the caller's `rows`."""
    if device_of(array) == device_of(rows):
        return array
    if device_of(rows) is None:
        return to_host(array)
    with rows.device:
        return sys.modules["cupy"].asarray(to_host(array))
