"""Float32 squared distances from a tile of 128 rows to the centres, taken as differences.

The block holds the tile in shared memory, column by column. Lane l of every warp works on rows
l, l + 32, l + 64 and l + 96, and the warps take different chunks of 8 centres. So three 16-byte
loads feed 64 arithmetic instructions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32
from ..runtime.intrinsics import global_address, pointer_to, shared_address, strided, unrolled
from ..runtime.rows import READERS, Kind, Matrix
from ..runtime.selection import Span, row_at
from .centers import CenterForms, center_and_scale, panel_of
from .minima import CHUNK

MOST_THREADS = 256
LANE_ROWS = 4
TILE_ROWS = LANE_ROWS * warp.LANES
TILE_COLUMNS = 64
FEW_COLUMNS = 4
# The padding puts the columns that neighbouring lanes store on different banks.
COLUMN_BYTES = 4 * TILE_ROWS + 16
SUMS = LANE_ROWS * CHUNK


@device_function
def shared_words() -> Any:
    """The block's dynamic shared memory, which starts with the tile."""
    return pointer_to(cuda.shared.array(0, np.int32, alignment=16), 0)


@device_function
def _clear(sums: Any) -> None:
    for i in unrolled(SUMS):
        sums[i] = 0


@device_function
def _add_columns(sums: Any, centers: Any, columns: int) -> None:
    first, panel = shared_address(shared_words(), 4 * warp.lane()), global_address(centers, 0)
    for values in strided(first, first + columns * COLUMN_BYTES, COLUMN_BYTES):
        x = ptx.load_shared_f32x4(values)
        c = ptx.load_f32x4(panel) + ptx.load_f32x4(panel + 16)
        for i in unrolled(SUMS):
            difference = x[i // CHUNK] - c[i % CHUNK]
            sums[i] = ptx.fma_f32(difference, difference, sums[i])
        panel += 4 * CHUNK


def _few_columns_sweep(columns: int, take: Callable[[Any, int, Any], None]) -> Callable[..., None]:
    value_count = max(columns, 1) * LANE_ROWS

    @device_function
    def sweep(sums: Any, centers: CenterForms, chunks: tuple[int, int], state: Any) -> None:
        x, tile = cuda.local.array(value_count, np.float32), shared_words()
        for column in unrolled(columns):
            own = ptx.load_shared_f32x4(
                shared_address(tile, 4 * warp.lane()) + column * COLUMN_BYTES
            )
            for i in unrolled(LANE_ROWS):
                x[column * LANE_ROWS + i] = own[i]
        panels = global_address(panel_of(centers, cuda.blockIdx.x, 0, columns), 0)
        for chunk in strided(chunks[0], centers.chunks, chunks[1]):
            panel = ptx.multiply_add_wide(chunk, 4 * CHUNK * columns, panels)
            for column in unrolled(columns):
                line = panel + 4 * CHUNK * column
                c = ptx.load_f32x4(line) + ptx.load_f32x4(line + 16)
                for i in unrolled(SUMS):
                    step = x[column * LANE_ROWS + i // CHUNK] - c[i % CHUNK]
                    sums[i] = ptx.fma_f32(step, step, sums[i]) if column else step * step
            take(sums, chunk, state)

    return sweep


def difference_sweep(
    kind: Kind, take: Callable[[Any, int, Any], None], few_columns: int = 0
) -> Callable[..., None]:
    """A device function that calls take(sums, chunk, state) for each chunk of this warp.

    sums[i * CHUNK + j] is from the lane's row i to the chunk's centre j. If `few_columns` is not
    0, the rows have that many, and stay in registers.
    """
    read, sweep_few = READERS[kind], _few_columns_sweep(few_columns, take)

    @device_function
    def load_tile(
        rows: Matrix,
        centering: Any,
        span: Span,
        start: int,
        columns: tuple[int, int],
        team_bits: int,
    ) -> None:
        """A team of neighbouring threads reads neighbouring columns of one lane's rows."""
        tile, (first, stop) = shared_address(shared_words(), 0), columns
        rank = cuda.threadIdx.x & ((1 << team_bits) - 1)
        cuda.syncthreads()
        for lane in strided(cuda.threadIdx.x >> team_bits, 32, cuda.blockDim.x >> team_bits):
            a, b = row_at(span, start + lane), row_at(span, start + lane + 32)
            c, d = row_at(span, start + lane + 64), row_at(span, start + lane + 96)
            for column in strided(first + rank, stop, 1 << team_bits):
                ptx.store_shared_f32x4(
                    tile + (column - first) * COLUMN_BYTES + 16 * lane,
                    center_and_scale(centering, read(rows, a, column), column),
                    center_and_scale(centering, read(rows, b, column), column),
                    center_and_scale(centering, read(rows, c, column), column),
                    center_and_scale(centering, read(rows, d, column), column),
                )
        cuda.syncthreads()

    @device_function
    def sweep(
        rows: Matrix,
        centering: Any,
        centers: CenterForms,
        span: Span,
        start: int,
        part: tuple[int, int],
        team_bits: int,
        state: Any,
    ) -> None:
        """The rows from position `start`, against slice part[0] of part[1] of the centres."""
        sums, columns = cuda.local.array(SUMS, np.float32), rows.columns
        first_chunk, step = i32(part[0] * warp.count()), i32(part[1] * warp.count())
        if few_columns or columns <= TILE_COLUMNS:
            load_tile(rows, centering, span, start, (i32(0), columns), team_bits)
            if few_columns:
                sweep_few(sums, centers, (i32(first_chunk + warp.index()), step), state)
                return
            for chunk in strided(first_chunk + warp.index(), centers.chunks, step):
                _clear(sums)
                _add_columns(sums, panel_of(centers, span.problem, chunk, columns), columns)
                take(sums, chunk, state)
            return

        # The tile is loaded in parts, so a warp with no chunk left must still take its share.
        for chunk in strided(first_chunk + warp.index(), centers.chunks + warp.index(), step):
            _clear(sums)
            panel = panel_of(centers, span.problem, chunk, columns)
            for first in strided(0, columns, TILE_COLUMNS):
                stop = ptx.min_i32(first + TILE_COLUMNS, columns)
                load_tile(rows, centering, span, start, (first, stop), team_bits)
                if chunk < centers.chunks:
                    _add_columns(sums, pointer_to(panel, CHUNK * first), stop - first)
            if chunk < centers.chunks:
                take(sums, chunk, state)

    return sweep
