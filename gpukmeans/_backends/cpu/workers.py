"""Threads for kernels that release the GIL.

Numba's own `parallel=True` aborts the process under concurrent callers or after a fork.
"""

import contextlib
import functools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, TypeVar

import numba
import numpy as np

from gpukmeans.kernels.cpu.runtime import worker_slots

# In nanoseconds of work. Writing a thread's task, or waking it, takes the caller about 10,000.
WORTH_A_THREAD = 25_000
# A call that every round repeats pays that cost only once, so its work counts this many times.
REPEATS = 4
WORTH_A_PIECE = 10_000
PIECES_A_THREAD = 16
# Threads beyond the processors only wait for each other. A few are allowed even so, for callers who
# know better than the system's count.
MOST_THREADS = max(16, os.cpu_count() or 1)
# A Python task has to wake its threads, and each of its pieces waits for the GIL.
WORTH_A_PYTHON_TASK = 200_000
# Ctrl-C is seen between pieces. Where a screen rules out nothing, as among equal centres, a kernel
# takes up to a hundred times its estimate.
LONGEST_PIECE, LONGEST_WAIT = 4_000_000, 100_000_000
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

T = TypeVar("T")


class _Pool:
    """The helper threads of all callers. Each caller also works itself, so none has to wait."""

    def __init__(self) -> None:
        self._current: tuple[int, ThreadPoolExecutor] | None = None

    def submit(self, helpers: int, task: Callable[[int], None], worker: int) -> Future:
        """The pool grows to the most `helpers` that any caller has allowed."""
        if (current := self._current) is None or current[0] < helpers:
            # An executor cannot grow. Once it is dropped, its threads finish their work and end.
            executor = ThreadPoolExecutor(helpers, thread_name_prefix="gpukmeans")
            current = self._current = helpers, executor
        return current[1].submit(task, worker)


class _Caller(threading.local):
    """Each calling thread has its own worker slots."""

    slots: "_WorkerSlots | None" = None


_pool, _caller = _Pool(), _Caller()


def _forget_threads() -> None:
    global _pool, _caller
    _pool, _caller = _Pool(), _Caller()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


