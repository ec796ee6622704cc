"""What a fit asks of the card: launches, read-backs, memory, streams, and arrays in and out."""

import gc
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._algorithms.lloyd import lloyd
from gpukmeans._algorithms.starts import kmeans_plus_plus
from gpukmeans._algorithms.starts.moves import WeightedCenters, merge
from gpukmeans._algorithms.starts.neighbours import find_neighbours, search_by
from gpukmeans._backends.cuda import largest, plans
from gpukmeans._backends.cuda.cell_screen import CELLS
from gpukmeans._backends.cuda.direct_screen import DIRECT
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._backends.reference import nearest
from gpukmeans._core.metric import EUCLIDEAN, METRICS
from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import Problems
from tests.support import problems
from tests.support.cuda_datasets import open_batch
from tests.support.cuda_routes import emulated, forcing, has_card, require_tensor_cores

X = problems.noise(np.random.default_rng(0), 500, 12).astype(np.float32)
PARTS = ("centers", "labels", "distances", "sizes")


def assert_same(result, expected):
    for part in PARTS:
        np.testing.assert_array_equal(to_host(getattr(result, part)), getattr(expected, part))
    assert (result.inertia, result.n_iter) == (expected.inertia, expected.n_iter)


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(("method", "kernels"), [(DIRECT, 6), (plans.NARROW, 12)])
def test_a_round_is_two_graphs_and_one_read_back(method, kernels, count):
    with emulated() as cupy, forcing(method):
        marks = []
        dataset = open_batch([X] * count, 9)
        lloyd(
            dataset, np.array([X[:9]] * count), 5, on_round=lambda *_: marks.append(len(cupy.log))
        )
    rounds = [Counter(event.kind for event in cupy.log[a:b]) for a, b in pairwise(marks)]
    plain = {"kernel": kernels, "download": 1}
    assert rounds == [plain | {"graph": 1}, *[plain | {"graph": 2}] * 3]


def test_rounds_that_nobody_watches_share_read_backs():
    with emulated() as cupy, forcing(DIRECT):
        dataset = open_batch([X], 9)
        dataset.value_range()
        cupy.log.clear()
        run = lloyd(dataset, X[None, :9], 12)
        assert Counter(event.kind for event in cupy.log)["download"] == 3
    assert run.n_iter[0] == 12


@pytest.mark.parametrize("max_iter", [5, 300])
def test_rounds_queued_ahead_stop_where_the_reference_does(cupy, max_iter):
    """A cluster goes empty in the second round, and the fit settles between two read-backs."""
    rows = np.r_[-1.1, -1, 1, 1.1, 100 + np.arange(40) ** 1.5].astype("f4")
    init = np.array([-2.05, 0, 2.05, 100, 101, 102], "f4")
    result = fit(rows, 6, init, max_iter=max_iter, backend="cuda")
    assert_same(result, fit(rows, 6, init, max_iter=max_iter, backend="numpy"))


def test_another_thread_may_synchronise_the_device(cupy):
    stop, expected = threading.Event(), fit(X, 9, X[:9], max_iter=4, backend="numpy")

    def synchronise():
        while not stop.wait(1e-5):
            cupy.cuda.runtime.deviceSynchronize()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronise)
        try:
            for _ in range(50 if has_card() else 1):
                assert_same(fit(X, 9, X[:9], max_iter=4, backend="cuda"), expected)
        finally:
            stop.set()
        other.result()


