"""Greedy k-means++ beside scikit-learn's. The inertia is that of the seeds, over several draws."""

import numpy as np
import pytest

from benchmarks.quality import error_of
from gpukmeans._algorithms.starts import kmeans_plus_plus
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.problem import Problems, center_dtype

CASES = [
    ("pixels", 200_000, 256),
    ("subvectors", 100_000, 512),
    ("patches", 50_000, 256),
    ("sift", 200_000, 1024),
    ("gradients", 100_000, 300),
    ("whisper", 30_000, 256),
]
DRAWS = 3


def ours(X, k, seed, threads):
    problems = Problems(X, None, np.array([0, len(X)]), k, center_dtype(X))
    dataset = open_dataset(problems, Request("cpu", threads), passes=25)
    return kmeans_plus_plus(dataset, np.random.default_rng(seed))[0]


def scikit_learn(X, k, seed, threads):
    cluster = pytest.importorskip("sklearn.cluster")
    return cluster.kmeans_plusplus(X, k, random_state=seed)[0]


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize(("name", "n", "k"), CASES)
def test_kmeans_plus_plus(measure, benchmark, load, threads, name, n, k, library):
    X = load(name)
    X = X[np.random.default_rng(0).choice(len(X), n, replace=False)].astype(np.float32)
    draw = ours if library == "gpukmeans" else scikit_learn
    errors = [error_of(X, draw(X, k, seed, threads)) for seed in range(DRAWS)]
    case = f"{name} {n:,}×{X.shape[1]}, k = {k}"
    measure(
        "k-means++",
        case,
        library,
        lambda: draw(X, k, 0, threads),
        lambda: draw(X, 8, 0, threads),
        k / 8,
    )
    benchmark.extra_info["error"] = np.mean(errors)
