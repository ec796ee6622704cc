"""Threads for kernels that release the GIL.

Numba's own `parallel=True` aborts the process under concurrent callers or after a fork.
"""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import numba

# In nanoseconds of work. Waking a thread takes up to 200,000, so the caller must be able to take
# over its share, in pieces that cost about 10,000 each in Python.
WORTH_A_THREAD = 100_000
WORTH_A_PIECE = 60_000
LONGEST_PIECE = 50_000_000  # Ctrl-C is seen only between pieces
PIECES_A_THREAD = 8

T = TypeVar("T")


@functools.cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    """Shared by all callers with the same limit. Each also works itself, so none has to wait."""
    return ThreadPoolExecutor(helpers, thread_name_prefix="gpukmeans")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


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
        if nanoseconds < 2 * WORTH_A_THREAD:
            return 1
        return min(self.limit, int(nanoseconds / WORTH_A_THREAD))

    def run(self, task: Callable[[int, int, int], object], items: int, nanoseconds: float) -> None:
        """Cover range(items) with calls of task(worker, start, stop). The caller is worker 0."""
        workers = min(self.count_for(nanoseconds), items)
        if workers <= 1 and nanoseconds <= LONGEST_PIECE:
            task(0, 0, items)
            return
        each = min(PIECES_A_THREAD, int(nanoseconds / (workers * WORTH_A_PIECE)))
        count = min(items, max(workers * max(1, each), int(nanoseconds / LONGEST_PIECE)))
        pieces = deque(
            (task, items * at // count, items * (at + 1) // count) for at in range(count)
        )

        # The pool may hold this function for a while afterwards, so it must not hold the task.
        def work(worker: int) -> None:
            while True:
                try:
                    piece, start, stop = pieces.popleft()
                except IndexError:
                    return
                piece(worker, start, stop)

        helpers = []
        try:
            # Once the main thread has ended, the pool takes no more work, and the caller does all.
            with contextlib.suppress(RuntimeError):
                for worker in range(1, workers):
                    helpers.append(_pool(self.limit - 1).submit(work, worker))
            work(0)
        finally:
            pieces.clear()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
