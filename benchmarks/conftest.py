"""Options and fixtures of the CPU benchmarks. Run them with `pytest benchmarks`.

Nothing at the top of this file may import NumPy, which would load its BLAS with the wrong kernel.
"""

import contextlib
import ctypes
import functools
import json
import math
import os
import platform
import time
import timeit
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_limits

from benchmarks import blas, report

MOST_REPEATS = 2000
RECORDS = []


def pytest_addoption(parser):
    group = parser.getgroup("gpukmeans")
    here = Path(__file__).parent
    group.addoption("--data", type=Path, default=here / "data", help="where data sets are kept")
    group.addoption("--npy", type=Path, help="time the rounds on this file alone")
    group.addoption("--clusters", type=int, default=256, help="k for --npy")
    group.addoption("--quality", type=Path, help="a folder of sets with a best known inertia")
    group.addoption("--labelled", type=Path, help="a folder of sets with known classes")
    group.addoption("--threads", type=int, default=os.cpu_count(), help="for every library")
    group.addoption("--seconds", type=float, default=2, help="repeat a call for about this long")
    group.addoption("--results", type=Path, help="add each result to this file, as JSON Lines")


def pytest_configure(config):
    blas.use_best_kernel()
    if path := config.getoption("results"):
        path.parent.mkdir(parents=True, exist_ok=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("npy"):
        items[:] = [item for item in items if item.originalname == "test_rounds"]


@pytest.fixture(scope="session")
def load(request):
    import numpy as np

    from benchmarks import datasets

    @functools.lru_cache(maxsize=1)
    def load_one(name):
        own = request.config.getoption("npy")
        return np.load(own) if own else datasets.load(name, request.config.getoption("data"))

    return load_one


@pytest.fixture
def threads(request):
    return request.config.getoption("threads")


def resident_megabytes(field):
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


@contextlib.contextmanager
def peak_memory(record):
    """Notes how far resident memory grows in the block, where Linux and glibc can tell."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    ctypes.CDLL(None).malloc_trim(0)  # or a job would reuse the last one's freed memory
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    yield
    record["peak_mb"] = resident_megabytes("VmHWM") - before


@pytest.fixture
def measure(benchmark, threads, request):
    """Times a job. A `rehearsal`, 1/`shortened` of its work, compiles it and sets the repeats."""
    from numba.core.event import install_recorder

    seconds, record = request.config.getoption("seconds"), benchmark.extra_info

    def run(table, case, library, job, rehearsal=None, shortened=1, once=False):
        benchmark.group = f"{table}: {case}"
        record.update(table=table, case=case, library=library)
        with threadpool_limits(threads):
            trials = [math.inf] if once else timeit.repeat(rehearsal or job, number=1, repeat=2)
        repeats = min(MOST_REPEATS, 1 + int(seconds / max(min(trials) * shortened, 1e-6)))
        # OpenMP's and BLAS's workers spin for a while after the last library's call.
        time.sleep(0.3)
        with threadpool_limits(threads):
            with peak_memory(record), install_recorder("numba:compiler_lock") as compiling:
                result = benchmark.pedantic(job, rounds=repeats)
            record["seconds"] = benchmark.stats["min"]
            if compiling.buffer:  # The job took a kernel that its rehearsal did not.
                with peak_memory(record):
                    record["seconds"] = min(timeit.repeat(job, number=1, repeat=repeats))
        record.update(processor=get_host_cpu_name(), threads=threads, blas=blas.loaded_libraries())
        return result

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Saves each result as soon as its benchmark has passed, so that an interrupt loses little."""
    outcome = yield
    if "measure" in item.funcargs:
        RECORDS.append(record := item.funcargs["benchmark"].extra_info)
        if path := item.config.getoption("results"):
            with path.open("a") as file:
                print(json.dumps(record, default=float), file=file)
    return outcome


def pytest_terminal_summary(terminalreporter):
    if RECORDS:
        terminalreporter.write_line("\n" + "\n".join(report.tables(RECORDS).values()))
