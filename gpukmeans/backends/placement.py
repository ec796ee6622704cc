"""Which device an array is on, and copies between devices. Nothing here imports CuPy."""

import sys

import numpy as np

from .engine import Array


def device_of(array: object) -> int | None:
    """The GPU that holds a CuPy array; None for anything else."""
    cupy = sys.modules.get("cupy")  # Whoever holds a CuPy array has imported it.
    return array.device.id if cupy is not None and isinstance(array, cupy.ndarray) else None


def to_host(array: Array) -> np.ndarray:
    if device_of(array) is None:
        return array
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
