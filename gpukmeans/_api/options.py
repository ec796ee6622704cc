"""Check the options that the public calls share."""

import numbers

import numpy as np

from gpukmeans._backends.factory import Request
from gpukmeans._core.metric import METRICS, Metric

Backend = str | list[str] | tuple[str, ...]


def as_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        unknown = name in ("k", "n_clusters") and (value is None or isinstance(value, str | range))
        hint = "; to have it chosen, call gpukmeans.choose_k(X)" * unknown
        raise ValueError(f"{name} must be a whole number of at least 1, but is {value!r}{hint}")
    return int(value)


def as_tolerance(tol: object) -> float:
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol must be a finite number of at least 0, but is {tol!r}")
    return float(tol)


def as_generator(random_state: object) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, a whole number of at least 0 or a NumPy generator, "
            f"but is {random_state!r}"
        ) from None


def as_request(backend: Backend, n_threads: object, memory_limit: object = None) -> Request:
    if isinstance(memory_limit, float) and memory_limit.is_integer():
        memory_limit = int(memory_limit)  # 4e9 is how many write it
    return Request(
        tuple(backend) if isinstance(backend, list) else backend,
        None if n_threads is None else as_count(n_threads, "n_threads"),
        None if memory_limit is None else as_count(memory_limit, "memory_limit, in bytes,"),
    )


def as_metric(metric: object) -> Metric:
    if not (isinstance(metric, str) and metric in METRICS):
        raise ValueError(f"metric must be one of {list(METRICS)}, but is {metric!r}")
    return METRICS[metric]
