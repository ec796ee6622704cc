"""The chosen columns of several tables, parsed, a batch at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans._core.problem import LARGEST_VALUE
from gpukmeans._core.shards import Shard
from ..dataframes import side_by_side
from ..threads import map_in_order
from .columns import representatives
from .matrices import ArrayTable
from .numbers import NumberReader, dtype_of
from .table import CellBatch, Table
from .vectors import as_lists, holds_text, holds_vectors, lengths_of

# Each column's name in one table, and the length of its vectors if it has those.
Sources = list[tuple[str, int | None]]


class ParsedBatch(NamedTuple):
    """Some rows of one table.

    Attributes:
        numbers: (rows, features), with NaN for each missing value and no infinity. Its type is at
            most the reader's `dtype`, except that integers with gaps are floats. It may be a
            view of the caller's data, so it must not be changed.
        text: For each text column, Arrow strings with null for each missing value.
    """

    table: Table
    first_row: int
    numbers: np.ndarray
    text: list[pa.Array]


class Reader:
    """Columns are matched by name in each table. Matrices have only positions.

    Attributes:
        columns: Those that are read as numbers.
        features: One name for each number in a row. Vectors give `name[0]`, `name[1]` and so on.
        lengths: For each column of vectors, their length.
        dtype: One that holds the numbers of all the tables.
        decimal: The mark that the first table's numbers are written with, once they are read.
    """

    def __init__(
        self, tables: Sequence[Table], columns: Sequence[str], text: Sequence[str] = ()
    ) -> None:
        """Every table's head is checked for the columns, before any row is read."""
        self.tables, self.columns, self.text = list(tables), list(columns), list(text)
        self.decimal = "."
        self.lengths = _vector_lengths(tables, columns)
        self.features = []
        for name in columns:
            length = self.lengths.get(name)
            self.features += [name] if length is None else [f"{name}[{i}]" for i in range(length)]
        dtypes = {dtype for table in tables for dtype in self._dtypes(table)}
        self.dtype = np.result_type(*dtypes) if dtypes else np.dtype(np.float64)

    def batches(self) -> Iterator[ParsedBatch]:
        """One pass over all the tables."""
        for table in self.tables:
            yield from self.batches_of(table)

    def batches_of(self, table: Table, start: int = 0) -> Iterator[ParsedBatch]:
        if isinstance(table, ArrayTable):
            for first, block in table.blocks(start):
                numbers = block if self._positions is None else block[:, self._positions]
                yield self._checked(ParsedBatch(table, first, numbers, []))
            return
        reader, sources = NumberReader(table), self._sources(table)
        text = [_find(table, name) for name in self.text]
        batches = table.batches([*dict.fromkeys([*dict(sources), *text])], start)
        parse = functools.partial(self._parse, reader, sources, text)
        # Only text takes long enough to parse that threads are worth their batches' memory.
        yield from (map_in_order if table.delimiter else map)(parse, batches)
        if table is self.tables[0]:
            self.decimal = reader.usual_mark()

    @property
    def has_names(self) -> bool:
        """False if the columns are all those of a table with no headings."""
        return self.tables[0].headings is not None or self.features != self.tables[0].names

    def whole_shard(self, table: Table) -> Shard | None:
        """If the table is a matrix of which every column is used, that matrix."""
        return table.shard if isinstance(table, ArrayTable) and self._positions is None else None

    @functools.cached_property
    def _positions(self) -> list[int] | None:
        """Of the columns in a matrix. None if they are all of them."""
        first = self.tables[0]
        if self.columns == first.names:
            return None
        places = {name: at for at, name in enumerate(first.names)}
        return [places[_find(first, name)] for name in self.columns]

    def _sources(self, table: Table) -> Sources:
        """A table with none of the columns may have their values in order, in one of vectors."""
        if self.columns and not self.lengths and not any(map(table.find, self.columns)):
            lists = [name for name in table.names if holds_vectors(table.kind(name))]
            if [*_vector_lengths([table], lists).values()] == [len(self.columns)]:
                return [(lists[0], len(self.columns))]
        return [(_find(table, name), self.lengths.get(name)) for name in self.columns]

    def _dtypes(self, table: Table) -> Iterator[np.dtype]:
        if isinstance(table, ArrayTable):
            yield table.shard.dtype
            return
        for name, length in self._sources(table):
            kind = table.kind(name)
            fits = holds_text(kind) or kind == pa.null() or holds_vectors(kind) == bool(length)
            if not fits or (dtype := dtype_of(kind)) is None:
                wanted = "vectors" if length else "numbers"
                raise ValueError(f"{table.name}: column {name!r} holds {kind}, not {wanted}")
            yield dtype

    def _parse(
        self, reader: NumberReader, sources: Sources, text: list[str], batch: CellBatch
    ) -> ParsedBatch:
        parts = [reader.read(batch, name, length) for name, length in sources]
        if len(parts) > 1:
            numbers = side_by_side([column for part in parts for column in np.atleast_2d(part.T)])
        else:
            numbers = np.reshape(parts[0] if parts else [], (len(batch.cells), len(self.features)))
        strings = [_strings(reader, batch.column(name).cells) for name in text]
        return self._checked(ParsedBatch(batch.table, batch.first_row, numbers, strings))

    def _checked(self, batch: ParsedBatch) -> ParsedBatch:
        numbers = batch.numbers
        if not is_in_range(numbers):
            for row, column in np.argwhere(np.abs(numbers, dtype=np.float64) > LARGEST_VALUE)[:1]:
                where = batch.table.where(batch.first_row + int(row), self.features[column])
                cure = "; correct the cell, or count it as missing with --missing WORD"
                raise ValueError(
                    f"{where}: {numbers[row, column]:g} is too large to cluster"
                    + cure * bool(batch.table.delimiter)
                )
        return batch


def is_in_range(values: np.ndarray) -> bool:
    """Whether none is NaN or too large to cluster."""
    if values.dtype.kind != "f" or not values.size:
        return True
    if values.dtype == np.float16:
        # NumPy compares halves very slowly. As integers, only NaN and infinity reach 0x7C00.
        return bool((values.view(np.uint16) & 0x7FFF).max() < 0x7C00)
    return -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE


def _find(table: Table, name: str) -> str:
    if (own := table.find(name)) is None:
        raise table.no_such_column(name)
    return own


def _vector_lengths(tables: Sequence[Table], columns: Sequence[str]) -> dict[str, int]:
    """For the columns of vectors: the usual length, in the first table that shows one."""
    if isinstance(tables[0], ArrayTable):
        return {}
    lengths, readers = {}, representatives(tables)
    for name in columns:
        for reader in readers:
            own = reader.table.find(name)
            if own is None or reader.table.kind(own) == pa.null():
                continue
            if reader.looks_like_vectors(own):
                _, lengths[name] = lengths_of(as_lists(reader.samples.of(own)))
                if lengths[name]:
                    break
            elif not holds_text(reader.table.kind(own)) or len(reader.samples.of(own)):
                break
        if lengths.get(name) == 0:
            raise ValueError(f"{tables[0].name}: the vectors in column {name!r} are all empty")
    return lengths


def _strings(reader: NumberReader, cells: pa.Array) -> pa.Array:
    """Only in typed text does a word such as NA stand for a missing value."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    cells = cells.cast(pa.string())
    return reader.samples.present(cells) if reader.table.delimiter else cells
