"""Each sparse row's mean Euclidean distance from each cluster. The rows are sorted by cluster.

A row's squared distances start as |x|² + |y|², and each of its values takes 2 x y off those of the
rows that share its column. So the work is that of the matrix product, and a root for each pair.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, noinline
from ..runtime.masks import mask_bits
from ..runtime.reductions import total
from ..runtime.simd import load, splat, sqrt, store
from ..runtime.vectors import F64x8
from ..runtime.worker_slots import Piece, parallel

LANES = 8
# The rounding error of |x|² + |y|² - 2 x·y is in proportion to |x|² + |y|². Under this share of
# that, cancellation has cost over 10 bits, and the pair is measured by its differences.
LEAST_SHARE = 2.0**-10


class Compressed(NamedTuple):
    """A matrix by rows, or by columns. Line i is from starts[i] to starts[i + 1]."""

    starts: np.ndarray  # int64
    places: np.ndarray  # int32, rising within a line
    values: np.ndarray  # float64


@noinline
def _by_differences(rows: Compressed, a: int, b: int) -> float:
    i, j, cost = rows.starts[a], rows.starts[b], 0.0
    while i < rows.starts[a + 1] or j < rows.starts[b + 1]:
        of_a = rows.places[i] if i < rows.starts[a + 1] else 1 << 32
        of_b = rows.places[j] if j < rows.starts[b + 1] else 1 << 32
        x = rows.values[i] if of_a <= of_b else 0.0
        y = rows.values[j] if of_b <= of_a else 0.0
        cost += (x - y) * (x - y)
        i += of_a <= of_b
        j += of_b <= of_a
    return cost


@inline
def _measure(
    rows: Compressed, columns: Compressed, norms: np.ndarray, row: int, out: np.ndarray
) -> None:
    for first in range(0, len(out), LANES):
        store(out, first, load(F64x8, norms, first) + norms[row])
    for at in range(rows.starts[row], rows.starts[row + 1]):
        column, twice = rows.places[at], 2 * rows.values[at]
        for other in range(
            np.uint64(columns.starts[column]), np.uint64(columns.starts[column + 1])
        ):
            out[np.uint32(columns.places[other])] -= twice * columns.values[other]
    for first in range(0, len(out), LANES):
        least = (load(F64x8, norms, first) + norms[row]) * LEAST_SHARE
        if mask_bits(load(F64x8, out, first) < least):
            for other in range(first, min(first + LANES, len(rows.starts) - 1)):
                out[other] = _by_differences(rows, row, other)
        store(out, first, sqrt(load(F64x8, out, first)))


@inline
def _sum_of(values: np.ndarray, first: int, stop: int) -> float:
    sums, whole = splat(F64x8, 0), stop - (stop - first) % LANES
    for at in range(first, whole, LANES):
        sums += load(F64x8, values, at)
    result = total(sums)
    for at in range(whole, stop):
        result += values[at]
    return result


@parallel
def sum_sparse_distances(
    piece: Piece,
    rows: Compressed,
    columns: Compressed,
    norms: np.ndarray,
    edges: np.ndarray,
    own: np.ndarray,
    nearest: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Give each row the sum over its `own` cluster, and the least mean over another.

    Cluster c is from edges[c] to edges[c + 1]. `norms`, which holds each |x|², and the scratch
    `distances` are padded to whole vectors.
    """
    for row in range(piece[0], piece[1]):
        _measure(rows, columns, norms, row, distances)
        least = np.inf
        for cluster in range(len(edges) - 1):
            first, stop = edges[cluster], edges[cluster + 1]
            summed = _sum_of(distances, first, stop)
            if first <= row < stop:
                own[row] = summed
            else:
                least = min(least, summed / (stop - first))
        nearest[row] = least
