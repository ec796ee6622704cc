"""Parquet files as tables: read whole, or only as far as the choice of columns needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from .table import Table, sample_size, unique_names

# Pages are read through a buffer of this size for each column.
BUFFER_BYTES = 1 << 16


def open_parquet(path: str | Path, streaming: bool) -> parquet.ParquetFile:
    options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False} if streaming else {}
    return parquet.ParquetFile(path, page_checksum_verification=True, **options)


def read_parquet(path: Path) -> Table:
    with open_parquet(path, streaming=False) as file:
        try:
            cells = file.read()
        except OSError as error:
            raise ValueError(f"it is truncated or damaged: {error}") from None
    headings = cells.column_names
    names = unique_names(headings)
    return Table(path, cells.rename_columns(names), headings, index=_index(cells.schema, names))


def _index(schema: pa.Schema, names: Sequence[str]) -> list[str]:
    """pandas writes a table's index as columns too."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name, heading in zip(names, schema.names, strict=True) if heading in index]


class UnreadTable(Table):
    """A file that may be larger than memory. Its `cells` have the columns' types, and no rows."""

    def __init__(self, path: Path, file: Any) -> None:
        schema = file.schema_arrow
        names = unique_names(schema.names)
        cells = pa.table([pa.chunked_array([], field.type) for field in schema], names)
        super().__init__(path, cells, schema.names, index=_index(schema, names))
        self._file, self.heading_of = file, dict(zip(names, schema.names, strict=True))

    def __len__(self) -> int:
        return self._file.metadata.num_rows

    def column(self, name: str) -> pa.ChunkedArray:
        return self._file.read([self.heading_of[name]]).column(0)

    def first_values(self, name: str) -> pa.ChunkedArray:
        size, found = sample_size(self.kind(name)), []
        for batch in self._file.iter_batches(size, columns=[self.heading_of[name]]):
            found.append(batch.column(0).drop_null())
            if sum(map(len, found)) >= size:
                break
        return pa.chunked_array(found, self.kind(name))[:size]
