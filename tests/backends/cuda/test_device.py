"""The layer over CuPy, on the emulator's stand-in."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from gpukmeans import Scaling
from gpukmeans._backends.cuda.gpu import GpuUnavailableError, open_gpu
from gpukmeans._backends.cuda.routines import Routine
from gpukmeans._backends.cuda.table import converted
from gpukmeans._core.placement import device_of
from gpukmeans.kernels.cuda.runtime.compiler import cuda
from gpukmeans.kernels.cuda.runtime.kernel import kernel
from gpukmeans.kernels.cuda.runtime.signature import Float32, Int32, Pointer
from tests.support.cuda_routes import has_card
from tests.support.emulator import emulated_gpus


class Vector(NamedTuple):
    values: Pointer[np.float32]
    size: Int32


@kernel(threads=32)
def add(vector: Vector, amount: Float32) -> None:
    if cuda.grid(1) < vector.size:
        vector.values[cuda.grid(1)] += amount


def test_import_loads_neither_cupy_nor_the_compiler():
    script = (
        "import sys, gpukmeans._backends.cuda.gpu;"
        "assert not {'cupy', 'numba.cuda', 'cuda.bindings'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("machine", "missing", "message"),
    [
        ({}, "cupy", "CuPy cannot be imported.*pip install"),
        ({}, "gpukmeans.kernels.cuda.runtime.kernel", "numba-cuda cannot be loaded.*pip install"),
        ({"count": 0}, "", "no GPU or no suitable driver.*nvidia-smi"),
        ({"count": 1}, "", "no GPU 1.*from 0 to 0"),
        ({"compute_capability": (7, 0)}, "", "7.0.*need 7.5.*newer card"),
    ],
)
def test_errors_give_cause_and_cure(machine, missing, message):
    with emulated_gpus(**{"count": 2} | machine), pytest.MonkeyPatch.context() as patch:
        if missing:
            patch.setitem(sys.modules, missing, None)
        with pytest.raises(GpuUnavailableError, match=message):
            open_gpu(1)


@pytest.mark.parametrize(
    ("capability", "architecture", "shared_kb"),
    [
        ((7, 5), "sm_75", 64),
        ((8, 9), "sm_89", 99),
        ((9, 0), "sm_90a", 227),
        ((12, 0), "sm_120", 99),
    ],
)
def test_launch_with_all_the_shared_memory(capability, architecture, shared_kb):
    with emulated_gpus(capability, sm_count=7):
        device = open_gpu()
        assert (device.properties.architecture, device.properties.sm_count) == (architecture, 7)
        assert device.properties.shared_bytes_per_block == shared_kb * 1024
        values = device.zeros(50, np.float32)
        device.launch(add, 2, Vector(values[3:], np.int64(40)), 2, shared_bytes=shared_kb * 1024)
        assert list(device.download(values)) == [0] * 3 + [2] * 40 + [0] * 7


def test_the_callers_device_stays_current():
    with emulated_gpus(count=2) as cupy:
        device = open_gpu(1)
        values = device.upload(np.ones(4, np.float32))
        device.launch(add, 1, Vector(values, 4), 0.5)
        assert list(device.download(values)) == [1.5] * 4
        assert (device_of(values), open_gpu().index) == (1, 0)
        with cupy.cuda.Device(1):
            assert open_gpu() is device
        with pytest.raises(TypeError, match="must be an array on GPU 0"):
            open_gpu(0).launch(add, 1, Vector(values, 4), 0.5)


def test_copies_become_c_ordered(device):
    host = np.arange(12.0).reshape(3, 4)
    uploaded = device.upload(host.T)
    copied = converted(device, uploaded[:, ::2], np.float32)
    device.run([device.filling(uploaded[1], 0)])
    assert uploaded.flags.c_contiguous
    assert copied.flags.c_contiguous
    assert (device.download(copied) == host.T[:, ::2]).all()
    assert list(device.download(uploaded)[:, 0]) == [0, 0, 2, 3]


def test_conversions_keep_subnormals(cupy):
    device, tiny = open_gpu(), np.array([[1e-45, -1e-40, 1]], np.float32)
    wide = converted(device, device.upload(tiny), np.float64)
    assert wide.get().tolist() == tiny.tolist()
    assert converted(device, wide, np.float32).get().tolist() == tiny.tolist()


def test_scaling_keeps_subnormals():
    if not has_card():
        pytest.skip("the stand-in has no arithmetic")
    tiny, scaling = np.array([[1e-45, 1], [-1e-40, 3]], np.float32), Scaling([0, 0], [1e-40, 1e40])
    on_card = scaling.apply(open_gpu().upload(tiny))
    assert on_card.get().tolist() == scaling.apply(tiny).tolist()


def test_memory_is_poisoned_counted_and_returned():
    with emulated_gpus(memory_bytes=1000):
        device = open_gpu()
        view = device.empty(100, np.float64)[:3]
        assert np.isnan(device.download(view)).all()
        assert device.free_bytes() == 200
        with pytest.raises(MemoryError):
            device.empty(201, np.uint8)
        del view
        assert device.free_bytes() == 1000


@pytest.mark.parametrize("grid", [0, (1, 65536)])
def test_a_grid_out_of_range_is_refused(device, grid):
    """CuPy would run one block of an empty grid."""
    with pytest.raises(ValueError, match="is empty or exceeds"):
        device.launch(add, grid, Vector(None, 0), 1)


def test_a_routine_becomes_a_graph_and_keeps_its_arrays_alive(cupy):
    device = open_gpu()
    values = device.zeros(4, np.float32)
    on_a_dropped_array = device.bind(add, 1, Vector(device.zeros(4, np.float32), 4), 1)
    routine = Routine(device, [device.bind(add, 1, Vector(values, 4), 1), on_a_dropped_array])
    del on_a_dropped_array
    for _ in range(5):
        routine.run()
    assert list(device.download(values)) == [5] * 4


@pytest.mark.parametrize("threads", [1, 3])
def test_large_uploads_go_in_chunks(cupy, threads, monkeypatch):
    monkeypatch.setattr("gpukmeans._backends.cuda.gpu.CHUNK_BYTES", 100)
    rows = np.arange(400).reshape(10, 40).astype(">i4").T[::-1, ::2]
    device = open_gpu()
    uploaded = device.download(device.upload_rows(rows, threads))
    assert (uploaded.dtype, uploaded.tolist()) == (np.int32, rows.tolist())


def test_bad_arguments(device):
    values = device.zeros(4, np.float32)
    for arguments, error, message in [
        ((Vector(values, 4),), TypeError, "add takes 2 arguments, not 1"),
        (((values, 4), 1), TypeError, "add.vector must be a Vector"),
        ((Vector(np.zeros(4, np.float32), 4), 1), TypeError, "values must be an array on GPU"),
        ((Vector(values.view(np.int32), 4), 1), TypeError, "must hold float32, not int32"),
        ((Vector(values[::2], 2), 1), TypeError, "C-contiguous"),
        ((Vector(values, 4.0), 1), TypeError, "size must be a scalar that fits int32"),
        ((Vector(values, np.int64(2**31)), 1), OverflowError, "int32"),
        ((Vector(values, 4), values[0]), TypeError, "amount must be a scalar"),
    ]:
        with pytest.raises(error, match=message):
            device.launch(add, 1, *arguments)


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        lambda array: np.ones(4) + array,
        lambda array: np.arange(4)[array],
        lambda array: array.set(np.ones(4)),
    ],
)
def test_device_arrays_do_not_mix_with_host_arrays(device, misuse):
    with pytest.raises(TypeError):
        misuse(device.zeros(4, np.int32))
