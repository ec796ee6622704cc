"""`fit_batch`: problems run together give what each gives alone."""

from collections import Counter

import numpy as np
import pytest

from gpukmeans import fit, fit_batch
from gpukmeans._algorithms import starts
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems
from tests.support import problems
from tests.support.cuda_routes import emulated

K = 18


def open_batch(Xs, weights, backend):
    edges = np.cumsum([0, *map(len, Xs)])
    batch = Problems(np.vstack(Xs), weights, edges, K, np.dtype(np.float32))
    return open_dataset(batch, Request(backend, 2), passes=25)


@pytest.fixture
def Xs():
    """Unequal in length, scale and the rounds they need. One has too few distinct rows."""
    rng = np.random.default_rng(0)
    parts = [
        problems.noise(rng, 301, 5) * 1e-6,
        problems.blobs(rng, K, 5),
        problems.duplicates(rng, 40, 5),
        problems.offset(rng, 130, 5),
        problems.heavy_tails(rng, 199, 5),
    ]
    return [part.astype(np.float32) for part in parts]


def parts(result):
    arrays = result.centers, result.labels, result.distances, result.sizes
    scalars = result.inertia, result.n_iter, result.converged
    return [(part.dtype, to_host(part).tolist()) for part in arrays], scalars


def assert_equal_single_fits(Xs, starts, backend, weights=None, **options):
    k = len(starts[0])
    batch = fit_batch(Xs, k, starts, sample_weight=weights, backend=backend, **options)
    each = zip(batch, Xs, starts, [None] * len(Xs) if weights is None else weights, strict=True)
    for result, X, start, own in each:
        assert parts(result) == parts(
            fit(X, k, start, sample_weight=own, backend="numpy", **options)
        )
    return batch


@pytest.mark.filterwarnings("ignore:.* has fewer")
@pytest.mark.parametrize(("weighted", "tol"), [(False, 0), (True, 0.01)])
def test_each_problem_equals_its_own_fit(backend, Xs, weighted, tol):
    rng = np.random.default_rng(1)
    weights = [None, *(rng.integers(0, 4, len(X)) / 3 for X in Xs[1:])] if weighted else None
    batch = assert_equal_single_fits(Xs, [X[:K] for X in Xs], backend, weights, max_iter=8, tol=tol)
    assert len(set(batch.n_iter)) > 2
    assert [len(labels) for labels in batch.labels] == [len(X) for X in Xs]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_many_problems_refill_their_empty_clusters_together(metric):
    Xs = problems.ties(np.random.default_rng(2), 9 * 60, 3).reshape(9, 60, 3) + 1
    assert_equal_single_fits(Xs, Xs[:, [0, 0, 0, 1, 1]], "cpu", metric=metric)


def test_launches_on_cuda_do_not_grow_with_the_problems():
    """Every problem has an empty cluster in its first round."""
    X = problems.blobs(np.random.default_rng(0), 60, 3).astype(np.float32)
    counts = []
    with emulated() as cupy:
        for count in (6, 6, 24):
            Xs, before = cupy.asarray(np.array([X] * count)), len(cupy.log)
            batch = fit_batch(Xs, 3, X[[0, 0, 1]], tol=1e-6)
            counts.append(Counter(event.kind for event in cupy.log[before:]))
        assert parts(batch[-1]) == parts(fit(X, 3, X[[0, 0, 1]], tol=1e-6, backend="numpy"))
    assert counts[1] == counts[2]


def test_a_large_warm_start_stays_on_its_cuda_device(monkeypatch):
    monkeypatch.setattr("gpukmeans._api.options.LARGE_START", 0)
    Xs = problems.blobs(np.random.default_rng(0), 120, 5).astype(np.float32).reshape(2, 60, 5)
    start = Xs[:, :7].copy()
    with emulated() as cupy:
        on_card = cupy.asarray(Xs), 7, cupy.asarray(start)
        for backend in ("cuda", "cpu"):
            before = len(cupy.log)
            batch = fit_batch(*on_card, backend=backend)
            fetched = [event.detail for event in cupy.log[before:] if event.kind == "download"]
            assert (start.nbytes in fetched) == (backend == "cpu")
            assert parts(batch[1]) == parts(fit(Xs[1], 7, start[1]))
        start[1, 2, 3] = np.nan
        with pytest.raises(ValueError, match=r"init\[1\] holds NaN at row 2, column 3"):
            fit_batch(on_card[0], 7, cupy.asarray(start))


def test_each_problem_keeps_its_own_best_run(backend):
    Xs = problems.noise(np.random.default_rng(0), 300, 2).reshape(5, 60, 2)
    rng, options = np.random.default_rng(1), {"max_iter": 4, "backend": backend}
    runs = [fit_batch(Xs, 6, "random", random_state=rng, **options) for _ in range(3)]
    winners = np.argmin([run.inertia for run in runs], axis=0)
    assert len(set(winners)) > 1
    batch = fit_batch(Xs, 6, "random", n_init=3, random_state=1, **options)
    assert list(map(parts, batch)) == [parts(runs[run][at]) for at, run in enumerate(winners)]


def test_the_batch_is_a_sequence_with_stacked_parts():
    Xs = np.array([[0, 1, 10, 11], [5, 7, 9, 100], [0, 0, 0, 4]], np.float16)
    batch = fit_batch(Xs[..., None], 2, [0, 12], sample_weight=[1, 3, 1, 1])
    assert batch.centers[..., 0].tolist() == [[0.75, 10.5], [7, 100], [0, 4]]
    assert batch.labels.tolist() == [[0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 1]]
    assert (batch.inertia.tolist(), batch.distances.shape) == ([1.25, 8, 0], (3, 4))
    assert [result.inertia for result in [batch[-1], *batch[:2]]] == [0, 1.25, 8]
    assert batch[1].predict([60]).tolist() == [1]
    assert repr(batch) == "Batch(3 problems, 12 rows, d=1, k=2, 3 converged, backend='cpu')"
    warm = fit_batch(
        list(Xs), 2, batch.centers[..., 0], sample_weight=np.tile([1, 3, 1, 1], (3, 1))
    )
    assert (warm.centers.tolist(), warm.n_iter.tolist()) == (batch.centers.tolist(), [2, 2, 2])


