"""The same job for each library: Lloyd's rounds from given centres.

A function here does a library's untimed set-up, and returns the call to time. That call gives the
centres and the rounds run. A peer's conversion of X to a type that it takes is not timed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpukmeans

Job = Callable[[], tuple[np.ndarray, int]]


def _as_floats(X: np.ndarray) -> np.ndarray:
    return X if X.dtype == np.float64 else X.astype(np.float32, copy=False)


def ours(X: np.ndarray, start: np.ndarray, rounds: int, threads: int) -> Job:
    def job() -> tuple[np.ndarray, int]:
        result = gpukmeans.fit(
            X, len(start), start, max_iter=rounds, backend="cpu", n_threads=threads
        )
        return result.centers, result.n_iter

    return job


def _estimator(kind: Any, X: np.ndarray, start: np.ndarray, rounds: int, **options: int) -> Job:
    X, start = _as_floats(X), _as_floats(start)

    def job() -> tuple[np.ndarray, int]:
        model = kind(len(start), init=start, n_init=1, max_iter=rounds, tol=0, **options).fit(X)
        return model.cluster_centers_, model.n_iter_

    return job


def scikit_learn(X: np.ndarray, start: np.ndarray, rounds: int, threads: int) -> Job:
    from sklearn.cluster import KMeans

    return _estimator(KMeans, X, start, rounds)


def intel_extension(X: np.ndarray, start: np.ndarray, rounds: int, threads: int) -> Job:
    from sklearnex.cluster import KMeans

    return _estimator(KMeans, X, start, rounds, n_jobs=threads)


def faiss(X: np.ndarray, start: np.ndarray, rounds: int, threads: int) -> Job:
    """On every row, not a sample. It is not asked for final labels, which the others give."""
    from faiss import Kmeans

    X, start = X.astype(np.float32, copy=False), start.astype(np.float32)

    def job() -> tuple[np.ndarray, int]:
        sizes = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X) // len(start) + 1}
        model = Kmeans(X.shape[1], len(start), niter=rounds, **sizes)
        model.train(X, init_centroids=start)
        return model.centroids, len(model.obj)

    return job


def super_kmeans(X: np.ndarray, start: np.ndarray, rounds: int, threads: int) -> Job:
    """It takes no starting centres, so it starts from random rows of its own."""
    from superkmeans import SuperKMeans

    X = X.astype(np.float32, copy=False)

    def job() -> tuple[np.ndarray, int]:
        model = SuperKMeans(
            len(start),
            X.shape[1],
            hierarchical=False,
            iters=rounds,
            sampling_fraction=1.0,
            max_points_per_cluster=len(X),
            early_termination=False,
            n_threads=threads,
        )
        return model.train(X), len(model.iteration_stats)

    return job


class Library(NamedTuple):
    module: str
    prepare: Callable[[np.ndarray, np.ndarray, int, int], Job]
    fewest_columns: int = 1


LIBRARIES = {
    "gpukmeans": Library("gpukmeans", ours),
    "scikit-learn": Library("sklearn", scikit_learn),
    "sklearnex": Library("sklearnex", intel_extension),
    "FAISS": Library("faiss", faiss),
    "SuperKMeans": Library("superkmeans", super_kmeans, fewest_columns=128),
}
