"""Parquet files, a row group at a time."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from ..input_file import Hints, InputFile
from ..tables.table import FileTable

# Pages are read through a buffer of this size for each column.
BUFFER_BYTES = 1 << 16
BATCH_BYTES = 1 << 22
# Text that is stored as a dictionary takes more room decoded than the metadata says.
MOST_BATCH_ROWS = 1 << 16


def open_file(file: InputFile, hints: Hints) -> "ParquetTable":
    return ParquetTable(file, hints)


class ParquetTable(FileTable):
    def __init__(self, file: InputFile, hints: Hints) -> None:
        with _opened(file) as source:
            schema = source.schema_arrow
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
        super().__init__(file, hints, schema.names, schema.types)
        self._stored_names = dict(zip(self.names, schema.names, strict=True))
        self.length = self.most_rows = int(self._group_starts[-1])
        # pandas writes a table's index as columns too.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index = {name: "pandas index" for name in self.names if self.heading(name) in index}

    def restart_row(self, row: int) -> int:
        return int(self._group_starts[self._group_starts.searchsorted(row, "right") - 1])

    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        stored = [self._stored_names[name] for name in names]
        # Arrow cannot pick one of two columns with the same name.
        repeats = len(set(self._stored_names.values())) < len(self.names)
        with _opened(self.file) as source:
            for group in range(int(self._group_starts.searchsorted(start)), source.num_row_groups):
                rows = _batch_rows(source.metadata.row_group(group), stored)
                wanted = None if repeats else stored
                for batch in source.iter_batches(rows, [group], wanted, use_threads=False):
                    cells = pa.Table.from_batches([batch])
                    if repeats:
                        yield cells.rename_columns(self.names).select(names)
                    else:
                        yield cells.select(stored).rename_columns(names)


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(
            file.path, page_checksum_verification=True, buffer_size=BUFFER_BYTES, pre_buffer=False
        ) as source:
            yield source
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


def _batch_rows(group: Any, names: Sequence[str]) -> int:
    """How many rows of these columns make a batch."""
    # The path of a list's values is like `name.list.element`.
    stems = {name.partition(".")[0] for name in names}
    size = sum(
        max(column.total_uncompressed_size, 4 * column.num_values)
        for column in map(group.column, range(group.num_columns))
        if column.path_in_schema.partition(".")[0] in stems
    )
    return min(MOST_BATCH_ROWS, 1 + BATCH_BYTES * group.num_rows // max(1, size))
