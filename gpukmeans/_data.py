"""The caller's X: its rows as the engines take them, and the way back to its library."""

from typing import NamedTuple

import numpy as np

from . import _checks, _sparse
from ._dataframes import as_frame, as_matrix
from ._libraries import Home, unwrap
from .backends.engine import Array, Problems
from .backends.shards import LazyRows


class Data(NamedTuple):
    rows: Array  # in NumPy or CuPy, or a SciPy CSR array; from `as_source`, perhaps `LazyRows`
    home: Home
    columns: tuple[str, ...] | None  # a table's names

    def problems(
        self,
        weights: np.ndarray | None,
        k: int,
        dtype: np.dtype,
        metric: str,
        edges: np.ndarray | None = None,
    ) -> Problems:
        edges = np.array([0, self.rows.shape[0]]) if edges is None else edges
        locate = self.rows.locate if isinstance(self.rows, LazyRows) else None
        return Problems(self.rows, weights, edges, k, dtype, metric, locate, self.home.library)


def as_array(value: object, name: str, columns: tuple[str, ...] | None = None) -> Data:
    """An array or table of any shape. A table with names gives the `columns` asked for."""
    if not isinstance(value, np.ndarray) and (frame := as_frame(value)) is not None:
        matrix = as_matrix(frame, name, columns)
        return Data(matrix, Home(matrix), frame.names and (columns or frame.names))
    view, home = unwrap(value, name)
    array = _checks.as_real(view, name)
    return Data(array, home or Home(array), None)


def as_data(
    X: object, name: str = "X", width: int | None = None, columns: tuple[str, ...] | None = None
) -> Data:
    """(n, d) rows to fit; or, given the centres' `width`, any number of rows to compare."""
    if _sparse.is_sparse(X):
        return Data(_checks.as_rows(_sparse.as_csr(X, name), name, width), Home(np.empty(0)), None)
    array, home, names = as_array(X, name, columns)
    return Data(_checks.as_rows(array, name, width), home, names)
