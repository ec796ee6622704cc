"""A file that is read several times, and what the user has said about it."""

import contextlib
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence, Sized
from pathlib import PurePath
from typing import BinaryIO, NamedTuple, TypeVar

from gpukmeans._backends.partitioned.spill import temporary_folder

STANDARD_INPUT = "-"
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst")

Block = TypeVar("Block", bound=Sized)


class Hints(NamedTuple):
    """What the user has said about the files. None leaves a matter to be worked out."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    skip: int | None = None
    missing: Sequence[str] = ()
    sheet: str | None = None


class FileVersion(NamedTuple):
    size: int
    modified: int
    inode: int


class InputFile:
    """Everything read inside `reading` comes from the version of the file that was first seen.

    A file is not held open, so there may be thousands.

    Attributes:
        name: As the user gave it, for messages.
        path: Where its bytes are. A pipe can be read only once, so this is then a temporary copy.
        suffix: That of its format: ".csv" for `a.CSV.gz`.
        magic: Its first bytes.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.suffix = format_suffix(path)
        if self.name == STANDARD_INPUT:
            self.name = "standard input"
            self.path = self._copy_of(sys.stdin.buffer)
        else:
            with open(path, "rb") as file:
                self.path = os.path.abspath(path) if file.seekable() else self._copy_of(file)
        self._version = self._version_now()
        self.size = self._version.size
        with open(self.path, "rb") as file:
            self.magic = file.read(16)

    def _copy_of(self, pipe: BinaryIO) -> str:
        descriptor, path = tempfile.mkstemp(prefix="gpukmeans-", dir=temporary_folder())
        if os.path.exists(by_number := f"/proc/self/fd/{descriptor}"):
            # Linux can open it again with no name, so not even a killed process leaves it behind.
            os.unlink(path)
            path = by_number
            weakref.finalize(self, os.close, descriptor)
        else:
            os.close(descriptor)
            weakref.finalize(self, os.unlink, path)
        with open(path, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        return path

    def _version_now(self) -> FileVersion:
        status = os.stat(self.path)
        return FileVersion(status.st_size, status.st_mtime_ns, status.st_ino)

    @contextlib.contextmanager
    def reading(self, row: int = 0) -> Iterator[None]:
        """Puts the file's name on errors, and refuses a file that has changed.

        The check comes after the read, so it also catches a change in the middle of it. If the
        read failed, the change is the better explanation.
        """
        try:
            yield
        except (ValueError, EOFError) as error:
            raise ValueError(f"{self.name}: {error}") from None
        except OSError as error:
            # Decoders report bad data as an OSError with no number.
            if error.errno is not None:
                raise
            cause = f"it is truncated or damaged, from row {row} on: {error}"
            raise ValueError(f"{self.name}: {cause}") from None
        finally:
            if self._version_now() != self._version:
                raise ValueError(
                    f"{self.name} was changed during the call, before row {row} was read"
                ) from None

    def checked(self, blocks: Iterator[Block], row: int) -> Iterator[Block]:
        """Blocks of rows that start at `row`, each of them made inside `reading`."""
        while True:
            with self.reading(row):
                block = next(blocks, None)
            if block is None:
                return
            yield block
            row += len(block)


def format_suffix(path: str | os.PathLike[str]) -> str:
    name = PurePath(os.fspath(path).lower())
    return PurePath(name.stem).suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix
