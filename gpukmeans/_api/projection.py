"""Bring a clustering down to a plane, and to as many rows as a picture can show."""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.placement import beside, to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.shards import Shards
from gpukmeans._io.arrays import as_data
from gpukmeans._io.conversion import on_host
from gpukmeans._io.dask_arrays import is_dask
from gpukmeans._io.sources import as_source
from gpukmeans._io.sparse import is_sparse
from .options import as_count
from .results import Clustering

LEAST_ROWS_OF_A_CLUSTER = 20
# Block power iteration. The spare directions hasten the two that are kept.
DIRECTIONS, ITERATIONS = 10, 6


class View(NamedTuple):
    points: np.ndarray  # (shown, 2)
    labels: np.ndarray  # (shown,)
    centers: np.ndarray  # (k, 2)
    axis_names: tuple[str, ...]
    n: int


def project(X: object, result: Clustering, most_rows: int) -> View:
    centers = on_host(result.centers, "centers").astype(np.float64)
    k, d = centers.shape
    if is_sparse(X):
        raise ValueError("X is sparse; draw some of its rows, such as X[:1000].toarray()")
    rows = (as_data if is_dask(X) else as_source)(X, width=d, columns=result.columns).rows
    if not len(rows):
        raise ValueError("X has no rows to draw")
    labels = to_host(result.predict(rows))
    chosen = _sample(labels, k, as_count(most_rows, "most_rows"))
    points = _take(rows, chosen).astype(np.float64)
    labels = labels[chosen]

    names = result.columns or tuple(f"column {at + 1}" for at in range(d))
    if d > 2 or result.metric == "cosine":
        # As the fit saw them.
        points = result.scaling.apply(points) if result.scaling else points
        if result.metric == "cosine":
            points = points / np.linalg.norm(points, axis=1, keepdims=True)
            names = tuple(f"{name} (unit rows)" for name in names)
    elif result.scaling:
        centers = result.scaling.undo(centers)

    if d == 1:
        points, centers = np.c_[points, labels], np.c_[centers, np.arange(k)]
        names = (names[0], "cluster")
    elif d > 2:
        mean = points.mean(axis=0)
        plane, shares = _principal_plane(points - mean)
        points, centers = (points - mean) @ plane, (centers - mean) @ plane
        names = tuple(f"component {i} ({s:.0%} of the variance)" for i, s in enumerate(shares, 1))
    return View(points, labels, centers, names, len(rows))


def _take(rows: Array, indices: np.ndarray) -> np.ndarray:
    if isinstance(rows, Shards):
        rising, places = np.unique(indices, return_inverse=True)
        return rows.take(rising)[places]
    return to_host(rows[beside(rows, indices)])


def _sample(labels: np.ndarray, k: int, most_rows: int) -> np.ndarray:
    """The same share of every cluster, but more of one that would otherwise vanish."""
    least = min(LEAST_ROWS_OF_A_CLUSTER, most_rows / k)
    shares = np.maximum(most_rows / len(labels), least / np.bincount(labels).clip(1))
    rng = np.random.default_rng(0)
    # Shuffled, or the last cluster of a sorted file would cover the others.
    return rng.permutation(np.flatnonzero(rng.random(len(labels)) < shares[labels]))


def _principal_plane(centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first two principal axes, as (d, 2), and the share of the variance on each."""
    centered = centered / (np.abs(centered).max() or 1)
    d = centered.shape[1]
    basis = np.random.default_rng(0).normal(size=(d, min(d, DIRECTIONS)))
    for _ in range(ITERATIONS):
        basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    within = centered @ basis
    variances, axes = np.linalg.eigh(within.T @ within)
    return basis @ axes[:, [-1, -2]], np.abs(variances[[-1, -2]]) / (np.square(centered).sum() or 1)
