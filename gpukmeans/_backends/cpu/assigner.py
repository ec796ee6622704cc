"""What the CPU's assigners share, whatever their metric and however their rows are stored."""

from functools import reduce

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Assigner, Summary
from gpukmeans.kernels.common.exact import ANY_PRODUCT
from gpukmeans.kernels.cpu.update.summary import EXPONENTS, summarise
from gpukmeans.kernels.cpu.update.totals import LABEL_LANES
from .table import Blocks, IterationState
from .workers import PerWorker


class CpuAssigner(Assigner):
    def __init__(self, table: Blocks) -> None:
        self._table, self.problems = table, table.problems
        self._padded_labels = np.zeros(table.n + LABEL_LANES, np.int32)
        self._labels = self._padded_labels[:-LABEL_LANES]

    def _take_centers(self, centers: np.ndarray) -> None:
        count, k, d = centers.shape
        self._padded_centers = padded = np.zeros((count, k, self._table.pitch))
        self._centers = padded[:, :, :d]
        self._centers[:] = centers.astype(self.problems.center_dtype, copy=False)
        self._state = IterationState(padded, np.empty(count, bool), self._padded_labels)

    def label(self, centers: Array) -> None:
        self._take_centers(to_host(centers))
        self.assign(np.ones(len(centers), bool))

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        within = self._table.value_range.largest <= limit
        if within:
            self.label(centers)
        return within

    def take_labels(self, labels: np.ndarray) -> None:
        self._labels[:] = labels

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        self._centers[problem, clusters] = points

    def centers(self) -> np.ndarray:
        return self._centers.astype(self.problems.center_dtype)

    def labels(self) -> np.ndarray:
        return self._table.copy_labels(self._labels, np.empty_like(self._labels))

    def labels_and_distances(self) -> tuple[np.ndarray, np.ndarray]:
        """A summary's exact inertia would take a fifth longer."""
        return self.labels(), self.problems.metric.distances(self.costs())

    def summary(self) -> Summary:
        table, (count, k, _), metric = self._table, self._centers.shape, self.problems.metric
        lengths, factor = self.costs(), metric.distance_factor
        sizes = PerWorker(lambda: np.zeros((count, k), np.int64))
        limbs = PerWorker(lambda: np.zeros((count, ANY_PRODUCT.limbs), np.int64))
        table.share(
            summarise,
            3 if self.problems.weights is None else 8,
            lambda worker: (
                table.blocks,
                self._labels,
                table.weights,
                factor,
                lengths,
                sizes[worker],
                limbs[worker],
                np.zeros(EXPONENTS, np.int64),
            ),
        )
        inertia = [ANY_PRODUCT.value(row) for row in reduce(np.add, limbs.values()).tolist()]
        if metric.unit_length:
            inertia = [total * metric.inertia_share for total in inertia]
        return Summary(self.labels(), lengths, reduce(np.add, sizes.values()), inertia)
