"""Labels from the reference's own float64 arithmetic, 16 rows at once.

It needs no copy of the rows and no error bound, so it wins where there is little to do.
"""

import numpy as np

from ..runtime.lists import store_some
from ..runtime.masks import where
from ..runtime.reductions import greatest
from ..runtime.rows import Source, read_range
from ..runtime.simd import load, maximum, minimum, splat
from ..runtime.vectors import F64x16, I32x16
from ..runtime.worker_slots import Piece, parallel
from .costs import CostScratch, add_up_tile, transpose_tile
from .direct import TILE_ROWS


@parallel
def assign_unscreened(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    centers: np.ndarray,
    active: np.ndarray,
    labels: np.ndarray,
    scratch: CostScratch,
    farthest: np.ndarray,
) -> None:
    """Raise farthest[0] to at least each row's least cost, or to infinity if it has none."""
    batch, largest = scratch.rows, splat(F64x16, 0)
    for b in range(piece[0], piece[1]):
        problem, first = blocks[b, 0], blocks[b, 1]
        own, stop = centers[problem], first + blocks[b, 2] * active[problem]
        for start in range(first, stop, len(batch)):
            count = min(len(batch), stop - start)
            read_range(source, start, count, batch)
            for at in range(0, count, TILE_ROWS):
                transpose_tile(scratch, at)
                add_up_tile(scratch, own, source.columns, False)
                best, nearest = splat(F64x16, np.inf), splat(I32x16, 0)
                for c in range(len(own)):
                    cost = load(F64x16, scratch.costs, (c, 0))
                    best, nearest = minimum(cost, best), where(cost < best, c, nearest)
                store_some(labels, start + at, nearest, count - at)
                largest = maximum(largest, best)
    farthest[0] = max(farthest[0], greatest(largest))
