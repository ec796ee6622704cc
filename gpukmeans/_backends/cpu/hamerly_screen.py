"""The Hamerly screen's memory, and the int16 rows that it shares with the Yinyang screen."""

from typing import NamedTuple, Self

import numpy as np

from gpukmeans._core.metric import EUCLIDEAN
from gpukmeans.kernels.cpu.assign import hamerly, quantize
from gpukmeans.kernels.cpu.runtime.rows import Source, padded
from ..common.centering import Centering
from .table import CpuTable, IterationState, aligned_zeros
from .workers import REPEATS, Call, PerWorker


class Int16Centering(NamedTuple):
    origins: np.ndarray  # (problems, padded d)
    scales: np.ndarray  # (problems,)

    @classmethod
    def of(cls, table: CpuTable, centering: Centering) -> Self:
        origins = np.zeros((len(centering.origins), table.pitch))
        origins[:, : table.d] = centering.origins
        return cls(origins, quantize.RADIUS / centering.radii)


def _for_quantizing(table: CpuTable, centering: Centering) -> tuple[Source, Int16Centering]:
    """Plain float32 rows are quantised in float32, and so may round otherwise than the rest.

    That is for exact screens alone: an estimate must not depend on how the rows are laid out.
    """
    source, (origins, radii) = table.source, centering
    is_plain = source.column_stride == 4 and not (source.order or source.scales)
    suits = table.problems.rows.dtype == np.float32 and table.d in quantize.SINGLES_COLUMNS
    if is_plain and suits and all(1e-30 < radius < 1e30 for radius in radii.tolist()):
        rounded = origins.astype(np.float32).astype(np.float64)
        centering = Centering(rounded, radii + np.sqrt(EUCLIDEAN.costs(rounded, origins)))
        source = source._replace(as_singles=True)
    return source, Int16Centering.of(table, centering)


def allocate_int16_rows(count: int, columns: int) -> quantize.QuantizedRows:
    # The last row is read 16 values at a time, like the others, and needs padding after it.
    values = aligned_zeros((count + 3, columns), np.int16)
    return quantize.QuantizedRows(values, np.empty(count, np.int32), np.empty(count, np.float32))


def allocate_hamerly_centers(previous: np.ndarray, columns: int) -> hamerly.HamerlyCenters:
    """For (problems, k, padded d) centres, whose drift is measured from `previous`."""
    count, slots = len(previous), padded(previous.shape[1], hamerly.CENTERS_AT_ONCE)
    half_norms = np.empty((count, slots), np.int32)
    half_norms.fill(quantize.LARGEST_SCORE)
    return hamerly.HamerlyCenters(
        values=np.zeros((count, slots, columns), np.int16),
        half_norms=half_norms,
        indices=np.zeros((count, slots), np.int32),
        state=np.zeros((count, 4), np.float32),
        previous=previous.reshape(-1, previous.shape[2]),
    )


def allocate_hamerly_scratch(rows: int, centers: hamerly.HamerlyCenters) -> hamerly.HamerlyScratch:
    _, slots, columns = centers.values.shape
    lines = aligned_zeros((columns // 2 + slots, hamerly.TILE_ROWS), np.int32)
    whole, real = np.zeros((2, rows), np.int32), np.zeros((2, rows), np.float32)
    listed = np.arange(rows, dtype=np.uint16)
    marks = np.zeros(padded(slots, hamerly.MARK_LANES), np.uint16)
    gathered = hamerly.RowState(whole[0], real[0], whole[1], real[1])
    return hamerly.HamerlyScratch(listed, gathered, lines[:-slots], lines[-slots:], marks)


class Int16Screen:
    """What the Hamerly and Yinyang screens share."""

    def __init__(self, table: CpuTable, centering: Centering, columns: int) -> None:
        self._table, self._columns = table, columns
        self._source, self._centering = _for_quantizing(table, centering)

    def _quantize_all_rows(self) -> quantize.QuantizedRows:
        table = self._table
        rows = allocate_int16_rows(table.n, padded(self._columns))
        given = self._source, table.blocks, *self._centering, rows
        table.share(
            quantize.quantize_rows,
            2 * table.reading_time(),
            lambda worker: (*given, table.batches[worker]),
        )
        return rows


class HamerlyScreen(Int16Screen):
    streamed = False

    def __init__(self, table: CpuTable, centering: Centering) -> None:
        super().__init__(table, centering, padded(table.d, 8))
        self._rows = None if self.streamed else self._quantize_all_rows()
        # These serve only a streamed screen. See `hamerly.SinglePass`.
        self._largest = PerWorker(lambda: np.zeros(1))
        self._most_rechecks, self._waiting = np.empty(1), np.empty(len(table.blocks), bool)

    def start(self, state: IterationState) -> None:
        table, centering, columns = self._table, self._centering, self._columns
        source, largest, self._active = self._source, self._largest, state.active
        progress = self._most_rechecks, self._waiting
        (count, k, _), centers, kept = state.centers.shape, state.all_centers, self._rows
        previous = state.centers.copy() if kept else state.centers
        quantized = allocate_hamerly_centers(previous, columns)
        limits = aligned_zeros((len(table.blocks) if kept else 0, table.block_rows), np.float32)

        def arguments(worker: int) -> tuple:
            batch = table.batches[worker][: 0 if kept else None]
            return (
                source,
                table.blocks,
                kept or allocate_int16_rows(table.block_rows, columns),
                quantized,
                centers,
                state.active,
                limits if kept else np.zeros((1, table.block_rows), np.float32),
                state.labels,
                allocate_hamerly_scratch(table.block_rows + 2 * hamerly.TILE_ROWS, quantized),
                table.recheck_scratch[worker],
                hamerly.SinglePass(*centering, batch, largest[worker], *progress),
            )

        conversion = centers, *centering, state.active, quantized
        kernel = hamerly.quantize_hamerly_centers
        self._convert = Call(table.workers, kernel, count, lambda _: conversion)
        self._label = table.call(hamerly.assign_hamerly, arguments)
        row_time = 2 + (k + 4) * (table.d + 6) / 80 + self.streamed * table.reading_time()
        self._times = centers.size, table.n * row_time

    def assign(self) -> None:
        self._convert.run(self._times[0])
        self._label.run(self._times[1])


class StreamedScreen(HamerlyScreen):
    """For a single pass. It keeps no copy of the rows, and reads them only once."""

    streamed = True

    def assign(self) -> None:
        self.assign_within(np.inf)

    def assign_within(self, most_rechecks: float) -> float:
        """Give up after about this many rechecks. Returns the share of the blocks left undone."""
        threads = self._table.workers.count_for(REPEATS * self._times[1])
        self._most_rechecks[0] = most_rechecks / threads
        self._waiting[:] = self._active[self._table.blocks[:, 0]]
        self._label_waiting()
        return np.count_nonzero(self._waiting) / len(self._waiting)

    def _label_waiting(self) -> None:
        super().assign()

    def finish(self) -> None:
        """Label the rows that `assign_within` left."""
        self._most_rechecks[0] = np.inf
        self._label.run(self._times[1])

    def saw_nothing_beyond(self, limit: float) -> bool:
        """Whether the pass has shown that no value of the rows exceeds `limit` in magnitude."""
        origins, scales = self._centering
        inside = np.abs(origins).max() + 2 * quantize.RADIUS / min(scales.tolist())
        return inside <= limit and all(largest[0] <= limit for largest in self._largest.values())
