"""The simple ways to find each row's nearest centre: in float64, and by the direct screen."""

from typing import Protocol

import numpy as np

from ...kernels.cpu import direct, unscreened
from ...kernels.cpu.distances import assign_row_by_row
from ...kernels.cpu.gains import Candidates, estimate_gains
from ...kernels.cpu.rows import padded
from ..engine import Problems, center_dtype
from ..frame import Frame
from .table import Table, aligned_zeros
from .workers import PerWorker


class Screen(Protocol):
    """Centres are (problems, k, padded d) float64, and the same array from `start` on."""

    def __init__(self, table: Table, frame: Frame) -> None: ...

    def start(self, centers: np.ndarray) -> None: ...

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None: ...


def assign_scattered(
    table: Table, blocks: np.ndarray, centers: np.ndarray, active: np.ndarray, labels: np.ndarray
) -> None:
    """In float64, for blocks of a row or so each."""
    flat = centers.reshape(-1, table.pitch)
    table.workers.share(
        assign_row_by_row,
        len(blocks),
        len(blocks) * centers.shape[1] * (2 + table.d / 8),
        lambda worker: (table.source, blocks, flat, active, labels, table.referees[worker]),
    )


def assign_in_float64(
    table: Table, centers: np.ndarray, active: np.ndarray, labels: np.ndarray
) -> None:
    if table.n <= len(active) * unscreened.TILE_ROWS // 2:
        assign_scattered(table, table.blocks, centers, active, labels)
        return
    flat = centers.reshape(-1, table.pitch)
    table.share(
        unscreened.assign_unscreened,
        table.reading_time() + centers.shape[1] * (table.d + 2) / 12,
        lambda worker: (
            table.source,
            table.blocks,
            flat,
            active,
            labels,
            table.batches[worker],
            table.tiles[worker],
        ),
    )


class Float32Frame:
    """How the direct and cell screens bring rows and centres to float32."""

    def __init__(self, problems: Problems, frame: Frame) -> None:
        lossless = problems.center_dtype == center_dtype(problems.rows) == np.float32
        self.origins = np.zeros_like(frame.origins) if lossless else frame.origins
        # An offset that is left in, and dwarfs the spread, must not push the rows out of range.
        offsets = np.abs(frame.origins - self.origins).max(axis=1)
        self.scales = np.ldexp(1.0, -np.frexp(np.maximum(frame.radii, offsets * 2.0**-30))[1])
        self.bound = direct.error_bound(frame.origins.shape[1], problems.k, lossless)

    def room_for(self, centers: np.ndarray) -> np.ndarray:
        """For each problem's centres, and one more that stays infinitely far away."""
        count, k, _ = centers.shape
        return np.full((count, k + 1, self.origins.shape[1]), np.inf, np.float32)

    def place(self, points: np.ndarray, room: np.ndarray) -> None:
        direct.frame_points(points, self.origins, self.scales, room)


class DirectScreen:
    def __init__(self, table: Table, frame: Frame) -> None:
        self._table = table
        self._frame = own = Float32Frame(table.problems, frame)
        tiles_in_block = table.block_rows // direct.TILE_ROWS
        shape = (len(table.blocks), tiles_in_block, table.d + 1, direct.TILE_ROWS)
        self._tiles = tiles = aligned_zeros(shape, np.float32)
        batches = PerWorker(lambda: np.zeros((direct.TILE_ROWS, table.d)))
        table.share(
            direct.make_tiles,
            2 * table.reading_time(),
            lambda worker: (
                table.source,
                table.blocks,
                own.origins,
                own.scales,
                own.bound,
                tiles,
                batches[worker],
            ),
        )

    def _row_time(self, points: int) -> float:
        return 1 + points * (self._table.d + 4) / 40

    def start(self, centers: np.ndarray) -> None:
        k = centers.shape[1]
        self._centers, self._framed = centers, self._frame.room_for(centers)
        self._numbers = np.arange(k + direct.CENTERS_AT_ONCE, dtype=np.uint32)
        self._numbers[k:] = k

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None:
        table = self._table
        flat = self._centers.reshape(-1, table.pitch)
        self._frame.place(self._centers, self._framed)
        table.share(
            direct.assign_direct,
            self._row_time(self._centers.shape[1]),
            lambda worker: (
                table.source,
                table.blocks,
                self._tiles,
                self._framed,
                self._numbers,
                self._frame.bound,
                flat,
                active,
                labels,
                table.referees[worker],
            ),
        )

    def gains(self, points: np.ndarray, gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
        table, scales, (count, given, d) = self._table, self._frame.scales, points.shape
        width = padded(given, direct.CENTERS_AT_ONCE)
        room = Candidates(
            np.zeros((count, width, table.pitch)), np.empty((count, width, d), np.float32)
        )
        room.exact[:, :given, :d] = points
        self._frame.place(room.exact, room.framed)
        by_block = np.zeros((len(table.blocks), width))
        table.share(
            estimate_gains,
            self._row_time(width),
            lambda worker: (
                table.source,
                table.blocks,
                self._tiles,
                scales,
                room,
                gaps,
                masses,
                by_block,
                np.zeros((2 * width + 2, direct.TILE_ROWS), np.float32),
                table.referees[worker].row,
            ),
        )
        return np.add.reduceat(by_block, table.first_blocks)[:, :given]
