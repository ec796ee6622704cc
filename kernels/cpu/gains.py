"""How much each k-means++ candidate would lower E, estimated on the direct screen's tiles."""

from typing import NamedTuple

import numpy as np

from .direct import CENTERS_AT_ONCE, FARTHEST_ROW_SQUARED, TILE_ROWS, four_distances
from .distances import four_in_any_order
from .jit import apart, inline
from .rows import Source, read_range
from .seats import Piece, shared
from .simd import (
    F32x16,
    load,
    lowest_lane,
    mask_bits,
    maximum,
    multiply_add,
    splat,
    store,
    total,
    where,
)

# A row's share is worked out in float64 unless its gap is this many times its squared slack.
LEAST_GAP_TO_SLACK = 2.0**20


class Candidates(NamedTuple):
    """Each problem's, filled out to a multiple of four."""

    exact: np.ndarray  # (problems, candidates, padded d) float64
    framed: np.ndarray  # (problems, candidates, d) float32


@inline
def _add_in_float64(
    values: np.ndarray, points: np.ndarray, gap: float, mass: float, gains: np.ndarray
) -> None:
    for c in range(0, len(points), CENTERS_AT_ONCE):
        four = four_in_any_order(values, points, (c, c + 1, c + 2, c + 3))
        for i in range(CENTERS_AT_ONCE):
            gains[c + i] += mass * max(0.0, 1 - four[i] / gap)


@apart
def _square_distances(tile: np.ndarray, points: np.ndarray, squares: np.ndarray) -> None:
    for c in range(0, len(points), CENTERS_AT_ONCE):
        four = four_distances(tile, points, (c, c + 1, c + 2, c + 3))
        for i in range(CENTERS_AT_ONCE):
            store(squares, (c + i, 0), four[i])


@shared
def estimate_gains(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    tiles: np.ndarray,
    scales: np.ndarray,
    candidates: Candidates,
    gaps: np.ndarray,
    masses: np.ndarray,
    gains: np.ndarray,
    lines: np.ndarray,
    values: np.ndarray,
) -> None:
    """gains[block, c] += the sum of mass * max(0, 1 - distance² / gap) over the block's rows.

    Blocks are summed apart, so that threads cannot change the order of any addition.
    `lines` is float32 scratch of shape (2 * candidates + 2, 16); `values` is for one float64 row.
    """
    width = candidates.framed.shape[1]
    gap_line, mass_line, squares = width, width + 1, lines[width + 2 :]
    zero, one = splat(F32x16, 0), splat(F32x16, 1)
    for b in range(piece[0], piece[1]):
        problem, first, count, block = blocks[b, 0], blocks[b, 1], blocks[b, 2], blocks[b, 3]
        scale, framed = scales[problem], candidates.framed[problem]
        heaviest = 0.0
        for row in range(first, first + count):
            heaviest = max(heaviest, masses[row])
        for c in range(width):
            store(lines, (c, 0), zero)

        for at in range(0, count if heaviest > 0 else 0, TILE_ROWS):
            tile = tiles[block, at // TILE_ROWS]
            _square_distances(tile, framed, squares)
            store(lines, (mass_line, 0), zero)
            for r in range(min(TILE_ROWS, count - at)):
                lines[gap_line, r] = gaps[first + at + r] * scale * scale
                lines[mass_line, r] = masses[first + at + r] / heaviest
            gap, mass = load(F32x16, lines, (gap_line, 0)), load(F32x16, lines, (mass_line, 0))

            # Float32 cannot see the gaps within a far group, nor those outside its range.
            slack = load(F32x16, tile, (len(tile) - 1, 0))
            blurred = (gap <= slack * slack * LEAST_GAP_TO_SLACK) | (gap > FARTHEST_ROW_SQUARED)
            left_out = mask_bits(blurred & (mass > 0))
            while left_out:
                row = first + at + lowest_lane(left_out)
                read_range(source, row, 1, values)
                points = candidates.exact[problem]
                _add_in_float64(values, points, gaps[row], masses[row], gains[block])
                left_out &= left_out - 1

            per_gap, mass = one / gap, where(blurred, 0, mass)
            for c in range(width):
                share = maximum(one - load(F32x16, squares, (c, 0)) * per_gap, zero)
                store(lines, (c, 0), multiply_add(share, mass, load(F32x16, lines, (c, 0))))

        for c in range(width):
            gains[block, c] += total(load(F32x16, lines, (c, 0))) * heaviest
