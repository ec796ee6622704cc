"""A number for each row, on the card. Only sums and the rows that are drawn reach the host."""

import math
from typing import Self

import numpy as np

from gpukmeans._core.row_values import RowValues
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.seeding import potential
from gpukmeans.kernels.cuda.seeding.potential import Draws, Potential
from .arguments import Launch
from .assigner import CudaAssigner
from .gpu import NULL, DeviceArray
from .plans import ceil_div, round_up
from .table import CudaTable, gathered


class Stretches:
    """The sums of `of_rows`, by which rows are drawn."""

    def __init__(self, table: CudaTable, costs: DeviceArray, of_rows: DeviceArray) -> None:
        self._table, self._gpu = table, table.gpu
        fewest = ceil_div(table.longest, table.card.most_blocks)
        rows = round_up(max(math.isqrt(table.longest) + 1, fewest), potential.THREADS)
        self.grid = table.count, ceil_div(table.longest, rows)
        sums = self._gpu.empty(self.grid, np.float64)
        self.arrays = Potential(costs, of_rows, sums, self.grid[1], rows)
        self.totals = self._gpu.empty(table.count, np.float64)
        self.summing = self.summing_into(self.totals)

    def summing_into(self, totals: DeviceArray) -> Launch:
        return self._gpu.bind(potential.sum_stretches, self._table.count, self.arrays, totals)

    def drawing(self, totals: DeviceArray, draws: Draws) -> Launch:
        grid = self._table.team_grid(potential.THREADS, warp.LANE_BITS, draws.size)
        return self._gpu.bind(potential.draw, grid, self._table.every, self.arrays, totals, draws)

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows at (problems, m) fractions of `totals`, and their costs."""
        gpu = self._gpu
        found = gpu.empty((2, *fractions.shape), np.float64)
        draws = Draws(gpu.upload(fractions), found[0].view(np.int64), found[1], fractions.shape[1])
        gpu.run([self.drawing(self.totals, draws)])
        rows, costs = gpu.download(found)
        return rows.view(np.int64), costs


class CudaRowValues(RowValues):
    """For rows with no weights, so that a factor is the same for all."""

    def __init__(self, table: CudaTable, assigner: CudaAssigner, values: DeviceArray) -> None:
        self._table, self._gpu, self._assigner = table, table.gpu, assigner
        self._on_card, self._stretches = values, Stretches(table, values, values)
        self._own_labels, self._are_summed = assigner.labels(), False

    def _change(
        self, operation: int, numbers: np.ndarray | float, others: DeviceArray = NULL, k: int = 0
    ) -> None:
        gpu, table, stretches = self._gpu, self._table, self._stretches
        given = gpu.upload(np.full(table.count, numbers, np.float64))
        arguments = stretches.arrays, operation, given, others, self._own_labels, k
        gpu.launch(potential.change_values, stretches.grid, table.every, *arguments)
        self._are_summed = True

    def copy(self) -> Self:
        return type(self)(self._table, self._assigner, self._gpu.copy(self._on_card))

    def sums(self) -> np.ndarray:
        if not self._are_summed:
            self.multiply(1)
        self._gpu.run([self._stretches.summing])
        return self._gpu.download(self._stretches.totals)

    def at(self, places: np.ndarray) -> np.ndarray:
        return gathered(self._gpu, self._on_card, places)

    def labels_at(self, places: np.ndarray) -> np.ndarray:
        return gathered(self._gpu, self._own_labels, places).astype(np.int32)

    def cluster_weights(self, k: int, weights: np.ndarray | None) -> np.ndarray:
        return self._gpu.download(self._assigner.summary().sizes)

    def above(self, cutoffs: np.ndarray) -> np.ndarray:
        marks = self.copy()
        marks._change(potential.EXCEEDS, cutoffs)
        places, real = marks.draw(np.full((len(cutoffs), 1), 0.5))
        return places[real]

    def draw(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = self.sums()[:, None]
        targets = offsets + np.arange(int(sums.max()) + 1)
        real = targets < sums
        fractions = np.divide(targets, sums, out=np.ones_like(targets), where=real)
        return self._stretches.draw(fractions)[0], real

    def multiply(self, factors: np.ndarray | float) -> None:
        self._change(potential.MULTIPLY, factors)

    def divide_and_cap(self, divisors: np.ndarray) -> None:
        self._change(potential.DIVIDE_AND_CAP, divisors)

    def add_by_cluster(self, rates: np.ndarray, factors: np.ndarray | float) -> None:
        self._change(potential.ADD_BY_CLUSTER, factors, self._gpu.upload(rates), rates.shape[1])

    def clear_where_certain(self, odds: Self) -> None:
        self._change(potential.CLEAR_WHERE_CERTAIN, 0, odds._on_card)
