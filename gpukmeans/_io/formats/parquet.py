"""Parquet files, a row group at a time."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from ..input_file import Hints, InputFile
from ..tables.table import CATEGORY, FileTable, unique_names

# Pages are read through a buffer of this size for each column.
BUFFER_BYTES = 1 << 16
BATCH_BYTES = 1 << 22
# Text that is stored as a dictionary takes more room decoded than the metadata says.
MOST_BATCH_ROWS = 1 << 16
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def open_file(file: InputFile, hints: Hints) -> "ParquetTable":
    return ParquetTable(file, hints)


class ParquetTable(FileTable):
    def __init__(self, file: InputFile, hints: Hints) -> None:
        with _opened(file) as source:
            schema = source.schema_arrow
            groups = map(source.metadata.row_group, range(source.num_row_groups))
            self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self._stored = dict(zip(unique_names(schema.names), schema.names, strict=True))
        partitions = _partitions(file.name)
        self._partitions = {key: partitions[key] for key in partitions if key not in self._stored}
        types = [*schema.types, *[CATEGORY] * len(self._partitions)]
        super().__init__(file, hints, [*schema.names, *self._partitions], types)
        self.length = self.most_rows = int(self._group_starts[-1])
        # pandas writes a table's index as columns too.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index = {name: "pandas index" for name in self.names if self.heading(name) in index}
        self.index |= dict.fromkeys(self._partitions, "partition")

    def restart_row(self, row: int) -> int:
        return int(self._group_starts[self._group_starts.searchsorted(row, "right") - 1])

    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        own = [name for name in names if name in self._stored]
        stored = [self._stored[name] for name in own]
        # Arrow cannot pick one of two columns with the same name.
        repeats = len(set(self._stored.values())) < len(self._stored)
        with _opened(self.file) as source:
            for group in range(int(self._group_starts.searchsorted(start)), source.num_row_groups):
                rows = _batch_rows(source.metadata.row_group(group), stored)
                wanted = None if repeats else stored
                for batch in source.iter_batches(rows, [group], wanted, use_threads=False):
                    if repeats:
                        batch = batch.rename_columns(list(self._stored))
                    columns = dict(
                        zip(own, batch.select(own if repeats else stored).columns, strict=True)
                    )
                    for key in self._partitions.keys() & names:
                        value = pa.scalar(self._partitions[key], pa.string())
                        columns[key] = pa.repeat(value, len(batch)).dictionary_encode()
                    yield pa.table({name: columns[name] for name in names})


def _partitions(path: str) -> dict[str, str | None]:
    """Hive and Spark keep the column that they split a table by only in the folders' names."""
    folders = reversed(PurePath(path).parent.parts)
    pairs = takewhile(bool, (re.fullmatch(r"(\w+)=(.*)", folder) for folder in folders))
    values = {pair[1]: unquote(pair[2]) for pair in reversed(list(pairs)) if pair}
    return {key: None if value == NO_PARTITION else value for key, value in values.items()}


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
