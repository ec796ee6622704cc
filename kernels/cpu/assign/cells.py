"""The cell screen, for up to four columns: the direct screen, on only the centres that matter.

The rows are cut into regions, one for a thread. A region is sorted along a Z-order curve and cut
into cells of 64 rows, each with a bounding box (see `Cells`). A centre is dropped from a box if one
other centre is nearer to all of it: the filtering algorithm of Kanungo et al. (2002). Runs of 4096,
1024, ... 4 cells are filtered first, so that a cell starts from a short list.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import total
from ..runtime.rows import Source, read_picks, read_range
from ..runtime.simd import load, maximum, minimum, splat, store
from ..runtime.vectors import F64x4, I32x16
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS, ErrorBound, fill_tile, screen_tile
from .distances import RecheckScratch, nearest_candidate

MOST_COLUMNS = 4  # a row is one vector
CELL_ROWS = 64
CELL_TILES = CELL_ROWS // TILE_ROWS
LEVELS = 7
ROW_BITS = 18  # a region has at most 64 * 4**6 rows
CURVE_BITS = 44
SPREAD_BITS = 11

# The margin that `_filter` derives.
TIE_SHARE = 2.0**-44
TIE_FLOOR = 2.0**-1000


class Cells(NamedTuple):
    """A region's last cell is filled out with copies of its last row."""

    rows: np.ndarray  # (cells, 64) int32
    tiles: np.ndarray  # (cells, 4, d + 1, 16) float32
    boxes: np.ndarray  # (cells, 2, 4) float64: the low and high corners
    labels: np.ndarray  # (cells, 64) int32: as last written, so that only changes are scattered


@functools.cache
def spread_table(columns: int) -> np.ndarray:
    """For each 11-bit number, its bits moved `columns` places apart."""
    bits = np.arange(SPREAD_BITS)
    return ((np.arange(1 << SPREAD_BITS)[:, None] >> bits & 1) << bits * columns).sum(axis=1)


