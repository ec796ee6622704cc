"""Rows that lie end to end in several places, and are read a block at a time."""

import copy
import mmap
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from .placement import selecting, to_host
from .problem import Array

# What `take` and a copy across shards have mapped or decoded at one time.
WINDOW_BYTES = 1 << 24


class LazyRows(ABC):
    """An (n, d) matrix that is in no one array. It stands in for `Problems.rows`."""

    shape: tuple[int, int]
    dtype: np.dtype
    ndim = 2

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @abstractmethod
    def locate(self, row: int) -> tuple[str, int]:
        """For messages: what holds a row, and the row's number there."""

    @abstractmethod
    def mapped(self, function: Callable[[Array], Array], dtype: np.dtype) -> Self:
        """The same rows, with each block passed through `function` as it is read."""


class Shard(ABC):
    name: str
    shape: tuple[int, int]
    dtype: np.dtype
    in_memory = False  # if so, holding its rows costs nothing
    encoded = False  # if so, it is slow to read, and slower out of order
    flat = False  # if so, it was a flat array, which is taken for one column

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """The rows, which hold memory only until they are dropped, and perhaps once touched."""

    def take(self, indices: np.ndarray) -> Array:
        """The rows at rising indices."""
        block = self.read(int(indices[0]), int(indices[-1]) + 1)
        with selecting(block):
            return block[indices - indices[0]]


class DecodedShard(Shard):
    """Rows that come only as a stream of blocks. A read goes on from where the last one ended."""

    encoded = True

    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        dtype: np.dtype,
        blocks_from: Callable[[int], Iterator[np.ndarray]],
        restart_row: Callable[[int], int] = lambda row: 0,
    ) -> None:
        """`restart_row` gives the nearest row, not past its argument, that `blocks_from` takes."""
        self.name, self.shape, self.dtype = name, shape, dtype
        self._blocks_from, self._restart_row = blocks_from, restart_row
        self._lock = threading.Lock()
        # The stream, the last block that it gave, and that block's first row.
        self._place: tuple[Iterator[np.ndarray], np.ndarray, int] | None = None

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, self.shape[1]), self.dtype)
        with self._lock:
            blocks, block, first = self._resume_for(start)
            done = start
            while done < stop:
                if len(piece := block[done - first : stop - first]):
                    rows[done - start : done - start + len(piece)] = piece
                    done += len(piece)
                else:
                    first += len(block)
                    block = next(blocks)
            if stop < self.shape[0]:
                self._place = blocks, block, first
        return rows

    def _resume_for(self, start: int) -> tuple[Iterator[np.ndarray], np.ndarray, int]:
        restart, place = self._restart_row(start), self._place
        self._place = None  # A stream that fails cannot go on.
        if place is not None:
            _, block, first = place
            if first <= start and restart <= first + len(block):
                return place
        return self._blocks_from(restart), np.empty(0), restart


class ArrayShard(Shard):
    def __init__(self, rows: Array, name: str = "X") -> None:
        self.name, self.shape, self.dtype, self._rows = name, rows.shape, rows.dtype, rows
        self._mapping = shared_mapping(rows)
        self.in_memory = self._mapping is None

    def read(self, start: int, stop: int) -> Array:
        block = self._rows[start:stop]
        if self._mapping is not None and block.size and hasattr(mmap, "MADV_DONTNEED"):
            low, high = np.lib.array_utils.byte_bounds(block)
            origin = np.frombuffer(self._mapping, np.uint8).ctypes.data
            first = (low - origin) // mmap.PAGESIZE * mmap.PAGESIZE
            weakref.finalize(block, _release_pages, self._mapping, first, high - origin - first)
        return block


class ComputedShard(Shard):
    """Rows that a function makes whenever a span of them is read."""

    encoded = True

    def __init__(
        self, name: str, shape: tuple[int, int], dtype: np.dtype, make: Callable[[slice], Array]
    ) -> None:
        self.name, self.shape, self.dtype, self._make = name, shape, dtype, make

    def read(self, start: int, stop: int) -> Array:
        return self._make(slice(start, stop))


def _release_pages(mapping: mmap.mmap, start: int, length: int) -> None:
    """The pages leave the process, and stay in the system's cache."""
    if not mapping.closed:
        mapping.madvise(mmap.MADV_DONTNEED, start, length)


def shared_mapping(rows: object) -> mmap.mmap | None:
    """The file behind a view of an `np.memmap`, unless it may have changes of its own."""
    while isinstance(rows, np.ndarray):
        if isinstance(rows, np.memmap) and isinstance(rows.base, mmap.mmap):
            return None if rows.mode == "c" else rows.base
        rows = rows.base
    return None


