"""Squared distances to the last bit: float64 differences, squared and added in column order.

Centres are (problems, k, d). Wide rows pass through a shared tile of 32 rows by 16 columns a warp.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f64, i32
from ..runtime.intrinsics import (
    global_address,
    pointer_to,
    strided,
    strided_i64,
    strided_in_fours,
    unrolled,
)
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Int32, Pointer

THREADS = 128
# Up to this many columns, the rows of a warp lie close enough for each lane to read its own.
FEW_COLUMNS = 8
TILE_COLUMNS = 16
# The odd pitch puts the rows of a tile on different banks.
PITCH = TILE_COLUMNS + 1
TILE_VALUES = THREADS * PITCH


@device_function
def _square(value: float, center: Any, column: int) -> float:
    difference = f64(value) - ptx.load_f64(global_address(center, column))
    return difference * difference


@functools.cache
def squared_distance(kind: Kind) -> Callable[[Matrix, int, Any], float]:
    """A device function with which one thread measures from a row to a centre."""
    read = READERS[kind]

    @device_function
    def squared_distance(rows: Matrix, row: int, center: Any) -> float:
        total = 0.0
        for column in strided_in_fours(0, rows.columns, 1):
            total += _square(read(rows, row, column), center, column)
        return total

    return squared_distance


@functools.cache
def measure(kind: Kind) -> Kernel:
    """From each row to the centre that it is labelled with."""
    read, alone = READERS[kind], squared_distance(kind)

    @device_function
    def together(rows: Matrix, row: int, centers: Any, label: int) -> float:
        """Lanes square along the rows, so that loads coalesce. Then each adds up its own row."""
        tile = pointer_to(cuda.shared.array(TILE_VALUES, np.float64), 0)
        tile = pointer_to(tile, warp.index() * warp.LANES * PITCH)
        rank, total = warp.lane() % TILE_COLUMNS, 0.0
        for first in strided(0, rows.columns, TILE_COLUMNS):
            column = i32(min(first + rank, rows.columns - 1))
            for step in unrolled(TILE_COLUMNS):
                owner = warp.lane() // TILE_COLUMNS * TILE_COLUMNS + step
                value = read(rows, ptx.shuffle_i32(row, owner), column)
                center = pointer_to(centers, ptx.shuffle_i32(label, owner) * rows.columns)
                tile[owner * PITCH + rank] = _square(value, center, column)
            cuda.syncwarp()
            for step in unrolled(TILE_COLUMNS):
                if first + step < rows.columns:
                    total += tile[warp.lane() * PITCH + step]
            cuda.syncwarp()
        return total

    # A scale in flight with each value takes more registers.
    @kernel(threads=THREADS, blocks_per_sm=2 if kind is Kind.NARROW_UNIT else 3)
    def measure(
        rows: Matrix,
        every: Selection,
        centers: Pointer[np.float64],
        k: Int32,
        labels: Pointer[np.int32],
        squared: Pointer[np.float64],
    ) -> None:
        span = own_span(every)
        own_centers = pointer_to(centers, span.problem * k * rows.columns)
        thread, _, threads = own_team(0)
        for position in strided_i64(thread, span.size + warp.lane(), threads):
            row = span.first + min(position, span.size - 1)
            if rows.columns <= FEW_COLUMNS:
                total = alone(rows, row, pointer_to(own_centers, labels[row] * rows.columns))
            else:
                total = together(rows, row, own_centers, labels[row])
            if position < span.size:
                squared[row] = total

    return measure
