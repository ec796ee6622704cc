"""The CPU backend among threads and forks, and the memory that it takes."""

import gc
import multiprocessing
import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpukmeans
from gpukmeans._backends.cpu import workers
from gpukmeans.kernels.cpu.runtime import worker_slots
from tests.support import problems
from tests.support.processes import run_python

X = problems.blobs(np.random.default_rng(0), 30_000, 12).astype(np.float32)


def inertia(threads=3):
    return gpukmeans.fit(X, 20, random_state=0, backend="cpu", n_threads=threads).inertia


@pytest.mark.parametrize(("d", "k"), [(2, 6), (3, 40), (12, 20), (12, 150)])
def test_threads_do_not_change_a_bit(d, k):
    options = {"random_state": 0, "max_iter": 8}
    one, many = (problems.trace(X[:, :d], k, "auto", "cpu", n_threads=t, **options) for t in (1, 7))
    assert one == many


def test_fits_from_eight_threads_at_once():
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(inertia, [3] * 8)) == {inertia()}


@pytest.fixture
def helpers(monkeypatch):
    """A new pool, and a function that lists its threads once no more than `most` are left."""
    monkeypatch.setattr(workers, "_pool", workers._Pool())
    monkeypatch.setattr(workers, "_caller", workers._Caller())
    earlier = set(threading.enumerate())

    def settled(most):
        # The threads of a pool that has been outgrown take a moment to end.
        for _ in range(3000):
            if len(alive := set(threading.enumerate()) - earlier) <= most:
                break
            time.sleep(0.01)
        return alive

    return settled


def test_a_huge_limit_on_threads_costs_no_more_than_the_processors(helpers, monkeypatch):
    monkeypatch.setattr(workers, "WORTH_A_THREAD", 1)  # Every call then wants all it may have.
    most, inertias, peaks = max(16, os.cpu_count()), [inertia()], []
    for threads in (most, 10**12):
        tracemalloc.start()
        inertias.append(inertia(threads))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(set(inertias)) == 1
    assert peaks[1] < 1.2 * peaks[0]
    assert len(helpers(most - 1)) < most


@pytest.mark.parametrize("limits", [[4] * 50, range(1, 9), range(8, 0, -1)], ids=str)
def test_threads_do_not_pile_up(limits, helpers):
    for limit in limits:
        # No piece ends before `limit` threads have each begun one.
        together = threading.Barrier(limit)
        workers.Workers(limit).run(lambda *_, all=together: all.wait(60), limit, 1e8)
    assert len(helpers(max(limits) - 1)) == max(limits) - 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_fit_after_a_fork():
    before = inertia()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(inertia).get(timeout=120) == before


