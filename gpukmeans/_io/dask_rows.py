"""Dask's arrays and frames as one lazy array of rows."""

from typing import Any

import dask.array
import numpy as np

from gpukmeans._backends.partitioned.cluster import DaskRows, check_dense, check_installed
from gpukmeans._core.shards import check_widths
from .arrays import as_array
from .conversion import as_real, as_rows
from .dask_arrays import current_client, is_dask, is_dask_array
from .dataframes import Names, as_frame, as_matrix


def as_dask_rows(
    given: dict[str, Any], width: int | None, columns: Names
) -> tuple[DaskRows, Names]:
    """The values, which are keyed by their names in messages, end to end. Nothing is fetched."""
    if (client := current_client()) is not None:
        check_installed(client)
    arrays = {}
    names = None
    for name, value in given.items():
        array, own_names = _as_dask_array(value, name, columns or names)
        arrays[name] = as_rows(array, name, width, any_length=True)
        names = names or own_names
    check_widths([(name, array.shape) for name, array in arrays.items()])
    filled = [array for array in arrays.values() if array.shape[0]] or [*arrays.values()][:1]
    return DaskRows(dask.array.concatenate(filled)), names


def _as_dask_array(value: Any, name: str, columns: Names) -> tuple[Any, Names]:
    """A Dask array whose chunks' lengths are known, and its columns' names."""
    names = None
    if not is_dask(value):
        array, _, names, _ = as_array(value, name, columns, sets_order=True)
        return dask.array.from_array(array), names
    if not is_dask_array(value):
        value, names = _from_frame(value, name, columns)
    check_dense(value._meta, name)
    as_real(np.empty(0, value.dtype), name)
    return value.copy().compute_chunk_sizes() if np.isnan(value.size) else value, names


def _from_frame(table: Any, name: str, columns: Names) -> tuple[Any, Names]:
    if table.ndim == 1:
        table, columns = table.to_frame(0), None
    frame = as_frame(table._meta)
    assert frame is not None
    if len(places := frame.places(name, columns)) < len(frame.labels):
        table = table.iloc[:, sorted(places)]  # so that Dask need not read the others
    own_names = frame.names(columns)
    names = own_names and (columns or own_names)
    dtypes = set()
    for at in places:
        dtype = frame.column(at).dtype
        if not isinstance(dtype, np.dtype):
            # pandas' nullable types turn into floats where a value is missing.
            dtype = np.result_type(dtype.numpy_dtype, "f4") if dtype.kind in "biuf" else None
        dtypes.add(dtype if dtype is not None and dtype.kind in "biuf" else np.dtype(np.float64))
    meta = np.empty((0, len(places)), np.result_type(*dtypes))
    return table.map_partitions(_partition_rows, name, names, meta.dtype, meta=meta), names


def _partition_rows(partition: Any, name: str, columns: Names, dtype: np.dtype) -> np.ndarray:
    frame = as_frame(partition)
    assert frame is not None
    rows = as_matrix(frame, name, columns)
    # Rows that would lose by the cast keep their type, and are refused with their chunk.
    return (
        rows.astype(dtype, copy=False) if np.can_cast(rows.dtype, dtype) or not len(rows) else rows
    )
