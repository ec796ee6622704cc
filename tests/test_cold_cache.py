"""What a user meets before the kernels are compiled."""

import pytest

from gpukmeans.kernels.common import cache
from tests.support.processes import run_python

TINY_CALLS = """
import gpukmeans
X = gpukmeans.datasets.watermelon()
result = gpukmeans.fit(X, 3, X[[5, 11, 23]], backend={!r})
print(result.backend, result.inertia.hex(), result.centers.tobytes(), result.predict(X))
"""
ONE_KERNEL = """
import logging, sys
from gpukmeans.kernels.common import cache
from gpukmeans.kernels.cpu.runtime.worker_slots import dismiss
logging.basicConfig(stream=sys.stdout)
cache.SILENT_SECONDS = 1e-6
dismiss.compile("(int64[:, ::1],)")
"""


def test_tiny_first_calls_compile_nothing_and_give_the_same_bits(tmp_path):
    cold = run_python("-c", TINY_CALLS.format("auto"), GPUKMEANS_CACHE_DIR=str(tmp_path))
    assert not list(tmp_path.iterdir())
    assert cold == run_python("-c", TINY_CALLS.format("cpu"))


def test_compiling_is_announced_and_loading_is_not(tmp_path):
    cold, warm = (run_python("-c", ONE_KERNEL, GPUKMEANS_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "compiling kernels" in cold
    assert str(tmp_path) in cold
    assert warm == ""


@pytest.mark.parametrize(("seconds", "notices"), [([0.5, 0.5], 0), ([1.5, 1.5, 3, 3], 1)])
def test_a_long_compile_is_announced_once(monkeypatch, caplog, seconds, notices):
    monkeypatch.setattr(cache, "_seconds_compiled", 0.0)
    for each in seconds:
        cache.count_compile_time(each)
    assert len(caplog.records) == notices
