"""Inertia against time, beside the libraries that assign approximately.

Their rounds are not ours, so each method runs at several efforts, from a start of its own. A run
returns centres and a label for every row. Its inertia is that of those labels, nearest or not.
"""

import functools

import pytest

import gpukmeans
from benchmarks.quality import inertia_of
from benchmarks.report import DEFAULT_CALL, OURS, TIME_TO_INERTIA

CASES = [("contextual", 1024), ("sift", 4096)]
LARGE_K = [("sift", 8192), ("sift", 32_768), ("contextual", 8192)]


def ours(X, k, threads, **options):
    result = gpukmeans.fit(X, k, random_state=0, backend="cpu", n_threads=threads, **options)
    return result.centers, result.labels


def e_means(X, k, threads, **options):
    """The labels are those of its last epoch, which cost it no further pass."""
    kind = pytest.importorskip("faiss.contrib.e_means").NumpyEmeans
    return kind(X.shape[1], k, **options).train(X)


def rabitqlib(name, X, k, threads, **options):
    kind = getattr(pytest.importorskip("rabitqlib", "0.9"), name)
    model = kind(X.shape[1], k, num_threads=threads, **options)
    model.train(X)
    return model.centroids, model.assignments


def super_kmeans(quantizer, X, k, threads, exact_labels=False, **options):
    """On every row, which lets its final labels start from those of its last round."""
    model = pytest.importorskip("superkmeans", "0.2").SuperKMeans(
        k,
        X.shape[1],
        quantizer=quantizer,
        sampling_fraction=1.0,
        max_points_per_cluster=len(X),
        full_precision_final_centroids=True,  # or they are means of the quantised rows
        n_threads=threads,
        **options,
    )
    centers = model.train(X)
    return centers, (model.assign if exact_labels else model.assign_training_points)(X, centers)


RABITQLIB_EFFORTS = {
    "2 rounds": {"niter": 2},
    "5 rounds": {"niter": 5},
    "10 rounds, exact labels": {"niter": 10, "final_assignment": "exact"},
}
SUPER_KMEANS_EFFORTS = {
    "hierarchical": {"hierarchical": True},
    "hierarchical, refined twice": {"hierarchical": True, "iters_refinement": 2},
    "flat, 5 rounds": {"hierarchical": False, "iters": 5},
    "flat, 10 rounds, exact labels": {"hierarchical": False, "iters": 10, "exact_labels": True},
}
# A method is a line in the chart, and its library a column in the table.
METHODS = {
    OURS: (OURS, ours, {"1 round": {"max_iter": 1}, DEFAULT_CALL: {}}),
    "gpukmeans, random start": (
        OURS,
        functools.partial(ours, init="random"),
        {f"{rounds} rounds": {"max_iter": rounds} for rounds in (2, 5, 10)},
    ),
    "FAISS e-means": (
        "FAISS e-means",
        e_means,
        {f"nepochs={n}": {"nepochs": n} for n in (1, 2, 3, 5)},
    ),
    **{
        name: (name, functools.partial(rabitqlib, name), RABITQLIB_EFFORTS)
        for name in ("RaBitQKMeans", "QGKMeans")
    },
    **{
        f"SuperKMeans, {quantizer}": (
            "SuperKMeans",
            functools.partial(super_kmeans, quantizer),
            SUPER_KMEANS_EFFORTS,
        )
        for quantizer in ("f32", "sq8", "lvq4", "rabitq")
    },
}
RUNS = [(method, effort) for method, (_, _, efforts) in METHODS.items() for effort in efforts]


@pytest.mark.parametrize(("method", "effort"), RUNS)
@pytest.mark.parametrize(("name", "k"), CASES)
def test_inertia(measure, benchmark, load, threads, name, k, method, effort):
    X, (library, run, efforts) = load(name), METHODS[method]
    job = functools.partial(run, threads=threads, **efforts[effort])
    case = f"{name} {len(X):,}×{X.shape[1]}, k = {k}"
    # The rehearsal is large enough to take the same kernels.
    centers, labels = measure(
        TIME_TO_INERTIA, case, library, lambda: job(X, k), lambda: job(X[::10], 200), k / 20
    )
    benchmark.extra_info.update(method=method, effort=effort, error=inertia_of(X, centers, labels))


@pytest.mark.parametrize("library", [OURS, "SuperKMeans"])
@pytest.mark.parametrize(("name", "k"), LARGE_K)
def test_large_k(measure, benchmark, load, threads, name, k, library):
    X = load(name)
    if library == OURS:
        job = functools.partial(ours, threads=threads, max_iter=1)
    else:
        job = functools.partial(super_kmeans, "f32", threads=threads, hierarchical=True)
    title = "One exact round at large k, beside hierarchical SuperKMeans"
    case = f"{name} {len(X):,}×{X.shape[1]}, k = {k}"
    centers, labels = measure(
        title, case, library, lambda: job(X, k), lambda: job(X[::20], 500), k / 20
    )
    benchmark.extra_info["error"] = inertia_of(X, centers, labels)
