"""The formats of nearest-neighbour benchmarks, such as SIFT1M's .fvecs and DEEP1B's .fbin."""

import struct

import numpy as np

from gpukmeans._core.shards import Shard
from ..input_file import Hints, InputFile
from .binary import BinaryShard

# Each row starts with its length.
VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1"}
# The file starts with the number of rows and their length.
BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}


def open_file(file: InputFile, hints: Hints) -> Shard:
    dtype = np.dtype((VECS_TYPES | BIN_TYPES)[file.suffix])
    first, second = struct.unpack("<II", file.magic[:8].ljust(8, b"\0"))
    if file.suffix in VECS_TYPES:
        offset, row_header, d = 0, file.magic[:4], first
        n = file.size // (4 + d * dtype.itemsize)
    else:
        offset, row_header, n, d = 8, b"", first, second
    if d == 0 or file.size != offset + n * (len(row_header) + d * dtype.itemsize):
        raise ValueError(
            f"it is truncated, compressed or no {file.suffix} file: its {file.size:,} bytes are "
            f"not {n:,} rows of {d:,} values"
        )
    return BinaryShard(file, offset, (n, d), dtype, row_header=row_header)
