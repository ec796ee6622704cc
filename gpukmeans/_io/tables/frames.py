"""A data frame in memory as a table, so that it is read as a Parquet file is."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..dataframes import Frame
from ..input_file import Hints
from .table import Table

BATCH_BYTES = 1 << 22


class FrameTable(Table):
    in_memory = True

    def __init__(self, frame: Frame, name: str) -> None:
        columns = [_as_arrow(frame.column(at)) for at in range(len(frame.labels))]
        size = sum(column.nbytes for column in columns)
        headings = list(map(str, frame.labels))
        super().__init__(name, size, Hints(), headings, [column.type for column in columns])
        self._cells = pa.table(columns, self.names)
        self.length = self.most_rows = len(self._cells)

    def restart_row(self, row: int) -> int:
        return row

    def _batches(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        cells = self._cells.select(names)
        step = 1 + BATCH_BYTES * len(cells) // max(1, cells.nbytes)
        for first in range(start, len(cells), step):
            yield cells.slice(first, step)


def _as_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_arrow"):
        return column.to_arrow()  # polars
    if hasattr(column, "cat") and hasattr(column.cat.categories, "closed"):
        column = column.cat.rename_categories(str)  # the intervals of `pandas.cut`
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return _from_objects(np.asarray(column, object))


def _from_objects(cells: np.ndarray) -> pa.Array:
    """Other libraries' vectors, such as tensors and Spark's; or else cells of mixed types."""
    present = [
        cell is not None and not (isinstance(cell, float) and cell != cell) for cell in cells
    ]
    values = cells[present]
    if all(np.ndim(cell) == 1 for cell in values):
        column = pa.array([np.asarray(cell, np.float64) for cell in values])
    else:
        column = pa.array(list(map(str, values)))
    return column.take(pa.array(np.cumsum(present) - 1, mask=~np.array(present)))
