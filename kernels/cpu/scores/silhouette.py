"""Each row's summed distance from each cluster. `common.silhouette` gives the layout.

A distance is computed once and serves both of its rows. The tiles are grouped in blocks, and step s
compares the blocks a <= b with a + b = s. No block is in two pairs of a step, so threads share
nothing, and from step to step a block meets the others in rising order.

For wide rows, |x|² + |y|² - 2 x·y is faster than the differences, but it cancels where two rows
are near each other and far from 0. Any pair of tiles that holds such rows takes the differences.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...common.silhouette import CHUNK_COLUMNS, TILE_ROWS
from ..runtime.jit import inline, noinline
from ..runtime.masks import mask_bits
from ..runtime.simd import absolute, convert, load, multiply_add, splat, sqrt, store, transposed
from ..runtime.vectors import F32x16, F64x4, F64x8, F64x16
from ..runtime.worker_slots import Piece, parallel

# Eight sums in flight hide the wait for a multiply-add, and just fit AVX2's registers.
ROWS_AT_ONCE = 4
# The rounding error of |x|² + |y|² - 2 x·y is in proportion to |x|² + |y|². Where the result is at
# least this share of that, cancellation has cost at most 4 bits.
LEAST_SHARE_OF_NORMS = 1 / 16
# What is added up over the columns.
SQUARES, MAGNITUDES, PRODUCTS = range(3)


class DistanceSums(NamedTuple):
    """A value for each sorted row, padded to whole tiles."""

    closing_sizes: np.ndarray  # int32: its cluster's size if it is the last row of one, or else 0
    running: np.ndarray  # float64, as are the others
    own: np.ndarray  # the sum over its own cluster
    nearest: np.ndarray  # the least mean over another cluster


@inline
def _add_term(total: Any, x: Any, y: Any, terms: int) -> Any:
    if terms == PRODUCTS:
        return multiply_add(x, y, total)
    if terms == MAGNITUDES:
        return total + absolute(x - y)
    return multiply_add(x - y, x - y, total)


@inline
def _add_up(
    vector: Any, wide: Any, lanes: int, a: np.ndarray, b: np.ndarray, terms: int, out: np.ndarray
) -> None:
    """out[r, s] = the sum of the terms between row r of tile `a` and row s of tile `b`."""
    for chunk in range(0, len(a), CHUNK_COLUMNS):
        for row in range(0, TILE_ROWS, ROWS_AT_ONCE):
            for lane in range(0, TILE_ROWS, lanes):
                s0 = s1 = s2 = s3 = splat(vector, 0)
                for j in range(np.uint64(chunk), np.uint64(min(chunk + CHUNK_COLUMNS, len(a)))):
                    x, r = load(vector, b, (j, lane)), np.uint64(row)
                    s0 = _add_term(s0, x, splat(vector, a[j, r]), terms)
                    s1 = _add_term(s1, x, splat(vector, a[j, r + np.uint64(1)]), terms)
                    s2 = _add_term(s2, x, splat(vector, a[j, r + np.uint64(2)]), terms)
                    s3 = _add_term(s3, x, splat(vector, a[j, r + np.uint64(3)]), terms)
                for i, part in enumerate((s0, s1, s2, s3)):
                    total = convert(wide, part)
                    if chunk:
                        total += load(wide, out, (row + i, lane))
                    store(out, (row + i, lane), total)


@inline
def _products_to_costs(norms: np.ndarray, a: int, b: int, costs: np.ndarray) -> None:
    for r in range(TILE_ROWS):
        both = load(F64x16, norms, (b, 0)) + norms[a, r]
        store(costs, (r, 0), both - load(F64x16, costs, (r, 0)) * 2)


@inline
def _suit_products(norms: np.ndarray, a: int, b: int, costs: np.ndarray) -> bool:
    cancelled = 0
    for r in range(TILE_ROWS):
        both = load(F64x16, norms, (b, 0)) + norms[a, r]
        cancelled |= mask_bits(load(F64x16, costs, (r, 0)) < both * LEAST_SHARE_OF_NORMS)
    return not cancelled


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
def compare_blocks(real: type[np.floating], manhattan: bool) -> Any:
    vector, wide = (F32x16, F64x16) if real is np.float32 else (F64x8, F64x8)
    lanes, terms = vector.lanes, MAGNITUDES if manhattan else SQUARES

    @parallel
    def compare_blocks(
        piece: Piece,
        step: int,
        first_block: int,
        block_tiles: int,
        tiles: np.ndarray,
        norms: np.ndarray,
        sums: DistanceSums,
        scratch: np.ndarray,
    ) -> None:
        """Item i is block first_block + i and its partner. `scratch` is (2, 16, 16) float64.

        `norms` is each row's |x|², as (tiles, 16) float64. If it is empty, no products are used.
        """
        costs, turned = scratch[0], scratch[1]
        for block in range(first_block + piece[0], first_block + piece[1]):
            start, partner = block * block_tiles, (step - block) * block_tiles
            # Products are tried if they would have served the last pair of tiles.
            by_products = len(norms) > 0
            for a in range(start, min(start + block_tiles, len(tiles))):
                for b in range(max(a, partner), min(partner + block_tiles, len(tiles))):
                    if not manhattan and by_products:
                        _add_up(vector, wide, lanes, tiles[a], tiles[b], PRODUCTS, costs)
                        _products_to_costs(norms, a, b, costs)
                        by_products = _suit_products(norms, a, b, costs)
                    if not by_products:
                        _add_up(vector, wide, lanes, tiles[a], tiles[b], terms, costs)
                        by_products = len(norms) > 0 and _suit_products(norms, a, b, costs)
                    if not manhattan:
                        for row in range(TILE_ROWS):
                            store(costs, (row, 0), sqrt(load(F64x16, costs, (row, 0))))
                    _add_distances(sums, b, a, costs)
                    if a != b:
                        _transpose(costs, turned)
                        _add_distances(sums, a, b, turned)

    return compare_blocks
