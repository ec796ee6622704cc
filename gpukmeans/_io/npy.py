"""A .npy file as a shard."""

import math
import os
import tokenize
from io import FileIO
from itertools import pairwise
from typing import Any

import numpy as np

from gpukmeans._core.shards import FileShard
from .conversion import REAL_TYPES, as_real

# One call of the system costs as much as copying about this many bytes.
BYTES_WORTH_A_SEEK = 1 << 14
TAKING_BYTES = 1 << 20


class NpyShard(FileShard):
    """Rows are copied from the file, and not mapped. A map would change under the fit if the file
    were saved anew, and kill the process if it became shorter.

    Each read opens the file anew, so that thousands of shards hold no descriptor.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        with open(path, "rb") as file:
            try:
                old = np.lib.format.read_magic(file) == (1, 0)
                read = getattr(np.lib.format, f"read_array_header_{1 if old else 2}_0")
                shape, self._by_column, self._stored = read(file)
            # NumPy parses the header as Python, and lets some of the parser's errors through.
            except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
                raise ValueError(f"{self.name} has a broken header: {error!s:.200}") from None
            self._offset = file.tell()
        if self._stored.char not in REAL_TYPES:
            held = "objects" if self._stored.hasobject else self._stored
            raise ValueError(f"{self.name} must hold real numbers, but holds {held}")
        if len(shape) not in (1, 2) or min(shape) < 0:
            raise ValueError(f"{self.name} must have shape (rows, columns), but has shape {shape}")
        self.dtype = as_real(np.empty(0, self._stored), self.name).dtype
        self.flat = len(shape) == 1
        n, d = self.shape = shape[0], math.prod(shape[1:])
        if (held := (self._version.size - self._offset) // self._stored.itemsize) < n * d:
            row = max(0, held - n * (d - 1)) if self._by_column else held // d
            raise ValueError(f"{self.name} is truncated at row {row} of its {n} rows")

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._reading(start), FileIO(self._path) as file:
            return as_real(self._read(file, start, stop), self.name)

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Rows that lie close together are read in one piece, which the cache can hold."""
        row_bytes = self.shape[1] * self._stored.itemsize
        scale = self.shape[1] if self._by_column else 1  # Then each column needs a seek.
        apart = np.diff(indices) > 1 + scale * BYTES_WORTH_A_SEEK // row_bytes
        apart |= np.diff(indices * row_bytes // (scale * TAKING_BYTES)) > 0
        cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(indices)]
        rows = np.empty((len(indices), self.shape[1]), self._stored)
        with self._reading(int(indices[0])), FileIO(self._path) as file:
            for first, stop in pairwise(cuts):
                own = indices[first:stop]
                rows[first:stop] = self._read(file, int(own[0]), int(own[-1]) + 1)[own - own[0]]
        return as_real(rows, self.name)

    def _read(self, file: FileIO, start: int, stop: int) -> np.ndarray:
        n, d = self.shape
        if not self._by_column:
            return self._fill(np.empty((stop - start, d), self._stored), file, start * d)
        columns = np.empty((d, stop - start), self._stored)
        for at, column in enumerate(columns):
            self._fill(column, file, at * n + start)
        return columns.T

    def _fill(self, values: np.ndarray, file: FileIO, first: int) -> np.ndarray:
        file.seek(self._offset + first * values.itemsize)
        rest = values.reshape(-1).view(np.uint8).data
        while len(rest):
            if not (count := file.readinto(rest)):
                raise ValueError(f"{self.name} is truncated")
            rest = rest[count:]
        return values

    # The command line looks at a file that may be larger than memory as it does at an array.

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(len(self))
        return self.read(start, stop) if step == 1 else self.take(np.arange(start, stop, step))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A map, for drawing a sample of the rows."""
        order: Any = "F" if self._by_column else "C"
        with self._reading(0):
            rows = np.memmap(self._path, self._stored, "r", self._offset, self.shape, order)
        return np.asarray(rows, dtype, copy=copy)
