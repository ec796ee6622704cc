"""How much each k-means++ candidate would lower E, estimated on the direct screen's tiles."""

import numpy as np

from .direct import CENTERS_AT_ONCE, TILE_ROWS, four_distances
from .jit import kernel
from .simd import F32x16, load, maximum, multiply_add, splat, store, total, where


@kernel
def estimate_gains(
    blocks: np.ndarray,
    tiles: np.ndarray,
    scales: np.ndarray,
    framed: np.ndarray,
    gaps: np.ndarray,
    masses: np.ndarray,
    gains: np.ndarray,
    lines: np.ndarray,
) -> None:
    """gains[block, c] = the sum of mass * max(0, 1 - distance² / gap) over the block's rows.

    Blocks are summed apart, so that threads cannot change the order of any addition.
    `lines` is float32 scratch of shape (candidates + 2, 16).
    """
    candidates = framed.shape[1]
    gap_line, mass_line = candidates, candidates + 1
    zero, one = splat(F32x16, 0), splat(F32x16, 1)
    for b in range(len(blocks)):
        problem, first, count, block = blocks[b, 0], blocks[b, 1], blocks[b, 2], blocks[b, 3]
        scale = scales[problem]
        heaviest = 0.0
        for row in range(first, first + count):
            heaviest = max(heaviest, masses[row])
        for c in range(candidates):
            store(lines, (c, 0), zero)

        for at in range(0, count if heaviest > 0 else 0, TILE_ROWS):
            tile = tiles[block, at // TILE_ROWS]
            store(lines, (mass_line, 0), zero)
            for r in range(min(TILE_ROWS, count - at)):
                lines[gap_line, r] = gaps[first + at + r] * scale * scale
                lines[mass_line, r] = masses[first + at + r] / heaviest
            per_gap = one / load(F32x16, lines, (gap_line, 0))
            # The tile does not hold rows that are too far out, and marks them by their slack.
            far = load(F32x16, tile, (len(tile) - 1, 0)) == np.inf
            mass = where(far, 0, load(F32x16, lines, (mass_line, 0)))
            for c in range(0, candidates, CENTERS_AT_ONCE):
                four = four_distances(tile, framed[problem], (c, c + 1, c + 2, c + 3))
                for i in range(CENTERS_AT_ONCE):
                    share = maximum(one - four[i] * per_gap, zero)
                    gain = multiply_add(share, mass, load(F32x16, lines, (c + i, 0)))
                    store(lines, (c + i, 0), gain)

        for c in range(candidates):
            gains[block, c] = total(load(F32x16, lines, (c, 0))) * heaviest
