"""Decoding a file takes longer than a round, so a fit decodes it once, to a file with no name."""

import math
import os
import shutil
import tempfile
import threading
import weakref

import numpy as np

from gpukmeans._core.shards import WINDOW_BYTES, ArrayShard, Shard, Shards

# Where /tmp is kept in memory, this is not.
DISK_FOLDER = "/var/tmp"
ALIGNMENT = 64


def decoded_once(rows: Shards) -> Shards:
    """The same rows. If the disk has too little room for them, they are decoded in each pass."""
    sizes = [math.prod(shard.shape) * shard.dtype.itemsize * shard.encoded for shard in rows.shards]
    offsets = np.cumsum([0, *(size + -size % ALIGNMENT for size in sizes)]).tolist()
    by_default = "TMPDIR" in os.environ or not os.access(DISK_FOLDER, os.W_OK)
    folder = tempfile.gettempdir() if by_default else DISK_FOLDER
    if not 0 < 2 * offsets[-1] <= shutil.disk_usage(folder).free:
        return rows
    spill = _Spill(folder, offsets[-1])
    pairs = zip(rows.shards, offsets, strict=False)
    return rows.read_from(
        [_Copy(shard, spill, at) if shard.encoded else shard for shard, at in pairs]
    )


class _Spill:
    def __init__(self, folder: str, size: int) -> None:
        self.file, self.lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.file.truncate(size)
        self.bytes = np.memmap(self.file, np.uint8, "r", 0, size)
        self._folder = folder

    def append(self, rows: np.ndarray) -> None:
        try:
            self.file.write(rows.data)
            self.file.flush()
        except OSError as error:
            cause = f"{error.strerror} for the decoded rows; set TMPDIR to another folder"
            raise OSError(error.errno, cause, self._folder) from None


class _Copy(Shard):
    """It is made when the shard is first read."""

    def __init__(self, source: Shard, spill: _Spill, offset: int) -> None:
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self._source, self._spill, self._offset = source, spill, offset
        self._copy: Shard | None = None

    def read(self, start: int, stop: int) -> np.ndarray:
        spill, (n, d) = self._spill, self.shape
        with spill.lock:
            if self._copy is None:
                # Not through the mapping: a full disk would then kill the process.
                spill.file.seek(self._offset)
                for first in range(0, n, step := max(1, WINDOW_BYTES // (8 * d))):
                    spill.append(self._source.read(first, min(first + step, n)))
                own = spill.bytes[self._offset : spill.file.tell()]
                self._copy = ArrayShard(np.asarray(own).view(self.dtype).reshape(n, d))
        return self._copy.read(start, stop)
