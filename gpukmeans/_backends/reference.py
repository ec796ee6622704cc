"""The textbook's two steps in NumPy. Every other backend must give these results, bit for bit."""

from fractions import Fraction

import numpy as np

from gpukmeans._core.metric import EUCLIDEAN, Metric, unit_rows

# Rows are taken in blocks of about this many distances, so that no n×k matrix is made.
BLOCK = 1 << 16


def costs(a: np.ndarray, b: np.ndarray, metric: Metric) -> np.ndarray:
    """Float64 differences along the last axis, squared or made positive, and added in order."""
    term = np.abs if metric.absolute else np.square
    total = np.zeros(np.broadcast_shapes(a.shape[:-1], b.shape[:-1]))
    for column in range(a.shape[-1]):
        total += term(a[..., column].astype(np.float64) - b[..., column].astype(np.float64))
    return total


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return costs(a, b, EUCLIDEAN)


def nearest(rows: np.ndarray, centers: np.ndarray, metric: Metric = EUCLIDEAN) -> np.ndarray:
    """Each row's nearest centre, ties to the lowest."""
    labels = np.empty(len(rows), np.int32)
    step = max(1, BLOCK // len(centers))
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        labels[block] = costs(rows[block, None], centers, metric).argmin(axis=1)
    return labels


def updated(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centers: np.ndarray, metric: Metric
) -> np.ndarray:
    """The next round's centres. Under "cosine", a mean with no direction keeps the old centre."""
    if metric.absolute:
        return medians(rows, weights, labels, centers)
    moved = means(rows, weights, labels, centers)
    if not metric.unit_length:
        return moved
    units = unit_rows(moved, centers.dtype)
    occupied = np.isin(np.arange(len(centers)), labels[weights > 0])
    return np.where(occupied[:, None] & ~np.isnan(units), units, centers)


def medians(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Each column's weighted median: the midpoint, where the weight parts into exact halves."""
    centers = centers.copy()
    for cluster in np.unique(labels[weights > 0]):
        members = np.flatnonzero((labels == cluster) & (weights > 0))
        whole = np.array([int(Fraction(w) * 2**1074) for w in weights[members].tolist()], object)
        for column in range(centers.shape[1]):
            values = rows[members, column].astype(np.float64)
            order = values.argsort()
            running = whole[order].cumsum()
            low, high = (
                values[order[(2 * running).searchsorted(running[-1], side)]]
                for side in ("left", "right")
            )
            centers[cluster, column] = round_once(
                (Fraction(low) + Fraction(high)) / 2, centers.dtype
            )
    return centers


def means(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """The true mean of each cluster, rounded once. A cluster with no weight keeps its centre."""
    centers = centers.copy()
    for cluster, center in enumerate(centers):
        members = np.flatnonzero(labels == cluster)
        if weight := exact_dot(weights[members], np.ones(len(members))):
            for column in range(len(center)):
                total = exact_dot(weights[members], rows[members, column])
                center[column] = round_once(total / weight, centers.dtype)
    return centers


def exact_dot(a: np.ndarray, b: np.ndarray) -> Fraction:
    """The sum of the products of two float vectors, in Python's unbounded integers."""
    fractions, exponents = np.frexp(np.array([a, b], np.float64))
    a_bits, b_bits = np.ldexp(fractions, 53).astype(np.int64)
    shifts = exponents.sum(axis=0)
    lowest = int(shifts.min(initial=0))
    terms = zip(a_bits.data, b_bits.data, (shifts - lowest).data, strict=True)
    return Fraction(sum(x * y << shift for x, y, shift in terms), 1 << (106 - lowest))


def round_once(value: Fraction, dtype: np.dtype) -> np.floating:
    """The nearest float of that type, ties to even; a zero is +0.

    Going through float64 rounds twice on the way to float32, so the neighbour may be nearer.
    """
    guess = dtype.type(float(value))
    error = Fraction(float(guess)) - value
    if error:
        neighbour = np.nextafter(guess, dtype.type(-np.inf if error > 0 else np.inf))
        if abs(Fraction(float(neighbour)) - value) < abs(error):
            guess = neighbour
    return guess + 0
