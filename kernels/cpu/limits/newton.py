"""Newton's method on the prices, which moves thousands of rows where a shortest path moves one.

Raising a's price by t sends to b the rows that are within t of their border. So the loads follow
the prices by a graph Laplacian, whose edges weigh the density of rows at each border (Kitagawa,
Mérigot and Thibert, 2019). It only brings the prices near: the shortest paths make them exact.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel
from .arcs import PairTable

# The conjugate gradients stop at this share of the squared residual, or after this many steps.
RESIDUAL, MOST_STEPS = 1e-3, 100
# Added to the diagonal, as a share of it, so that rounding cannot make the matrix singular.
DAMPING = 1e-5


class Borders(NamedTuple):
    """The rows that lie within their cluster's bandwidth of their second cheapest cluster."""

    ends: np.ndarray  # (room, 2) int32: those two clusters
    densities: np.ndarray  # (room,) float64: the row's weight over twice the bandwidth


@kernel
def survey_borders(
    pairs: PairTable,
    weights: np.ndarray,
    prices: np.ndarray,
    bandwidths: np.ndarray,
    loads: np.ndarray,
    borders: Borders,
) -> int:
    """Add each row to its cheapest cluster's load. Returns the number of rows in `borders`."""
    count = 0
    for row in range(np.uint64(len(weights))):
        least = next_least = np.inf
        best = second = np.uint32(0)
        for pair in range(
            np.uint64(pairs.starts[row]), np.uint64(pairs.starts[row + np.uint64(1)])
        ):
            cluster = np.uint32(pairs.clusters[pair])
            priced = pairs.costs[pair] + prices[cluster]
            second = best if priced < least else (cluster if priced < next_least else second)
            best = cluster if priced < least else best
            next_least = min(next_least, max(least, priced))
            least = min(least, priced)
        loads[best] += weights[row]
        borders.ends[count, 0], borders.ends[count, 1] = best, second
        borders.densities[count] = weights[row] / (2 * bandwidths[best])
        count += next_least - least < bandwidths[best]
    return count


@kernel
def add_up_reach(
    pairs: PairTable, reach: np.ndarray, totals: np.ndarray, counts: np.ndarray
) -> None:
    """For each cluster, over the rows that list it: the `reach` of the cluster that they are in."""
    for row in range(len(pairs.starts) - 1):
        own, span = 0.0, range(pairs.starts[row], pairs.starts[row + 1])
        for pair in span:
            own = reach[pairs.clusters[pair]] if pairs.shares[pair] else own
        for pair in span:
            totals[pairs.clusters[pair]] += own
            counts[pairs.clusters[pair]] += own > 0


@inline
def _root(parents: np.ndarray, cluster: int) -> int:
    while parents[cluster] != cluster:
        parents[cluster] = parents[parents[cluster]]
        cluster = parents[cluster]
    return cluster


@kernel
def join_components(borders: Borders, parents: np.ndarray) -> None:
    """From the numbers 0 to k - 1, to the lowest cluster that borders connect each one with."""
    for edge in range(len(borders.ends)):
        a = _root(parents, np.int64(borders.ends[edge, 0]))
        b = _root(parents, np.int64(borders.ends[edge, 1]))
        parents[max(a, b)] = min(a, b)
    for cluster in range(len(parents)):
        parents[cluster] = _root(parents, cluster)


@kernel
def solve_laplacian(
    borders: Borders, free: np.ndarray, residual: np.ndarray, step: np.ndarray, scratch: np.ndarray
) -> None:
    """The `step` of the `free` prices that takes `residual` off their loads, which is used up.

    Conjugate gradients, preconditioned by the diagonal. `step` and (3, k) `scratch` start at 0.
    """
    (ends, densities), k = borders, len(step)
    diagonal, direction, image = scratch[0], scratch[1], scratch[2]
    for edge in range(len(ends)):
        diagonal[ends[edge, 0]] += densities[edge]
        diagonal[ends[edge, 1]] += densities[edge]
    first = before = 0.0
    for _ in range(MOST_STEPS):
        size = curvature = 0.0
        for c in range(k):
            if free[c] and diagonal[c] > 0:
                size += residual[c] / diagonal[c] * residual[c]
        first = max(first, size)
        if not size > RESIDUAL * first:
            return
        for c in range(k):
            if free[c] and diagonal[c] > 0:
                kept = size / before * direction[c] if before else 0.0
                direction[c] = residual[c] / diagonal[c] + kept
            image[c] = DAMPING * diagonal[c] * direction[c]
        for edge in range(np.uint64(len(ends))):
            a, b = np.uint32(ends[edge, 0]), np.uint32(ends[edge, 1])
            flow = densities[edge] * (direction[a] - direction[b])
            image[a] += flow
            image[b] -= flow
        for c in range(k):
            curvature += direction[c] * image[c]
        for c in range(k):
            step[c] += size / curvature * direction[c]
            residual[c] -= size / curvature * image[c]
        before = size
