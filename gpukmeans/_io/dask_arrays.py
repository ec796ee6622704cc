"""Dask's arrays and frames as one lazy array of rows. Whoever holds one has imported Dask."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import as_array
from .conversion import as_real
from .dataframes import as_frame, as_matrix


def is_dask_array(value: object) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(value, dask.Array)


def is_dask(value: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    is_frame = frames is not None and isinstance(value, frames.DataFrame | frames.Series)
    return is_frame or is_dask_array(value)


def current_client() -> Any:
    """None if there is none."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def as_dask_array(
    value: Any, name: str, columns: tuple[str, ...] | None
) -> tuple[Any, tuple[str, ...] | None]:
    """A Dask array whose chunks' lengths are known, and its columns' names. Nothing is fetched."""
    import dask.array

    from gpukmeans._backends.partitioned.cluster import check_dense, check_installed

    if (client := current_client()) is not None:
        check_installed(client)
    names = None
    if not is_dask(value):
        array, _, names = as_array(value, name, columns, sets_order=True)
        return dask.array.from_array(array), names
    if not is_dask_array(value):
        value, names = _from_frame(value, name, columns)
    check_dense(value._meta, name)
    as_real(np.empty(0, value.dtype), name)
    return value.copy().compute_chunk_sizes() if np.isnan(value.size) else value, names


def joined(arrays: Sequence[Any]) -> Any:
    import dask.array

    return dask.array.concatenate(arrays)


def _from_frame(
    table: Any, name: str, columns: tuple[str, ...] | None
) -> tuple[Any, tuple[str, ...] | None]:
    if table.ndim == 1:
        table, columns = table.to_frame(0), None
    frame = as_frame(table._meta)
    assert frame is not None
    if len(places := frame.places(name, columns)) < len(frame.labels):
        table = table.iloc[:, sorted(places)]  # so that Dask need not read the others
    names, dtypes = (own := frame.names(columns)) and (columns or own), set()
    for at in places:
        dtype = frame.column(at).dtype
        if not isinstance(dtype, np.dtype):
            # pandas' nullable types turn into floats where a value is missing.
            dtype = np.result_type(dtype.numpy_dtype, "f4") if dtype.kind in "biuf" else None
        dtypes.add(dtype if dtype is not None and dtype.kind in "biuf" else np.dtype(np.float64))
    meta = np.empty((0, len(places)), np.result_type(*dtypes))
    return table.map_partitions(_partition_rows, name, names, meta.dtype, meta=meta), names


def _partition_rows(
    partition: Any, name: str, columns: tuple[str, ...] | None, dtype: np.dtype
) -> np.ndarray:
    frame = as_frame(partition)
    assert frame is not None
    rows = as_matrix(frame, name, columns)
    # Rows that would lose by the cast keep their type, and are refused with their chunk.
    return (
        rows.astype(dtype, copy=False) if np.can_cast(rows.dtype, dtype) or not len(rows) else rows
    )


def off_the_workers(array: Any) -> Any:
    """A result's labels or distances, fetched if they are on Dask. None if its client is closed."""
    if not is_dask_array(array):
        return array
    from gpukmeans._backends.partitioned.cluster import fetched

    return fetched(array)
