"""NumPy's .npz archives. One array is read, as it is decompressed."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from gpukmeans._core.shards import WINDOW_BYTES, DecodedShard, Shard
from ..conversion import as_real
from ..input_file import Hints, InputFile
from .npy import NpyHeader, read_header


def open_file(file: InputFile, hints: Hints) -> Shard:
    headers = {}
    with _opened(file) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    headers[member.removesuffix(".npy")] = read_header(stream)
    name = _choose(headers, hints.sheet)
    header = headers[name]
    n, d = header.matrix_shape()

    def blocks(start: int) -> Iterator[np.ndarray]:
        # No row of a Fortran array is whole before its last column is read.
        step = n if header.by_column else max(1, WINDOW_BYTES // (d * header.dtype.itemsize))
        with _opened(file) as archive, archive.open(f"{name}.npy") as stream:
            read_header(stream)
            for first in range(0, n, step):
                count = min(step, n - first)
                values = np.frombuffer(stream.read(count * d * header.dtype.itemsize), header.dtype)
                rows = values.reshape(d, count).T if header.by_column else values.reshape(count, d)
                yield as_real(rows, file.name)

    dtype = as_real(np.empty(0, header.dtype), file.name).dtype
    return DecodedShard(file.name, (n, d), dtype, lambda start: file.checked(blocks(start), start))


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error) as error:
        raise OSError(str(error)) from None


def _choose(headers: dict[str, NpyHeader], wanted: str | None) -> str:
    """Labels and identifiers beside one matrix leave no doubt."""
    names = [name for name, header in headers.items() if len(header.shape) > 1] or [*headers]
    if wanted in headers:
        return str(wanted)
    if wanted is None and len(names) == 1:
        return names[0]
    raise ValueError(f"its arrays are {[*headers]!s:.300}; name one with --sheet")