def test_the_default_start_serves_every_problem():
    rng = np.random.default_rng(0)
    sites = rng.permuted(np.tile(np.arange(5) * 100.0, (30, 8)), axis=1) + rng.random((30, 1))
    batch = fit_batch((sites + rng.normal(size=sites.shape))[..., None], 5, random_state=0)
    assert (batch.sizes == 8).all()


GOOD = np.arange(24.0).reshape(2, 4, 3)


@pytest.mark.parametrize(
    ("Xs", "options", "cause"),
    [
        ([], {}, "no problems"),
        (GOOD[0], {}, r"Xs\[..., None\]"),
        ([GOOD[0], GOOD[1, :1]], {}, r"k = 2 is more than the 1 rows of Xs\[1\]"),
        ([GOOD[0], GOOD[1, :, :2]], {}, r"number of columns, but Xs\[0\] has 3 and Xs\[1\] has 2"),
        ([GOOD[0], GOOD[1].astype("f4")], {}, "type of centres"),
        (np.where(GOOD == 19, np.nan, GOOD), {}, r"Xs\[1\] holds NaN at row 2, column 1"),
        (GOOD * [[[1]], [[1e-170]]], {}, r"rows of Xs\[1\] lie within"),
        (GOOD * [[[1]], [[0]]], {"metric": "cosine"}, r"row 0 of Xs\[1\] is all zeros"),
        (GOOD, {"init": GOOD[:, :3]}, r"shape \(problems, k, d\) = \(2, 2, 3\)"),
        (GOOD, {"init": [GOOD[0, :2], GOOD[1]]}, "init is not a rectangular"),
        (GOOD, {"sample_weight": [[1, 1, 1, 1]]}, "for 1 problems"),
        (GOOD, {"sample_weight": [None, [0, 0, 0, 0]]}, r"sample_weight\[1\] is zero"),
    ],
)
def test_a_bad_problem_is_named(Xs, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit_batch(Xs, 2, **options)


def test_too_few_distinct_rows_give_one_warning():
    with pytest.warns(UserWarning, match=r"Xs\[1\] has fewer than k distinct") as caught:
        fit_batch([[0, 1], [5, 5], [7, 7]], 2)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("pooled", [False, True])
def test_each_problem_is_seeded_from_its_own_rows(backend, Xs, pooled, monkeypatch):
    if pooled:
        monkeypatch.setattr(starts.plain, "SMALLEST_POOL", 32)
        monkeypatch.setattr(starts.plain, "POOL_COST", 0)
        monkeypatch.setattr(starts.plain, "POOL_ROWS_PER_SEED", 1)
    seeds = starts.kmeans_plus_plus(open_batch(Xs, None, backend), np.random.default_rng(0))
    for X, points in zip(Xs, seeds, strict=True):
        rows, chosen = set(map(tuple, X.tolist())), set(map(tuple, points.tolist()))
        assert chosen <= rows
        assert len(chosen) == min(K, len(rows))


def test_each_problem_may_have_its_own_k(backend):
    rng, ks = np.random.default_rng(0), [3, 1, 7, 3, 7]
    Xs = [rng.integers(-9, 9, (n, 3)).astype(np.float32) for n in (40, 5, 90, 23, 31)]
    weights = [rng.integers(0, 3, len(X)) + (np.arange(len(X)) == 0) for X in Xs]
    starts = [X[:k] for X, k in zip(Xs, ks, strict=True)]
    batch = fit_batch(Xs, ks, starts, sample_weight=weights, backend=backend)
    assert "k=1 to 7" in repr(batch)
    for at, result in enumerate(batch):
        alone = fit(Xs[at], ks[at], starts[at], sample_weight=weights[at], backend="numpy")
        for name in ("centers", "labels", "distances", "sizes", "inertia", "n_iter", "converged"):
            np.testing.assert_array_equal(getattr(result, name), getattr(alone, name))


def test_a_k_for_each_problem_gives_one_answer_on_any_number_of_threads():
    Xs, ks = np.random.default_rng(0).normal(size=(40, 300, 4)), 2 + np.arange(40) % 20
    one, three = (fit_batch(Xs, ks, random_state=0, n_threads=n) for n in (1, 3))
    assert [len(centers) for centers in one.centers] == ks.tolist()
    np.testing.assert_array_equal(one.labels, three.labels)
    assert (fit_batch(Xs, ks, one.centers).n_iter == 2).all()


@pytest.mark.parametrize(
    ("k", "init", "message"),
    [
        ([2], "auto", "k is for 1 problems, and Xs has 2"),
        ([2, 0], "auto", r"k\[1\] must be a whole number"),
        ([2, 6], "auto", r"k = 6 is more than the 5 rows of Xs\[1\]"),
        ([2, 3], np.zeros((2, 2)), "init must be a name or 2 arrays"),
        ([2, 3], [np.zeros((2, 2))] * 2, r"init\[1\] must have shape"),
    ],
)
def test_bad_numbers_of_clusters_are_refused(k, init, message):
    with pytest.raises(ValueError, match=message):
        fit_batch(np.ones((2, 5, 2)), k, init)