def test_the_next_assignment_is_queued_before_the_host_waits_and_is_not_repeated():
    with emulated() as cupy, forcing(DIRECT):
        dataset, active = open_batch([X], 9), np.ones(1, bool)
        dataset.assigner.run_rounds(dataset.assigner.start(X[None, :9]), active, 1)
        assert cupy.launches[-2:] == ["screen_directly", "recheck"]
        cupy.log.clear()
        dataset.assigner.assign(active)
        assert not cupy.log
        assert np.array_equal(
            dataset.assigner.labels().get(), nearest(X, dataset.assigner.centers().get()[0])
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(("method", "d"), [(plans.NARROW, 12), (DIRECT, 12), (CELLS, 3)])
def test_a_sample_drawn_again_forgets_its_old_rows(cupy, method, d, metric):
    require_tensor_cores(method)
    rows, active = X[:, :d].copy(), np.ones(1, bool)
    whole = Problems(rows, None, np.array([0, len(rows)]), 5, rows.dtype, METRICS[metric])
    found = []
    with forcing(method):
        for backend in ("cuda", "numpy"):
            dataset = open_dataset(whole, Request(backend, None), 25)
            sample = dataset.subset(np.arange(150)[None], None)
            for first in (200, 300):
                updater = sample.assigner.start(dataset.rows_at(np.arange(5)[None]))
                sample.assigner.run_rounds(updater, active, 1)
                sample = dataset.resample(sample, np.arange(first, first + 150)[None])
            updater = sample.assigner.start(dataset.rows_at(np.arange(5, 10)[None]))
            sample.assigner.assign(active)
            moved = updater.update(active).moved[0]
            found.append(
                (
                    moved,
                    *(
                        to_host(a).tolist()
                        for a in (sample.assigner.labels(), sample.assigner.centers())
                    ),
                )
            )
    assert found[0] == found[1]


def test_merges_from_the_cards_lists_join_each_clump(cupy):
    """A clump has more centres than a list, so the last merges in it must search again."""
    rng = np.random.default_rng(0)
    clumps = 100 * rng.normal(size=(20, 12))
    centers = (clumps.repeat(14, axis=0) + rng.normal(size=(280, 12))).astype("f4")
    layout = WeightedCenters(centers[None], rng.integers(1, 9, (1, 280)).astype(float))
    search = search_by(open_batch([X], 9), *layout)
    assert search is not find_neighbours
    merged, _ = merge(layout, 20, EUCLIDEAN, rng, search)
    assert sorted(nearest(merged.centers[0], clumps)) == list(range(20))
    assert np.abs(merged.centers[0] - clumps).max() < 2


def test_seeding_launches_do_not_grow_with_the_problems():
    launches = []
    for count in (1, 6):
        with emulated() as cupy, forcing(DIRECT):
            dataset = open_batch([X[:100]] * count, 7)
            cupy.log.clear()
            kmeans_plus_plus(dataset, np.random.default_rng(0))
            launches.append(cupy.launches)
    assert launches[0] == launches[1]


def test_seeding_does_not_depend_on_the_order_of_blocks_and_warps():
    seeds = set()
    for order in ("forward", "reverse"):
        with emulated(order=order):
            seeding = open_batch([X], 7).seeding()
            weighted_cost = seeding.add_seeds(X[None, :2].astype(float))
            rows, _ = seeding.draw(np.linspace(0, 0.9, 20)[None])
            seeds.add((weighted_cost.tobytes(), rows.tobytes(), seeding.gains(rows).tobytes()))
    assert len(seeds) == 1


@pytest.mark.parametrize(
    ("method", "d", "dtype"),
    [
        (DIRECT, 1, "f8"),
        (plans.NARROW, 8, "f8"),
        (plans.NARROW, 17, "f4"),
        (plans.TALL, 70, "u1"),
    ],
)
def test_peak_memory(method, d, dtype):
    """With weights, seeding and two runs, which keep the most arrays alive."""
    n, k, rng = 1500, 4, np.random.default_rng(0)
    rows = problems.as_dtype(problems.blobs(rng, n, d), np.dtype(dtype))
    options = {"sample_weight": rng.random(n), "n_init": 2, "max_iter": 1, "backend": "cuda"}
    with emulated() as cupy, forcing(method):
        fit(rows, k, "k-means++", random_state=0, **options)  # Any first-use trial runs now.
        gc.collect()  # The compiler leaves cycles that hold its callers' arrays.
        memory = cupy.gpus[0].memory
        memory.peak_bytes = 0
        fit(rows, k, "k-means++", random_state=0, **options)
    padding = 2 * 128 * (d + 64)  # of the float16 centres, to a whole tile
    assert memory.peak_bytes - rows.nbytes <= n * (4 * d + 128) + 200 * k * d + padding
    estimate = plans.needed_bytes(Problems(rows, None, np.array([0, n]), k, rows.dtype))
    assert 0.5 * estimate < memory.peak_bytes <= estimate + padding


def test_memory_is_given_back_without_the_garbage_collector(monkeypatch):
    monkeypatch.setattr("gpukmeans._backends.cuda.gpu.LARGEST_POOLED_BYTES", 0)
    with emulated() as cupy, forcing(plans.NARROW):
        fit(X[:9], 2, random_state=0, backend="cuda")
        gc.disable()
        try:
            cupy.pooled_bytes = cupy.private_pools = 0
            result = fit(X, 9, random_state=0, tol=1e-9, max_iter=4, backend="cuda")
            assert (cupy.gpus[0].memory.used_bytes, cupy.pooled_bytes) == (0, 0)
            assert cupy.private_pools == 1, "the start's samples share the fit's pool"
        finally:
            gc.enable()
    assert isinstance(result.labels, np.ndarray)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_other_libraries_get_the_memory_back(library, monkeypatch):
    if not has_card():
        pytest.skip("the stand-in cannot share memory with other libraries")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module, cupy = pytest.importorskip(library), pytest.importorskip("cupy")
    host = np.random.default_rng(0).normal(size=(1 << 19, 64)).astype("f4")
    rows = module.asarray(host, device="cuda") if library == "torch" else module.asarray(host)
    pool, hook = cupy.get_default_memory_pool(), cupy.cuda.MemoryHook()
    gc.collect()
    pool.free_all_blocks()
    before, taken = pool.total_bytes(), []
    hook.alloc_postprocess = lambda mem_size, **_: taken.append(mem_size)
    with hook:
        result = fit(rows, 300, max_iter=5, random_state=0, backend="cuda")
    assert pool.total_bytes() - before < host.nbytes / 4
    assert sum(size > 1 << 20 for size in taken) < 40
    assert result.labels.tolist() == result.predict(host).tolist()


@pytest.mark.parametrize("pooled", [0, 1 << 20])
def test_running_out_of_memory_says_how_much_was_needed(pooled, monkeypatch):
    monkeypatch.setattr("gpukmeans._backends.cuda.gpu.LARGEST_POOLED_BYTES", pooled)
    message = r"GPU 0 is out of memory: this call needs about 5\d\d(.\d)? KiB.*backend='cpu'"
    with emulated(memory_bytes=150_000), pytest.raises(MemoryError, match=message):
        fit(np.tile(X, (5, 1)), 3, X[:3], metric="manhattan", backend="cuda")


@pytest.mark.parametrize("choose", ["__enter__", "use"])
def test_the_callers_device_and_stream_are_respected(choose):
    with emulated(count=2) as cupy:
        with cupy.cuda.Device(1):
            rows, stream = cupy.asarray(X), cupy.cuda.Stream(non_blocking=True)
            getattr(stream, choose)()
        cupy.log.clear()
        result = fit(rows, 9, random_state=0, max_iter=4)
        assert (result.backend, cupy.cuda.runtime.getDevice()) == ("cuda:1", 0)
        assert {event.stream for event in cupy.log} == {stream}
        assert cupy.gpus[0].memory.peak_bytes == 0


@pytest.mark.parametrize("backend", ["auto", "cuda", "cpu", "numpy"])
def test_cupy_in_is_cupy_out_whichever_backend_runs(cupy, backend):
    weights, steps = np.arange(len(X)) % 3, []
    expected = fit(X, 4, X[:4], sample_weight=weights, max_iter=3, backend="numpy")
    rows = cupy.asarray(X)
    options = {"sample_weight": cupy.asarray(weights), "max_iter": 3, "callback": steps.append}
    result = fit(rows, 4, rows[:4], backend=backend, **options)
    assert result.backend == (backend if backend in ("cpu", "numpy") else "cuda:0")
    assert_same(result, expected)
    arrays = [*(getattr(result, part) for part in PARTS), steps[0].centers]
    assert all(isinstance(array, cupy.ndarray) for array in [*arrays, result.predict(rows[:0])])
    assert result.predict(rows).get().tolist() == result.predict(X).tolist()
    assert np.array_equal(rows.get(), X)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "u8"])
