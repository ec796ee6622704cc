"""The Euclidean `Seeding` on the CPU: the rows' tiles, and the memory of its passes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukmeans._core.protocols import Dataset
from gpukmeans.kernels.cpu.assign import direct, hamerly
from gpukmeans.kernels.cpu.assign.direct import TILE_ROWS
from gpukmeans.kernels.cpu.runtime.rows import padded
from gpukmeans.kernels.cpu.seeding import plus_plus
from ..common.centering import centering_of, sample_indices
from ..common.host import HostSeeding
from ..common.memory import check_room
from .choice import MOST_SCREENED
from .hamerly_screen import Int16Centering, allocate_hamerly_centers, allocate_int16_rows
from .screens import DirectScreen, Float32Centering
from .table import CpuTable, aligned_zeros
from .workers import Call

# With fewer columns, int16 saves little time, and float32 resolves smaller distances.
INT16_FROM = 24
CENTERING_ROWS = 128
# If int16 leaves more of the rows to float64 than this, float32 tiles are faster.
MOST_RECHECKED_SHARE = 1 / 8


class _Pass(NamedTuple):
    """Over the tiles, for some number of points."""

    points: np.ndarray  # to be filled in
    convert: Call
    cover: Call
    gains: np.ndarray


class TiledSeeding(HostSeeding):
    """Tiles pay only over many passes, so they are not made until `gains` is first called."""

    def __init__(
        self, dataset: Dataset, table: CpuTable, direct_screen: Callable[[], DirectScreen]
    ) -> None:
        super().__init__(dataset, spare=TILE_ROWS)
        self._direct_screen = direct_screen
        self._table, room, counts = table, self._padded, table.problems.weighted_rows()
        self._state = plus_plus.SeedingState(
            room[0], room[1], room[2], np.empty(len(counts)), counts
        )
        self._most_rechecked = MOST_RECHECKED_SHARE * sum(counts.tolist())
        self._running = np.empty(table.n // TILE_ROWS + 2)
        self._centering: Float32Centering | Int16Centering | None = None
        self._passes: dict[bool, _Pass] = {}

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        self._state.totals[:] = totals = super().add_seeds(seeds)
        return totals

    def _update_d2(self, seeds: np.ndarray) -> None:
        if self._centering is None:
            super()._update_d2(seeds)
        else:
            self._run(seeds, for_gains=False)

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, edges = np.empty(fractions.shape, np.int64), self._table.problems.edges
        plus_plus.draw_rows(self._state.weighted_d2, edges, fractions, self._running, rows)
        return rows, self._d2[rows]

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        table = self._table
        if self._centering is None:
            self._make_tiles(quantized=INT16_FROM <= table.d <= MOST_SCREENED)
        gains = np.add.reduceat(self._run(table.rows_at(candidates), True), table.first_blocks)
        rechecked = gains[:, -1].sum() if isinstance(self._centering, Int16Centering) else 0
        if rechecked > self._most_rechecked:
            self._make_tiles(quantized=False)
        return gains[:, : candidates.shape[1]]

    def _make_tiles(self, quantized: bool) -> None:
        table, self._passes, self._tiles = self._table, {}, np.empty(0)
        # The seeds depend on the tiles, so memory that is short must not choose other ones.
        check_room(table.n * table.d * (2 if quantized else 4), table.problems)
        if not quantized:
            screen = self._direct_screen()
            self._centering, self._tiles = screen.centering, screen.tiles
            return
        # The assigner's own centring would make the seeds depend on the number of rounds to come.
        bulk = centering_of(table.source, sample_indices(table.problems, CENTERING_ROWS))
        self._centering = centering = Int16Centering.of(table, bulk)
        columns = padded(table.d, 8)
        shape = len(table.blocks), table.block_rows // TILE_ROWS, columns // 2 + 2, TILE_ROWS
        tiles = aligned_zeros(shape, np.int32)
        given = table.source, table.blocks, *centering, tiles
        table.share(
            plus_plus.make_int16_tiles,
            2 * table.reading_time(),
            lambda worker: (*given, allocate_int16_rows(TILE_ROWS, columns), table.batches[worker]),
        )
        self._tiles = tiles.view(np.float32)

    def _run(self, points: np.ndarray, for_gains: bool) -> np.ndarray:
        table, given = self._table, points.shape[1]
        width, known = padded(given, hamerly.CENTERS_AT_ONCE), self._passes.get(for_gains)
        if known is None or known.points.shape[1] != width:
            known = self._passes[for_gains] = self._new_pass(width, for_gains)
        known.points[:, :given], known.points[:, given:] = points, points[:, :1]
        known.convert.run(known.points.size)
        lines = table.d / 2 if isinstance(self._centering, Int16Centering) else table.d
        known.cover.run(table.n * (1 + (width + 4) * (lines + 3) / 50))
        return known.gains

    def _new_pass(self, width: int, for_gains: bool) -> _Pass:
        table, centering, count = self._table, self._centering, self._table.problems.count
        assert centering is not None
        quantized = isinstance(centering, Int16Centering)
        exact = np.zeros((count, width, table.pitch))
        centered = np.empty((count, width, 0 if quantized else table.d), np.float32)
        int16 = allocate_hamerly_centers(exact, padded(table.d, 8) * quantized)
        conversion: tuple = exact, centering.origins, centering.scales, centered
        if isinstance(centering, Int16Centering):
            conversion = int16.previous, *centering, np.ones(count, bool), int16
        converter = hamerly.quantize_hamerly_centers if quantized else direct.center_points
        points = plus_plus.SeedPoints(exact, centered, int16)
        gains = np.empty((len(table.blocks), width + 1))
        given = table.source, table.blocks, self._tiles, centering.scales, points, self._state

        def arguments(_: int) -> tuple:
            own = *given, (np.zeros((1, table.pitch)), np.empty(width))
            if not for_gains:
                return own
            return *own, aligned_zeros((width, TILE_ROWS), np.float32), gains

        return _Pass(
            exact[:, :, : table.d],
            Call(table.workers, converter, count, lambda _: conversion),
            table.call(plus_plus.estimate_gains if for_gains else plus_plus.update_d2, arguments),
            gains,
        )
