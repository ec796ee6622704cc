"""What the CPU's engines share, whatever their metric and however their rows are stored."""

from functools import reduce
from typing import Self

import numpy as np

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Summary, ValueRange
from gpukmeans.kernels.common.exact import ANY_PRODUCT
from gpukmeans.kernels.cpu.update.summary import EXPONENTS, summarise
from gpukmeans.kernels.cpu.update.totals import LABEL_LANES

from ..common.host import HostEngine
from ..common.memory import check_room, engine_bytes
from .table import Blocks, IterationState
from .workers import PerWorker

# What a start's own arrays add to its engine's, for each value of the centres.
START_BYTES_A_VALUE = 20


class CompiledEngine(HostEngine):
    name = "cpu"
    _table: Blocks

    def __init__(self, problems: Problems, n_threads: int | None, passes: int) -> None:
        check_room(engine_bytes(problems, iterating=passes > 1), problems)
        self.problems, self._passes = problems, passes
        self._padded_labels = np.zeros(problems.rows.shape[0] + LABEL_LANES, np.int32)
        self._labels = self._padded_labels[:-LABEL_LANES]

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        *,
        k: int | None = None,
        passes: int = 1,
    ) -> Self:
        """A start's sample can take more memory than the fit: it has up to 2k centres."""
        rows, d = self.problems.rows, self._table.d
        shape_only = np.broadcast_to(0, (indices.size, d))
        sample = self.problems.sampled(shape_only, indices.shape, None, k)
        needed = engine_bytes(sample, iterating=True)
        needed += START_BYTES_A_VALUE * sample.count * sample.k * d
        if not (self.problems.sparse or self._are_all_rows(indices.ravel())):
            needed += indices.size * d * rows.dtype.itemsize
        check_room(needed, self.problems, 'this is for the start, and init="random" takes less')
        return super().subset(indices, weights, k=k, passes=passes)

    def _are_all_rows(self, indices: np.ndarray) -> bool:
        """Whether X itself can serve as a copy of these rows."""
        n = self._table.n
        is_whole = len(indices) == n and self.problems.rows.flags.c_contiguous
        return is_whole and np.array_equal(indices, np.arange(n))

    def _over(self, problems: Problems, passes: int) -> Self:
        engine = type(self)(problems, self._table.workers.limit, passes)
        engine._table.value_range = (
            self.value_range()
        )  # The range of all the rows covers any of them.
        return engine

    def _copy_rows(self, indices: np.ndarray) -> Array:
        rows = self.problems.rows
        if self.problems.sparse or not rows.flags.c_contiguous:
            return rows[indices]
        if self._are_all_rows(indices):
            return rows
        copy = np.empty((len(indices), rows.shape[1]), rows.dtype)
        # `take` releases the GIL, and with "clip" it writes straight into the copy.
        self._table.workers.run(
            lambda _, first, stop: rows.take(indices[first:stop], 0, copy[first:stop], "clip"),
            len(indices),
            10 * len(indices) + copy.nbytes / 4,
        )
        return copy

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        return self._table.rows_at(indices)

    def labels(self) -> np.ndarray:
        return self._table.copy_labels(self._labels, np.empty_like(self._labels))

    def value_range(self) -> ValueRange:
        return self._table.value_range

    def _take_centers(self, centers: np.ndarray) -> None:
        count, k, d = centers.shape
        self._padded_centers = np.zeros((count, k, self._table.pitch))
        self._centers = self._padded_centers[:, :, :d]
        self._centers[:] = centers.astype(self.problems.center_dtype, copy=False)
        self._state = IterationState(
            self._padded_centers, np.empty(count, bool), self._padded_labels
        )

    def summary(self) -> Summary:
        table, (count, k, _), metric = self._table, self._centers.shape, self.problems.metric
        lengths, factor = self.squared_distances(), metric.distance_factor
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
