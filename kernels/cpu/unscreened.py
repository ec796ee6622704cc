"""Labels from the reference's own float64 arithmetic, eight rows at once.

It needs no copy of the rows and no error bound, so it wins where there is little to do.
"""

from typing import Any

import numpy as np

from .jit import inline
from .rows import Source, read_range
from .seats import Piece, shared
from .simd import F64x8, lane, load, minimum, splat, where

TILE_ROWS = 8


@inline
def _push(best: Any, nearest: Any, squared: Any, center: int) -> tuple[Any, Any]:
    return minimum(squared, best), where(squared < best, center, nearest)


@shared
def assign_unscreened(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    centers: np.ndarray,
    active: np.ndarray,
    labels: np.ndarray,
    batch: np.ndarray,
    tile: np.ndarray,
) -> None:
    """`batch` is scratch for a multiple of eight rows, and `tile` of shape (d, 8)."""
    k, columns = len(centers) // len(active), np.uint64(source.columns)
    for b in range(piece[0], piece[1]):
        problem, first = blocks[b, 0], blocks[b, 1]
        own, stop = centers[problem * k :], first + blocks[b, 2] * active[problem]
        for start in range(first, stop, len(batch)):
            count = min(len(batch), stop - start)
            read_range(source, start, count, batch)
            for at in range(0, count, TILE_ROWS):
                rows = batch[at:]
                for j in range(columns):
                    for r in range(TILE_ROWS):
                        tile[j, r] = rows[r, j]
                best, nearest = splat(F64x8, np.inf), splat(F64x8, 0)
                for c in range(0, k, 3):
                    c0, c1 = np.uint64(c), np.uint64(min(c + 1, k - 1))
                    c2 = np.uint64(min(c + 2, k - 1))
                    s0 = s1 = s2 = splat(F64x8, 0)
                    for j in range(columns):
                        x = load(F64x8, tile, (j, 0))
                        d0, d1, d2 = x - own[c0, j], x - own[c1, j], x - own[c2, j]
                        s0, s1, s2 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2
                    best, nearest = _push(best, nearest, s0, c)
                    best, nearest = _push(best, nearest, s1, c + 1)
                    best, nearest = _push(best, nearest, s2, c + 2)
                for r in range(min(TILE_ROWS, count - at)):
                    labels[np.uint64(start + at + r)] = lane(nearest, r)
