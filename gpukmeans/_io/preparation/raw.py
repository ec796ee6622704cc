"""Choose the columns of any X, and read them into `RawRows`."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans._core.problem import center_dtype
from gpukmeans._core.shards import Shard
from ..arrays import Data
from ..conversion import as_rows
from ..dask_arrays import is_dask
from ..dataframes import Frame, Names, as_frame, frame_with_lists
from ..formats import open_file
from ..input_file import Hints
from ..paths import expand
from ..sources import as_source, is_path
from ..sparse import is_sparse
from .blocks import converted
from .record import Missing, Preparation, RawRows, position_names

if TYPE_CHECKING:
    from ..tables.table import Table

Columns = str | Iterable[str | int] | None

POSITION_NAME = re.compile("column ([1-9][0-9]*)")


def raw_rows(X: Any, columns: Columns, missing: Missing) -> RawRows:
    """For a fit."""
    wanted = None if columns is None else _as_wanted(columns)
    if wanted is None and missing == "error":
        return RawRows(as_source(X), {})
    if sources := table_sources(X, need_names=wanted is None):
        from .tables import read_for_fit

        return read_for_fit(sources, wanted, missing)
    X = X if missing == "error" else _with_nan_for_gaps(X)
    if wanted is None:
        return RawRows(as_source(X), {})
    if all(isinstance(column, str) for column in wanted):
        if (data := as_source(X, columns=tuple(map(str, wanted)))).columns is None:
            raise ValueError("X has no column names, so columns must be positions, from 0")
        return RawRows(data, {})
    return RawRows(_at_positions(as_source(X), wanted), {})


def raw_rows_like(X: Any, preparation: Preparation, d: int, name: str = "X") -> RawRows:
    """For a model whose centres have d columns."""
    names, categories = preparation.columns, preparation.categories
    if categories or preparation.missing != "error":
        sources = table_sources(X)
        if sources and (categories or not _is_matched_by_position(X, names)):
            from .tables import read_for_model

            return read_for_model(sources, preparation, d, name)
        if categories:
            raise ValueError(
                f"the fit had the text columns {[*categories]!s:.200}, so X must be a data frame "
                "or a file with named columns"
            )
        X = _with_nan_for_gaps(X)
    if names and POSITION_NAME.fullmatch(names[0]):
        return RawRows(_at_named_positions(X, names), {})
    return RawRows(as_source(X, width=d, columns=names), {})


def _is_matched_by_position(X: Any, names: Names) -> bool:
    """A data frame of plain numbers is, if it or the model has no names."""
    frame = as_frame(X[0] if isinstance(X, list | tuple) else X)
    return not (frame is None or (names and frame.names(names)) or frame_with_lists(X, None))


def _with_nan_for_gaps(X: Any) -> Any:
    """In place of masked values, and of None among numbers."""
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(center_dtype(X)), np.nan)
    is_nested_list = isinstance(X, list) and all(isinstance(row, list | tuple) for row in X)
    if is_nested_list or (isinstance(X, np.ndarray) and X.dtype == object):
        fill = np.frompyfunc(lambda cell: np.nan if cell is None else cell, 1, 1)
        return fill(np.asarray(X, object))
    return X


def table_sources(X: Any, need_names: bool = False) -> "list[Table | Frame]":
    """The files or data frames that X consists of. None of them, if any part is something else."""
    parts = X if isinstance(X, list | tuple) else [X]
    if all(map(is_path, parts)):
        files = [open_file(path, Hints()) for path in expand(parts)] if parts else []
        tables: list[Table | Frame] = [file for file in files if not isinstance(file, Shard)]
        return tables if len(tables) == len(files) else []
    frames: list[Table | Frame] = []
    for part in parts:
        frame = None if is_dask(part) else as_frame(part) or frame_with_lists(part, None)
        if frame is None or (need_names and frame.names(None) is None):
            return []
        frames.append(frame)
    return frames


def _as_wanted(columns: Any) -> list[str | int]:
    listed = list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
    for column in listed:
        if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
            raise ValueError(f"columns must list names or positions, but holds {column!r:.60}")
    if not listed:
        raise ValueError("columns is empty")
    if (commonest := Counter(listed).most_common(1)[0])[1] > 1:
        raise ValueError(f"columns holds {commonest[0]!r} more than once")
    return [column if isinstance(column, str) else int(column) for column in listed]


def _at_positions(data: Data, wanted: Sequence[str | int]) -> Data:
    """Only in rising order: a later array as wide as the centres is taken as it stands."""
    d = data.rows.shape[1]
    positions = [at for at in wanted if isinstance(at, int) and 0 <= at < d]
    if sorted(positions) != list(wanted):
        raise ValueError(
            f"columns must be rising positions from 0 to {d - 1}, but is {list(wanted)!s:.200}"
        )
    rows = data.rows
    if is_sparse(rows):
        rows = rows[:, positions]
    elif len(positions) < d:
        rows = converted(rows, itemgetter((slice(None), positions)), rows.dtype, len(positions))
    names = tuple(data.columns[at] for at in positions) if data.columns else None
    return data._replace(rows=rows, columns=names or position_names(positions))


def _at_named_positions(X: Any, names: tuple[str, ...]) -> Data:
    """A model of some of an array's columns takes the whole array again, or just those columns."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if not table_sources(X, need_names=True) and shape != (0,):
        # Only a query may be empty, and `width` marks one.
        data = as_source(X, width=shape[1] if len(shape) == 2 and shape[0] == 0 else None)
        found = [POSITION_NAME.fullmatch(name) for name in names]
        positions = [int(match[1]) - 1 for match in found if match]
        if len(names) == len(positions) and max(positions) < data.rows.shape[1] > len(names):
            data = _at_positions(data, positions)
        return data._replace(rows=as_rows(data.rows, "X", len(names)))
    return as_source(X, width=len(names), columns=names)
