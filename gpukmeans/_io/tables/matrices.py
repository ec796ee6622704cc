"""A matrix as a table, so that its columns can be chosen and its incomplete rows skipped."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gpukmeans._core.shards import Shard
from ..input_file import Hints
from .table import Table

BLOCK_VALUES = 1 << 19


class ArrayTable(Table):
    """Its columns are `column 1` and so on. The reader takes blocks straight from the `shard`."""

    length: int

    def __init__(self, shard: Shard) -> None:
        n, d = shard.shape
        kind = pa.float64() if shard.dtype.itemsize > 4 else pa.float32()
        super().__init__(shard.name, n * d * shard.dtype.itemsize, Hints(), None, [kind] * d)
        self.shard, self.in_memory = shard, shard.in_memory
        self.length = self.most_rows = n

    def restart_row(self, row: int) -> int:
        return row

    def blocks(self, start: int) -> Iterator[tuple[int, np.ndarray]]:
        """With the number of each one's first row."""
        step = max(1, BLOCK_VALUES // len(self.types))
        for first in range(start, self.length, step):
            yield first, self.shard.read(first, min(first + step, self.length))

    def _batches(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        for _, block in self.blocks(start):
            columns = (block[:, self._places[name]].astype(np.float64) for name in names)
            yield pa.table([pa.array(c).cast(self.types[0], safe=False) for c in columns], names)
