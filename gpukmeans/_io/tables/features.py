"""The one place where parsed batches become the rows of a fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpukmeans._backends.partitioned.spill import stored
from gpukmeans._core.progress import tell
from gpukmeans._core.shards import ArrayShard, DecodedShard, Shard, Shards
from .reader import ParsedBatch, Reader, is_in_range
from .table import Table


class Transform(NamedTuple):
    """How a batch becomes a block of the matrix. A NaN in the block marks a missing value.

    `apply` may be given the same batch several times, and must give the same block.
    """

    names: Sequence[str]
    dtype: np.dtype
    apply: Callable[[ParsedBatch], np.ndarray]


@dataclass(frozen=True)
class Features:
    """What is clustered.

    Attributes:
        names: One for each column of X.
        X: The rows that are not skipped. It has one shard for each table.
        complete: For each row of the tables, whether it is in X.
        edges: Where each table starts among those rows, and where the last one ends.
        missing: How many values each column of X lacks, if any.
    """

    reader: Reader
    names: list[str]
    X: Shards
    complete: np.ndarray
    edges: np.ndarray
    missing: dict[str, int]

    @property
    def tables(self) -> list[Table]:
        return self.reader.tables

    def locate(self, row: int) -> tuple[str, int]:
        """The table that holds a row of X, and the row's number there."""
        table, own_row = self._place(row)
        return table.name, own_row

    def where(self, row: int) -> str:
        """The file and line of a row of X."""
        table, own_row = self._place(row)
        return table.where(own_row)

    def _place(self, row: int) -> tuple[Table, int]:
        row = int(np.flatnonzero(self.complete)[row])
        at = int(self.edges.searchsorted(row, "right")) - 1
        return self.tables[at], row - int(self.edges[at])


def gather(
    reader: Reader,
    skip_missing: bool,
    transform: Transform | None = None,
    keep_missing: bool = False,
) -> Features:
    """A missing value is an error, unless its row is to be skipped, or it is kept as NaN.

    If the number of rows is known, the files are read when the fit asks for them. If it takes a
    pass to count them, the pass also keeps them, in a temporary file unless they are few.
    """
    blocks = _CompleteRows(reader, skip_missing, transform, keep_missing)
    tables = reader.tables
    in_memory = all(table.in_memory for table in tables)
    kept = None
    if skip_missing or keep_missing or in_memory or any(table.length is None for table in tables):
        if all(shard and not shard.encoded for shard in map(blocks.whole_shard, tables)):
            for _ in blocks.counting():
                pass  # A copy would be no quicker to read than the matrices themselves.
        else:
            kept = stored(blocks.counting(), blocks.dtype, len(blocks.names), in_memory)
        pa.default_memory_pool().release_unused()
        masks = blocks.masks
    else:
        masks = [np.broadcast_to(True, table.length or 0) for table in tables]

    shards = []
    ends = np.cumsum([0, *map(np.count_nonzero, masks)])
    for table, mask, (start, stop) in zip(tables, masks, pairwise(ends), strict=True):
        if kept is None:
            shards.append(blocks.as_shard(table, int(stop - start), bool(mask.all())))
        else:
            shards.append(ArrayShard(kept[start:stop], table.name))
    edges = np.cumsum([0, *map(len, masks)])
    complete = np.concatenate(masks) if ends[-1] < edges[-1] else np.broadcast_to(True, edges[-1])
    missing = {name: blocks.gaps[at] for at, name in enumerate(blocks.names) if blocks.gaps[at]}
    return Features(reader, blocks.names, Shards(shards), complete, edges, missing)


class _CompleteRows:
    """The complete rows of each batch."""

    def __init__(
        self, reader: Reader, skip_missing: bool, transform: Transform | None, keep_missing: bool
    ) -> None:
        self._keep_missing = keep_missing
        self._reader, self._skip_missing, self._transform = reader, skip_missing, transform
        self.names = list(transform.names if transform else reader.features)
        self.dtype = transform.dtype if transform else reader.dtype
        self.masks: list[np.ndarray] = []  # each table's complete rows
        self.gaps: Counter[int] = Counter()  # each column's missing values

    def whole_shard(self, table: Table) -> Shard | None:
        return None if self._transform else self._reader.whole_shard(table)

    def counting(self) -> Iterator[np.ndarray]:
        """A pass over all the tables, which fills `masks` and `gaps`."""
        count = 0
        for table in self._reader.tables:
            masks = [np.ones(0, bool)]
            for batch in self._reader.batches_of(table):
                block, absent = self._complete_rows(batch)
                if absent is None:
                    masks.append(np.ones(len(block), bool))
                else:
                    masks.append(~absent.any(axis=1) | self._keep_missing)
                    self.gaps.update(dict(enumerate(absent.sum(axis=0).tolist())))
                count += len(masks[-1])
                tell(f"reading: {count:,} rows")
                yield block
            self.masks.append(np.concatenate(masks))

    def as_shard(self, table: Table, rows: int, all_complete: bool) -> Shard:
        if all_complete and (shard := self.whole_shard(table)):
            return shard
        shape, blocks = (rows, len(self.names)), partial(self._from, table)
        if all_complete:
            return DecodedShard(table.name, shape, self.dtype, blocks, table.restart_row)
        # Past a skipped row the table's row numbers are not the shard's, so reads start from 0.
        return DecodedShard(table.name, shape, self.dtype, blocks)

    def _from(self, table: Table, start: int) -> Iterator[np.ndarray]:
        for batch in self._reader.batches_of(table, start):
            block, _ = self._complete_rows(batch)
            yield block

    def _complete_rows(self, batch: ParsedBatch) -> tuple[np.ndarray, np.ndarray | None]:
        """They come with a mask of the missing values, if there are any."""
        block = self._transform.apply(batch) if self._transform else batch.numbers
        absent = None
        if not is_in_range(block) and np.isnan(block).any():
            absent = np.isnan(block)
            if self._skip_missing:
                block = block[~absent.any(axis=1)]
            elif not self._keep_missing:
                row, column = np.argwhere(absent)[0]
                where = batch.table.where(batch.first_row + int(row), self.names[column])
                raise ValueError(f"{where}: the value is missing or NaN")
        return np.ascontiguousarray(block, self.dtype), absent
