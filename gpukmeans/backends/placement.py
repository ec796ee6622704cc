"""Which device an array is on, and copies between devices."""

import numpy as np

from .engine import Array


def device_of(array: object) -> int | None:
    """The GPU that holds a CuPy array; None for anything else."""
    return None


def to_host(array: Array) -> np.ndarray:
    return array


def beside(rows: Array, array: Array) -> Array:
    """`array` in the library and on the device of the caller's `rows`."""
    return array
