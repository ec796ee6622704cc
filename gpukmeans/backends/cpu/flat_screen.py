"""The rows on the int16 grid, and the flat screen's memory."""

import numpy as np

from ...kernels.cpu import flat, quantize
from ...kernels.cpu.rows import padded
from ..frame import Frame
from .table import Table, aligned_zeros
from .workers import PerWorker


class Int16Screen:
    """What the flat and grid screens share."""

    # In the last `assign`, of all the pairs of a row and a centre.
    share_left_to_float64 = 0.0

    def __init__(self, table: Table, frame: Frame, columns: int) -> None:
        self._table, self._columns = table, columns
        self._origins = np.zeros((len(frame.origins), table.pitch))
        self._origins[:, : table.d] = frame.origins
        self._scales = quantize.RADIUS / frame.radii
        self._rows = rows = quantize.GridRows(
            # The last row is read 16 values at a time, like the others, and needs room after it.
            aligned_zeros((table.n + 3, columns), np.int16),
            np.empty(table.n, np.int32),
            np.empty(table.n, np.float32),
        )
        table.for_blocks(
            lambda worker, blocks: quantize.quantize_rows(
                table.source, blocks, self._origins, self._scales, rows, table.batches[worker]
            ),
            2 * table.reading_time(),
        )


class FlatScreen(Int16Screen):
    def __init__(self, table: Table, frame: Frame) -> None:
        super().__init__(table, frame, padded(table.d, 8))

    def start(self, centers: np.ndarray, iterate: bool) -> None:
        table, columns, (count, k, pitch) = self._table, self._columns, centers.shape
        slots, room = padded(k, flat.CENTERS_AT_ONCE), table.block_rows + 2 * flat.TILE_ROWS
        values = np.zeros((count, slots, columns), np.int16)
        self._centers = centers.reshape(-1, pitch)
        self._flat = flat.FlatCenters(
            values=values,
            pairs=values.view(np.int32),
            half_norms=np.full((count, slots), quantize.LARGEST_SCORE, np.int32),
            numbers=np.full((count, slots), flat.KEY_BITS, np.int32),
            state=np.zeros((count, 4), np.float32),
            seen=self._centers.copy(),
        )
        self._expiries = aligned_zeros((len(table.blocks), table.block_rows), np.float32)
        self._scratch = PerWorker(
            lambda: flat.FlatScratch(
                *(np.zeros(room, dtype) for dtype in ("u2", "i4", "f4", "i4", "f4")),
                aligned_zeros((columns // 2, flat.TILE_ROWS), np.int32),
                aligned_zeros((slots, flat.TILE_ROWS), np.int32),
            )
        )

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None:
        table, k, in_float64 = self._table, len(self._centers) // len(active), []
        flat.quantize_flat_centers(self._centers, self._origins, self._scales, active, self._flat)
        table.for_blocks(
            lambda worker, blocks: in_float64.append(
                flat.assign_flat(
                    table.source,
                    blocks,
                    self._rows,
                    self._flat,
                    self._centers,
                    active,
                    self._expiries,
                    labels,
                    self._scratch[worker],
                    table.referees[worker],
                )
            ),
            2 + (k + 4) * (table.d + 6) / 100,
        )
        self.share_left_to_float64 = sum(in_float64) / (table.n * k)
