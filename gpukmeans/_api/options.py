"""Check the options that the public calls share."""

import contextlib
import numbers
from typing import Any

import bitmath
import numpy as np

from gpukmeans._algorithms.solve import Config, Start
from gpukmeans._algorithms.starts import STARTS
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import EUCLIDEAN, Metric
from gpukmeans._core.placement import device_of
from gpukmeans._core.problem import LARGEST_VALUE, Array, Problems, center_dtype
from gpukmeans._io.arrays import Data, as_array
from gpukmeans._io.values import as_centers, as_directions
from .types import Backend

# In values. Checking fewer on the GPU would take longer than fetching them.
LARGE_START = 1 << 16


def as_count(value: object, name: str) -> int:
    if type(value) is int and value > 0:  # The general check takes a microsecond.
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        unknown = name in ("k", "n_clusters") and (value is None or isinstance(value, str | range))
        hint = "; to have it chosen, call gpukmeans.choose_k(X)" * unknown
        raise ValueError(f"{name} must be a whole number of at least 1, but is {value!r}{hint}")
    return int(value)


def as_nearest_count(n: object, k: int) -> int:
    if (count := as_count(n, "n")) > k:
        raise ValueError(f"n = {count} is more than the {k} centres")
    return count


def as_config(k: int, max_iter: object, tol: object, n_init: object, random_state: Any) -> Config:
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol must be a finite number of at least 0, but is {tol!r}")
    try:
        rng = None if random_state is None else np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, a whole number of at least 0 or a NumPy generator, "
            f"but is {random_state!r}"
        ) from None
    return Config(k, as_count(max_iter, "max_iter"), float(tol), as_count(n_init, "n_init"), rng)


def as_bytes(memory_limit: object) -> int:
    """From a count, or from text such as "1GB" or "512 MiB"."""
    if isinstance(memory_limit, str):
        with contextlib.suppress(ValueError, OverflowError):
            size = bitmath.parse_string(memory_limit, system=bitmath.SI, strict=False)
            memory_limit = int(size.bytes)
    elif isinstance(memory_limit, float) and memory_limit.is_integer():
        memory_limit = int(memory_limit)  # 4e9 is how many write it
    return as_count(memory_limit, 'memory_limit, in bytes or as text such as "1GB",')


def as_request(backend: Backend, n_threads: object, memory_limit: object = None) -> Request:
    return Request(
        tuple(backend) if isinstance(backend, list) else backend,
        None if n_threads is None else as_count(n_threads, "n_threads"),
        None if memory_limit is None else as_bytes(memory_limit),
    )


def as_start(
    init: object,
    shape: tuple[int, ...],
    data: Data,
    metric: Metric,
    request: Request,
    name: str = "init",
) -> Start:
    """The name of a start; or centres that are given in this shape, with the problem axis."""
    if isinstance(init, str):
        if init not in STARTS:
            raise ValueError(f"init must be one of {list(STARTS)} or an array, but is {init!r}")
        return init
    centers, dtype = as_array(init, name, data.columns).rows, center_dtype(data.rows)
    if not (metric == EUCLIDEAN and _is_valid_where_it_lies(centers, shape, dtype, request)):
        centers = as_centers(centers, name, shape, dtype)
        centers = as_directions(centers, name) if metric.unit_length else centers
    return centers[None] if len(shape) == 2 else centers


def _is_valid_where_it_lies(
    centers: Array, shape: tuple[int, ...], dtype: np.dtype, request: Request
) -> bool:
    """A large warm start on a GPU is checked there: a download would outlast a round."""
    if device_of(centers) is None or centers.size < LARGE_START:
        return False
    is_plain = centers.dtype.char in "efd" and centers.flags.c_contiguous
    if not (is_plain and centers.shape == shape and centers.dtype.itemsize <= dtype.itemsize):
        return False
    rows = centers.reshape(-1, shape[-1])
    as_rows = Problems(rows, None, np.array([0, len(rows)]), 1, dtype)
    return open_dataset(as_rows, request, 1).value_range().largest <= LARGEST_VALUE
