"""The caller's X: its rows as the backends take them, and the way back to its library."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukmeans._core.metric import Metric
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, Problems, center_dtype
from gpukmeans._core.shards import LazyRows
from . import sparse
from .conversion import as_real, as_rows
from .dataframes import as_frame, as_matrix
from .libraries import Home, unwrap


class Data(NamedTuple):
    rows: Array  # in NumPy or CuPy, or a SciPy CSR array; from `as_source`, perhaps `LazyRows`
    home: Home
    columns: tuple[str, ...] | None  # a table's names
    locate: Callable[[int], tuple[str, int]] | None = None  # if the rows are some of X's, or copies

    def locator(self) -> Callable[[int], tuple[str, int]]:
        """For messages: what holds a row, and the row's number there."""
        own = self.rows.locate if isinstance(self.rows, LazyRows) else lambda row: ("X", row)
        return self.locate or own

    def problems(
        self, weights: np.ndarray | None, k: int, metric: Metric, edges: np.ndarray | None = None
    ) -> Problems:
        dtype = center_dtype(self.rows)
        edges = np.array([0, self.rows.shape[0]]) if edges is None else edges
        locate = self.locate or (self.rows.locate if isinstance(self.rows, LazyRows) else None)
        return Problems(self.rows, weights, edges, k, dtype, metric, locate, self.home.library)


def as_array(
    value: object, name: str, columns: tuple[str, ...] | None = None, sets_order: bool = False
) -> Data:
    """An array or table of any shape. A table with names gives the `columns` asked for.

    If there are none, its columns are matched by position, unless it `sets_order` for the fit.
    """
    if hasattr(value, "__dask_graph__"):
        value = to_host(value)  # Unlike `np.asarray`, this keeps a mask and the columns' types.
    if not isinstance(value, np.ndarray) and (frame := as_frame(value)) is not None:
        if columns is None and not sets_order:
            frame.check_in_order(name)
        matrix = as_matrix(frame, name, columns)
        return Data(matrix, Home(matrix), (names := frame.names(columns)) and (columns or names))
    view, home = unwrap(value, name)
    array = as_real(view, name)
    return Data(array, home or Home(array), None)


def as_data(
    X: object, name: str = "X", width: int | None = None, columns: tuple[str, ...] | None = None
) -> Data:
    """(n, d) rows to fit; or, given the centres' `width`, any number of rows to compare."""
    if sparse.is_sparse(X):
        return Data(as_rows(sparse.as_csr(X, name), name, width), Home(np.empty(0)), None)
    data = as_array(X, name, columns, sets_order=width is None)
    return Data(as_rows(data.rows, name, width), data.home, data.columns)
