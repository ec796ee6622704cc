"""For each centre a near one, in host time that is linear in k."""

from collections.abc import Callable

import numpy as np

from gpukmeans._core.protocols import Dataset
from gpukmeans._core.steps import as_valid_centers
from .samples import TINY

# Centres are compared within blocks of about this many values.
BLOCK_VALUES = 3072
SMALLEST_BLOCK, LARGEST_BLOCK = 40, 160
CHEAP_PRODUCTS = 1 << 21
# In many columns the nearest centre is often a large, central one, and a smaller one is cheaper to
# merge with. Among this few, each merge matters enough to choose by Ward's cost.
FEW_POINTS = 64
LOPSIDED = 1e6  # a limit on the ratio of two weights, which could overflow
PAIRS_AT_ONCE = 1 << 15
# With fewer columns than this, NumPy's inner loop should run along the centres.
LONG_ROW = 24
# From this many centres, a device that can is asked for this many neighbours of each.
FEWEST_LISTED, LIST_LENGTH = 256, 8

Search = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def block_size(m: int, d: int) -> int:
    """How many of m centres are compared with each other. If all, a neighbour is the nearest."""
    if m <= LARGEST_BLOCK and m * m * d <= CHEAP_PRODUCTS:
        return m
    return min(max(BLOCK_VALUES // d, SMALLEST_BLOCK), LARGEST_BLOCK)


def find_neighbours(
    points: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each of (problems, m) indices into float64 `points`, a near one in its line.

    Points with no weight are passed over. Where that leaves none, the answer is any in the line.
    """
    d, blocks = points.shape[1], groups
    while blocks.shape[1] > block_size(groups.shape[1], d):
        blocks = _halved(points, blocks, rng)
    size, neighbours = blocks.shape[1], np.empty(len(points), np.int64)
    step = max(1, PAIRS_AT_ONCE // size**2)
    for first in range(0, len(blocks), step):
        some = blocks[first : first + step]
        lines, theirs = np.arange(len(some))[:, None], weights[some]
        # Squares cancel least around the heaviest centre, which is no outlier.
        origins = points[some[lines, theirs.argmax(axis=1, keepdims=True)]]
        offsets = points[some] - origins
        # BLAS would be faster, but has threads of its own, whose number can change a bit.
        if d < LONG_ROW:
            columns = np.ascontiguousarray(offsets.transpose(0, 2, 1))
            closeness = np.einsum("bdi,bdj->bij", columns, columns, order="C")
        else:
            closeness = np.einsum("bid,bjd->bij", offsets, offsets, order="C")
        squares = closeness.reshape(len(some), -1)[:, :: size + 1]
        halves = squares / 2
        closeness -= np.where(theirs > 0, halves, np.inf)[:, None]
        if groups.shape[1] <= FEW_POINTS:
            # Minus half the squared distance, times the part of Ward's cost that the other decides.
            closeness -= halves[:, :, None]
            positive = np.maximum(theirs, TINY)
            closeness /= (
                1
                + np.minimum(positive[:, :, None], LOPSIDED * positive[:, None]) / positive[:, None]
            )
        squares[:] = -np.inf
        neighbours[some] = some[lines, closeness.argmax(axis=2)]
    return neighbours[groups]


def search_by(dataset: Dataset, centers: np.ndarray, weights: np.ndarray) -> Search:
    """`find_neighbours`, or a look-up in lists that the dataset makes now for these centres."""
    (alive,) = weights[0].nonzero()
    if len(weights) > 1 or len(alive) < FEWEST_LISTED:
        return find_neighbours
    nearest = dataset.nearest_others(
        as_valid_centers(centers[0, alive], dataset.problems), LIST_LENGTH
    )
    if nearest is None:
        return find_neighbours
    lists = np.arange(weights.size)[:, None].repeat(LIST_LENGTH, axis=1)
    lists[alive] = alive[nearest]

    def look_up(
        points: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        own, listed = groups[0], lists[groups[0]]
        usable = (weights[listed] > 0) & (listed != own[:, None])
        found = listed[np.arange(len(own)), usable.argmax(axis=1)]
        # Where a whole list has been merged away, what is left of that clump lacks neighbours too.
        if (lacking := (weights[own] > 0) & ~usable.any(axis=1)).any():
            found[lacking] = find_neighbours(points, weights, own[lacking][None], rng)[0]
        return found[None]

    return look_up


def _halved(points: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each block, cut across the line between two members. An odd middle one is in both halves."""
    size = blocks.shape[1]
    ends = points[blocks[:, rng.choice(size, 2, replace=False)]]
    along = np.einsum("bid,bd->bi", points[blocks], ends[:, 0] - ends[:, 1])
    ordered = np.take_along_axis(blocks, along.argsort(axis=1, kind="stable"), axis=1)
    return np.concatenate([ordered[:, : size - size // 2], ordered[:, size // 2 :]])
