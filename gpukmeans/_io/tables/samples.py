"""The cells from which a column's kind and spelling are worked out."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .spelling import missing_words
from .table import CellBatch, Table
from .vectors import holds_numbers, holds_text, holds_vectors

SAMPLE_CELLS = 1000
# The head is the first batch, and more of them while they hold less than this.
HEAD_ROWS, HEAD_BYTES = SAMPLE_CELLS, 1 << 22


def share(cells: pa.Array, pattern: str) -> float:
    """How many of the cells match, from 0 to 1."""
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def may_hold_numbers(kind: pa.DataType) -> bool:
    return holds_text(kind) or holds_numbers(kind) or holds_vectors(kind)


class Samples:
    """For the columns of a table that may hold numbers."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._missing = pa.array(sorted(missing_words(table.hints.missing)))
        self._from_head: dict[str, pa.Array] = {}

    def present(self, cells: pa.Array) -> pa.Array:
        """Text with no spaces around it, and with null for each word that means missing."""
        cells = pc.utf8_trim_whitespace(cells)
        return pc.if_else(pc.is_in(pc.ascii_lower(cells), self._missing), None, cells)

    def of(self, name: str) -> pa.Array:
        """Cells that are not missing, from all over the head. Empty only if all are missing."""
        return sample if len(sample := self._of_head(name)) else self._later.get(name, sample)

    @functools.cached_property
    def head(self) -> CellBatch:
        names = [name for name in self._table.names if may_hold_numbers(self._table.kind(name))]
        parts = [pa.table({name: pa.nulls(0, self._table.kind(name)) for name in names})]
        for batch in self._table.batches(names):
            parts.append(batch.cells)
            if sum(map(len, parts)) >= HEAD_ROWS or sum(p.nbytes for p in parts) >= HEAD_BYTES:
                break
        return CellBatch(self._table, 0, pa.concat_tables(parts[1:] or parts))

    def _of_head(self, name: str) -> pa.Array:
        if name not in self._from_head:
            self._from_head[name] = self._spread(self.head, name)
        return self._from_head[name]

    @functools.cached_property
    def _later(self) -> dict[str, pa.Array]:
        """For the columns that are empty in the head: from their first batch with a value."""
        empty = [name for name in self.head.cells.column_names if not len(self._of_head(name))]
        found = {}
        for batch in self._table.batches(empty):
            for name in empty:
                if name not in found and len(sample := self._spread(batch, name)):
                    found[name] = sample
            if len(found) == len(empty):
                break
        return found

    def _spread(self, batch: CellBatch, name: str) -> pa.Array:
        cells = batch.column(name).cells
        for step in (1 + len(cells) // SAMPLE_CELLS, 1):
            sample = cells.take(np.arange(0, len(cells), step))
            sample = (self.present(sample) if holds_text(sample.type) else sample).drop_null()
            if len(sample):
                break
        return sample[:SAMPLE_CELLS]
