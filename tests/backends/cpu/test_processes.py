"""The CPU backend among threads, forks, other processors and awkward folders."""

import gc
import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding
import numba
import numpy as np
import pytest

import gpukmeans
from gpukmeans._backends import reference
from gpukmeans._backends.cpu import workers
from gpukmeans.kernels.cpu.runtime import jit, worker_slots
from tests.support import problems
from tests.support.routes import CPU_ROUTES, take_route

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


def run_python(*arguments, **variables):
    command = [sys.executable, *arguments]
    run = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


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


@pytest.mark.long
def test_a_processor_with_no_vector_extensions_and_every_index_checked():
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}
    assert int(run_python("-m", __name__, **variables)) > 100


VALUE_RANGE = """from unittest import mock

import numpy as np
from gpukmeans._backends.cpu.dataset import open_on_cpu
from gpukmeans._core.problem import Problems
from gpukmeans.kernels.cpu.runtime.value_range import find_range
X = np.array([[1.0], [-7.0]])
found = open_on_cpu(Problems(X, None, np.array([0, 2]), 1, X.dtype), 1, 1).value_range()
print(found.largest, len(find_range.stats.cache_hits))
"""


def test_the_cache_is_used_and_survives_damage(tmp_path):
    def run():
        return run_python("-c", VALUE_RANGE, GPUKMEANS_CACHE_DIR=str(tmp_path)).split()

    assert [run(), run()] == [["7.0", "0"], ["7.0", "1"]]
    for path in tmp_path.glob("*/*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 3] ^= 0xFF
        path.write_bytes(content)
    assert [run(), run()] == [["7.0", "0"], ["7.0", "1"]]


@pytest.mark.filterwarnings("ignore:Could not find source")
@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("NUMBA_OPT", "0"),
        ("NUMBA_OPT", "max"),
        ("NUMBA_LOOP_VECTORIZE", "0"),
        ("NUMBA_SLP_VECTORIZE", "1"),
        ("NUMBA_DEBUGINFO", "1"),
        ("NUMBA_BOUNDSCHECK", "0"),
        ("NUMBA_EXTEND_VARIABLE_LIFETIMES", "1"),
    ],
)
def test_code_compiled_under_other_settings_is_kept_apart(setting, value, tmp_path, monkeypatch):
    def cache_hits():
        numba.config.reload_config()
        double = jit.kernel(lambda value: 2 * value)
        assert double(4) == 8
        return len(double.stats.cache_hits)

    monkeypatch.setenv("GPUKMEANS_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setenv(setting, value)
        assert cache_hits() == 0
    assert [cache_hits(), cache_hits()] == [0, 1]


@pytest.mark.parametrize("hardware", ["ARM64", "AMD64"])
def test_the_pause_instruction_follows_the_interpreter_under_emulation(
    hardware, tmp_path, monkeypatch
):
    """The wrong one makes LLVM abort the process."""
    expected = {"x86_64": "sse2.pause", "aarch64": "isb", "arm64": "isb"}
    expected = expected[llvmlite.binding.get_process_triple().partition("-")[0]]
    monkeypatch.setenv("GPUKMEANS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(platform, "machine", lambda: hardware)
    pause = jit.kernel(lambda: worker_slots._pause())
    pause()
    assert expected in pause.inspect_llvm(())


def test_processes_fill_a_cold_cache_together(tmp_path):
    def run(_):
        return run_python("-c", VALUE_RANGE, GPUKMEANS_CACHE_DIR=str(tmp_path)).split()

    with ThreadPoolExecutor(2) as pool:
        assert [largest for largest, _ in pool.map(run, range(2))] == ["7.0", "7.0"]
    assert run(None) == ["7.0", "1"]
    assert not list(tmp_path.rglob("*.partial"))


# Permissions would not bind the superuser.
NOTHING_WRITABLE = """
import os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError(event)
sys.addaudithook(refuse)
import gpukmeans
X = gpukmeans.datasets.watermelon()
print(round(gpukmeans.fit(X, 3, X[[5, 11, 23]], backend="cpu").inertia, 6))
"""


def test_a_read_only_install_and_home(tmp_path):
    folders = {"HOME": str(tmp_path), "XDG_CACHE_HOME": "", "GPUKMEANS_CACHE_DIR": ""}
    assert run_python("-c", NOTHING_WRITABLE, **folders) == "0.412567\n"
    assert not list(tmp_path.iterdir())


def test_a_cache_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    folder = str(tmp_path / "file" / "cache")
    assert run_python("-c", VALUE_RANGE, GPUKMEANS_CACHE_DIR=folder).split() == ["7.0", "0"]


def assert_auto_start_gives_nearest_labels(rows, k, backend, options):
    found = problems.trace(rows, k, "auto", backend, random_state=0, **options)
    dtype, shape, values = found["centers"]
    centers = np.frombuffer(values, dtype).reshape(shape)
    assert found["labels"] == reference.nearest(rows, centers).tolist()


if __name__ == "__main__":
    compared = 0
    for route in CPU_ROUTES:
        for seed, kind in enumerate(problems.KINDS * 2):
            rng = np.random.default_rng(seed)
            rows, k, init, options = problems.random_problem(rng, kind, problems.DTYPES[seed % 3])
            with take_route(route) as backend:
                problems.assert_equals_reference(rows, k, init, backend, **options)
                assert_auto_start_gives_nearest_labels(rows, k, backend, options)
            compared += 1
    print(compared)
