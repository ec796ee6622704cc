"""PyTorch and JAX arrays, on the CPU and, where there is a real card, on the GPU."""

import dataclasses
import os
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import gpukmeans
from gpukmeans import fit, fit_batch
from gpukmeans._io.arrays import as_data
from tests.support import problems
from tests.support.cuda_routes import has_card

# Otherwise JAX takes three quarters of the card from the other tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Small whole numbers, which every type below holds exactly.
X = problems.ties(np.random.default_rng(3), 200, 6).astype(np.float32) + 1


class Torch:
    def __init__(self, device):
        self.module, self.device = pytest.importorskip("torch"), device
        if device == "cuda" and not (has_card() and self.module.cuda.is_available()):
            pytest.skip("PyTorch has no card")

    def make(self, values, dtype="float32"):
        return self.module.tensor(values, device=self.device).to(getattr(self.module, dtype))

    def read(self, result, like):
        assert isinstance(result, self.module.Tensor)
        assert (result.device, result.requires_grad) == (like.device, False)
        return result.cpu().numpy()

    def address(self, array):
        return array.data_ptr()


class Jax:
    def __init__(self, device):
        self.module, self.device = pytest.importorskip("jax"), device
        if device == "cuda" and not (has_card() and self.module.default_backend() == "gpu"):
            pytest.skip("JAX has no card")

    def make(self, values, dtype="float32"):
        return self.module.device_put(values.astype(dtype), self.module.devices(self.device)[0])

    def read(self, result, like):
        assert isinstance(result, self.module.Array)
        assert result.devices() == like.devices()
        return np.asarray(result)

    def address(self, array):
        return array.unsafe_buffer_pointer()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(params=[Torch, Jax], ids=["torch", "jax"])
def library(request, device):
    return request.param(device)


def assert_same(library, like, got, expected):
    """JAX's default types have 32 bits, so the expected values are rounded as it rounds them."""
    got = library.read(got, like)
    assert got.dtype == expected.dtype or isinstance(library, Jax)
    np.testing.assert_array_equal(got, expected.astype(got.dtype))


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "uint8", "int32", "bool"]
)
def test_results_are_numpys_in_the_callers_library_and_on_its_device(library, dtype):
    values = X > 1 if dtype == "bool" else X
    rows, plain = library.make(values, dtype), values.astype(dtype)
    steps, weights = [], np.arange(200, dtype=np.float32) % 3
    result = fit(rows, 5, rows[:5], sample_weight=library.make(weights), callback=steps.append)
    expected = fit(plain, 5, plain[:5], sample_weight=weights, backend="numpy")
    assert result.backend.startswith(library.device)
    assert result.inertia == expected.inertia
    for centers in (result.centers, steps[-1].centers):
        assert library.read(centers, rows).tobytes() == expected.centers.tobytes()
    for name in ("labels", "distances", "sizes"):
        assert_same(library, rows, getattr(result, name), getattr(expected, name))
    assert_same(library, rows, result.predict(rows), expected.labels)
    for got, wanted in zip(result.nearest(rows, 3), expected.nearest(plain, 3), strict=True):
        assert_same(library, rows, got, wanted)
    assert result.predict(plain).tolist() == expected.labels.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_the_rows_are_not_copied(library, dtype):
    rows = library.make(X, dtype)
    view = as_data(rows).rows
    assert view.dtype.name == dtype
    assert library.address(rows) == (view.ctypes.data if library.device == "cpu" else view.data.ptr)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "uint8"])
