"""Show what long work is doing. The work only leaves notes, and a thread draws the latest.

So a round never waits for a terminal, and the clock runs on while kernels compile.
"""

import contextlib
import sys
import threading
import time
import warnings
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

BAR_SECONDS, LOG_SECONDS, QUIET_SECONDS = 0.1, 5.0, 2.0
# Padding the text keeps the bar's width steady.
BAR_FORMAT = "{elapsed} |{bar}| {desc:58}"

_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


class Progress:
    """Shows the notes left inside its `with` block, on standard error or in a notebook.

    If `quiet`, short work shows nothing, and the bar goes away at the end.
    """

    def __init__(self, doing: str, *, quiet: bool = False) -> None:
        self.subject, self.doing, self.share = "", doing, 0.0
        self._quiet = quiet
        self._in_notebook = "ipykernel.zmqshell" in sys.modules
        self._has_bar = self._in_notebook or sys.stderr.isatty()
        self._bar: Any = None
        self._done = threading.Event()
        self._drawer = threading.Thread(target=self._keep_drawing, daemon=True)

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        if not self._quiet:
            self._draw()
        self._token = _current.set(self)
        self._drawer.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        _current.reset(self._token)
        self._done.set()
        self._drawer.join()
        if not self._quiet:
            self.share = self.share if failure else 1.0
            self._draw()
        if self._bar is not None:
            self._bar.close()

    def _keep_drawing(self) -> None:
        interval = BAR_SECONDS if self._has_bar else LOG_SECONDS
        pause = QUIET_SECONDS if self._quiet else interval
        while not self._done.wait(pause):
            self._draw()
            pause = interval

    def _draw(self) -> None:
        text, seconds = self.subject + self.doing, time.monotonic() - self._started
        if not self._has_bar:
            # A reader of the log that has gone is no reason to lose the fit.
            with contextlib.suppress(OSError):
                print(f"[{seconds:.0f} s] {text}", file=sys.stderr, flush=True)
            return
        if self._bar is None:
            self._bar = self._open_bar(text)
            self._bar.start_t -= seconds
        self._bar.n = self.share
        self._bar.set_description_str(text)

    def _open_bar(self, text: str) -> Any:
        tqdm: Any
        if self._in_notebook:
            # Without ipywidgets it warns, and then draws in text, which serves as well.
            with warnings.catch_warnings(action="ignore"):
                from tqdm.auto import tqdm
        else:
            from tqdm import tqdm
        leave = not self._quiet
        return tqdm(desc=text, total=1, leave=leave, dynamic_ncols=True, bar_format=BAR_FORMAT)


def showing(progress: object) -> contextlib.AbstractContextManager[object]:
    """What a call's `progress` option asks for."""
    if not isinstance(progress, bool | np.bool_):
        raise ValueError(f"progress must be True or False, but is {progress!r:.60}")
    return Progress("checking the rows") if progress else contextlib.nullcontext()


def tell(doing: str, share: float = 0.0) -> None:
    """Name the phase, and say how much of it is done."""
    if progress := _current.get():
        progress.doing, progress.share = doing, share


def tell_run(done: int, runs: int) -> None:
    """The notes that follow are about the next of several runs."""
    if runs > 1 and (progress := _current.get()):
        progress.subject = f"run {done + 1}/{runs}, "


def tell_level(done: int, levels: int) -> None:
    """The same for the levels of a tree or of residual codes."""
    if progress := _current.get():
        progress.subject = f"level {done + 1}/{levels}, "


def is_watched() -> bool:
    return _current.get() is not None
