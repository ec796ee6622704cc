"""NumPy's .npy files."""

import math
import tokenize
from typing import IO, NamedTuple

import numpy as np

from gpukmeans._core.shards import Shard
from ..conversion import REAL_TYPES
from ..input_file import Hints, InputFile
from .binary import BinaryShard


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype

    def matrix_shape(self) -> tuple[int, int]:
        """Refuses anything but rows of real numbers. A flat array is one column."""
        if self.dtype.char not in REAL_TYPES:
            held = "objects" if self.dtype.hasobject else self.dtype
            raise ValueError(f"it must hold real numbers, but holds {held}")
        if len(self.shape) not in (1, 2) or min(self.shape) < 0:
            raise ValueError(f"it must have shape (rows, columns), but has shape {self.shape}")
        return self.shape[0], math.prod(self.shape[1:])


def read_header(stream: IO[bytes]) -> NpyHeader:
    try:
        if np.lib.format.read_magic(stream) == (1, 0):
            return NpyHeader(*np.lib.format.read_array_header_1_0(stream))
        return NpyHeader(*np.lib.format.read_array_header_2_0(stream))
    # NumPy parses the header as Python, and lets some of the parser's errors through.
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"it has a broken header: {error!s:.200}") from None


def open_file(file: InputFile, hints: Hints) -> Shard:
    with open(file.path, "rb") as stream:
        header = read_header(stream)
        offset = stream.tell()
    shard = BinaryShard(file, offset, header.matrix_shape(), header.dtype, header.by_column)
    shard.flat = len(header.shape) == 1
    return shard
