"""The direct screen, for small k·d: float32 differences, for 16 rows at once.

Rows and centres are moved to a frame, (x - origin) * scale, and rounded to float32. A tile is
(d + 1, 16): one line for each column of its 16 rows, and a last line with their slack. A squared
distance's lowest bits are replaced by its centre's number, so one integer minimum finds both.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.lists import store_some
from ..runtime.rows import Source, read_range
from ..runtime.simd import (
    F32x16,
    I32x16,
    load,
    lowest_lane,
    mask_bits,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
    view,
    where,
)
from ..runtime.worker_slots import Piece, parallel
from .distances import RecheckScratch, nearest_of_all

TILE_ROWS = 16
# Eight sums in flight hide the wait for a multiply-add, and just fit AVX2's registers.
CENTERS_AT_ONCE = 4
INFINITE_KEY = 0x7F800000
# Rows this far out, in the frame, go to float64, and centres beyond count as this far.
FARTHEST_ROW_SQUARED = 2.0**100
FARTHEST_CENTER_SQUARED = 2.0**120


class ErrorBound(NamedTuple):
    """The best centre is the nearest if √second > √best * factor + slack.

    A row's slack is per_norm * |row| + floor.
    """

    index_mask: int  # the bits of a key that hold the centre's number
    factor: float
    per_norm: float
    floor: float


def error_bound(columns: int, k: int, lossless: bool) -> ErrorBound:
    """With u = 2**-24, a computed distance r differs from the true one t for four reasons.

    - Each difference, square and sum is rounded: (d + 2) u t / 2. Float64 adds far less.
    - Dropping b bits for the centre's number changes the square by 2**(b + 1) u, so r by 2**b u t.
    - Unless the frame is `lossless`, row x and centre c were rounded on their way in:
      u |x| + u |c|, where |c| <= |x| + t.
    - Squares underflow, here or in float64: under 2**-62, at any frame's scale.

    Two distances are compared, so each term counts twice. The bound doubles that again, which
    covers its own rounding and the terms of second order for d and k up to 2**20.
    """
    u, indices = 2.0**-24, 1 << k.bit_length()
    return ErrorBound(
        index_mask=indices - 1,
        factor=1 + 4 * ((columns + 2) / 2 + indices + 1) * u,
        per_norm=0.0 if lossless else 4 * 2 * u,
        floor=4 * 2.0**-62,
    )


@inline
def fill_tile(
    tile: np.ndarray, batch: np.ndarray, origin: np.ndarray, scale: float, bound: ErrorBound
) -> None:
    """Make a tile of the first 16 float64 rows of `batch`."""
    columns = len(tile) - 1
    for j in range(np.uint64(columns)):
        shift = origin[j]
        for r in range(TILE_ROWS):
            tile[j, r] = (batch[r, j] - shift) * scale
    norms = splat(F32x16, 0)
    for j in range(columns):
        x = load(F32x16, tile, (j, 0))
        norms = multiply_add(x, x, norms)
    far = norms > FARTHEST_ROW_SQUARED
    store(tile, (columns, 0), where(far, np.inf, sqrt(norms) * bound.per_norm + bound.floor))
    if mask_bits(far):
        for j in range(columns):
            store(tile, (j, 0), where(far, 0, load(F32x16, tile, (j, 0))))


@parallel
def make_tiles(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    bound: ErrorBound,
    tiles: np.ndarray,
    batch: np.ndarray,
) -> None:
    """`tiles` is (blocks, tiles in a block, d + 1, 16); `batch` is scratch for 16 rows."""
    for b in range(piece[0], piece[1]):
        problem, first, count, block = blocks[b, 0], blocks[b, 1], blocks[b, 2], blocks[b, 3]
        for at in range(0, count, TILE_ROWS):
            read_range(source, first + at, min(TILE_ROWS, count - at), batch)
            fill_tile(
                tiles[block, at // TILE_ROWS], batch, origins[problem], scales[problem], bound
            )


@parallel
def center_points(
    piece: Piece, points: np.ndarray, origins: np.ndarray, scales: np.ndarray, centered: np.ndarray
) -> None:
    """Bring (problems, k, d or more) float64 points into the frame. `framed` may be longer."""
    for problem in range(piece[0], piece[1]):
        for c in range(points.shape[1]):
            for j in range(centered.shape[2]):
                offset = points[problem, c, j] - origins[problem, j]
                centered[problem, c, j] = offset * scales[problem]


@inline
def four_distances(tile: np.ndarray, points: np.ndarray, c: tuple[int, ...]) -> tuple[Any, ...]:
    """Squared distances from a tile's rows to four points."""
    s0 = s1 = s2 = s3 = splat(F32x16, 0)
    c0, c1, c2, c3 = np.uint64(c[0]), np.uint64(c[1]), np.uint64(c[2]), np.uint64(c[3])
    for j in range(np.uint64(points.shape[1])):
        x = load(F32x16, tile, (j, 0))
        d0, d1, d2, d3 = x - points[c0, j], x - points[c1, j], x - points[c2, j], x - points[c3, j]
        s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
        s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
    return s0, s1, s2, s3


