"""Fixtures that run a test on every backend, and through each of a backend's kernels."""

import importlib.util
import os

import pytest

from tests.support.cuda_routes import any_gpu, emulated
from tests.support.routes import FAST_ROUTES, take_route

# Without the compiler these files cannot even be imported. In CI, that is a failure.
if not (importlib.util.find_spec("numba_cuda") or os.environ.get("CI")):
    collect_ignore_glob = ["*/cuda/*", "support/emulator/*", "test_gpu_benchmark.py"]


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
