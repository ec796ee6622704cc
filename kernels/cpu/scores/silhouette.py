"""Each row's summed distance from each cluster. `common.silhouette` gives the layout.

A distance is computed once and serves both of its rows. The tiles are grouped in blocks, and step s
compares the blocks a <= b with a + b = s. No block is in two pairs of a step, so threads share
nothing, and from step to step a block meets the others in rising order.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...common.silhouette import CHUNK_COLUMNS, TILE_ROWS
from ..runtime.jit import inline, noinline
from ..runtime.simd import absolute, convert, load, multiply_add, splat, sqrt, store, transposed
from ..runtime.vectors import F32x16, F64x4, F64x8, F64x16
from ..runtime.worker_slots import Piece, parallel

# Eight sums in flight hide the wait for a multiply-add, and just fit AVX2's registers.
ROWS_AT_ONCE = 4


class DistanceSums(NamedTuple):
    """A value for each sorted row, padded to whole tiles."""

    closing_sizes: np.ndarray  # int32: its cluster's size if it is the last row of one, or else 0
    running: np.ndarray  # float64, as are the others
    own: np.ndarray  # the sum over its own cluster
    nearest: np.ndarray  # the least mean over another cluster


@inline
def _add_term(total: Any, difference: Any, manhattan: bool) -> Any:
    if manhattan:
        return total + absolute(difference)
    return multiply_add(difference, difference, total)


@inline
def _four_costs(
    vector: Any, a: np.ndarray, b: np.ndarray, row: int, lane: int, chunk: int, manhattan: bool
) -> tuple[Any, ...]:
    """Over a chunk of columns, from four rows of tile `a` to a vector of the rows of `b`."""
    s0 = s1 = s2 = s3 = splat(vector, 0)
    r0, r1, r2, r3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
    for j in range(np.uint64(chunk), np.uint64(min(chunk + CHUNK_COLUMNS, len(a)))):
        x = load(vector, b, (j, lane))
        s0 = _add_term(s0, x - a[j, r0], manhattan)
        s1 = _add_term(s1, x - a[j, r1], manhattan)
        s2 = _add_term(s2, x - a[j, r2], manhattan)
        s3 = _add_term(s3, x - a[j, r3], manhattan)
    return s0, s1, s2, s3


@inline
def _measure(
    vector: Any, wide: Any, lanes: int, a: Any, b: Any, manhattan: bool, out: np.ndarray
) -> None:
    """out[r, s] = the distance from row r of tile `a` to row s of tile `b`.

    A `vector` holds `lanes` of the tiles' values, and a `wide` one as many of float64.
    """
    for chunk in range(0, len(a), CHUNK_COLUMNS):
        for row in range(0, TILE_ROWS, ROWS_AT_ONCE):
            for lane in range(0, TILE_ROWS, lanes):
                for i, part in enumerate(_four_costs(vector, a, b, row, lane, chunk, manhattan)):
                    total = convert(wide, part)
                    if chunk:
                        total += load(wide, out, (row + i, lane))
                    store(out, (row + i, lane), total)
    if not manhattan:
        for row in range(TILE_ROWS):
            store(out, (row, 0), sqrt(load(F64x16, out, (row, 0))))


@inline
def _transpose(square: np.ndarray, out: np.ndarray) -> None:
    for r in range(0, TILE_ROWS, 4):
        for c in range(0, TILE_ROWS, 4):
            first, second = load(F64x4, square, (r, c)), load(F64x4, square, (r + 1, c))
            third, fourth = load(F64x4, square, (r + 2, c)), load(F64x4, square, (r + 3, c))
            lines = transposed((first, second, third, fourth))
            for i in range(4):
                store(out, (c + i, r), lines[i])


@noinline
def _close_cluster(sums: DistanceSums, first: int, last: int) -> None:
    """The tile of rows from `first` on has met all of the cluster that ends at row `last`."""
    size = sums.closing_sizes[last]
    for row in range(first, first + TILE_ROWS):
        if last - size < row <= last:
            sums.own[row] = sums.running[row]
        else:
            sums.nearest[row] = min(sums.nearest[row], sums.running[row] / size)


@inline
def _add_distances(sums: DistanceSums, tile: int, other: int, distances: np.ndarray) -> None:
    """distances[r] is from row r of the `other` tile to each row of `tile`."""
    first = tile * TILE_ROWS
    running = load(F64x16, sums.running, first)
    for r in range(np.uint64(TILE_ROWS)):
        running += load(F64x16, distances, (r, 0))
        if sums.closing_sizes[np.uint64(other * TILE_ROWS) + r]:
            store(sums.running, first, running)
            _close_cluster(sums, first, other * TILE_ROWS + np.int64(r))
            running = splat(F64x16, 0)
    store(sums.running, first, running)


@functools.cache
def compare_blocks(dtype: np.dtype, manhattan: bool) -> Any:
    vector, wide = (F32x16, F64x16) if dtype == np.float32 else (F64x8, F64x8)
    lanes = vector.lanes

    @parallel
    def compare_blocks(
        piece: Piece,
        step: int,
        first_block: int,
        block_tiles: int,
        tiles: np.ndarray,
        sums: DistanceSums,
        scratch: np.ndarray,
    ) -> None:
        """Item i is block first_block + i and its partner. `scratch` is (2, 16, 16) float64."""
        distances, turned = scratch[0], scratch[1]
        for block in range(first_block + piece[0], first_block + piece[1]):
            start, partner = block * block_tiles, (step - block) * block_tiles
            for a in range(start, min(start + block_tiles, len(tiles))):
                for b in range(max(a, partner), min(partner + block_tiles, len(tiles))):
                    _measure(vector, wide, lanes, tiles[a], tiles[b], manhattan, distances)
                    _add_distances(sums, b, a, distances)
                    if a != b:
                        _transpose(distances, turned)
                        _add_distances(sums, a, b, turned)

    return compare_blocks
