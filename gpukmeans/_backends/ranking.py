"""Rows against every centre: the nearest few, or all the distances.

Centres are ordered by `reference.costs`, ties to the lowest, on every backend.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Engine

from . import reference


class Ranking(Protocol):
    def nearest(self, count: int) -> tuple[Array, Array]:
        """(n, count) int32 centres, nearest first, and their float64 distances."""

    def all_distances(self, dtype: np.dtype) -> Array:
        """(n, k) distances, rounded to float32 or float64."""


def open_ranking(engine: Any, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
    """For an engine of one problem, and (k, d) centres. `check` raises if the rows are bad."""
    if engine.in_parts:
        from .partitioned.engine import PartitionedRanking

        check()
        return PartitionedRanking(engine, centers)
    if engine.name == "cpu" and not engine.problems.sparse:
        from .cpu.ranking import CpuRanking

        return CpuRanking(engine, centers, check)
    check()
    if engine.name == "numpy":
        return ReferenceRanking(engine, centers)
    if engine.problems.sparse:
        from .cpu.sparse import SparseRanking

        return SparseRanking(engine, centers)
    from .cuda.ranking import CudaRanking

    return CudaRanking(engine, centers)


class ReferenceRanking:
    def __init__(self, engine: Engine, centers: np.ndarray) -> None:
        self._engine, self._centers = engine, centers
        self._n, self._metric = engine.problems.rows.shape[0], engine.problems.metric

    def _costs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        step = max(1, reference.BLOCK // max(self._centers.shape))
        for start in range(0, self._n, step):
            block = np.arange(start, min(start + step, self._n))
            rows = self._engine.rows_at(block)
            yield block, reference.costs(rows[:, None], self._centers, self._metric)

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        indices, least = np.empty((self._n, count), np.int32), np.empty((self._n, count))
        for block, costs in self._costs():
            indices[block] = order = costs.argsort(axis=1, kind="stable")[:, :count]
            least[block] = np.take_along_axis(costs, order, axis=1)
        return indices, self._metric.distances(least)

    def all_distances(self, dtype: np.dtype) -> np.ndarray:
        distances = np.empty((self._n, len(self._centers)), dtype)
        with np.errstate(over="ignore"):
            for block, costs in self._costs():
                distances[block] = self._metric.distances(costs)
        return distances
