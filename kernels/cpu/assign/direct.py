"""The direct screen, for small k·d: float32 differences, for 16 rows at once.

Rows and centres are centred and scaled, (x - origin) * scale, and rounded to float32. A tile is (d
+ 1, 16): one line for each column of its 16 rows, and a last line with each row's slack (see
`ErrorBound`). A key is the bits of a squared distance with the lowest replaced by the centre's
index, so that one integer minimum finds both.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.lists import store_some
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.rows import Source, read_range
from ..runtime.simd import load, maximum, minimum, multiply_add, splat, sqrt, store, view
from ..runtime.vectors import F32x16, I32x16
from ..runtime.worker_slots import Piece, parallel
from .distances import RecheckScratch, nearest_of_all

TILE_ROWS = 16
# Eight sums in flight hide the wait for a multiply-add, and just fit AVX2's registers.
CENTERS_AT_ONCE = 4
INFINITE_KEY = 0x7F800000
# Against overflow: a row with a larger scaled |x|² is always rechecked in float64, and a squared
# distance to a centre counts as at most the second figure.
FARTHEST_ROW_SQUARED = 2.0**100
FARTHEST_CENTER_SQUARED = 2.0**120


class ErrorBound(NamedTuple):
    """The best centre is surely the nearest if r₂ > r₁ * factor + slack.

    r₁ and r₂ are the two least computed distances, and row x has slack = per_norm * |x| + floor.
    """

    index_mask: int  # the bits of a key that hold the centre's number
    factor: float
    per_norm: float
    floor: float


def error_bound(columns: int, k: int, lossless: bool) -> ErrorBound:
    """Let u = 2**-24. A computed distance r from row x to centre c differs from the true t by:

    - (d + 2) u t / 2, since each difference, square and sum is rounded. Float64 adds far less.
    - 2**b u t, since the index takes b bits, which changes r² by up to 2**(b + 1) u r².
    - u |x| + u |c| <= 2u |x| + u t, since x and c were rounded to float32; 0 if that is `lossless`.
    - Under 2**-62, since squares underflow, here or in the reference's unscaled float64.

    So |r - t| <= ((d + 2) / 2 + 2**b + 1) u t + 2u |x| + 2**-62. Two distances are compared, which
    doubles each term. The bound doubles them again, for its own rounding and for the terms of
    second order, with d and k up to 2**20.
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
            tile = tiles[block, at // TILE_ROWS]
            fill_tile(tile, batch, origins[problem], scales[problem], bound)


@parallel
def center_points(
    piece: Piece, points: np.ndarray, origins: np.ndarray, scales: np.ndarray, centered: np.ndarray
) -> None:
    """Centre and scale (problems, k, padded d) `points` into float32. `centered` may be longer."""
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
    """Take one more centre into the running least and second least keys."""
    key = view(I32x16, squared) & ~mask | index
    return minimum(best, key), minimum(second, maximum(best, key))


@inline
def screen_tile(
    tile: np.ndarray, centered: np.ndarray, indices: np.ndarray, count: int, bound: ErrorBound
) -> tuple[Any, int]:
    """Each row's best of `count` centres, and a bit for each row that needs the exact recheck.

    `indices` is uint32, filled out to a multiple of four with k, and centered[k] is infinite.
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
    slack = load(F32x16, tile, (len(tile) - 1, 0))
    threshold = sqrt(view(F32x16, best & ~mask)) * bound.factor + slack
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
    """`indices` lists all k centres."""
    k = len(centers) // len(active)
    for b in range(piece[0], piece[1]):
        problem, first, count, block = blocks[b, 0], blocks[b, 1], blocks[b, 2], blocks[b, 3]
        if not active[problem]:
            continue
        points = centered[problem]
        for at in range(0, count, TILE_ROWS):
            tile = tiles[block, at // TILE_ROWS]
            nearest, ambiguous = screen_tile(tile, points, indices, k, bound)
            store_some(labels, first + at, nearest, count - at)
            ambiguous &= (1 << min(count - at, TILE_ROWS)) - 1
            while ambiguous:
                row = first + at + lowest_lane(ambiguous)
                labels[row] = nearest_of_all(source, row, centers, problem, k, recheck)
                ambiguous &= ambiguous - 1
