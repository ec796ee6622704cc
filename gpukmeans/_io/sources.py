"""X for `fit` and `predict`: besides arrays and tables, it may be files, shards or on Dask."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.shards import ArrayShard, LazyRows, Shard, Shards, check_widths, shared_mapping
from . import dask_arrays
from .arrays import Data, as_array, as_data
from .conversion import as_rows
from .dataframes import Names, as_frame, frame_with_lists
from .formats import open_file
from .input_file import Hints
from .libraries import Home
from .paths import expand
from .stored_arrays import StoredShard, is_stored_array

WITHOUT_OPTIONS = "(in the gpukmeans command; from Python, load the data yourself and pass that)"


def as_source(X: Any, width: int | None = None, columns: Names = None) -> Data:
    """Like `as_data`, but what is not one array in memory is left where it lies."""
    if type(X) is np.ndarray and X.dtype.char in "fd" and shared_mapping(X) is None:
        return Data(
            as_rows(X, "X", width), Home(X), None
        )  # One row's call notices the checks below.
    if isinstance(X, Shards):
        return _as_data(X, width, columns)
    several = isinstance(X, list | tuple) and X and (is_path(X[0]) or _is_matrix(X[0]))
    if not (several or _is_elsewhere(X) or frame_with_lists(X, columns)):
        return as_data(X, width=width, columns=columns)
    given = {f"X[{at}]": value for at, value in enumerate(X)} if several else {"X": X}
    if columns is None:
        _check_in_order(given, fitting=width is None)
    if dask_arrays.is_dask_array(X) or _can_stay_on_dask(list(given.values())):
        from .dask_rows import as_dask_rows

        rows, names = as_dask_rows(given, width, columns)
        return _as_data(rows, width, names)
    if dask_arrays.is_dask(X):
        return as_data(X, width=width, columns=columns)
    try:
        shards, names = _as_shards(given, columns)
    except ValueError as error:
        if not re.search(" --[a-z]", str(error)):
            raise
        raise ValueError(f"{error} {WITHOUT_OPTIONS}") from None
    check_widths([(shard.name, shard.shape) for shard in shards])
    filled = [shard for shard in shards if shard.shape[0]]
    return _as_data(Shards(filled or shards or [ArrayShard(np.empty((0, 1)))]), width, names)


def _as_data(rows: LazyRows, width: int | None, columns: Names) -> Data:
    if rows.shape[0] == 0:
        return as_data(np.empty((0, width or rows.shape[1])), width=width)
    name = "X" if width in (None, rows.shape[1]) else rows.locate(0)[0]
    return Data(as_rows(rows, name, width), Home(np.empty(0)), columns)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_matrix(value: object) -> bool:
    return len(getattr(value, "shape", ())) == 2


def _is_elsewhere(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return shared_mapping(value) is not None
    return is_path(value) or dask_arrays.is_dask(value) or is_stored_array(value)


def _check_in_order(given: dict[str, Any], fitting: bool) -> None:
    """In a fit, a first table with names sets the order, and the others are matched to it."""
    for at, (name, value) in enumerate(given.items()):
        if (frame := as_frame(value)) is not None:
            if fitting and at == 0 and frame.names(None):
                return
            frame.check_in_order(name)


def _can_stay_on_dask(values: Sequence[object]) -> bool:
    """Workers cannot be assumed to see this machine's files."""
    on_dask = any(map(dask_arrays.is_dask, values)) and not any(map(is_path, values))
    return on_dask and dask_arrays.current_client() is not None


def _as_shards(given: dict[str, Any], columns: Names) -> tuple[list[Shard], Names]:
    """The first names among the shards, if the caller has none, choose and order all columns."""
    parts: list[tuple[Any, str]] = []
    # The parts that are read as tables, by their place. Their columns are chosen together.
    tables: dict[int, tuple[Any, str]] = {}
    for name, value in given.items():
        if is_path(value):
            for path in expand([value]):
                parts.append((open_file(path, Hints()), name))
                if not isinstance(parts[-1][0], Shard):
                    tables[len(parts) - 1] = parts[-1]
            continue
        if frame := frame_with_lists(value, columns):
            tables[len(parts)] = frame, name
        parts.append((StoredShard(value, name) if is_stored_array(value) else value, name))

    shards: dict[int, Shard] = {}
    names: Names = None
    for at, (value, name) in enumerate(parts):
        own_names = None
        if at == next(iter(tables), None):
            from .reading import read_tables

            from_tables, own_names = read_tables(tables, columns or names)
            shards |= from_tables
        elif isinstance(value, Shard):
            shards[at] = value
        elif at not in tables:
            name = os.fspath(getattr(value, "filename", None) or name)
            array, _, own_names, _ = as_array(value, name, columns or names, sets_order=True)
            shards[at] = ArrayShard(to_host(as_rows(array, name, any_length=True)), name)
        names = names or own_names
    return [shards[at] for at in sorted(shards)], names