@functools.cache
def available_cores() -> int:
    """Threads beyond a container's quota would spend it on waiting for each other."""
    cores: int = numba.config.NUMBA_NUM_THREADS
    with contextlib.suppress(OSError, ValueError):  # With no quota, the file says "max".
        quota, period = map(int, CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


class PerWorker(dict[int, T], Generic[T]):
    """Scratch for each worker, made when it is first asked for."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    def __missing__(self, worker: int) -> T:
        return self.setdefault(worker, self._make())


class _WorkerSlots:
    def __init__(self) -> None:
        self.words = np.zeros((MOST_THREADS, worker_slots.SLOT_WORDS), np.int64)
        self._kept_alive: Call | None = None
        # A helper that compiled it would still be doing so after the caller had returned.
        worker_slots.serve.compile((numba.typeof(self.words), numba.int64))

    def run(self, call: "Call", threads: int, pieces_each: int, time_slice: int) -> bool:
        """Returns whether a piece failed. If so, or if this raises, the slots are not reused.

        The caller comes back to Python, where signals are seen, after each `time_slice` of pieces.
        """
        slots, self._kept_alive = self.words, call
        try:
            if worker_slots.post(slots, call.tasks, threads, call.items, pieces_each):
                self._send_helpers(call.workers.limit - 1)
            self._finish(time_slice)
        except BaseException:
            # Helpers may be inside their pieces, reading rows that only the caller keeps alive.
            slots[:, worker_slots.CLAIMED] = worker_slots.UNLIMITED
            self._finish(time_slice)
            raise
        return bool(slots[0, worker_slots.FAILED])

    def _send_helpers(self, most: int) -> None:
        vacant = self.words[:, worker_slots.NEEDS_THREAD]
        # Once the main thread has ended, the pool takes no more work.
        with contextlib.suppress(RuntimeError):
            for slot in vacant.nonzero()[0].tolist():
                _pool.submit(most, self._serve, slot)
        vacant.fill(0)

    def _finish(self, time_slice: int) -> None:
        state = worker_slots.WORKING
        while state != worker_slots.FINISHED:
            state = worker_slots.work_and_wait(self.words, time_slice)
            if state == worker_slots.WAITING:
                time.sleep(0)
        self._kept_alive = None

    def _serve(self, slot: int) -> None:
        """A method, so that the arguments outlive a caller that was interrupted twice."""
        worker_slots.serve(self.words, slot)


class Call:
    """A parallel kernel over range(items), given arguments(worker) once for all its runs.

    If `arguments` refers to the object that holds the call, the cycle keeps their arrays in memory.
    """

    tasks: np.ndarray

    def __init__(
        self,
        workers: "Workers",
        kernel: Any,
        items: int,
        arguments: Callable[[int], tuple],
        repeats: int = REPEATS,
    ) -> None:
        self.workers, self._kernel, self.items = workers, kernel, items
        self._arguments, self._repeats = arguments, repeats
        self._given: list[tuple] = []

    def run(self, nanoseconds: float, most_threads: int = MOST_THREADS) -> None:
        threads = self.workers.count_for(nanoseconds * self._repeats)
        if threads > 1:
            threads = min(threads, self.items, most_threads) or 1
        if threads > len(self._given):
            self._write_tasks(threads)
        if threads == 1 and nanoseconds <= LONGEST_PIECE:
            failed = worker_slots.run_alone(self.tasks, self.items)
        else:
            failed = self._run_in_pieces(threads, nanoseconds / threads)
        if failed:
            raise RuntimeError(f"{self._kernel.py_func.__qualname__} failed in native code")

    def _write_tasks(self, threads: int) -> None:
        given = [self._arguments(worker) for worker in range(threads)]
        tasks = np.empty((threads, worker_slots.TASK_WORDS), np.int64)
        for worker, own in enumerate(given):
            self._kernel(tasks, worker, *own)
        self.tasks, self._given = tasks, given

    def _run_in_pieces(self, threads: int, own_time: float) -> bool:
        each = min(PIECES_A_THREAD, int(own_time / WORTH_A_PIECE))
        each = min(max(each, math.ceil(own_time / LONGEST_PIECE)), math.ceil(self.items / threads))
        # Taken out while it works: neither a signal's handler nor the call after an interrupt
        # may post to slots whose state is unknown.
        slots, _caller.slots = _caller.slots or _WorkerSlots(), None
        failed = slots.run(self, threads, each, math.ceil(each * LONGEST_PIECE / own_time))
        if not failed:
            _caller.slots = slots
        return failed


class Workers:
    def __init__(self, n_threads: int | None) -> None:
        self.limit = min(n_threads or available_cores(), MOST_THREADS)

    def count_for(self, nanoseconds: float) -> int:
        """t threads take nanoseconds / t + t * (the cost of a task), which is least at a root."""
        if nanoseconds < 4 * WORTH_A_THREAD:
            return 1
        return min(self.limit, int(math.sqrt(nanoseconds / WORTH_A_THREAD * 2)))

    def share(
        self, kernel: Any, items: int, nanoseconds: float, arguments: Callable[[int], tuple]
    ) -> None:
        """Run a `Call` once."""
        Call(self, kernel, items, arguments, repeats=1).run(nanoseconds)

    def run(self, task: Callable[[int, int, int], object], items: int, nanoseconds: float) -> None:
        """Cover range(items) with calls of task(worker, start, stop). The caller is worker 0."""
        workers = min(self.count_for(nanoseconds), items, int(nanoseconds / WORTH_A_PYTHON_TASK))
        if workers <= 1 and nanoseconds <= LONGEST_WAIT:
            task(0, 0, items)
            return
        if slots := _caller.slots:
            worker_slots.dismiss(slots.words)
        each = min(PIECES_A_THREAD // 2, int(nanoseconds / (workers**2 * WORTH_A_PYTHON_TASK / 4)))
        count = min(items, max(workers * max(1, each), int(2 * nanoseconds / LONGEST_WAIT)))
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
                    helpers.append(_pool.submit(self.limit - 1, work, worker))
            work(0)
        finally:
            pieces.clear()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
