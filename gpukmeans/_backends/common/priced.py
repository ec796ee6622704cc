"""Prices as one more column, so that every backend's ranking serves for priced costs."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from gpukmeans._core.metric import EUCLIDEAN
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset, Ranking


class PricedDataset(Dataset):
    """Rows get a last column of 0, and a centre's is as far from 0 as costs its price."""

    batch_values = 1 << 22  # Rows are copied this many values at a time.

    @abstractmethod
    def _widened_ranking(self, rows: np.ndarray, centers: np.ndarray) -> Ranking:
        """Of these rows, as the metric sees them, with that column. `centers` have it already."""

    def _widened_problems(self, widened: Array, k: int) -> Problems:
        metric = self.problems.metric if self.problems.metric.absolute else EUCLIDEAN
        problems = self.problems.sampled(widened, (1, widened.shape[0]), None, k)
        return replace(problems, metric=metric, center_dtype=np.dtype(np.float64))

    def _batches(self, count: int) -> list[slice]:
        rows = self.problems.rows
        row_values = rows.nnz // rows.shape[0] if self.problems.sparse else rows.shape[1]
        step = max(1, self.batch_values // (row_values + 16))
        return [slice(at, at + step) for at in range(0, count, step)]

    def cheapest(
        self, rows: np.ndarray, centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        offered = np.flatnonzero(prices < np.inf).astype(np.int32)
        least, absolute = prices.min(), self.problems.metric.absolute
        above = prices[offered] - least
        widened = np.column_stack([centers[offered], above if absolute else np.sqrt(above)])
        clusters, priced = np.empty((len(rows), count), np.int32), np.empty((len(rows), count))
        for batch in self._batches(len(rows)):
            found = self._widened_ranking(rows[batch], widened).nearest(count)
            clusters[batch], priced[batch] = map(to_host, found)
        if not absolute:
            priced *= priced
        priced += least
        return (clusters if len(offered) == len(prices) else offered[clusters]), priced
