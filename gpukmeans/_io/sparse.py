"""SciPy's sparse arrays and matrices. Nothing here imports SciPy: whoever holds one has."""

import sys
from typing import Any

import numpy as np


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
