"""Approximate int16 rounds, in which a row meets only its own centre's neighbours.

Rows and centres lie within the ball of `quantize.RADIUS`, so that half a squared distance,
|x|² / 2 + |c|² / 2 - x·c, fits in int32.
"""

from typing import NamedTuple

import numpy as np

from ..assign.quantize import RADIUS
from ..runtime.jit import inline, kernel
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import least, total
from ..runtime.rows import CACHE_LINE
from ..runtime.simd import convert, load, minimum, multiply_add, prefetch, splat, store
from ..runtime.vectors import F32x8, F32x16, I16x16, I32x8
from ..runtime.worker_slots import Piece, parallel
from .picked_dots import PICKS, picked_dots

# So many rows and eight centres stay in the first cache while they are multiplied.
ROWS_AT_ONCE = 16
PREFETCH_AHEAD = 8
# Adding this to a float32 rounds it to a whole number.
TO_WHOLE = 1.5 * 2.0**23


class Int16Points(NamedTuple):
    values: np.ndarray  # (count, padded d) int16
    half_norms: np.ndarray  # (count,) int32


class RowsByCluster(NamedTuple):
    """Cluster c has rows[edges[c]:edges[c + 1]]."""

    rows: np.ndarray  # int32
    edges: np.ndarray  # (clusters + 2,) int64; the last is scratch


class MoveScratch(NamedTuple):
    least: np.ndarray  # (ROWS_AT_ONCE, PICKS) float32: each lane's least cost so far
    chosen: np.ndarray  # the same shape, int32: the centres with those costs
    half_norms: np.ndarray  # (PICKS,) int32
    factors: np.ndarray  # (PICKS,) float32


@kernel
def sort_by_label(rows: np.ndarray, labels: np.ndarray, members: RowsByCluster) -> None:
    """A counting sort. The edges come as zeros."""
    edges = members.edges
    for at in range(len(rows)):
        edges[np.uint32(labels[np.uint32(rows[at])] + 2)] += 1
    for cluster in range(2, len(edges)):
        edges[cluster] += edges[cluster - 1]
    for at in range(len(rows)):
        place = np.uint32(labels[np.uint32(rows[at])] + 1)
        members.rows[np.uint64(edges[place])] = rows[at]
        edges[place] += 1


@inline
def _prefetch_member(values: np.ndarray, members: np.ndarray, at: int) -> None:
    if at < len(members):
        start = np.int64(values.ctypes.data) + members[at] * values.strides[0]
        for line in range(start, start + values.strides[0], CACHE_LINE):
            prefetch(line)


@parallel
def move_to_neighbours(
    piece: Piece,
    rows: Int16Points,
    members: RowsByCluster,
    centers: Int16Points,
    neighbours: np.ndarray,
    factors: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    scratch: MoveScratch,
) -> None:
    """Label the rows of these clusters with the cheapest of their centre's `neighbours`.

    A cost is half a squared distance times factors[1, c] for the row's own centre, and times
    factors[0, c] for another.
    """
    for cluster in range(piece[0], piece[1]):
        picks, stop = neighbours[cluster], members.edges[cluster + 1]
        for first in range(members.edges[cluster], stop, ROWS_AT_ONCE):
            count = min(ROWS_AT_ONCE, stop - first)
            for r in range(count):
                store(scratch.least, (r, 0), splat(F32x8, np.inf))
            for at in range(0, len(picks), PICKS):
                for place in range(PICKS):
                    pick = np.uint32(picks[at + place])
                    scratch.half_norms[place] = centers.half_norms[pick]
                    scratch.factors[place] = factors[np.uint32(pick == cluster), pick]
                for r in range(count):
                    if at == 0:
                        _prefetch_member(rows.values, members.rows, first + r + count)
                    row = np.uint32(members.rows[np.uint64(first + r)])
                    dots = picked_dots(rows.values, row, centers.values, picks, at)
                    halves = load(I32x8, scratch.half_norms, 0) - dots + rows.half_norms[row]
                    cost = convert(F32x8, halves) * load(F32x8, scratch.factors, 0)
                    before, chosen = load(F32x8, scratch.least, (r, 0)), load(I32x8, picks, at)
                    chosen = where(cost < before, chosen, load(I32x8, scratch.chosen, (r, 0)))
                    store(scratch.least, (r, 0), minimum(cost, before))
                    store(scratch.chosen, (r, 0), chosen)
            for r in range(count):
                row, cost = np.uint32(members.rows[first + r]), load(F32x8, scratch.least, (r, 0))
                costs[row] = least(cost)
                labels[row] = scratch.chosen[r, lowest_lane(mask_bits(cost == costs[row]))]


@parallel
def move_to_means(
    piece: Piece,
    rows: np.ndarray,
    members: RowsByCluster,
    overshoot: float,
    centers: Int16Points,
    point: np.ndarray,
) -> None:
    """Move each centre to its rows' mean, and `overshoot` of that step further.

    An empty cluster's centre stays. `point` is (padded d,) float32 zeros, and is left so.
    """
    for cluster in range(piece[0], piece[1]):
        first, stop = members.edges[cluster], members.edges[cluster + 1]
        if first == stop:
            continue
        for at in range(first, stop):
            _prefetch_member(rows, members.rows, at + PREFETCH_AHEAD)
            row = np.uint32(members.rows[at])
            for j in range(0, len(point), 16):
                values = convert(F32x16, load(I16x16, rows, (row, j)))
                store(point, j, load(F32x16, point, j) + values)
        squares = splat(F32x16, 0)
        for j in range(0, len(point), 16):
            mean = load(F32x16, point, j) * (1 / (stop - first))
            mean += (mean - convert(F32x16, load(I16x16, centers.values, (cluster, j)))) * overshoot
            store(point, j, mean)
            squares = multiply_add(mean, mean, squares)
        into_ball = RADIUS / max(np.sqrt(total(squares)), RADIUS)
        squares = splat(F32x16, 0)
        for j in range(0, len(point), 16):
            whole = load(F32x16, point, j) * into_ball + TO_WHOLE - TO_WHOLE
            store(centers.values, (cluster, j), convert(I16x16, whole))
            store(point, j, splat(F32x16, 0))
            squares = multiply_add(whole, whole, squares)
        centers.half_norms[cluster] = np.int32(total(squares) / 2)
