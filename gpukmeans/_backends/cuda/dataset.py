"""Rows on one GPU, with the assigner that suits their metric."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset, MeanDistances, Ranking, Seeding, ValueRange
from gpukmeans._core.row_values import RowValues
from gpukmeans._core.steps import Pull, as_valid_centers
from gpukmeans.kernels.cuda.seeding.mini_batches import rotate_rows
from ..common.priced import PricedDataset
from ..common.silhouette import tiled_mean_distances
from .assigner import Choices, CudaAssigner, CudaScreenedAssigner
from .gpu import DeviceArray, Gpu
from .manhattan import CudaManhattanAssigner, CudaManhattanSeeding
from .optimal_1d import optimal_centers_on_gpu
from .plans import PROPOSING, PULLING, SAMPLING
from .ranking import CudaRanking
from .row_values import CudaRowValues
from .rows import CudaRows
from .seeding import CudaEuclideanSeeding
from .silhouette import sum_distances
from .table import CudaTable


class CudaDataset(PricedDataset):
    assigner: CudaAssigner
    batch_values = 1 << 25

    def __init__(
        self, problems: Problems, gpu: Gpu, array: DeviceArray, choices: Choices, passes: int
    ) -> None:
        """`array` holds the problems' rows on that GPU."""
        self.problems, self.name, self._gpu = problems, f"cuda:{gpu.index}", gpu
        self.rows = rows = CudaRows(problems, CudaTable.of(gpu, array, problems))
        self.choices = choices
        if problems.metric.absolute:
            self.assigner = CudaManhattanAssigner(rows)
        else:
            self.assigner = CudaScreenedAssigner(rows, choices, passes)

    def value_range(self) -> ValueRange:
        return self.rows.value_range

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        return self.rows.rows_at(indices)

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        k: int | None = None,
        passes: int = 1,
        edges: np.ndarray | None = None,
    ) -> Dataset:
        array = self.rows.table.gather(indices, self.rows.table.kind.real)
        problems = self.problems.sampled(array, indices.shape, weights, k, edges)
        subset = CudaDataset(problems, self._gpu, array, self.choices, passes)
        # Both still hold for a part of the rows, and finding them anew would cost read-backs.
        subset.rows.value_range = self.value_range()
        is_sample = edges is None and self.problems.count in (1, len(indices))
        subset.rows.parent = self.rows if is_sample else None
        return subset

    def resample(self, sample: Dataset, indices: np.ndarray) -> Dataset:
        """The rows change in place, so the sample keeps its launches, which cost most of a step."""
        assigner = sample.assigner
        if isinstance(assigner, CudaAssigner) and assigner.refill(self.rows.table, indices):
            return sample
        return super().resample(sample, indices)

    def optimal_centers(self, k: int) -> np.ndarray:
        return optimal_centers_on_gpu(self.rows, k)

    def _takes(self, step: str) -> bool:
        return self.choices.takes(self.rows.table, step)

    def rotating_rows(self, offsets: np.ndarray, step: float) -> Iterator[Array]:
        if not self._takes(PULLING):
            yield from super().rotating_rows(offsets, step)
        gpu, table, size = self._gpu, self.rows.table, offsets.shape[1]
        rows, grid = (
            gpu.empty(offsets.shape, np.int64),
            table.team_grid(rotate_rows.threads, 0, size),
        )
        rotating = gpu.bind(rotate_rows, grid, table.every, size, step, gpu.upload(offsets), rows)
        while True:
            gpu.run([rotating])
            yield rows

    def pull_centers(self, centers: Array, weights: Array, pull: Pull) -> tuple[Array, Array]:
        if not (isinstance(self.assigner, CudaScreenedAssigner) and self._takes(PULLING)):
            return super().pull_centers(centers, weights, pull)
        if isinstance(centers, np.ndarray):
            centers = as_valid_centers(centers, self.problems)
        means = self.assigner.start(centers)
        self.assigner.assign(np.ones(len(centers), bool))
        return means.pull(weights, pull)

    def row_costs(self) -> RowValues:
        if not self._takes(SAMPLING):
            return super().row_costs()
        return CudaRowValues(self.rows.table, self.assigner, self.assigner.costs())

    def seeding(self) -> Seeding:
        if self.problems.metric.absolute:
            return CudaManhattanSeeding(self.rows, self.assigner)
        return CudaEuclideanSeeding(self.rows, self.assigner, lambda: self._takes(PROPOSING))

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        check()
        return CudaRanking(self.rows, centers, self.choices)

    def _widened_ranking(self, rows: np.ndarray, centers: np.ndarray) -> Ranking:
        array = self.rows.table.widened(rows)
        problems = self._widened_problems(array, len(centers))
        widened = CudaRows(problems, CudaTable.of(self._gpu, array, problems))
        widened.value_range = self.value_range()
        return CudaRanking(widened, centers, self.choices)

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        gpu, table, costs = self._gpu, self.rows.table, np.empty(len(rows))
        points = gpu.upload(centers[None].astype(np.float64))
        for batch in self._batches(len(rows)):
            array = table.gather(rows[batch], table.kind.real)
            picked = CudaTable(gpu, array, array.dtype, np.array([0, len(array)]))
            measured = gpu.empty(len(array), np.float64)
            labels = gpu.upload(clusters[batch].astype(np.int32))
            self.assigner.measure(picked, points, labels, measured)
            costs[batch] = gpu.download(measured)
        return costs

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> MeanDistances:
        return tiled_mean_distances(self, order, sizes, partial(sum_distances, self.rows))

    def nearest_others(self, points: np.ndarray, count: int) -> np.ndarray:
        points = points.astype(self.problems.center_dtype)
        problems = self.problems.sampled(points, (1, len(points)), None, len(points))
        table = CudaTable.of(self._gpu, self._gpu.upload(points), problems)
        rows = CudaRows(problems, table)
        # These only choose a scale, and finding them anew would cost read-backs.
        rows.value_range, rows.parent = self.value_range(), self.rows
        ranking = CudaRanking(rows, points, self.choices)
        return self._gpu.download(ranking.nearest(count)[0])
