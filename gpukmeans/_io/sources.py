"""X for `fit` and `predict`: besides arrays and tables, it may be files, shards or on Dask."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.shards import (
    ArrayShard,
    FileShard,
    LazyRows,
    Shard,
    Shards,
    check_widths,
    shared_mapping,
)
from . import dask_arrays
from .arrays import Data, as_array, as_data
from .conversion import as_rows
from .dataframes import Names, as_frame
from .libraries import Home


def as_source(X: Any, width: int | None = None, columns: Names = None) -> Data:
    """Like `as_data`, but what is not one array in memory is left where it lies."""
    rows: LazyRows
    several = isinstance(X, list | tuple) and X and (_is_file(X[0]) or _is_matrix(X[0]))
    if not (several or _is_file(X) or dask_arrays.is_dask(X) or shared_mapping(X) is not None):
        return as_data(X, width=width, columns=columns)
    given = {f"X[{at}]": value for at, value in enumerate(X)} if several else {"X": X}
    if columns is None:
        _check_in_order(given, fitting=width is None)
    if dask_arrays.is_dask_array(X) or _can_stay_on_dask(list(given.values())):
        from .dask_rows import as_dask_rows

        rows, columns = as_dask_rows(given, width, columns)
    elif dask_arrays.is_dask(X):
        return as_data(X, width=width, columns=columns)
    else:
        rows, columns = _as_shards(given, columns)
    if rows.shape[0] == 0:
        return as_data(np.empty((0, width or rows.shape[1])), width=width)
    name = "X" if width in (None, rows.shape[1]) else rows.locate(0)[0]
    return Data(as_rows(rows, name, width), Home(np.empty(0)), columns)


def _is_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike | FileShard)


def _is_matrix(value: object) -> bool:
    return len(getattr(value, "shape", ())) == 2


def _check_in_order(given: dict[str, Any], fitting: bool) -> None:
    """In a fit, a first table with names sets the order, and the others are matched to it."""
    for at, (name, value) in enumerate(given.items()):
        if (frame := as_frame(value)) is not None:
            if fitting and at == 0 and frame.names(None):
                return
            frame.check_in_order(name)


def _can_stay_on_dask(values: Sequence[object]) -> bool:
    """Workers cannot be assumed to see this machine's files."""
    on_dask = any(map(dask_arrays.is_dask, values)) and not any(map(_is_file, values))
    return on_dask and dask_arrays.current_client() is not None


def _as_shards(given: dict[str, Any], columns: Names) -> tuple[Shards, Names]:
    """The first names among the shards, if the caller has none, choose and order all columns."""
    from .files import ParquetShard, choose_columns, open_file

    files = {
        name: value if isinstance(value, FileShard) else open_file(value)
        for name, value in given.items()
        if _is_file(value)
    }
    shards: list[Shard] = []
    names: Names = None
    chosen = None
    for name, value in given.items():
        if (file := files.get(name)) is None:
            name = os.fspath(getattr(value, "filename", None) or name)
            array, _, own = as_array(value, name, columns or names, sets_order=True)
            shards.append(ArrayShard(to_host(as_rows(array, name, any_length=True)), name))
        else:
            if isinstance(file, ParquetShard):
                if not (columns or names) and chosen is None:
                    tables = [each for each in files.values() if isinstance(each, ParquetShard)]
                    chosen = choose_columns(tables)
                file.select(columns or names or chosen or ())
            shards.append(file)
            own = file.columns
        names = names or own
    check_widths([(shard.name, shard.shape) for shard in shards])
    return Shards([shard for shard in shards if shard.shape[0]] or shards[:1]), names