def check_widths(shapes: Sequence[tuple[str, tuple[int, int]]]) -> None:
    """Refuse named shards that differ in width. One with no rows may have any."""
    widths = [(name, width) for name, (rows, width) in shapes if rows]
    for (before, expected), (name, width) in pairwise(widths):
        if width != expected:
            raise ValueError(f"{name} has {width} values in a row, but {before} has {expected}")


class Shards(LazyRows):
    """Shards of one width. They read as if `np.concatenate` had joined them."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards, self.in_memory = list(shards), len(shards) == 1 and shards[0].in_memory
        self.edges = np.cumsum([0, *(shard.shape[0] for shard in shards)])
        self.shape = int(self.edges[-1]), shards[0].shape[1]
        self.dtype = self._stored = np.result_type(*{shard.dtype for shard in shards})
        self._function: Callable[[Array], Array] = lambda block: block

    def locate(self, row: int) -> tuple[str, int]:
        at = int(self.edges.searchsorted(row, "right")) - 1
        return self.shards[at].name, row - int(self.edges[at])

    def mapped(self, function: Callable[[Array], Array], dtype: np.dtype, width: int = 0) -> Self:
        """Given a `width`, the function's blocks have that many columns."""
        other = copy.copy(self)
        other.shape = self.shape[0], width or self.shape[1]
        other.dtype, other.in_memory = dtype, False
        other._function = lambda block: function(self._function(block))
        return other

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Evenly spaced rows, on the host."""
        start, stop, step = rows.indices(self.shape[0])
        if start >= stop:
            return np.empty((0, self.shape[1]), self.dtype)
        if step > 1:
            return self.take(np.arange(start, stop, step))
        return to_host(self.read(slice(start, stop)))

    def __len__(self) -> int:
        return self.shape[0]

    def read_from(self, copies: list[Shard]) -> Self:
        other = copy.copy(self)
        other.shards = copies
        return other

    def _read(self, at: int, start: int, stop: int) -> Array:
        block = self.shards[at].read(start - int(self.edges[at]), stop - int(self.edges[at]))
        return self._converted(block)

    def _converted(self, block: Array) -> Array:
        return self._function(block if block.dtype == self._stored else block.astype(self._stored))

    def windows(self, span: slice, size: int = WINDOW_BYTES) -> Iterator[tuple[int, slice]]:
        """Pieces of the span of about `size` bytes, and the one shard that holds each."""
        step = max(1, size // (self.shape[1] * self.dtype.itemsize))
        for at in range(int(self.edges.searchsorted(span.start, "right")) - 1, len(self.shards)):
            start, stop = max(span.start, self.edges[at]), min(span.stop, self.edges[at + 1])
            if start >= span.stop:
                return
            for first, last in pairwise([*range(start, stop, step), int(stop)]):
                yield at, slice(first, last)

    def read(self, span: slice) -> Array:
        """Rows that lie in one shard come with no copy, if that shard makes none."""
        at = int(self.edges.searchsorted(span.start, "right")) - 1
        if span.stop <= self.edges[at + 1]:
            return self._read(at, span.start, span.stop)
        rows = np.empty((span.stop - span.start, self.shape[1]), self.dtype)
        for at, window in self.windows(span):
            own = slice(window.start - span.start, window.stop - span.start)
            rows[own] = self._read(at, window.start, window.stop)
        return rows

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at rising indices, on the host. Only their pages of a mapped file are read."""
        rows = np.empty((len(indices), self.shape[1]), self.dtype)
        for at, window in self.windows(slice(int(indices[0]), int(indices[-1]) + 1)):
            own = slice(*indices.searchsorted([window.start, window.stop]))
            if len(wanted := indices[own]):
                rows[own] = to_host(self._converted(self.shards[at].take(wanted - self.edges[at])))
        return rows

    def cut(self, span: slice, most_rows: int) -> list[slice]:
        """Blocks that cover the span. Only small shards share a block, since that takes a copy."""
        inner = self.edges[(self.edges > span.start) & (self.edges < span.stop)].tolist()
        cuts = [span.start]
        for first, stop in pairwise([span.start, *inner, span.stop]):
            if stop - cuts[-1] > most_rows and first > cuts[-1]:
                cuts.append(first)
            if (count := -(-(stop - cuts[-1]) // most_rows)) > 1 or stop - first > most_rows // 4:
                start = cuts[-1]
                cuts += [start + (stop - start) * (at + 1) // count for at in range(count)]
        return [slice(*ends) for ends in pairwise([*cuts, span.stop]) if ends[0] < ends[1]]
