"""The order and time limit of the tests, and fixtures that run one on every route."""

import gc
import importlib.util
import os
import re

import pytest

from tests.support.cuda_routes import any_gpu, emulated
from tests.support.routes import FAST_ROUTES, take_route

# Without the compiler these files cannot even be imported. In CI, that is a failure.
if not (importlib.util.find_spec("numba_cuda") or os.environ.get("CI")):
    collect_ignore_glob = ["*/cuda/*", "support/emulator/*", "test_gpu_benchmark.py"]

# The longest test takes about a minute, when it has a core to itself.
TIMEOUT_SECONDS = 900

# Numba's compiler makes millions of small objects. Looking for cycles after every 700 of them, as
# Python does by default, takes a tenth of its time.
gc.set_threshold(50_000)


def pytest_configure(config):
    # This cannot be an option in pyproject.toml, because the tests also run without xdist.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"


def pytest_collection_modifyitems(items):
    for item in items:
        # A signal's handler would never run while a kernel hangs, so a thread keeps the time.
        item.add_marker(pytest.mark.timeout(TIMEOUT_SECONDS, method="thread"))
    items.sort(key=place_in_queue)


def place_in_queue(item):
    """Each worker starts on its own stretch of the queue, and then takes the end of another's.

    Workers that need a kernel at the same time each compile it, so the CUDA tests stay together.
    """
    return not item.get_closest_marker("long"), not re.search("cuda|gpu_|emulator", item.nodeid)


@pytest.fixture(params=["numpy", *FAST_ROUTES])
def backend(request):
    """The `backend` argument for `fit`."""
    with take_route(request.param) as name:
        yield name


@pytest.fixture(params=FAST_ROUTES)
def fast_backend(request):
    """The same, for tests that compare with the reference."""
    with take_route(request.param) as name:
        yield name


@pytest.fixture
def device():
    """An emulated Hopper card, which has every instruction that the kernels use."""
    from gpukmeans._backends.cuda.gpu import open_gpu

    with emulated():
        yield open_gpu()


@pytest.fixture
def cupy():
    """CuPy if there is a card, and otherwise its stand-in."""
    with any_gpu() as module:
        yield module
