"""Rows in parts, on the CPU and on GPUs, give the bits of the fit in one piece."""

import contextlib
import threading
import tracemalloc

import numpy as np
import pytest

import gpukmeans
from gpukmeans import fit
from gpukmeans._backends.cpu.device import CpuDevice
from gpukmeans._backends.partitioned import budgets, opening, parts
from gpukmeans._backends.plan import Plan, Request
from gpukmeans._core import shards
from tests.support import problems
from tests.support.cuda_routes import any_gpu, emulated
from tests.support.problems import all_distances

X = problems.blobs(np.random.default_rng(0), 900, 5).astype(np.float32)
# Any limit will do where the test makes the partition.
LIMIT = {"memory_limit": 1 << 30}


def force_parts(patch, kept=0.3, blocks=3):
    def partition(prices, n, budget, keeping):
        return budgets.Partition(int(n * kept) * keeping, max(1, n // blocks - 1))

    patch.setattr(opening, "partition", partition)


@pytest.fixture(params=["cpu", "cuda", "cuda-twice"])
def split(request, monkeypatch):
    """The `backend` argument, under which each station keeps some rows and streams the rest."""
    force_parts(monkeypatch, blocks=2 if "twice" in request.param else 3)
    with contextlib.nullcontext() if request.param == "cpu" else any_gpu():
        yield ["cuda:0", "cuda:0"] if "twice" in request.param else request.param


def assert_same_as_whole(X, k, init, backend, **options):
    got = problems.trace(X, k, init, backend, **LIMIT, **options)
    expected = problems.trace(X, k, init, "cpu", **options)
    assert [part for part in expected if got.get(part) != expected[part]] == []


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_hard_values(split, kind):
    for seed in range(8 if split == "cpu" else 1):
        rng = np.random.default_rng([seed, problems.KINDS.index(kind), len(split)])
        dtype = problems.DTYPES[rng.integers(2) if seed < 6 else rng.integers(13)]
        X, k, init, options = problems.random_problem(rng, kind, dtype)
        if split != "cpu":
            options["max_iter"] = min(3, options["max_iter"])
        assert_same_as_whole(X, k, init, split, **options)


@pytest.mark.parametrize("dtype", ["u1", "f2", ">f4", problems.DTYPES[-1]], ids=str)
def test_other_types(split, dtype):
    rows = problems.as_dtype(X[:200], np.dtype(dtype).newbyteorder("=")).astype(dtype)
    assert_same_as_whole(rows, 4, X[:4], split, max_iter=2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_tol_and_empty_clusters(split, metric):
    weights = np.random.default_rng(0).random(300)
    weights[:100] = weights[-120:-10] = 0  # whole parts have none
    init = np.concatenate([X[:4], X[:2]])
    assert_same_as_whole(X[:300], 6, init, split, metric=metric, sample_weight=weights, tol=0.01)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_starts_are_those_of_the_whole(monkeypatch, init, metric):
    force_parts(monkeypatch)
    rng = np.random.default_rng(0)
    for n in (400, 14_000):  # k-means++ works on all the rows, and then on pools
        rows, weights = problems.heavy_tails(rng, n, 6), rng.integers(1, 4, n) * (np.arange(n) > 9)
        options = {"metric": metric, "random_state": 1, "n_init": 2, "max_iter": 4}
        assert_same_as_whole(rows, 7, init, "cpu", **options)
        assert_same_as_whole(rows, 7, init, "cpu", sample_weight=weights, **options)


def test_starts_work_on_every_station(split):
    whole = fit(X[:300], 7, random_state=0, backend="cpu")
    assert fit(X[:300], 7, random_state=0, backend=split, **LIMIT).inertia < 1.01 * whole.inertia


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_nearest(split, metric, tmp_path):
    whole = fit(X, 6, X[:6], metric=metric, max_iter=2, backend="cpu")
    whole.save(tmp_path / "model")
    model = gpukmeans.load(tmp_path / "model", backend=split, **LIMIT)
    with pytest.MonkeyPatch.context() as patch:
        force_parts(patch, kept=0)
        for count in (1, 3):
            np.testing.assert_array_equal(
                model.nearest(X[:99], count), whole.nearest(X[:99], count)
            )
        got, expected = (all_distances(m, X[:99], np.dtype("f4")) for m in (model, whole))
        np.testing.assert_array_equal(got, expected)


def test_medians_are_refused_before_a_row_is_read(split, monkeypatch):
    monkeypatch.setattr(shards.ArrayShard, "read", None)
    with pytest.raises(ValueError, match=r"manhattan.*medians of parts do not add"):
        fit(X, 3, metric="manhattan", backend=split, **LIMIT)


def test_a_bad_value_is_found_in_any_part(split):
    rows = X.copy()
    rows[777, 3] = np.inf
    model = fit(X[:50], 3, X[:3], backend=split, max_iter=1, **LIMIT)
    for call in (model.predict, lambda X: model.nearest(X, 2), lambda X: fit(X, 3, **LIMIT)):
        with pytest.raises(ValueError, match=r"^X\[1\] holds inf at row 277, column 3"):
            call([rows[:500], rows[500:]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_settled_rows_are_not_read_again(split, metric, monkeypatch):
    """One cluster is cut in two and takes long to settle. The others soon have."""
    rng, read, rounds = np.random.default_rng(0), [], []
    middles = 50 * np.eye(6)
    rows = middles[rng.integers(6, size=600)] + problems.noise(rng, 600, 6)
    init = np.concatenate([middles, middles[:1] + 0.5])
    options = {"metric": metric, "max_iter": 6, "sample_weight": rng.integers(0, 3, 600)}
    assert_same_as_whole(rows, 7, init, split, **options)

    fetch = parts.StreamedPart._fetch

    def noting(part, round_):
        block = fetch(part, round_)
        read.append(0 if block.rows is None else len(block.rows))
        return block

    monkeypatch.setattr(parts.StreamedPart, "_fetch", noting)
    options["callback"] = lambda step: rounds.append(sum(read))
    fit(rows, 7, init, backend=split, **options, **LIMIT)
    assert np.diff(rounds)[0] == 420
    assert np.diff(rounds)[-1] < 420 / 2


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_margins_hold_on_hard_values(monkeypatch, kind):
    force_parts(monkeypatch, kept=0)
    monkeypatch.setattr(parts, "MOST_REREAD", 3)  # margins are always taken, and never given up
    for seed in range(4):
        rng = np.random.default_rng([seed, problems.KINDS.index(kind)])
        X, k, init, options = problems.random_problem(rng, kind, problems.DTYPES[seed % 2])
        assert_same_as_whole(X, k, init, "cpu", **options | {"max_iter": 30})


def test_the_limit_bounds_what_is_allocated():
    rows, limit = problems.blobs(np.random.default_rng(0), 40_000, 64).astype(np.float32), 1 << 22
    pieces, peaks = np.array_split(rows, 7), []
    for memory_limit in (limit, limit, 1 << 30):  # the first call may compile
        tracemalloc.start()
        fit(pieces, 8, rows[:8], max_iter=3, backend="cpu", memory_limit=memory_limit)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < limit < peaks[2] / 3


@pytest.mark.parametrize(
    ("limit", "message"),
    [(256, r"is 256 bytes, but 3 centres and a block of rows need \d+"), ("plenty", "in bytes")],
)
def test_a_limit_that_cannot_be_kept(limit, message):
    with pytest.raises(ValueError, match=f"^memory_limit.*{message}"):
        fit(X, 3, memory_limit=limit)


def test_the_default_limit_follows_the_container(monkeypatch, tmp_path):
    files = [tmp_path / name for name in ("unlimited", "missing", "limited")]
    monkeypatch.setattr("gpukmeans._backends.common.memory.CONTAINER_LIMITS", files)
    device = CpuDevice(Plan("cpu", (), True, 1, False, Request("cpu", None)))
    files[0].write_text("max\n")
    assert device.budget() > 1 << 24
    resident = pytest.importorskip("psutil").Process().memory_info().rss
    files[2].write_text(f"{resident + (1 << 24)}\n")
    assert 0 < device.budget() < 1 << 24


def test_rows_beyond_the_card_stream_by_themselves_on_cuda():
    rows = np.tile(X, (3, 1))
    with emulated(memory_bytes=120_000) as cupy:
        got = problems.trace(rows, 3, X[:3], "cuda", max_iter=2)
        uploads = {event.stream for event in cupy.log if event.kind == "upload"}
        kernels = {event.stream for event in cupy.log if event.kind == "kernel"}
    assert got == problems.trace(rows, 3, X[:3], "cpu", max_iter=2)
    assert len(kernels) == 1
    assert len(uploads - kernels) == 1


def test_large_blocks_pass_through_pinned_buffers_on_cuda(monkeypatch):
    """On a card, each block is many buffers, and the next is on the bus while this one is used."""
    with any_gpu() as cupy:
        n, d, k, limit = 400_000, 128, 64, 1 << 28
        if hasattr(cupy, "launches"):
            n, d, k, limit = 1500, 16, 5, 200_000
        monkeypatch.setattr("gpukmeans._backends.cuda.gpu.CHUNK_BYTES", n * d // 128)
        rows = problems.noise(np.random.default_rng(0), n, d).astype(np.float32)
        for backend in ("cuda", ["cuda:0", "cuda:0"]):
            got = problems.trace(rows, k, rows[:k], backend, max_iter=3, memory_limit=limit)
            assert got == problems.trace(rows, k, rows[:k], "cpu", max_iter=3)


def test_two_gpus_share_the_rows():
    with emulated(count=2) as cupy:
        got = problems.trace(X, 5, X[:5], ["cuda:1", "cuda:0"], max_iter=4)
        result = fit(cupy.asarray(X), 5, X[:5], backend=["cuda:0", "cuda:1"], max_iter=4)
        assert (result.backend, result.labels.device.id) == ("cuda:0,cuda:1", 0)
        assert result.labels.get().tolist() == got["labels"]
        assert {event.stream._gpu.id for event in cupy.log if event.kind == "kernel"} == {0, 1}
        assert cupy.cuda.runtime.getDevice() == 0
        with pytest.raises(RuntimeError, match="There is no GPU 2"):
            fit(X, 5, backend=["cuda:0", "cuda:2"])
    assert got == problems.trace(X, 5, X[:5], "cpu", max_iter=4)


def test_the_emulator_refuses_a_pointer_from_the_other_gpu():
    """Rows reach a kernel as a bare address, which the host code cannot check."""
    with emulated(count=2) as cupy:
        from gpukmeans._backends.cuda.gpu import open_gpu
        from gpukmeans._backends.cuda.table import CudaTable
        from tests.support.emulator import KernelFault

        rows, first = cupy.asarray(X), np.zeros(1, np.int64)
        own, other = (CudaTable(open_gpu(at), rows, X.dtype, np.array([0, 9])) for at in (0, 1))
        np.testing.assert_array_equal(own.gather(first, np.float32).get(), X[:1])
        with pytest.raises(KernelFault):
            other.gather(first, np.float32)


def test_a_failed_part_leaves_no_thread(split, monkeypatch):
    def fail(part, round_):
        raise OSError("the disk is gone")

    monkeypatch.setattr(parts.StreamedPart, "_fetch", fail)
    before = set(threading.enumerate())
    with pytest.raises(OSError, match="the disk is gone"):
        fit(X, 3, X[:3], backend=split, n_threads=1, **LIMIT)
    assert set(threading.enumerate()) <= before
