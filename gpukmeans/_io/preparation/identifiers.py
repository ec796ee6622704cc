"""What the user calls some rows of a table."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ..dataframes import Frame
from ..tables.columns import ID_NAME
from ..tables.matrices import ArrayTable
from ..tables.numbers import NumberReader
from ..tables.table import Table
from ..tables.vectors import holds_text
from .record import Preparation
from .tables import tables_with_rows


def identify(
    X: Any,
    sources: Sequence[Table | Frame],
    preparation: Preparation,
    rows: np.ndarray,
    id_column: str | None,
) -> tuple[str | None, list[Any]]:
    """A column's name and the rows' values in it; or None and the row numbers, if none serves.

    By default it is one that is named like an id, or else the index, or else one of names.
    """
    tables = tables_with_rows(sources)
    first = tables[0]
    if id_column is not None:
        if (own := first.find(id_column)) is None:
            raise first.no_such_column(id_column)
        return own, _cells_at(tables, own, rows)
    used = set(map(first.find, [*(preparation.columns or ()), *(preparation.categories or ())]))
    spare = [] if isinstance(first, ArrayTable) else [n for n in first.names if n not in used]
    reader = NumberReader(first)
    labelling = (name for name in spare if ID_NAME.fullmatch(name) or name in first.index)
    name = next((name for name in labelling if _tells_rows_apart(reader, name)), None)
    if name is None and (index := _own_index(X)) is not None:
        return str(index.name or "index"), index[rows].tolist()
    texts = (name for name in spare if _holds_words(reader, name))
    name = name or next((name for name in texts if _tells_rows_apart(reader, name)), None)
    return name, rows.tolist() if name is None else _cells_at(tables, name, rows)


def _own_index(X: Any) -> Any:
    """A pandas frame's index, unless it only counts the rows."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(X, pandas.DataFrame):
        return None if X.index.equals(pandas.RangeIndex(len(X))) else X.index
    return None


def _holds_words(reader: NumberReader, name: str) -> bool:
    is_text = holds_text(reader.table.kind(name))
    return is_text and not (reader.looks_numeric(name) or reader.looks_like_vectors(name))


def _tells_rows_apart(reader: NumberReader, name: str) -> bool:
    """Judged on the head. A few names may repeat, but not as those of stores or products do."""
    if name not in reader.samples.head.cells.column_names or reader.looks_like_vectors(name):
        return False
    sample = reader.samples.of(name)
    return len(sample) > 0 and pc.count_distinct(sample).as_py() >= 0.9 * len(sample)


def _cells_at(tables: Sequence[Table], name: str, rows: np.ndarray) -> list[Any]:
    """A table without the column gives None."""
    found: dict[int, Any] = {}
    rising, start = np.sort(rows), 0
    for table in tables:
        own, length = table.find(name), 0
        for _, first, cells in table.batches_with(
            [own or table.names[0]], (rising - start).tolist()
        ):
            length = first + len(cells)
            wanted = rising[slice(*rising.searchsorted([start + first, start + length]))]
            if own and len(wanted):
                values = cells[own].take(wanted - start - first).to_pylist()
                found.update(zip(wanted.tolist(), values, strict=True))
        start += length
    return list(map(found.get, rows.tolist()))