@kernel
def curve_keys(
    source: Source,
    first: int,
    origin: np.ndarray,
    radius: float,
    spread: np.ndarray,
    keys: np.ndarray,
    batch: np.ndarray,
) -> None:
    """For each row of a region: its Z-order code << ROW_BITS | its index in the region."""
    columns = source.columns
    steps = float(1 << min(2 * SPREAD_BITS, CURVE_BITS // columns))
    scale = steps / (2 * radius)
    for start in range(0, len(keys), len(batch)):
        count, part = min(len(batch), len(keys) - start), keys[start:]
        read_range(source, first + start, count, batch)
        for r in range(np.uint64(count)):
            part[r] = start + np.int64(r)
        for j in range(np.uint64(columns)):
            corner, shift = origin[j] - radius, ROW_BITS + np.int64(j)
            for r in range(np.uint64(count)):
                step = int(min(max((batch[r, j] - corner) * scale, 0.0), steps - 1))
                low, high = np.uint64(step & len(spread) - 1), np.uint64(step >> SPREAD_BITS)
                part[r] |= (spread[low] | spread[high] << SPREAD_BITS * columns) << shift


@kernel
def fill_cells(
    source: Source,
    first: int,
    first_cell: int,
    keys: np.ndarray,
    origin: np.ndarray,
    scale: float,
    bound: ErrorBound,
    cells: Cells,
    batch: np.ndarray,
) -> None:
    """Make a region's cells from its sorted keys. `batch` is zeroed scratch of shape (64, 4)."""
    for start in range(0, len(keys), CELL_ROWS):
        cell = first_cell + start // CELL_ROWS
        rows = cells.rows[cell]
        for r in range(CELL_ROWS):
            rows[r] = first + (keys[np.uint64(min(start + r, len(keys) - 1))] & (1 << ROW_BITS) - 1)
        read_picks(source, rows, CELL_ROWS, batch)
        low = high = load(F64x4, batch, (0, 0))
        for r in range(1, CELL_ROWS):
            row = load(F64x4, batch, (r, 0))
            low, high = minimum(low, row), maximum(high, row)
        store(cells.boxes, (cell, 0, 0), low)
        store(cells.boxes, (cell, 1, 0), high)
        for tile in range(CELL_TILES):
            fill_tile(cells.tiles[cell, tile], batch[tile * TILE_ROWS :], origin, scale, bound)


@inline
def _box_around(boxes: np.ndarray, first: int, stop: int) -> tuple[Any, Any]:
    low, high = load(F64x4, boxes, (first, 0, 0)), load(F64x4, boxes, (first, 1, 0))
    for cell in range(first + 1, stop):
        low = minimum(low, load(F64x4, boxes, (cell, 0, 0)))
        high = maximum(high, load(F64x4, boxes, (cell, 1, 0)))
    return low, high


@inline
def _filter(
    centers: np.ndarray, box: tuple[Any, Any], given: np.ndarray, count: int, kept: np.ndarray
) -> int:
    """Copy the given centres that may be nearest to some point of the box. Returns how many.

    Let z be the centre closest to the box's middle, and R its distance to the farthest corner. For
    another centre c, f(x) = |x - c|² - |x - z|² is linear in x, so it is least at the corner on c's
    side. Float64 computes f to within 2**-50 (|x - c|² + |x - z|²) <= 2**-50 (f + 2R²), here and in
    the reference. So c is dropped if f(corner) > TIE_SHARE R² + TIE_FLOOR, where the floor covers
    squares that underflow.
    """
    low, high = box
    middle, least, closest = (low + high) * 0.5, np.inf, given[0]
    for at in range(np.uint64(count)):
        offset = load(F64x4, centers, (given[at], 0)) - middle
        squared = total(offset * offset)
        closest = given[at] if squared < least else closest
        least = min(least, squared)

    closest_point = load(F64x4, centers, (closest, 0))
    farthest = maximum(high - closest_point, closest_point - low)
    margin = total(farthest * farthest) * TIE_SHARE + TIE_FLOOR
    remaining = 0
    for at in range(np.uint64(count)):
        point = load(F64x4, centers, (given[at], 0))
        corner = where(point > closest_point, high, low)
        to_point, to_closest = point - corner, closest_point - corner
        kept[np.uint64(remaining)] = given[at]
        remaining += total(to_point * to_point - to_closest * to_closest) <= margin
    return remaining


@inline
def _write_labels(cells: Cells, cell: int, tile: int, nearest: Any, labels: np.ndarray) -> None:
    at = tile * TILE_ROWS
    changed = mask_bits(nearest == load(I32x16, cells.labels, (cell, at))) ^ 0xFFFF
    if changed:
        store(cells.labels, (cell, at), nearest)
        while changed:
            r = np.uint64(at + lowest_lane(changed))
            labels[np.uint64(cells.rows[np.uint64(cell), r])] = cells.labels[np.uint64(cell), r]
            changed &= changed - 1


@parallel
def assign_in_cells(
    piece: Piece,
    source: Source,
    regions: np.ndarray,
    cells: Cells,
    centered: np.ndarray,
    bound: ErrorBound,
    centers: np.ndarray,
    active: np.ndarray,
    labels: np.ndarray,
    lists: np.ndarray,
    counts: np.ndarray,
    recheck: RecheckScratch,
) -> None:
    """`regions` has (problem, first row, row count, first cell).

    `lists` is (LEVELS + 1, k + 4) uint32 and `counts` (LEVELS + 1,). The last list has all k.
    """
    k = len(centers) // len(active)
    for region in range(piece[0], piece[1]):
        problem, first_cell = regions[region, 0], regions[region, 3]
        if not active[problem]:
            continue
        own_centers, points, indices = centers[problem * k :], centered[problem], lists[0]
        stop = first_cell + (regions[region, 2] + CELL_ROWS - 1) // CELL_ROWS
        for cell in range(first_cell, stop):
            # Each run of cells that starts here is filtered, from the longest down.
            top = lowest_lane(cell - first_cell | 1 << 2 * (LEVELS - 1)) >> 1
            for level in range(top, -1, -1):
                if counts[level + 1] == 1:
                    lists[level, 0], counts[level] = lists[level + 1, 0], 1
                else:
                    box = _box_around(cells.boxes, cell, min(cell + (1 << 2 * level), stop))
                    given, count = lists[level + 1], counts[level + 1]
                    counts[level] = _filter(own_centers, box, given, count, lists[level])

            count = counts[0]
            if count == 1:
                for tile in range(CELL_TILES):
                    _write_labels(cells, cell, tile, splat(I32x16, indices[0]), labels)
                continue
            for at in range(CENTERS_AT_ONCE - 1):
                indices[count + at] = k
            for tile in range(CELL_TILES):
                values = cells.tiles[cell, tile]
                nearest, ambiguous = screen_tile(values, points, indices, count, bound)
                _write_labels(cells, cell, tile, nearest, labels)
                while ambiguous:
                    r = tile * TILE_ROWS + lowest_lane(ambiguous)
                    for at in range(count):
                        recheck.candidates[at] = indices[at]
                    row = np.int64(cells.rows[cell, r])
                    label = nearest_candidate(source, row, own_centers, count, recheck)
                    labels[row] = cells.labels[cell, r] = label
                    ambiguous &= ambiguous - 1
