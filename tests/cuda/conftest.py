import importlib.util

import pytest

# Without the compiler these files cannot even be imported.
collect_ignore_glob = [] if importlib.util.find_spec("numba_cuda") else ["test_*.py"]


@pytest.fixture
def device():
    """An emulated Hopper card, which has every instruction that the kernels use."""
    from gpukmeans.backends.cuda.device import open_device
    from tests.emulator import emulated_gpus

    with emulated_gpus((9, 0)):
        yield open_device()
