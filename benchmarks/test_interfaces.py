"""Batches, `nearest`, and what the estimator, tables and tensors add to a fit."""

import numpy as np
import pytest

import gpukmeans
from benchmarks.datasets import starting_centers

KMeans = pytest.importorskip("sklearn.cluster").KMeans

# Problems, rows, columns, k and rounds. A loop's time is in proportion to its problems, so there
# are fewer of them than the 96, 4096 and 32 of real use.
BATCHES = {
    "product quantisation": ("tokens", 12, 65_536, 8, 256, 25),
    "weight quantisation": ("gpt2", 512, 4096, 1, 16, 25),
    "attention": ("sift", 2, 75_000, 128, 1000, 2),
}


def problems_of(load, use):
    name, count, n, d, k, rounds = BATCHES[use]
    X = load(name)
    if use == "product quantisation":
        X = X[:n, : count * d].reshape(n, count, d).transpose(1, 0, 2)
    Xs = X.ravel()[: count * n * d].reshape(count, n, d).astype(np.float32)
    return Xs, k, rounds, f"{use}, {count} × {n:,}×{d}, k = {k}"


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize("use", BATCHES)
def test_batch_from_given_centres(measure, load, threads, use, library):
    Xs, k, rounds, case = problems_of(load, use)
    options = {"max_iter": rounds, "backend": "cpu", "n_threads": threads}
    starts = np.array([starting_centers(X, k) for X in Xs])
    if use == "attention":
        starts = gpukmeans.fit_batch(Xs, k, starts, **options).centers

    def job(count=None):
        if library == "gpukmeans":
            return gpukmeans.fit_batch(Xs[:count], k, starts[:count], **options)
        pairs = zip(Xs[:count], starts[:count], strict=True)
        return [KMeans(k, init=start, tol=0, max_iter=rounds).fit(X) for X, start in pairs]

    title = "`fit_batch` and a loop, from the same centres"
    measure(title, f"{case}, {rounds} rounds", library, job, lambda: job(1), len(Xs))


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize(
    ("use", "count"), [("product quantisation", 3), ("weight quantisation", 512)]
)
def test_plain_batch(measure, benchmark, load, threads, use, count, library):
    Xs, k, _, _ = problems_of(load, use)

    def job(count=count):
        if library == "gpukmeans":
            options = {"random_state": 0, "backend": "cpu", "n_threads": threads}
            return gpukmeans.fit_batch(Xs[:count], k, **options).inertia.sum()
        return sum(KMeans(k, random_state=0).fit(X).inertia_ for X in Xs[:count])

    title, case = "`fit_batch` and a loop, with their defaults", f"{use}, {count} problems"
    benchmark.extra_info["error"] = measure(title, case, library, job, lambda: job(1), count)


@pytest.mark.parametrize("library", ["gpukmeans", "FAISS"])
@pytest.mark.parametrize(
    ("name", "n", "k", "count"),
    [
        *(("sift", 50_000, 1024, count) for count in (1, 10, 100)),
        *(("sift", 200_000, 32, 2), ("roberta", 20_000, 256, 10), ("pixels", 500_000, 256, 4)),
        *(("gradients", 100_000, 16, 1), ("whisper", 20_000, 500, 5)),
        *(("sift", 100_000, 4096, 1), ("contextual", 50_000, 2048, 1)),
    ],
)
def test_nearest(measure, load, threads, name, n, k, count, library):
    faiss = pytest.importorskip("faiss")
    X = load(name)[:n].astype(np.float32)
    model = gpukmeans.fit(
        X, k, starting_centers(X, k), max_iter=2, backend="cpu", n_threads=threads
    )
    jobs = {
        "gpukmeans": lambda: model.nearest(X, count),
        "FAISS": lambda: faiss.knn(X, model.centers, count),
    }
    case = f"{name} {n:,}×{X.shape[1]}, {count} of {k} centres"
    measure("`nearest` and `faiss.knn`", case, library, jobs[library])


@pytest.mark.parametrize("library", ["gpukmeans", "FAISS"])
@pytest.mark.parametrize(
    ("name", "k"), [("gradients", 16), ("t5", 200), ("sift", 1024), ("t5", 4096)]
)
def test_nearest_for_one_row(measure, load, name, k, library):
    faiss, X = pytest.importorskip("faiss"), load(name)[:10_000]
    model = gpukmeans.fit(X, k, starting_centers(X, k), max_iter=2, backend="cpu")
    predictor, row = model.predictor(), X[:1]
    jobs = {
        "gpukmeans": lambda: predictor.nearest(row, 3),
        "FAISS": lambda: faiss.knn(row, model.centers, 3),
    }
    case = f"{name} 1×{X.shape[1]}, 3 of {k} centres"
    measure("`predictor().nearest` and `faiss.knn`, for one row", case, library, jobs[library])


def named(X):
    return {f"column {at}": np.ascontiguousarray(column) for at, column in enumerate(X.T)}


# Each way's library, and how X gets there. The first is the yardstick.
WRAPPERS = {
    "NumPy": ("numpy", lambda _, X: X),
    "KMeans": ("sklearn", lambda _, X: X),
    "pandas": ("pandas", lambda pandas, X: pandas.DataFrame(named(X))),
    "polars": ("polars", lambda polars, X: polars.DataFrame(named(X))),
    "Arrow": ("pyarrow", lambda arrow, X: arrow.table(named(X))),
    "PyTorch": ("torch", lambda torch, X: torch.from_numpy(X)),
    "JAX": ("jax", lambda jax, X: jax.device_put(X, jax.devices("cpu")[0])),
}


@pytest.mark.parametrize("way", WRAPPERS)
@pytest.mark.parametrize(("name", "k"), [("flights", 100), ("sift", 256)])
def test_wrapper(measure, load, threads, name, k, way):
    X = load(name).astype(np.float32)
    module, wrap = WRAPPERS[way]
    given, start = wrap(pytest.importorskip(module), X), starting_centers(X, k)
    options = {"max_iter": 25, "tol": 0, "backend": "cpu", "n_threads": threads}

    def job():
        if way == "KMeans":
            return gpukmeans.KMeans(k, init=start, **options).fit(given)
        return gpukmeans.fit(given, k, start, **options)

    measure("25 rounds, by each way in", f"{name} {len(X):,}×{X.shape[1]}, k = {k}", way, job)


@pytest.mark.parametrize("option", ["neither", "progress", "checkpoint"])
@pytest.mark.parametrize(("name", "k"), [("flights", 100), ("sift", 256)])
def test_long_run_options(measure, load, threads, tmp_path, name, k, option):
    X, path = load(name).astype(np.float32), tmp_path / "checkpoint"
    start = starting_centers(X, k)
    extra = {"neither": {}, "progress": {"progress": True}, "checkpoint": {"checkpoint": path}}
    options = {"max_iter": 50, "backend": "cpu", "n_threads": threads, **extra[option]}

    def job():
        path.unlink(missing_ok=True)
        return gpukmeans.fit(X, k, start, **options)

    case = f"{name} {len(X):,}×{X.shape[1]}, k = {k}"
    measure("50 rounds, with a bar or a checkpoint", case, option, job)
