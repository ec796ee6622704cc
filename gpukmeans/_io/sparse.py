"""SciPy's sparse arrays and matrices. Nothing here imports SciPy: whoever holds one has."""

import sys
from typing import Any

import numpy as np

from gpukmeans._core.metric import Metric

# Rows whose largest value lies between these are fit for any metric.
ORDINARY_MAGNITUDES = 1e-140, 1e140


def is_sparse(value: object) -> bool:
    scipy = sys.modules.get("scipy.sparse")
    return scipy is not None and scipy.issparse(value)


def as_csr(value: Any, name: str) -> Any:
    """A CSR array in canonical form. It shares the caller's memory if `value` is in that form."""
    if value.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, columns), but has shape {value.shape}")
    if value.dtype.kind == "c":
        raise ValueError(f"{name} must hold real numbers, but holds complex numbers")
    try:
        rows = sys.modules["scipy.sparse"].csr_array(value)
        rows.check_format()  # The kernels trust every index.
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse array: {error}") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if rows.dtype.itemsize > 8:
        with np.errstate(over="ignore", under="ignore"):
            return rows.astype(np.float64)
    return rows


def suspect_rows(rows: Any, metric: Metric) -> np.ndarray:
    """The few rows in which a bad value may lie. Reading all of them as dense would take long."""
    least, most = ORDINARY_MAGNITUDES
    largest = abs(rows.astype(np.float64)).max(axis=1).toarray().ravel()
    return np.flatnonzero(~(largest <= most) | (largest < least) & metric.unit_length)


def widest_range(rows: Any) -> float:
    """The widest range of a column."""
    return float((rows.max(axis=0) - rows.min(axis=0)).max())
