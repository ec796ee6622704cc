"""Decoding a file takes longer than a round, so a fit decodes it once, to a file with no name."""

import contextlib
import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from itertools import chain

import numpy as np

from gpukmeans._core.shards import WINDOW_BYTES, ArrayShard, Shard, Shards

# Where /tmp is kept in memory, this is not.
DISK_FOLDER = "/var/tmp"
ALIGNMENT = 64
# Fewer rows than this are not worth a file.
MOST_BYTES_IN_MEMORY = 1 << 24


def decoded_once(rows: Shards) -> Shards:
    """The same rows. If the disk has too little room for them, they are decoded in each pass."""
    sizes = [math.prod(shard.shape) * shard.dtype.itemsize * shard.encoded for shard in rows.shards]
    offsets = np.cumsum([0, *(size + -size % ALIGNMENT for size in sizes)]).tolist()
    if offsets[-1] == 0 or offsets[-1] > (spill := _SpillFile()).room:
        return rows
    mapped = spill.mapped(offsets[-1])
    copies = [
        _Copy(shard, spill, mapped, offset) if size else shard
        for shard, size, offset in zip(rows.shards, sizes, offsets, strict=False)
    ]
    return rows.read_from(copies)


def stored(
    blocks: Iterator[np.ndarray], dtype: np.dtype, width: int, in_memory: bool
) -> np.ndarray | None:
    """Blocks in C order, of unknown number, as one array. It is mapped from a file, unless it is
    small or wanted `in_memory`. None if the disk has too little room. All the blocks are read."""
    first = bytearray()
    for block in blocks:
        first += _bytes_of(block)
        if len(first) > MOST_BYTES_IN_MEMORY and not in_memory:
            break
    else:
        return np.frombuffer(first, dtype).reshape(-1, width)

    spill, size = _SpillFile(), 0
    for data in chain([memoryview(first)], map(_bytes_of, blocks)):
        if size + len(data) <= spill.room:
            spill.write(size, data)
        size += len(data)
    return spill.mapped(size).view(dtype).reshape(-1, width) if size <= spill.room else None


def temporary_folder() -> str:
    by_default = "TMPDIR" in os.environ or not os.access(DISK_FOLDER, os.W_OK)
    return tempfile.gettempdir() if by_default else DISK_FOLDER


def _bytes_of(block: np.ndarray) -> memoryview:
    return block.reshape(-1).view(np.uint8).data


class _SpillFile:
    """It may take up to half of the free space."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.room = 0
        with contextlib.suppress(OSError):  # A container may have nowhere to write.
            self._folder = temporary_folder()
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self.room = shutil.disk_usage(self._folder).free // 2

    def write(self, offset: int, data: memoryview) -> None:
        """Not through the mapping: a full disk would then kill the process."""
        try:
            self._file.seek(offset)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            cause = f"{error.strerror} for the decoded rows; set TMPDIR to another folder"
            raise OSError(error.errno, cause, self._folder) from None

    def mapped(self, size: int) -> np.ndarray:
        """The first bytes. They outlast this object, and show what is written later."""
        self._file.truncate(size)
        return np.asarray(np.memmap(self._file, np.uint8, "r", 0, size))


class _Copy(Shard):
    """It is made when the shard is first read."""

    def __init__(self, source: Shard, spill: _SpillFile, mapped: np.ndarray, offset: int) -> None:
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self._source, self._spill, self._offset = source, spill, offset
        self._row_bytes = self.shape[1] * self.dtype.itemsize
        own = mapped[offset : offset + self.shape[0] * self._row_bytes]
        self._copy = ArrayShard(own.view(self.dtype).reshape(self.shape))
        self._is_written = False

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._spill.lock:
            if not self._is_written:
                n, step = self.shape[0], max(1, WINDOW_BYTES // (8 * self.shape[1]))
                for first in range(0, n, step):
                    block = np.ascontiguousarray(self._source.read(first, min(first + step, n)))
                    self._spill.write(self._offset + first * self._row_bytes, _bytes_of(block))
                self._is_written = True
        return self._copy.read(start, stop)
