"""The screen for at most four columns: sort the rows once, and rule centres out by bounding boxes.

A counting sort orders the rows by their cell of a grid, and the cells follow a Morton curve. So a
warp's 128 rows, four float32 each, fill a small box, and only the few centres near it need a score.
This is the filtering test of Kanungo and others (2002), with no tree.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import global_address, pointer_to, strided, strided_i64, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix
from ..runtime.selection import Selection, Span, append, own_span, own_team, tiles_of
from ..runtime.signature import Int32, Pointer
from . import minima
from .centers import CenterForms, Real, center_and_scale, centering_of, score_limit
from .halves import RADIUS
from .minima import INFINITE_KEY, TopTwo

THREADS = 256
COLUMNS = 4
LANE_ROWS = 4
BOX_ROWS = LANE_ROWS * warp.LANES
LANE_VALUES = LANE_ROWS * COLUMNS
# A block lays out this many cells in order. The blocks' shares follow each other in any order.
THREAD_CELLS = 16
BLOCK_CELLS = THREAD_CELLS * THREADS
# Cells are even in x / (|x| + HALF_WIDTH), so outliers fit, and half lie within this distance.
HALF_WIDTH = RADIUS / 2


class CellSort(NamedTuple):
    """The state of the counting sort."""

    of_rows: Pointer[np.int32]  # (n,)
    ranks: Pointer[np.int32]  # (n,) how many rows came to the same cell before
    starts: Pointer[np.int32]  # (problems, room) at first each cell's count, from zero
    laid_out: Pointer[np.int32]  # (problems,) rows, from zero
    room: Int32  # for a problem's cells, in whole blocks
    bits: Int32  # for each column


class SortedRows(NamedTuple):
    points: Pointer[np.float32]  # (n, COLUMNS) centred and scaled, zero past column d
    rows: Pointer[np.int32]  # (n,) which row each is
    labels: Pointer[np.int32]  # (n,) as this screen last stored it, or -1


@functools.cache
def count_cells(kind: Kind) -> Kernel:
    """`centerings` must bring most rows within RADIUS of the origin."""
    read = READERS[kind]

    @kernel(threads=THREADS, Real=kind.real)
    def count_cells(
        rows: Matrix, every: Selection, centerings: Pointer[Real], cells: CellSort
    ) -> None:
        span, (thread, _, threads) = own_span(every), own_team(0)
        centering = centering_of(centerings, span.problem, rows.columns)
        side = f32(1 << cells.bits - 1)
        for row in strided_i64(span.first + thread, span.first + span.size, threads):
            cell = i32(0)
            for column in strided(0, rows.columns, 1):
                x = center_and_scale(centering, read(rows, row, column), column)
                along = (ptx.divide_f32(x, abs(x) + f32(HALF_WIDTH)) + f32(1)) * side
                step = i32(ptx.min_f32(ptx.max_f32(along, f32(0)), side + side - f32(1)))
                for bit in strided(0, cells.bits, 1):
                    cell = i32(cell | (step >> bit & 1) << i32(bit * rows.columns + column))
            counter = global_address(cells.starts, span.problem * cells.room + cell)
            cells.of_rows[row], cells.ranks[row] = cell, ptx.atomic_add_i32(counter, 1)

    return count_cells


@kernel(threads=THREADS)
def lay_out_cells(cells: CellSort) -> None:
    """Replace each cell's count by where its rows start."""
    first = cuda.blockIdx.y * BLOCK_CELLS + cuda.threadIdx.x * THREAD_CELLS
    own = pointer_to(cells.starts, cuda.blockIdx.x * cells.room + first)
    counts, claimed = cuda.local.array(THREAD_CELLS, np.int32), cuda.shared.array(1, np.int32)
    own_total = 0
    for i in unrolled(THREAD_CELLS):
        counts[i] = own[i]
        own_total += counts[i]
    start, total = warp.sum_before_in_block(own_total)
    if cuda.threadIdx.x == 0:
        claimed[0] = ptx.atomic_add_i32(global_address(cells.laid_out, cuda.blockIdx.x), total)
    cuda.syncthreads()
    start += claimed[0]
    for i in unrolled(THREAD_CELLS):
        own[i] = start
        start += counts[i]


@functools.cache
def sort_rows(kind: Kind) -> Kernel:
    read = READERS[kind]

    @kernel(threads=THREADS, Real=kind.real)
    def sort_rows(
        rows: Matrix,
        every: Selection,
        centerings: Pointer[Real],
        cells: CellSort,
        target: SortedRows,
    ) -> None:
        span, (thread, _, threads) = own_span(every), own_team(0)
        centering = centering_of(centerings, span.problem, rows.columns)
        x = cuda.local.array(4, np.float32)
        for row in strided_i64(span.first + thread, span.first + span.size, threads):
            start = cells.starts[span.problem * cells.room + cells.of_rows[row]]
            for column in unrolled(COLUMNS):
                inside = min(column, rows.columns - 1)
                value = center_and_scale(centering, read(rows, row, inside), inside)
                x[column] = value if column == inside else f32(0)
            place = span.first + start + cells.ranks[row]
            ptx.store_f32x4(global_address(target.points, COLUMNS * place), x[0], x[1], x[2], x[3])
            target.rows[place] = row

    return sort_rows


