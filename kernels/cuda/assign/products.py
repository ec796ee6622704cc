"""What the two ways of multiplying on tensor cores share: tiles, slabs and the order of scores.

Operands reach shared memory in slabs of 64 columns, through rings of asynchronous copies. A row
of a slab is 128 bytes, and its 16-byte pieces are swizzled by the row's lowest three bits, which
both `ldmatrix` and `wgmma` read without bank conflicts. The rows' slabs stay resident if there is
room for all of them.

Eight warps multiply. Each owns a strip of 16 rows in every band of 128. With either instruction,
lane 4g + q holds the scores of rows g and g + 8 of a strip, for centres 2q and 2q + 1 of every 8.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32
from ..runtime.intrinsics import global_address, shared_address, unrolled
from ..runtime.selection import row_at
from ..runtime.signature import Int32
from .halves import SLAB_COLUMNS, HalfCenters, HalfRows
from .pairs import Pairs, Work, span_of

MULTIPLYING_WARPS = 8
GROUP_THREADS = 4 * warp.LANES
ROW_BYTES = 2 * SLAB_COLUMNS
STEPS = SLAB_COLUMNS // 16
STRIP_ROWS = 16
BAND_ROWS = MULTIPLYING_WARPS * STRIP_ROWS
BAND_BYTES = BAND_ROWS * ROW_BYTES
# With `wgmma`, pairs of barriers follow the slabs: one for the turns, and one for each place.
MOST_PLACES, PAIR_BYTES = 8, 16
BARRIER_BYTES = PAIR_BYTES * (1 + 2 * MOST_PLACES)


class Tile(NamedTuple):
    """What a block multiplies at once."""

    instruction: str  # "mma" or "wgmma"
    rows: int
    centers: int
    blocks_per_sm: int = 1

    def __str__(self) -> str:
        return f"{self.instruction} {self.rows}x{self.centers}"

    @property
    def strips(self) -> int:
        """Of each warp."""
        return self.rows // BAND_ROWS

    @property
    def threads(self) -> int:
        """With `wgmma`, one more warpgroup does the copying."""
        return MULTIPLYING_WARPS * warp.LANES + GROUP_THREADS * (self.instruction == "wgmma")


class Ring(NamedTuple):
    """How many slabs shared memory holds."""

    row_slabs: Int32
    center_slabs: Int32
    streaming: Int32  # whether the rows are copied again for each tile of centres

    def shared_bytes(self, tile: Tile) -> int:
        slab_rows = self.row_slabs * tile.rows + self.center_slabs * tile.centers
        return slab_rows * ROW_BYTES + BARRIER_BYTES * (tile.instruction == "wgmma")


class ScoreReader(NamedTuple):
    """The device functions that a sweep calls, each with the kernel's own state last.

    A strip's scores follow the last one's. Among them, 4i + 2h + e is from the lane's row h to
    centre 8i + 2q + e.
    """

    begin: Callable[[Pairs, Work, Any], None]
    take: Callable[[Any, int, Any], None]  # the scores of a tile of centres, and its first place
    end: Callable[[Pairs, Work, Any], None]


@device_function
def shared_start() -> int:
    """The swizzle repeats every 1024 bytes, and `wgmma` takes it from the address."""
    return shared_address(cuda.shared.array(0, np.uint8, alignment=1024), 0)


@device_function
def places_of(centers: HalfCenters, work: Work) -> tuple[int, int]:
    """Where the group's centres start and stop."""
    first = i32(work.group << centers.group_bits)
    return first, ptx.min_i32(first + (1 << centers.group_bits), centers.padded)


@device_function
def first_slab(centers: HalfCenters, place: int) -> int:
    """The address of the centres' slabs, which lie end to end in the order of their use."""
    first = i32(cuda.blockIdx.x * centers.padded + place)
    return global_address(centers.pairs, first * i32(centers.pitch >> 1))


@device_function
def swizzled(slab: int, row: int, piece: int) -> int:
    return i32(slab + row * ROW_BYTES + 16 * (piece ^ (row & 7)))


@device_function
def tile_row(lane_row: int) -> int:
    """Which row of the tile is this lane's `lane_row`, of two a strip."""
    strip = (lane_row >> 1) * BAND_ROWS + warp.index() * STRIP_ROWS
    return i32(strip + 8 * (lane_row & 1) + (warp.lane() >> 2))


def score_starters(tile: Tile) -> tuple[Callable[..., None], ...]:
    """Device functions that find a lane's rows, load their norms, and start from |x|² + |c|²."""
    lane_rows, width = 2 * tile.strips, tile.centers

    @device_function
    def find_rows(own_rows: Any, pairs: Pairs, work: Work) -> None:
        for i in unrolled(lane_rows):
            own_rows[i] = row_at(span_of(pairs, work), work.start + tile_row(i))

    @device_function
    def load_norms(row_norms: Any, rows: HalfRows, own_rows: Any) -> None:
        for i in unrolled(lane_rows):
            address = ptx.multiply_add_wide(own_rows[i], 4, global_address(rows.norms, 0))
            row_norms[i] = ptx.load_f32(address)

    @device_function
    def start_scores(scores: Any, row_norms: Any, centers: HalfCenters, first: int) -> None:
        own = i32(cuda.blockIdx.x * centers.padded + first + 2 * (warp.lane() & 3))
        for i in unrolled(width // 8):
            even, odd = ptx.load_f32x2(global_address(centers.norms, own) + 32 * i)
            for row in unrolled(lane_rows):
                s = (row >> 1) * (width // 2) + 4 * i + 2 * (row & 1)
                scores[s], scores[s + 1] = row_norms[row] + even, row_norms[row] + odd

    return find_rows, load_norms, start_scores
