"""A matrix that lies in a file as it would in memory."""

from io import FileIO
from itertools import pairwise

import numpy as np

from gpukmeans._core.shards import Shard
from ..conversion import as_real
from ..input_file import InputFile

# One system call costs as much as copying about this many bytes.
BYTES_WORTH_A_SEEK = 1 << 14
TAKING_BYTES = 1 << 20


class BinaryShard(Shard):
    """Rows are copied from the file, and not mapped. A map would change under the fit if the file
    were saved anew, and kill the process if it became shorter."""

    def __init__(
        self,
        file: InputFile,
        offset: int,
        shape: tuple[int, int],
        stored: np.dtype,
        by_column: bool = False,
        row_header: bytes = b"",
    ) -> None:
        """The values start at `offset`. Each row may have the same `row_header` before it."""
        self.name, self.shape = file.name, shape
        self.dtype = as_real(np.empty(0, stored), file.name).dtype
        self._file, self._offset, self._stored, self._by_column = file, offset, stored, by_column
        self._row_header = np.frombuffer(row_header, stored)
        self._stride = len(self._row_header) + shape[1]
        n = shape[0]
        if (held := (file.size - offset) // stored.itemsize) < n * self._stride:
            row = max(0, held - n * (shape[1] - 1)) if by_column else held // self._stride
            raise ValueError(f"it is truncated at row {row} of its {n} rows")

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._file.reading(start), FileIO(self._file.path) as file:
            return as_real(self._read(file, start, stop), self.name)

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Rows that lie close together are read in one piece, which the cache can hold."""
        row_bytes = self._stride * self._stored.itemsize
        scale = self.shape[1] if self._by_column else 1  # Then each column needs a seek.
        apart = np.diff(indices) > 1 + scale * BYTES_WORTH_A_SEEK // row_bytes
        apart |= np.diff(indices * row_bytes // (scale * TAKING_BYTES)) > 0
        cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(indices)]
        rows = np.empty((len(indices), self.shape[1]), self._stored)
        with self._file.reading(int(indices[0])), FileIO(self._file.path) as file:
            for first, stop in pairwise(cuts):
                own = indices[first:stop]
                rows[first:stop] = self._read(file, int(own[0]), int(own[-1]) + 1)[own - own[0]]
        return as_real(rows, self.name)

    def _read(self, file: FileIO, start: int, stop: int) -> np.ndarray:
        n, d = self.shape
        if self._by_column:
            columns = np.empty((d, stop - start), self._stored)
            for at, column in enumerate(columns):
                self._fill(column, file, at * n + start)
            return columns.T
        rows = np.empty((stop - start, self._stride), self._stored)
        self._fill(rows, file, start * self._stride)
        if not len(self._row_header):
            return rows
        for row, _ in np.argwhere(rows[:, :-d] != self._row_header)[:1]:
            raise ValueError(f"row {start + row} has another length than the first, {d}")
        return rows[:, -d:].copy()

    def _fill(self, values: np.ndarray, file: FileIO, first: int) -> None:
        file.seek(self._offset + first * values.itemsize)
        rest = values.reshape(-1).view(np.uint8).data
        while len(rest):
            if not (count := file.readinto(rest)):
                raise ValueError("it is truncated")
            rest = rest[count:]