def test_strided_cupy_arrays_are_read_in_place(cupy, dtype):
    host = problems.as_dtype(X[:150].astype(float), np.dtype(dtype))
    views = [lambda a: a.T, lambda a: a[::-2, ::-1], lambda a: a[1:, 1::3], lambda a: a[:, 5]]
    for view in views:
        init = view(host)[:3]
        expected = fit(view(host), 3, init, max_iter=2, backend="numpy")
        assert_same(fit(view(cupy.asarray(host)), 3, init, max_iter=2), expected)


def test_results_return_to_the_rows_device():
    with emulated(count=2) as cupy:
        result = fit(cupy.asarray(X), 3, X[:3], max_iter=2, backend="cuda:1")
        assert result.backend == "cuda:1"
        assert {device_of(getattr(result, part)) for part in PARTS} == {0}
        assert_same(result, fit(X, 3, X[:3], max_iter=2, backend="numpy"))


def test_totals_over_long_runs_and_more_clusters_than_bins(cupy):
    """Clusters 1024 apart share a bin, and those from 4096 on are counted in global memory."""
    rng = np.random.default_rng(0)
    init = np.arange(4200.0)[:, None] * [1, 0]
    rows = (np.repeat(init, 3, axis=0) + rng.normal(size=(12600, 2)) / 3).astype("f4")
    with forcing(DIRECT):
        problems.assert_equals_reference(rng.permutation(rows), len(init), init, "cuda", max_iter=2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("largest", [1e-30, 1, 1e9, 1e30])
def test_sums_by_value_keep_the_smallest_bits(cupy, dtype, largest):
    """Most rows are at the top of the range, where the widened limb comes nearest to overflow."""
    rng = np.random.default_rng(0)
    rows = np.full((511, 2), 2.0 ** np.ceil(np.log2(largest)) * (1 - 2**-24), dtype)
    rows[:100] *= rng.normal(size=(100, 2)).clip(-1, 1) * 10.0 ** rng.integers(-14, -6, (100, 2))
    problems.assert_equals_reference(rows, 4, rows[[0, 1, 2, -1]], "cuda", max_iter=3)


def test_few_clusters_need_few_atomics():
    rows = np.tile(X, (40, 1))
    with emulated(sm_count=1) as cupy, forcing(DIRECT):
        dataset = open_batch([rows], 4)
        updater = dataset.assigner.start(X[None, :4])
        dataset.assigner.assign(np.ones(1, bool))
        cupy.traffic = []
        updater.update(np.ones(1, bool))
    assert dict(cupy.traffic)["move_rows"].atomic_sectors < len(rows) / 4


@pytest.mark.parametrize("tile", [plans.NARROW, plans.TALL, plans.SQUARE, plans.WIDE])
def test_products_have_no_bank_conflicts(tile):
    with emulated() as cupy, forcing(tile):
        dataset = open_batch([X], 40)
        cupy.traffic = []
        dataset.assigner.label(X[None, :40])
    traffic = dict(cupy.traffic)["rank"]
    assert traffic.shared_passes == traffic.ideal_shared_passes > 0


@pytest.mark.parametrize(("n", "wanted"), [(5003, 1), (4900, 49), (5003, 2000)])
def test_a_shortlist_holds_the_largest_values_with_all_their_ties(cupy, n, wanted, monkeypatch):
    monkeypatch.setattr(largest, "FEW_VALUES", 0)
    values = np.random.default_rng(0).integers(2000, size=n).astype(float)
    values[-1] = 1999
    positions, found = largest.shortlist(cupy.asarray(values), wanted)
    assert wanted <= len(found) <= 10 * wanted
    assert np.array_equal(positions, np.flatnonzero(values >= found.min()))
    assert np.array_equal(found, values[positions])
