"""How the CPU's kernels are compiled, and their cache in awkward folders."""

import platform
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding
import numba
import pytest

from gpukmeans.kernels.cpu.runtime import jit, worker_slots
from tests.support.processes import run_python

VALUE_RANGE = """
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


VARIANTS = """
import sys
import numpy as np
from gpukmeans._backends.cpu.workers import Workers
from gpukmeans.kernels.cpu.runtime.worker_slots import parallel
def variant(value):
    @parallel
    def fill(piece, out):
        out[0] = value
    return fill
for value in map(int, sys.argv[1:]):
    out = np.zeros(1, int)
    Workers(1).share(variant(value), 1, 1, lambda worker: (out,))
    print(out[0])
"""


def test_variants_that_other_processes_compiled_keep_their_own_code(tmp_path):
    for values in (["1"], ["2"], ["1", "2"]):
        found = run_python("-c", VARIANTS, *values, GPUKMEANS_CACHE_DIR=str(tmp_path))
        assert found.split() == values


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
