"""The other metrics beside the Euclidean one, and sparse rows beside scikit-learn."""

import functools

import numpy as np
import pytest
from scipy import sparse

import gpukmeans
from benchmarks.datasets import starting_centers

KMeans = pytest.importorskip("sklearn.cluster").KMeans
ROUNDS = 25
SPARSE_ROUNDS = 10


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(
    ("name", "k"), [("pixels", 16), ("flights", 8), ("flights", 100), ("sift", 32), ("gpt2", 256)]
)
def test_metric(measure, benchmark, load, threads, name, k, metric):
    X = load(name)
    X = X[X.any(axis=1)]  # Black pixels have no direction.
    options = {"metric": metric, "backend": "cpu", "n_threads": threads}
    job = functools.partial(gpukmeans.fit, X, k, starting_centers(X, k), **options)
    result = measure(
        f"Metrics, for {ROUNDS} rounds",
        f"{name} {len(X):,}×{X.shape[1]} {X.dtype}, k = {k}",
        metric,
        lambda: job(max_iter=ROUNDS),
        lambda: job(max_iter=1),
        shortened=ROUNDS / 3,
    )
    benchmark.extra_info.update(rounds=result.n_iter)


@functools.lru_cache(maxsize=1)
def documents(words, dtype, n=100_000, d=100_000, topics=200):
    """TF-IDF rows of about `words` words, drawn by Zipf's law: some common, some by topic."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    rows = np.arange(n, dtype=np.int32).repeat(1 + rng.lognormal(np.log(words), 0.5, n).astype(int))
    ranks = (10 * (1 + d / 10) ** rng.random(len(rows)) - 10).astype(np.int64)
    offsets = rng.integers(d, size=topics)[rng.integers(topics, size=n)]
    ranks += offsets[rows] * (rng.random(len(rows)) < 0.4)
    columns = rng.permutation(d).astype(np.int32)[ranks % d]
    counts = sparse.csr_array((np.ones(len(rows), dtype), (rows, columns)), (n, d))
    return TfidfTransformer().fit_transform(counts)


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize(
    ("words", "dtype", "k", "metric", "seeded"),
    [
        (15, "f4", 20, "euclidean", True),
        (15, "f4", 100, "euclidean", False),
        (15, "f4", 2, "euclidean", False),
        (100, "f8", 8, "euclidean", False),
        (100, "f8", 20, "cosine", False),
    ],
)
def test_sparse(measure, threads, words, dtype, k, metric, seeded, library):
    """scikit-learn has no cosine metric, and takes the same unit rows as Euclidean."""
    X = documents(words, dtype)
    options = {"max_iter": SPARSE_ROUNDS, "tol": 0, "n_init": 1, "random_state": 0}
    options["init"] = "k-means++" if seeded else X[:k].toarray()

    def job(rows=X):
        if library == "scikit-learn":
            return KMeans(k, **options).fit(rows)
        return gpukmeans.fit(rows, k, metric=metric, n_threads=threads, **options)

    start = "k-means++" if seeded else "the same centres"
    case = f"{X.nnz // X.shape[0]} {X.dtype} values a row, k = {k}, {metric}, from {start}"
    table = f"Sparse TF-IDF 100,000×100,000, for {SPARSE_ROUNDS} rounds"
    measure(table, case, library, job, functools.partial(job, X[:5000]), shortened=10)


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize("method", ["predict", "transform"])
@pytest.mark.parametrize(("n", "k"), [(500, 5), (100_000, 2), (100_000, 20)])
def test_sparse_queries(measure, threads, n, k, method, library):
    X, options = documents(15, "f4")[:n], {"init": "random", "n_init": 1, "max_iter": 3}
    ours = gpukmeans.KMeans(k, n_threads=threads, random_state=0, **options)
    model = (ours if library == "gpukmeans" else KMeans(k, random_state=0, **options)).fit(X)
    case = f"{n:,} rows, k = {k}: `{method}`"
    measure("New sparse rows", case, library, lambda: getattr(model, method)(X))
