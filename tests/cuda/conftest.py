import importlib.util
import os

import pytest

from tests.cuda.routes import any_gpu, emulated

# Without the compiler these files cannot even be imported. In CI, that is a failure.
_can_run = importlib.util.find_spec("numba_cuda") or os.environ.get("CI")
collect_ignore_glob = [] if _can_run else ["test_*.py"]


@pytest.fixture
def device():
    """An emulated Hopper card, which has every instruction that the kernels use."""
    from gpukmeans.backends.cuda.device import open_device

    with emulated():
        yield open_device()


@pytest.fixture
def cupy():
    """CuPy if there is a card, and otherwise its stand-in."""
    with any_gpu() as module:
        yield module
