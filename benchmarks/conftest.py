"""Options and fixtures of the CPU benchmarks. Run them with `pytest benchmarks`."""

import ctypes
import functools
import os
import platform
import time
import timeit
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from benchmarks import datasets, report

# Calls are repeated until they have taken this long in all, and the fastest counts.
SECONDS = 2
MOST_REPEATS = 2000
RECORDS = []


def pytest_addoption(parser):
    group = parser.getgroup("gpukmeans")
    here = Path(__file__).parent
    group.addoption("--data", type=Path, default=here / "data", help="where data sets are kept")
    group.addoption("--npy", type=Path, help="time the rounds on this file alone")
    group.addoption("--clusters", type=int, default=256, help="k for --npy")
    group.addoption("--quality", type=Path, help="a folder of sets with a best known E")
    group.addoption("--labelled", type=Path, help="a folder of sets with known classes")
    group.addoption("--threads", type=int, default=os.cpu_count(), help="for every library")
    group.addoption("--report", type=Path, help="write the tables and the chart to this folder")


def pytest_collection_modifyitems(config, items):
    if config.getoption("npy"):
        items[:] = [item for item in items if item.originalname == "test_rounds"]


@pytest.fixture(scope="session")
def load(request):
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


@pytest.fixture
def measure(benchmark, threads):
    """Times a job. A `rehearsal`, 1/`shortened` of its work, compiles it and sets the repeats."""

    def run(table, case, library, job, rehearsal=None, shortened=1, once=False):
        benchmark.group = f"{table}: {case}"
        benchmark.extra_info.update(table=table, case=case, library=library)
        with threadpool_limits(threads):
            trials = [np.inf] if once else timeit.repeat(rehearsal or job, number=1, repeat=2)
        expected = min(trials) * shortened
        # OpenMP's and BLAS's workers spin for a while after the last library's call.
        time.sleep(0.3)
        linux = platform.libc_ver()[0] == "glibc"
        if linux:
            ctypes.CDLL(None).malloc_trim(0)  # or a job would reuse the last one's freed memory
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = resident_megabytes("VmRSS")
        with threadpool_limits(threads):
            repeats = min(MOST_REPEATS, 1 + int(SECONDS / max(expected, 1e-6)))
            result = benchmark.pedantic(job, rounds=repeats)
        benchmark.extra_info["seconds"] = benchmark.stats["min"]
        if linux:
            benchmark.extra_info["peak_mb"] = resident_megabytes("VmHWM") - before
        RECORDS.append(benchmark.extra_info)
        return result

    return run


def pytest_terminal_summary(terminalreporter, config):
    if RECORDS:
        tables = report.tables(RECORDS)
        terminalreporter.write_line("\n" + tables)
        if folder := config.getoption("report"):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "tables.md").write_text(tables)
            report.draw_chart(RECORDS, folder / "speed.svg")