def test_narrow_rows_are_never_widened_whole(dtype):
    rows = np.random.default_rng(0).integers(0, 4, (4000, 512)).astype(dtype)
    fit(rows, 8, max_iter=2, random_state=0, backend="cpu")
    tracemalloc.start()
    fit(rows, 8, rows[:8], max_iter=2, backend="cpu", n_threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    copy_as_bfloat16 = 2 * rows.size * (rows.dtype == ml_dtypes.float8_e5m2)
    assert peak < 3 * rows.size + copy_as_bfloat16


def test_members_batches_scaling_and_files_keep_to_the_library(library, tmp_path):
    rows, expected = library.make(X), fit(X, 5, X[:5])
    result = fit(rows, 5, X[:5])
    assert_same(library, rows, result.members(2), expected.members(2))
    result.save(tmp_path / "model")
    assert_same(library, rows, gpukmeans.load(tmp_path / "model").predict(rows), expected.labels)
    scaling = gpukmeans.Scaling(X.mean(axis=0), X.std(axis=0))
    assert_same(library, rows, scaling.apply(rows), scaling.apply(X))
    scaled = dataclasses.replace(expected, scaling=scaling)
    assert_same(library, rows, scaled.predict(rows), scaled.predict(X))

    plain = fit_batch(X.reshape(2, 100, 6), 5, X[:5])
    for Xs in (rows.reshape(2, 100, 6), [rows[:100], rows[100:]]):
        batch = fit_batch(Xs, 5, X[:5])
        assert_same(library, rows, batch.labels, plain.labels)
        assert_same(library, rows, batch[1].centers, plain.centers[1])
        assert fit_batch(Xs, 5, batch.centers).n_iter.tolist() == [2, 2]


def test_the_cpu_backend_gives_results_back_too(library):
    rows = library.make(X, "bfloat16")
    result = fit(rows, 5, X[:5], backend="cpu")
    assert result.backend == "cpu"
    assert_same(library, rows, result.labels, fit(X, 5, X[:5]).labels)
    assert_same(library, rows, result.predict(rows[:0]), np.empty(0, np.int32))


def test_the_estimator_takes_tensors(library):
    pytest.importorskip("sklearn")
    rows, (ours, plain) = library.make(X), (gpukmeans.KMeans(5, init=X[:5]) for _ in range(2))
    assert_same(library, rows, ours.fit_transform(rows), plain.fit_transform(X))
    assert_same(library, rows, ours.partial_fit(rows[:9]).labels_, plain.partial_fit(X[:9]).labels_)
    assert ours.score(rows) == plain.score(X)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_that_need_gradients_or_are_strided_views(device, dtype):
    library = Torch(device)
    leaf = library.make(X, dtype).requires_grad_()
    views = [
        (leaf * 1, X),
        (leaf.T.contiguous().T[3::2, 1::2], X[3::2, 1::2]),
        (leaf[:, :1].expand(200, 4), X[:, [0] * 4]),
        (leaf[:, 2], X[:, 2]),
        # Its memory holds X, and only a flag says that the values are -X.
        ((leaf.float() * 1j).conj().imag, -X),
    ]
    for rows, plain in views:
        assert_same(library, leaf, fit(rows, 1).centers, fit(plain, 1).centers)
    assert leaf.requires_grad


def test_tensors_with_no_plain_values_are_refused():
    torch = Torch("cpu").module
    for rows, cause in [
        (torch.eye(3).to_sparse(), r"X.to_dense\(\)"),
        (torch.eye(3, device="meta"), "on the device 'meta'"),
        ((torch.eye(3) * 1j).conj(), "complex numbers"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(rows, 1)


def test_jax_before_its_x64_switch_left_experimental(monkeypatch):
    library = Jax("cpu")
    jax, rows = library.module, library.make(X, "int32")
    if (switch := getattr(jax, "enable_x64", None)) is not None:
        monkeypatch.delattr(jax, "enable_x64")
        monkeypatch.setitem(vars(jax.experimental), "enable_x64", switch)
    centers = library.read(fit(rows, 5, X[:5]).centers, rows)
    assert centers.tobytes() == fit(X.astype(np.int32), 5, X[:5]).centers.tobytes()


def test_a_traced_jax_array_is_refused():
    with pytest.raises(ValueError, match=r"outside jax\.jit"):
        Jax("cpu").module.jit(lambda rows: fit(rows, 2).centers)(X)


SHARDED = """
import jax, numpy as np, gpukmeans
X = np.array([0, 1, 10, 11], np.float32)
mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
spread = jax.device_put(X, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
print(spread + gpukmeans.fit(spread, 2, X[::2], backend="numpy").labels)
print(gpukmeans.fit(jax.device_put(X, jax.devices()[1]), 1, backend="numpy").labels.device.id)
"""


def test_jax_arrays_on_another_device_or_on_several():
    Jax("cpu")
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    environment["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    output = subprocess.check_output([sys.executable, "-c", SHARDED], env=environment, text=True)
    assert output.splitlines() == ["[ 0.  1. 11. 12.]", "1"]


def test_any_other_dlpack_array_is_read_in_place():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    assert np.shares_memory(as_data(Foreign()).rows, X)


def test_a_cuda_tensor_still_being_written_on_a_side_stream():
    torch = Torch("cuda").module
    source, expected = torch.tensor(X, device="cuda"), fit(X, 5, X[:5]).labels.tolist()
    fit(source, 5, X[:5]).predict(source)  # Compiling would give the stream time to finish.
    rows = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        result = fit(rows.copy_(source), 5, X[:5])
        labels = result.predict(rows)
        rows.zero_()
        assert result.labels.tolist() == labels.tolist() == expected


def test_a_cuda_tensor_on_a_card_that_is_not_current():
    library = Torch("cuda")
    if library.module.cuda.device_count() < 2:
        pytest.skip("there is one card")
    rows = library.make(X).to("cuda:1")
    result = fit(rows, 5, X[:5])
    assert (result.backend, library.module.cuda.current_device()) == ("cuda:1", 0)
    assert_same(library, rows, result.members(0), fit(X, 5, X[:5]).members(0))