FORK_DURING_FIRST_FIT = """
import faulthandler, os, sys, threading, time, warnings
import gpukmeans
warnings.simplefilter("ignore")

def fit():
    return gpukmeans.fit([0, 1, 5], 2, [0, 5], backend="cpu").inertia

def stall(event, arguments):
    if threading.current_thread() is other and event == sys.argv[1] and not stalled.is_set():
        if sys.argv[2] in str(arguments[0]):
            stalled.set()
            time.sleep(0.2)

stalled, other = threading.Event(), threading.Thread(target=fit)
sys.addaudithook(stall)
other.start()
assert stalled.wait(600)
if os.fork() == 0:
    faulthandler.dump_traceback_later(100, exit=True)
    print(fit(), flush=True)
    os._exit(0)
print(os.wait()[1], fit())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "moment", [("import", "numba.core.types"), ("open", "find_range-")], ids=["import", "compiler"]
)
def test_a_fork_while_another_thread_is_in_its_first_fit(moment):
    assert run_python("-c", FORK_DURING_FIRST_FIT, *moment) == "0.5\n0 0.5\n"


def test_an_interrupt_leaves_the_other_pieces_undone():
    done, interrupted = [], threading.Event()

    def task(worker, start, stop):
        if worker == 0:
            try:
                signal.raise_signal(signal.SIGINT)
            finally:
                interrupted.set()
        interrupted.wait()
        threading.Event().wait(0.01)
        done.append(start)

    with pytest.raises(KeyboardInterrupt):
        workers.Workers(2).run(task, 1000, 1000 * workers.LONGEST_WAIT)
    assert len(done) < 500


@worker_slots.parallel
def count_visits(piece, visits, own):
    for item in range(piece[0], piece[1]):
        visits[item] += 1
        own[0] += 1
        if visits[item] > 100:
            raise IndexError


@pytest.mark.parametrize("nanoseconds", [1, 3e5, 1e7, 1e10])
def test_a_shared_kernel_visits_each_item_once(nanoseconds):
    visits, own, threads = np.zeros(1001, np.int64), np.zeros((5, 1), np.int64), workers.Workers(5)
    for _ in range(50):
        threads.share(count_visits, len(visits), nanoseconds, lambda worker: (visits, own[worker]))
        threads.run(lambda *_: None, 10, nanoseconds % 1e10)
    assert set(visits) == {50}
    assert own.sum() == visits.sum()


def test_a_call_runs_again_on_any_number_of_threads():
    visits, own = np.zeros(1001, np.int64), np.zeros((5, 1), np.int64)
    call = workers.Call(workers.Workers(5), count_visits, 1001, lambda at: (visits, own[at]))
    for nanoseconds in [1, 3e4, 1, 1e7, 3e4, 1e10]:
        call.run(nanoseconds)
    assert set(visits) == {6}
    assert own.sum() == visits.sum()


def test_a_shared_kernel_that_fails_is_reported_once():
    visits, own, threads = np.zeros(1001, np.int64), np.zeros((3, 1), np.int64), workers.Workers(3)
    visits[-1] = 100
    with pytest.raises(RuntimeError, match="count_visits failed"):
        threads.share(count_visits, len(visits), 1e7, lambda worker: (visits, own[worker]))
    threads.share(count_visits, len(visits) - 1, 1e7, lambda worker: (visits, own[worker]))


@pytest.mark.parametrize(("limits", "cores"), [("150000 100000", 2), ("max 100000", 8)])
def test_a_containers_quota_limits_the_threads(limits, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(limits)
    monkeypatch.setattr(workers, "CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 8)
    assert workers.available_cores.__wrapped__() == cores


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [
        (200_000, 1, 5000, "i8"),
        (200_000, 3, 8, "f8"),
        (100_000, 9, 20, "u1"),
        (100_000, 9, 600, "f4"),
        (30_000, 128, 150, "f2"),
        (600, 20_000, 3, "f4"),
    ],
)
def test_memory_stays_in_its_bound_and_is_given_back(n, d, k, dtype, init):
    rows = np.asfortranarray(np.random.default_rng(0).uniform(0, 200, (n, d)).astype(dtype))
    rows = np.arange(n) if d == 1 else rows
    options = {"max_iter": 3, "n_init": 2, "backend": "cpu", "n_threads": 12, "tol": 1e-9}
    options["random_state"] = 0
    gpukmeans.fit(rows, k, init, **options)  # compiles
    gc.disable()
    tracemalloc.start()
    try:
        gpukmeans.fit(rows, k, init, **options)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < n * (4 * d + 128) + 400 * k * d
    assert left < peak / 20


def test_a_fit_in_a_thread_that_outlives_the_main_one():
    code = f"""
import threading
from {__name__} import inertia
def later():
    threading.main_thread().join()
    print(inertia() == first)
first = inertia()
threading.Thread(target=later).start()
"""
    assert run_python("-c", code) == "True\n"


def test_numba_switched_off_is_named_and_the_reference_still_runs():
    code = """
import gpukmeans, pytest
with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
    gpukmeans.fit([0, 1, 5], 2, backend="cpu")
print(gpukmeans.fit([0, 1, 5], 2, backend="numpy").inertia)
"""
    assert run_python("-c", code, NUMBA_DISABLE_JIT="1") == "0.5\n"
