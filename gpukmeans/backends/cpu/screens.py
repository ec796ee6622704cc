"""The simple ways to find each row's nearest centre: in float64, and by the direct screen."""

from typing import Protocol

import numpy as np

from ...kernels.cpu import direct
from ...kernels.cpu.distances import assign_unscreened
from ...kernels.cpu.gains import estimate_gains
from ...kernels.cpu.rows import padded
from ..frame import Frame
from .table import Table, aligned_zeros
from .workers import PerWorker


class Screen(Protocol):
    """Centres are (problems, k, padded d) float64, and the same array from `start` on."""

    def start(self, centers: np.ndarray, iterate: bool) -> None: ...

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None: ...


def assign_in_float64(
    table: Table, blocks: np.ndarray, centers: np.ndarray, active: np.ndarray, labels: np.ndarray
) -> None:
    flat = centers.reshape(-1, table.pitch)
    table.workers.run(
        lambda worker, start, stop: assign_unscreened(
            table.source, blocks[start:stop], flat, active, labels, table.referees[worker]
        ),
        len(blocks),
        int(blocks[:, 2].sum()) * centers.shape[1] * (2 + table.d / 8),
    )


class NoScreen:
    """For so little work that preparing a screen would cost more than it saves."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def start(self, centers: np.ndarray, iterate: bool) -> None:
        self._centers = centers

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None:
        assign_in_float64(self._table, self._table.blocks, self._centers, active, labels)


class DirectScreen:
    def __init__(self, table: Table, frame: Frame, lossless: bool) -> None:
        """`lossless` says that float32 holds every row and centre as it is."""
        self._table = table
        self._origins = np.zeros_like(frame.origins) if lossless else frame.origins
        self._scales = np.ldexp(1.0, -np.frexp(frame.radii)[1])
        if lossless:
            # An offset that dwarfs the spread must not push the rows out of the screen's range.
            offsets = np.frexp(np.abs(frame.origins).max(axis=1))[1]
            self._scales = np.minimum(self._scales, np.ldexp(1.0, 30 - offsets))
        self._bound = direct.error_bound(table.d, lossless)
        tiles_in_block = table.block_rows // direct.TILE_ROWS
        shape = (len(table.blocks), tiles_in_block, table.d + 1, direct.TILE_ROWS)
        self._tiles = aligned_zeros(shape, np.float32)
        batches = PerWorker(lambda: np.zeros((direct.TILE_ROWS, table.d)))
        table.for_blocks(
            lambda worker, blocks: direct.make_tiles(
                table.source,
                blocks,
                self._origins,
                self._scales,
                self._bound,
                self._tiles,
                batches[worker],
            ),
            2 * table.reading_time(),
        )

    def _room_for(self, points: np.ndarray) -> np.ndarray:
        count = padded(points.shape[1], direct.CENTERS_AT_ONCE)
        return np.full((len(points), count, self._table.d), np.inf, np.float32)

    def _row_time(self, framed: np.ndarray) -> float:
        return 1 + framed.shape[1] * (self._table.d + 3) / 50

    def start(self, centers: np.ndarray, iterate: bool) -> None:
        self._centers, self._framed = centers, self._room_for(centers)

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None:
        table, framed = self._table, self._framed
        flat = self._centers.reshape(-1, table.pitch)
        direct.frame_points(self._centers, self._origins, self._scales, framed)
        table.for_blocks(
            lambda worker, blocks: direct.assign_direct(
                table.source,
                blocks,
                self._tiles,
                framed,
                self._bound.factor,
                flat,
                active,
                labels,
                table.referees[worker],
            ),
            self._row_time(framed),
        )

    def gains(self, points: np.ndarray, gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
        table, framed = self._table, self._room_for(points)
        direct.frame_points(points, self._origins, self._scales, framed)
        by_block = np.empty((len(table.blocks), framed.shape[1]))
        lines = PerWorker(lambda: np.ones((framed.shape[1] + 2, direct.TILE_ROWS), np.float32))
        table.for_blocks(
            lambda worker, blocks: estimate_gains(
                blocks, self._tiles, self._scales, framed, gaps, masses, by_block, lines[worker]
            ),
            self._row_time(framed),
        )
        firsts = table.blocks[:, 0].searchsorted(np.arange(len(points)))
        return np.add.reduceat(by_block, firsts)[:, : points.shape[1]]
