"""A dataset's rows on the card, and facts about them that are found when first needed."""

import functools

import numpy as np

from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import ValueRange
from gpukmeans.kernels.cuda.runtime import value_range
from ..common.centering import FEWEST_SAMPLE_ROWS, SAMPLE_ROWS, Centering, choose_centering
from ..common.layouts import TotalsLayout, totals_layout
from . import copies, plans
from .gpu import NULL, DeviceArray
from .table import CudaTable

# The host works on a sample of about this many values to centre the rows, while the card waits.
CENTERING_VALUES = 1 << 15


class CudaRows:
    def __init__(self, problems: Problems, table: CudaTable) -> None:
        self.problems, self.table = problems, table
        self._gpu = table.gpu
        self.parent: CudaRows | None = None  # whose centring a sample shares

    @functools.cached_property
    def value_range(self) -> ValueRange:
        table, found = self.table, self._gpu.zeros(2, np.int64)
        kernel, bits = value_range.value_range(table.kind), table.column_bits(5)
        threads = plans.ceil_div(table.n, value_range.ROWS_IN_FLIGHT) << bits
        grid = table.flat_grid(kernel.threads, threads)
        self._gpu.launch(kernel, grid, table.rows, table.n, bits, found)
        words = self._gpu.download(found)
        largest, depth = float(words.view(table.kind.real)[0]), int(words[1])
        return ValueRange(largest, value_range.DEPTH_OF_ONE - depth if depth else 0)

    @functools.cached_property
    def totals_layout(self) -> TotalsLayout:
        return totals_layout(self.problems, self.value_range)

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        rows = self._gpu.download(self.table.gather(indices, self.table.kind.real))
        return rows.astype(np.float64, copy=False).reshape(*indices.shape, self.table.d)

    @functools.cached_property
    def weights(self) -> DeviceArray:
        return NULL if self.problems.weights is None else self._gpu.upload(self.problems.weights)

    @functools.cached_property
    def centering(self) -> Centering:
        if self.parent:
            repeats = self.table.count // self.parent.table.count
            return Centering(*(np.repeat(part, repeats, axis=0) for part in self.parent.centering))
        rows = CENTERING_VALUES // (self.table.count * self.table.d)
        rows = min(max(rows, FEWEST_SAMPLE_ROWS), SAMPLE_ROWS)
        return choose_centering(self.problems, self.rows_at, rows)

    @functools.cached_property
    def single_centerings(self) -> copies.Centerings:
        low, high = copies.ORDINARY_MAGNITUDES
        ordinary = self.table.kind.real is np.float32 and low < self.value_range.largest < high
        return copies.single_centerings(self.table, None if ordinary else self.centering)
