"""Replace a file whole, or not at all."""

import contextlib
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a file to write, which takes `path`'s place on success."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {os.fspath(path)!r}: it is not a regular file")
    partial = target.with_name(f"{_prefix(target)}{uuid.uuid4().hex}")
    try:
        partial.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        # Otherwise a crash could leave the new name on a file whose content never reached the disk.
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete what processes left behind that were killed while they were replacing `path`."""
    target = path.resolve()
    for partial in target.parent.glob(f"{_prefix(target)}*"):
        partial.unlink(missing_ok=True)


def _prefix(target: Path) -> str:
    """Not the name itself, which may be as long as a name can be."""
    return f".partial-{zlib.crc32(os.fsencode(target.name)):08x}-"