@inline
def _push(best: Any, second: Any, squared: Any, index: int, mask: int) -> tuple[Any, Any]:
    key = view(I32x16, squared) & ~mask | index
    return minimum(best, key), minimum(second, maximum(best, key))


@inline
def screen_tile(
    tile: np.ndarray, centered: np.ndarray, indices: np.ndarray, count: int, bound: ErrorBound
) -> tuple[Any, int]:
    """Each row's best of `count` centres, and a bit for each row where it is too close to call.

    `numbers` is uint32, filled out to a multiple of four with k, and framed[k] is infinite.
    """
    best = second = splat(I32x16, INFINITE_KEY)
    mask = bound.index_mask
    for at in range(0, count, CENTERS_AT_ONCE):
        c0, c1 = indices[np.uint64(at)], indices[np.uint64(at + 1)]
        c2, c3 = indices[np.uint64(at + 2)], indices[np.uint64(at + 3)]
        s0, s1, s2, s3 = four_distances(tile, centered, (c0, c1, c2, c3))
        best, second = _push(best, second, s0, c0, mask)
        best, second = _push(best, second, s1, c1, mask)
        best, second = _push(best, second, s2, c2, mask)
        best, second = _push(best, second, s3, c3, mask)
    threshold = sqrt(view(F32x16, best & ~mask)) * bound.factor + load(
        F32x16, tile, (len(tile) - 1, 0)
    )
    runner_up = minimum(view(F32x16, second & ~mask), FARTHEST_CENTER_SQUARED)
    return best & mask, mask_bits(runner_up <= threshold * threshold)


@parallel
def assign_direct(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    tiles: np.ndarray,
    centered: np.ndarray,
    indices: np.ndarray,
    bound: ErrorBound,
    centers: np.ndarray,
    active: np.ndarray,
    labels: np.ndarray,
    recheck: RecheckScratch,
) -> None:
    """`numbers` lists all k centres."""
    k = len(centers) // len(active)
    for b in range(piece[0], piece[1]):
        problem, first, count, block = blocks[b, 0], blocks[b, 1], blocks[b, 2], blocks[b, 3]
        if not active[problem]:
            continue
        points = centered[problem]
        for at in range(0, count, TILE_ROWS):
            nearest, ambiguous = screen_tile(
                tiles[block, at // TILE_ROWS], points, indices, k, bound
            )
            store_some(labels, first + at, nearest, count - at)
            ambiguous &= (1 << min(count - at, TILE_ROWS)) - 1
            while ambiguous:
                row = first + at + lowest_lane(ambiguous)
                labels[row] = nearest_of_all(source, row, centers, problem, k, recheck)
                ambiguous &= ambiguous - 1
