"""The `gpukmeans` command. A subcommand's module is imported only when it runs."""

import atexit
import errno
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from gpukmeans._core.text import printable
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> None:
    options = parser().parse_args(argv)
    if argv is None:
        # The process is ours. Sweeping over Numba's many objects, as they load and again at
        # exit, takes as long as reading a million rows.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            importlib.import_module(f".{options.command}", __name__).run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()  # The reader has gone, as `head` does.
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
        if isinstance(error, OSError) and error.filename:
            _say("error", f"{error.filename}: {error.strerror}")
        elif isinstance(error, OSError) and error.errno == errno.ENOSPC:
            _discard_output()
            _say("error", f"standard output: {error.strerror}")
        else:
            _say("error", error)
        sys.exit(1)


def _discard_output() -> None:
    """Python would complain again as it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(kind: str, message: object) -> None:
    line = " ".join(str(message).split()) or type(message).__name__
    print(f"gpukmeans: {kind}: {printable(line)}", file=sys.stderr)