@device_function
def _load_center(point: Any, centers: CenterForms, center: int, columns: int) -> None:
    first = global_address(centers.centered, (cuda.blockIdx.x * centers.k + center) * columns)
    for column in unrolled(COLUMNS):
        point[column] = ptx.load_f32(first + 4 * column) if column < columns else f32(0)


@device_function
def _reach_of_box(low: Any, high: Any, centers: CenterForms, columns: int) -> float:
    """A score that the nearest centre of no row in the box, from `low` to `high`, exceeds.

    Rounding is monotonic, so a row's score for centre c lies between those of the box's nearest
    point and its farthest corner. Thus `score_limit` of any c's farthest corner holds for every
    row, and a centre whose nearest point scores above the least such limit can be skipped.
    """
    c, best, nearest = cuda.local.array(COLUMNS, np.float32), f32(np.inf), i32(0)
    for center in strided(warp.lane(), centers.k, warp.LANES):
        _load_center(c, centers, center, columns)
        score = f32(0)
        for column in unrolled(COLUMNS):
            step = ptx.max_f32(high[column] - c[column], c[column] - low[column])
            score = ptx.fma_f32(step, step, score)
        best, nearest = (score, center) if score < best else (best, nearest)
    return warp.min_f32(score_limit(centers, cuda.blockIdx.x, nearest, best), warp.LANES)


@device_function
def _rank_in_box(x: Any, centers: CenterForms, columns: int, top_two: tuple[Any, Any, Any]) -> None:
    """The two best scores of the lane's rows, among the centres that the warp's box leaves."""
    low, high = cuda.local.array(COLUMNS, np.float32), cuda.local.array(COLUMNS, np.float32)
    for column in unrolled(COLUMNS):
        least, most = x[column], x[column]
        for i in unrolled(LANE_ROWS):
            value = x[i * COLUMNS + column]
            least, most = ptx.min_f32(least, value), ptx.max_f32(most, value)
        low[column], high[column] = warp.min_f32(least, warp.LANES), warp.max_f32(most, warp.LANES)
    reach, c = _reach_of_box(low, high, centers, columns), cuda.local.array(COLUMNS, np.float32)

    best, second, nearest = top_two
    for i in unrolled(LANE_ROWS):
        best[i], second[i], nearest[i] = INFINITE_KEY, INFINITE_KEY, 0
    for first in strided(0, centers.k, warp.LANES):
        _load_center(c, centers, ptx.min_i32(first + warp.lane(), centers.k - 1), columns)
        to_box = f32(0)
        for column in unrolled(COLUMNS):
            step = ptx.max_f32(low[column] - c[column], c[column] - high[column])
            to_box = ptx.fma_f32(ptx.max_f32(step, f32(0)), ptx.max_f32(step, f32(0)), to_box)
        lanes = ptx.ballot((first + warp.lane() < centers.k) & (not to_box > reach))
        while lanes:
            center, lanes = i32(first + warp.lowest_bit(lanes)), i32(lanes & (lanes - 1))
            _load_center(c, centers, center, columns)
            for i in unrolled(LANE_ROWS):
                score = f32(0)
                for column in unrolled(COLUMNS):
                    step = x[i * COLUMNS + column] - c[column]
                    score = ptx.fma_f32(step, step, score)
                so_far = TopTwo(best[i], second[i], nearest[i])
                best[i], second[i], nearest[i] = minima.push(so_far, ptx.f32_bits(score), center)


@kernel(threads=THREADS, blocks_per_sm=2)
def screen_cells(
    rows: SortedRows,
    running: Selection,
    columns: Int32,
    centers: CenterForms,
    labels: Pointer[np.int32],
    close_calls: Selection,
) -> None:
    """Labels are scattered back to the rows' own order, so only those that change are stored."""
    span, (own_warp, lane, warps) = own_span(running), own_team(warp.LANE_BITS)
    span = Span(span.problem, span.first, span.size, rows.rows, i32(1))
    x, stored = cuda.local.array(LANE_VALUES, np.float32), cuda.local.array(LANE_ROWS, np.int32)
    best, second = cuda.local.array(LANE_ROWS, np.int32), cuda.local.array(LANE_ROWS, np.int32)
    nearest = cuda.local.array(LANE_ROWS, np.int32)
    for box in strided(own_warp, tiles_of(span, BOX_ROWS), warps):
        start, close = i32(box * BOX_ROWS + lane), i32(0)
        for i in unrolled(LANE_ROWS):
            place = i32(span.first + ptx.min_i32(start + i * warp.LANES, span.size - 1))
            point = ptx.load_f32x4(global_address(rows.points, COLUMNS * place))
            for column in unrolled(COLUMNS):
                x[i * COLUMNS + column] = point[column]
            stored[i] = rows.labels[place]
        _rank_in_box(x, centers, columns, (best, second, nearest))
        for i in unrolled(LANE_ROWS):
            if start + i * warp.LANES < span.size:
                place = i32(span.first + start + i * warp.LANES)
                limit = score_limit(centers, span.problem, nearest[i], ptx.f32_from_bits(best[i]))
                if not ptx.f32_from_bits(second[i]) > limit:
                    rows.labels[place], close = -1, i32(close | 1 << i)
                elif nearest[i] != stored[i]:
                    rows.labels[place] = labels[rows.rows[place]] = nearest[i]
        append(close_calls, span, start, warp.LANES, close)
