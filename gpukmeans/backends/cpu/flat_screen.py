"""The rows on the int16 grid, and the flat screen's memory."""

import numpy as np

from ...kernels.cpu import flat, quantize
from ...kernels.cpu.rows import padded
from ..frame import Frame
from .table import Table, aligned_zeros
from .workers import PerWorker


class Int16Screen:
    """What the flat and grid screens share."""

    left_to_float64: float = 0  # distances, in the last `assign`

    def __init__(self, table: Table, frame: Frame, columns: int) -> None:
        self._table, self._columns = table, columns
        self._origins = np.zeros((len(frame.origins), table.pitch))
        self._origins[:, : table.d] = frame.origins
        self._scales = quantize.RADIUS / frame.radii

    def _quantize_all_rows(self) -> quantize.GridRows:
        table = self._table
        rows = _room_for_rows(table.n, self._columns)
        table.share(
            quantize.quantize_rows,
            2 * table.reading_time(),
            lambda worker: (
                table.source,
                table.blocks,
                self._origins,
                self._scales,
                rows,
                table.batches[worker],
            ),
        )
        return rows


def _room_for_rows(count: int, columns: int) -> quantize.GridRows:
    # The last row is read 16 values at a time, like the others, and needs room after it.
    values = aligned_zeros((count + 3, columns), np.int16)
    return quantize.GridRows(values, np.empty(count, np.int32), np.empty(count, np.float32))


class FlatScreen(Int16Screen):
    streamed = False

    def __init__(self, table: Table, frame: Frame) -> None:
        columns = padded(table.d, 8)
        super().__init__(table, frame, columns)
        if self.streamed:
            self._rows = PerWorker(lambda: _room_for_rows(table.block_rows, columns))
        else:
            rows = self._quantize_all_rows()
            self._rows = PerWorker(lambda: rows)

    def start(self, centers: np.ndarray) -> None:
        table, columns, (count, k, pitch) = self._table, self._columns, centers.shape
        slots, room = padded(k, flat.CENTERS_AT_ONCE), table.block_rows + 2 * flat.TILE_ROWS
        self._centers = centers.reshape(-1, pitch)
        self._flat = flat.FlatCenters(
            values=np.zeros((count, slots, columns), np.int16),
            half_norms=np.full((count, slots), quantize.LARGEST_SCORE, np.int32),
            numbers=np.zeros((count, slots), np.int32),
            state=np.zeros((count, 4), np.float32),
            seen=self._centers if self.streamed else self._centers.copy(),
        )
        if self.streamed:
            self._expiries = PerWorker(lambda: np.zeros((1, table.block_rows), np.float32))
        else:
            expiries = aligned_zeros((len(table.blocks), table.block_rows), np.float32)
            self._expiries = PerWorker(lambda: expiries)
        self._scratch = PerWorker(
            lambda: flat.FlatScratch(
                listed=np.zeros(room, np.uint16),
                half_norms=np.zeros(room, np.int32),
                residuals=np.zeros(room, np.float32),
                labels=np.empty(room, np.int32),
                expiries=np.empty(room, np.float32),
                tile=aligned_zeros((columns // 2, flat.TILE_ROWS), np.int32),
                keys=aligned_zeros((slots, flat.TILE_ROWS), np.int32),
            )
        )

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None:
        table, k = self._table, len(self._centers) // len(active)
        tallies = np.zeros((table.workers.limit, 2))
        flat.quantize_flat_centers(self._centers, self._origins, self._scales, active, self._flat)
        batch_rows = None if self.streamed else 0
        table.share(
            flat.assign_flat,
            2 + (k + 4) * (table.d + 6) / 80 + self.streamed * table.reading_time(),
            lambda worker: (
                table.source,
                table.blocks,
                self._rows[worker],
                self._flat,
                self._centers,
                active,
                self._expiries[worker],
                labels,
                self._scratch[worker],
                table.referees[worker],
                flat.Stream(self._origins, self._scales, table.batches[worker][:batch_rows]),
                tallies[worker],
            ),
        )
        in_float64, self._outside = tallies.T.tolist()
        self.left_to_float64 = sum(in_float64)


class StreamedScreen(FlatScreen):
    """For a single pass. It keeps no copy of the rows, and reads them only once."""

    streamed = True

    def value_bound(self) -> float:
        """After `assign`: no magnitude in the rows is above this."""
        inside = np.abs(self._origins).max() + 2 * quantize.RADIUS / self._scales.min()
        return max(inside, *self._outside)
