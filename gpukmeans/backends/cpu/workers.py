"""Threads for kernels that release the GIL.

Numba's own `parallel=True` aborts the process under concurrent callers or after a fork.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import numba

# In nanoseconds of work. Waking a thread takes about 50,000.
WORTH_A_THREAD = 150_000
WORTH_A_PIECE = 500_000
LONGEST_PIECE = 50_000_000  # Ctrl-C is seen only between pieces
PIECES_A_THREAD = 16

T = TypeVar("T")
_executor: ThreadPoolExecutor


def _new_executor() -> None:
    """It starts a thread only when it has no idle one, so the limit costs nothing."""
    global _executor
    _executor = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="gpukmeans")


_new_executor()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_executor)


class PerWorker(dict[int, T], Generic[T]):
    """Scratch for each worker, made when it first asks."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    def __missing__(self, worker: int) -> T:
        return self.setdefault(worker, self._make())


class Workers:
    def __init__(self, n_threads: int | None) -> None:
        self.limit: int = n_threads or numba.config.NUMBA_NUM_THREADS

    def count_for(self, nanoseconds: float) -> int:
        return max(1, min(self.limit, int(nanoseconds / WORTH_A_THREAD)))

    def run(self, task: Callable[[int, int, int], object], items: int, nanoseconds: float) -> None:
        """Cover range(items) with calls of task(worker, start, stop). The caller is worker 0."""
        workers = min(self.count_for(nanoseconds), items)
        if workers <= 1 and nanoseconds <= LONGEST_PIECE:
            task(0, 0, items)
            return
        each = min(PIECES_A_THREAD, int(nanoseconds / (workers * WORTH_A_PIECE)))
        count = min(items, max(workers * max(1, each), int(nanoseconds / LONGEST_PIECE)))
        pieces = deque((items * at // count, items * (at + 1) // count) for at in range(count))

        def work(worker: int) -> None:
            while True:
                try:
                    piece = pieces.popleft()
                except IndexError:
                    return
                task(worker, *piece)

        helpers = [_executor.submit(work, worker) for worker in range(1, workers)]
        try:
            work(0)
        finally:
            pieces.clear()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
