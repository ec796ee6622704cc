"""Replace a file whole, or not at all."""

import contextlib
import os
import shutil
import signal
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

# On Windows a file cannot be replaced while it is open. A virus scanner or an indexer soon lets go.
WAITS_IN_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
IN_USE = "it may be open in another program"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], patient: bool = True) -> Iterator[Path]:
    """Yields a file to write, which takes `path`'s place on success. Errors name `path`.

    If the old file cannot be replaced, a `patient` caller waits a few seconds for it, and then
    gets an error that says under which other name the new file was kept.
    """
    target = Path(os.path.realpath(path))  # A link stays a link.
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {os.fspath(path)!r}: it is not a regular file")
    partial = target.with_name(f"{_prefix(target)}{uuid.uuid4().hex}")
    try:
        with _removing(partial):
            partial.touch(exist_ok=False)
            if target.exists():
                _copy_permissions(target, partial)
            yield partial
            # Otherwise a crash could leave the new name on content that never reached the disk.
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            _move(partial, target, patient)
    except OSError as error:
        if error.filename not in (None, partial, str(partial)):
            raise
        if error.errno is None:
            raise OSError(f"cannot write {os.fspath(path)!r}: {error}") from None
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _copy_permissions(source: Path, to: Path) -> None:
    """Only root may give a file away, but any member of its group may keep the group."""
    status = source.stat()
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(to, owner, status.st_gid)
            break
    shutil.copymode(source, to)


def _move(partial: Path, target: Path, patient: bool) -> None:
    for wait in WAITS_IN_SECONDS if patient else ():
        with contextlib.suppress(PermissionError):
            return os.replace(partial, target)
        time.sleep(wait)
    try:
        os.replace(partial, target)
    except PermissionError as error:
        cause = f"{error.strerror}; {IN_USE}"
        if patient:
            with contextlib.suppress(OSError):
                kept = partial.rename(target.with_stem(f"{target.stem}-{partial.name[-8:]}"))
                cause += f", so the new file was kept as {kept.name}"
        raise PermissionError(error.errno, cause) from None


@contextlib.contextmanager
def _removing(partial: Path) -> Iterator[None]:
    """Deletes the file at the end, or before a signal ends the process with no `finally` run."""

    def remove() -> None:
        with contextlib.suppress(OSError):
            partial.unlink()

    def end(number: int, _frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # Only the main thread may handle signals, and a program's own handlers stay as they are.
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [n for n in ENDING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in unhandled:
            signal.signal(number, end)
        yield
    finally:
        remove()
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def remove_leftovers(path: Path) -> None:
    """Delete what processes left behind that were killed while they were replacing `path`."""
    target = path.resolve()
    for partial in target.parent.glob(f"{_prefix(target)}*"):
        with contextlib.suppress(OSError):
            partial.unlink()


def _prefix(target: Path) -> str:
    """Not the name itself, which may be as long as a name can be."""
    return f".partial-{zlib.crc32(os.fsencode(target.name)):08x}-"
