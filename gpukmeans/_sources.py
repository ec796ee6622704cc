"""X for `fit` and `predict`: besides arrays and tables, it may be files, shards or a Dask array."""

import os
import sys

import numpy as np

from . import _checks
from ._data import Data, as_array, as_data
from ._files import open_file
from ._libraries import Home
from .backends.placement import to_host
from .backends.shards import ArrayShard, LazyRows, Shard, Shards, shared_mapping


def as_source(X: object, width: int | None = None, columns: tuple[str, ...] | None = None) -> Data:
    """Like `as_data`, but what is not one array in memory is left where it lies."""
    rows: LazyRows
    if (dask := sys.modules.get("dask.array")) and isinstance(X, dask.Array):
        from .backends.split.cluster import DaskRows

        _checks.as_real(np.empty(0, X.dtype), "X")
        known = X.copy().compute_chunk_sizes() if np.isnan(X.size) else X
        rows, columns = DaskRows(_checks.as_rows(known, "X", width)), None
    elif _is_path(X) or shared_mapping(X) is not None:
        rows, columns = _as_shards([X], columns, single=True)
    elif isinstance(X, list | tuple) and X and (_is_path(X[0]) or _is_matrix(X[0])):
        rows, columns = _as_shards(X, columns, single=False)
    else:
        return as_data(X, width=width, columns=columns)
    if rows.shape[0] == 0:
        return as_data(np.empty((0, width or rows.shape[1])), width=width)
    name = "X" if width in (None, rows.shape[1]) else rows.locate(0)[0]
    return Data(_checks.as_rows(rows, name, width), Home(np.empty(0)), columns)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_matrix(value: object) -> bool:
    return len(getattr(value, "shape", ())) == 2


def _as_shards(
    given: list | tuple, columns: tuple[str, ...] | None, single: bool
) -> tuple[Shards, tuple[str, ...] | None]:
    """The first shard's names, if the caller has none, choose and order the others' columns."""
    shards: list[Shard] = []
    names = None
    for at, value in enumerate(given):
        if _is_path(value):
            shards.append(file := open_file(value, columns or names))
            own = file.columns
        else:
            name = os.fspath(getattr(value, "filename", None) or ("X" if single else f"X[{at}]"))
            array, _, own = as_array(value, name, columns or names)
            shards.append(ArrayShard(to_host(_checks.as_rows(array, name, any_length=True)), name))
        names = own if at == 0 else names
    first, *others = [shard for shard in shards if shard.shape[0]] or shards[:1]
    for shard in others:
        if shard.shape[1] != first.shape[1]:
            raise ValueError(
                f"{shard.name} has {shard.shape[1]} columns from row 0 on, "
                f"but {first.name} has {first.shape[1]}"
            )
    return Shards([first, *others]), names
