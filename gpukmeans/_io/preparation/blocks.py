"""Go through rows, choose among them and convert them, whether they are in memory or in shards."""

from collections.abc import Callable, Iterator

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.shards import LazyRows, Shard, Shards
from ..arrays import Data

BLOCK_VALUES = 1 << 16


class ChosenRows(Shard):
    def __init__(self, rows: Shards, chosen: np.ndarray) -> None:
        self.name, self.shape, self.dtype = "X", (len(chosen), rows.shape[1]), rows.dtype
        self.encoded = any(shard.encoded for shard in rows.shards)
        self._rows, self._chosen = rows, chosen

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows.take(self._chosen[start:stop])

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._rows.take(self._chosen[indices])


def on_this_machine(rows: Array) -> Array:
    """A NumPy or SciPy array, or `Shards`."""
    if isinstance(rows, LazyRows) and not isinstance(rows, Shards):
        raise ValueError(
            "X is on Dask, whose workers only fit and predict; to prepare or describe the rows, "
            "pass X.compute(), or the files that X was read from"
        )
    return to_host(rows)


def blocks_of(rows: Array, width: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """Dense rows, on the host. The cuts depend on the shape alone, and so do sums over them.

    A block stays small when it is brought to `width` columns.
    """
    rows, (n, d) = on_this_machine(rows), rows.shape
    step = max(1, BLOCK_VALUES // max(d, width))
    for start in range(0, n, step):
        span = slice(start, min(start + step, n))
        yield span, rows[span]


def rows_at(rows: Array, indices: np.ndarray) -> Array:
    """At rising indices, on the host."""
    if isinstance(rows, Shards):
        return rows.take(indices)
    return on_this_machine(rows)[indices]


def only(data: Data, kept: np.ndarray) -> Data:
    """The rows in a mask. Shards stay where they are, and messages name a row as they did."""
    rows, chosen, locate = data.rows, np.flatnonzero(kept), data.locator()
    return data._replace(
        rows=Shards([ChosenRows(rows, chosen)])
        if isinstance(rows, Shards)
        else rows_at(rows, chosen),
        locate=lambda row: locate(int(chosen[row])),
    )


def converted(
    rows: Array, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype, width: int
) -> Array:
    """Shards are converted as they are read, and rows in memory at once."""
    if isinstance(rows, Shards) and not rows.in_memory:
        return rows.mapped(function, dtype, width)
    result = np.empty((rows.shape[0], width), dtype)
    for span, block in blocks_of(rows, width):
        result[span] = function(block)
    return result
