"""pandas, polars, Arrow and other tables: their column names, and their columns by name."""

import functools
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .conversion import as_real

Names = tuple[str, ...] | None

# How pandas, polars and Arrow spell the types of columns that have several values in a cell.
NESTED_TYPE = re.compile("(large_|fixed_size_)?list|array|struct|.*tensor", re.IGNORECASE)
# So many cells at the top of a column of objects show what it holds.
OBJECTS_SAMPLED = 100


class Frame(NamedTuple):
    labels: list[Any]
    column: Callable[[int], Any]
    types: Sequence[Any] = ()
    block: Callable[[], np.ndarray] | None = None  # all the columns at once, if they share a type

    def names(self, wanted: Names) -> Names:
        """Its labels as text. pandas' default 0, 1, 2 are positions, unless they are `wanted`."""
        names = tuple(map(str, self.labels))
        if self.labels != list(range(len(names))):
            return names
        return names if wanted is not None and set(wanted) <= set(names) else None

    def places(self, name: str, wanted: Names) -> list[int]:
        """Of the `wanted` columns, in that order; of all of them if either side has no names."""
        if not self.labels:
            raise ValueError(f"{name} has no columns")
        if wanted is None or (names := self.names(wanted)) is None or names == wanted:
            return list(range(len(self.labels)))
        return _places_of(wanted, names, name)

    def check_in_order(self, name: str) -> None:
        """Before a match by position. A fit on columns 0, 1, 2 keeps no names, so 2, 0, 1 could
        be those reordered, or be in the order of the array that was fitted."""
        positions = list(range(len(self.labels)))
        if self.labels != positions and set(self.labels) == set(positions):
            raise ValueError(
                f"the columns of {name} are numbered {self.labels!s:.60}, and the fit's had no "
                f"names to match; sort them, or pass {name}.to_numpy() to keep this order"
            )


def as_frame(value: Any) -> Frame | None:
    """None for anything but a table. Whoever holds one has imported its library."""
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        dtypes = set(types := list(value.dtypes))
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        block = value.to_numpy if plain and len(dtypes) == 1 else None
        return Frame(list(value.columns), lambda at: value.iloc[:, at], types, block)
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return Frame(value.columns, value.to_series, value.dtypes)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.Table | arrow.RecordBatch):
        return Frame(value.column_names, value.column, value.schema.types)
    if hasattr(value, "columns") and hasattr(value, "__array__") and getattr(value, "ndim", 0) == 2:
        # Another library's, such as Modin's or Dask's.
        whole = functools.cache(lambda: np.asarray(value))
        return Frame(list(value.columns), lambda at: whole()[:, at])
    return None


def frame_with_lists(value: Any, wanted: Names) -> Frame | None:
    """A table or a lone column that has lists, arrays or the like in a `wanted` column."""
    if isinstance(value, np.ndarray):
        return None
    frame = as_frame(value)
    if frame is None and type(value).__module__.partition(".")[0] in (
        "pandas",
        "polars",
        "pyarrow",
    ):
        kind = getattr(value, "dtype", getattr(value, "type", None))
        frame = Frame([getattr(value, "name", None) or "X"], lambda at: value, [kind])
    if frame is None or frame.block is not None:
        return None
    spelt = {kind: str(kind) for kind in set(frame.types)}
    nested = [
        at
        for at, kind in enumerate(frame.types)
        if NESTED_TYPE.match(spelt[kind])
        or (spelt[kind] == "object" and _has_lists(frame.column(at)))
    ]
    plain = {str(label) for at, label in enumerate(frame.labels) if at not in nested}
    return frame if nested and not (wanted and plain.issuperset(wanted)) else None


def _has_lists(objects: Any) -> bool:
    cells = islice(objects, OBJECTS_SAMPLED)
    return any(isinstance(cell, Sized) and not isinstance(cell, str | bytes) for cell in cells)


def as_matrix(frame: Frame, name: str, wanted: Names) -> np.ndarray:
    """The `wanted` columns in that order; all of them if either side has no names.

    The result is in C order: gathering rows from columns in each round costs more than one copy.
    """
    places = frame.places(name, wanted)
    if frame.block is not None and places == list(range(len(frame.labels))):
        return np.ascontiguousarray(frame.block())
    columns = []
    for at in places:
        title = f"column {frame.labels[at]!r} of {name}"
        columns.append(column := as_real(frame.column(at), title))
        if column.ndim != 1:
            raise ValueError(f"{title} must hold one number in each row")
    return side_by_side(columns)


def side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """A block of rows at a time, so that turning them happens in the cache."""
    dtype = np.result_type(*{column.dtype for column in columns})
    matrix = np.empty((len(columns[0]), len(columns)), dtype)
    step = max(1000, 60_000 // len(columns))
    for start in range(0, len(matrix), step):
        block = slice(start, start + step)
        matrix[block] = np.array([column[block] for column in columns], dtype).T
    return matrix


def _places_of(wanted: tuple[str, ...], labels: tuple[str, ...], name: str) -> list[int]:
    counts, asked = Counter(labels), Counter(wanted)
    if missing := [label for label in wanted if not counts[label]]:
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise ValueError(f"{name} lacks the fit's columns {missing[:5]}{more}")
    for label in wanted:
        if counts[label] > 1 or asked[label] > 1:
            raise ValueError(f"the column name {label!r} is repeated, so it cannot be matched")
    places = {label: at for at, label in enumerate(labels)}
    return [places[label] for label in wanted]
