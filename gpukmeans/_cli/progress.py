"""Tell standard error what is going on, once the work has taken a while."""

import shutil
import sys
import threading
import time
from typing import Self

from .._result import Step

QUIET_SECONDS = 2.0
TERMINAL_SECONDS, LOG_SECONDS = 0.2, 5.0


class Progress:
    """A thread does the telling, since reading, compiling and seeding have no rounds to report."""

    def __init__(self, doing: str) -> None:
        self.doing = doing
        self._done = threading.Event()
        self._teller = threading.Thread(target=self._tell, daemon=True)

    def __enter__(self) -> Self:
        self._teller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._teller.join()

    def on_round(self, step: Step) -> None:
        self.doing = f"k = {len(step.centers)}, round {step.number}: {step.moved:,} rows moved"

    def _tell(self) -> None:
        start, terminal, pause = time.monotonic(), sys.stderr.isatty(), QUIET_SECONDS
        line = ""
        while not self._done.wait(pause):
            line = f"[{time.monotonic() - start:.0f} s] {self.doing}"
            if terminal:
                width = shutil.get_terminal_size().columns - 1
                line = f"{line:{width}.{width}}"
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
            pause = TERMINAL_SECONDS if terminal else LOG_SECONDS
        if terminal and line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)
