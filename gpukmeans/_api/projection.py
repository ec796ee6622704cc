"""Bring a clustering down to a plane, and to as many rows as a picture can show."""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._io.dask_arrays import is_dask
from gpukmeans._io.preparation.blocks import rows_at
from gpukmeans._io.preparation.record import position_names
from gpukmeans._io.sparse import is_sparse
from .options import as_count
from .results import Clustering

LEAST_ROWS_OF_A_CLUSTER = 20
# Block power iteration. The spare directions hasten the two that are kept.
DIRECTIONS, ITERATIONS = 10, 6
# On an axis of unit length. No column of an embedding has this much, and none is worth naming.
LEAST_NAMED_WEIGHT = 0.25
MOST_NAMED_COLUMNS = 3


class View(NamedTuple):
    points: np.ndarray  # (shown, 2)
    labels: np.ndarray  # (shown,)
    centers: np.ndarray  # (k, 2)
    axis_names: tuple[str, ...]
    # For each axis that mixes columns: the places and weights of those that weigh most.
    heaviest: tuple[dict[int, float], ...]
    n: int


def project(X: object, result: Clustering, most_rows: int) -> View:
    most_rows = as_count(most_rows, "most_rows")
    if not isinstance(result, Clustering):
        raise ValueError(f"result must be a Clustering, not a {type(result).__name__}")
    if is_sparse(X):
        raise ValueError("X is sparse; draw some of its rows, such as X[:1000].toarray()")
    predictor, prepared = result._query(to_host(X) if is_dask(X) else X)
    centers, rows = predictor.centers.astype(np.float64), prepared.data.rows
    k, d = centers.shape
    if not rows.shape[0]:
        raise ValueError("X has no rows to draw")
    labels = result._labels_of(prepared, predictor)
    chosen = _sample(labels, k, most_rows)
    points, labels = rows_at(rows, chosen).astype(np.float64), labels[chosen]

    names = result.columns or position_names(range(d))
    if result.metric == "cosine":
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
        names = tuple(f"{name} (unit rows)" for name in names) if d <= 2 else names
    elif d <= 2 and result.scaling:
        own = prepared.encoder()(rows_at(prepared.raw.data.rows, chosen))
        points = np.where(np.isnan(own), result.scaling.undo(points), own)
        centers = result.scaling.undo(centers)

    heaviest: tuple[dict[int, float], ...] = ({}, {})
    if d == 1:
        points, centers = np.c_[points, labels], np.c_[centers, np.arange(k)]
        names = (names[0], "cluster")
    elif d > 2:
        mean = points.mean(axis=0)
        plane, shares = _principal_plane(points - mean)
        points, centers = (points - mean) @ plane, (centers - mean) @ plane
        heaviest = tuple(map(_heaviest, plane.T))
        names = tuple(f"component {i} ({s:.0%} of the variance)" for i, s in enumerate(shares, 1))
    # Shuffled, or the last cluster of a sorted file would cover the others.
    order = np.random.default_rng(0).permutation(len(points))
    return View(points[order], labels[order], centers, names, heaviest, rows.shape[0])


def _heaviest(axis: np.ndarray) -> dict[int, float]:
    first = np.argsort(-np.abs(axis), kind="stable")[:MOST_NAMED_COLUMNS].tolist()
    return {at: axis[at] for at in first if abs(axis[at]) >= LEAST_NAMED_WEIGHT}


def _sample(labels: np.ndarray, k: int, most_rows: int) -> np.ndarray:
    """The same share of every cluster, but more of one that would otherwise vanish."""
    least = min(LEAST_ROWS_OF_A_CLUSTER, most_rows / k)
    shares = np.maximum(most_rows / len(labels), least / np.bincount(labels).clip(1))
    return np.flatnonzero(np.random.default_rng(0).random(len(labels)) < shares[labels])


def _principal_plane(centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first two principal axes, as (d, 2), and the share of the variance on each."""
    centered = centered / (np.abs(centered).max() or 1)
    d = centered.shape[1]
    basis = np.random.default_rng(0).normal(size=(d, min(d, DIRECTIONS)))
    for _ in range(ITERATIONS):
        basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    within = centered @ basis
    variances, axes = np.linalg.eigh(within.T @ within)
    plane = basis @ axes[:, [-1, -2]]
    plane *= np.sign(plane[np.abs(plane).argmax(axis=0), [0, 1]])  # The heaviest column points up.
    return plane, np.abs(variances[[-1, -2]]) / (np.square(centered).sum() or 1)
