"""Each centre's neighbours, sought among its old neighbours and theirs, as NN-descent does.

In many columns the nearest centres are the same few central ones for all, and rows would never
meet the outer ones. So neighbours are ranked partly by angle about the origin, by
(|c - o|² - BY_ANGLE (|c| - |o|)²) / |o|, which for BY_ANGLE = 1 is 2 |c| (1 - cos).
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.simd import splat, store
from ..runtime.vectors import I32x8
from ..runtime.worker_slots import Piece, parallel
from .graph import Int16Points
from .picked_dots import PICKS, picked_dots

# Past this many candidates, the neighbours' lists hold few that are new.
MOST_NEAR = 400
BY_ANGLE = np.float32(0.5)


class OldGraph(NamedTuple):
    """The neighbours from before some splits and merges, and what has become of those centres."""

    neighbours: np.ndarray  # (old centres, length) int32
    successors: np.ndarray  # (old centres, 2) int32: the first and the stop of its new centres
    parents: np.ndarray  # (new centres,) int32: the old centre that each comes from
    sweep_from: int  # the first of the further candidates


class CheapestMerges(NamedTuple):
    partners: np.ndarray  # (centres,) int32
    prices: np.ndarray  # (centres,) float32: Ward's cost


class NeighbourScratch(NamedTuple):
    seen_by: np.ndarray  # (centres,) int32, at first -1: the last centre that it was a candidate of
    candidates: np.ndarray  # (most candidates + PICKS,) int32
    dots: np.ndarray  # the same shape, int32
    keys: np.ndarray  # (list length,) float32


@inline
def _add_candidates(
    center: int, first: int, stop: int, count: int, most: int, scratch: NeighbourScratch
) -> int:
    """Add the centres from `first` to `stop` that are new, up to `most`. Returns the count."""
    while first < stop and count < most:
        scratch.candidates[np.uint64(count)] = first
        count += scratch.seen_by[np.uint64(first)] != center
        scratch.seen_by[np.uint64(first)] = center
        first += 1
    return count


@inline
def _gather_candidates(center: int, old: OldGraph, most: int, scratch: NeighbourScratch) -> int:
    """The centre, its neighbours, theirs, and then any others. Returns how many."""
    k, most_near = len(old.parents), min(most, MOST_NEAR)
    count = _add_candidates(center, center, center + 1, 0, most, scratch)
    own, length = old.parents[center], old.neighbours.shape[1]
    for near in range(1 if most >= k else length):
        for at in range(length * (count < most_near)):
            other = np.uint32(old.neighbours[np.uint32(old.neighbours[own, near]), at])
            first, stop = np.int64(old.successors[other, 0]), np.int64(old.successors[other, 1])
            count = _add_candidates(center, first, stop, count, most_near, scratch)
    count = _add_candidates(center, old.sweep_from, k, count, most, scratch)
    return _add_candidates(center, 0, old.sweep_from, count, most, scratch)


@parallel
def link_neighbours(
    piece: Piece,
    centers: Int16Points,
    lengths: np.ndarray,
    sizes: np.ndarray,
    old: OldGraph,
    most: int,
    neighbours: np.ndarray,
    merges: CheapestMerges,
    scratch: NeighbourScratch,
) -> None:
    """Each list starts with its own centre, which also fills what is left of it.

    `lengths` are the roots of the half norms. They and the `sizes` are positive float32.
    """
    _, candidates, dots, keys = scratch
    for center in range(piece[0], piece[1]):
        count = _gather_candidates(center, old, most, scratch)
        store(candidates, count, splat(I32x8, center))
        for at in range(0, count, PICKS):
            store(dots, at, picked_dots(centers.values, center, centers.values, candidates, at))

        listed, size = neighbours[center], sizes[center]
        for place in range(len(keys)):
            listed[place] = center
            keys[place] = np.inf
        partner, cheapest = np.uint32(center), np.float32(np.inf)
        for at in range(1, count):
            other = np.uint32(candidates[at])
            half = np.float32(centers.half_norms[center] + centers.half_norms[other] - dots[at])
            if half * size * sizes[other] < cheapest * (size + sizes[other]):
                partner, cheapest = other, half * size * sizes[other] / (size + sizes[other])
            radial = lengths[center] - lengths[other]
            key = (half - BY_ANGLE * radial * radial) / lengths[other]
            place = len(keys) - 1
            if key < keys[place]:
                while place > 1 and key < keys[place - 1]:
                    keys[place], listed[place] = keys[place - 1], listed[place - 1]
                    place -= 1
                keys[place], listed[place] = key, other
        merges.partners[center], merges.prices[center] = partner, cheapest
