"""Rows in the host's memory: a table of them, and the assigner that suits it and the metric."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from gpukmeans._core.groups import Groups
from gpukmeans._core.problem import Array, Problems, center_dtype
from gpukmeans._core.protocols import (
    Dataset,
    MeanDistances,
    Ranking,
    Seeding,
    SmallSearch,
    SparseDataset,
    UseSubset,
    ValueRange,
)
from gpukmeans.kernels.cpu.assign import distances, manhattan
from ..common.centering import Centering
from ..common.host import PlainSeeding
from ..common.memory import check_room, fit_bytes
from ..common.optimal_1d import find_on_host
from ..common.priced import PricedDataset
from ..common.silhouette import tiled_mean_distances
from .graph_search import search_graph
from .manhattan import ManhattanAssigner
from .ranking import CpuRanking
from .screened import ScreenedAssigner
from .seeding import TiledSeeding
from .small_search import search_small
from .sparse import SparseAssigner, SparsePoints, SparseRanking, SparseTable
from .table import Blocks, CpuTable

# What a start's own arrays add to its sample's, for each value of the centres.
START_BYTES_A_VALUE = 20
OPTIMUM_NANOSECONDS_A_ROW = 60
# Sparse rows whose largest value lies between these are fit for any metric.
ORDINARY_MAGNITUDES = 1e-140, 1e140
# A screen widens its range by up to this many radii, to take in the centres' prices.
PRICE_RADII = 8


def open_on_cpu(problems: Problems, n_threads: int | None, passes: int) -> "CpuDataset":
    check_room(fit_bytes(problems, iterating=passes > 1), problems)
    if problems.sparse:
        return CsrDataset(SparseTable(problems, n_threads))
    table = CpuTable(problems, n_threads)
    return ManhattanDataset(table) if problems.metric.absolute else ScreenedDataset(table, passes)


class CpuDataset(PricedDataset):
    name = "cpu"
    table: Blocks

    def value_range(self) -> ValueRange:
        return self.table.value_range

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        return self.table.rows_at(indices)

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        k: int | None = None,
        passes: int = 1,
        edges: np.ndarray | None = None,
    ) -> "CpuDataset":
        """A start's sample can take more memory than the fit: it has up to 2k centres."""
        problems, flat, d = self.problems, indices.ravel(), self.table.d
        sample = problems.sampled(
            np.broadcast_to(0, (len(flat), d)), indices.shape, weights, k, edges
        )
        needed = fit_bytes(sample, iterating=True)
        needed += START_BYTES_A_VALUE * sample.count * sample.k * d
        is_whole = not problems.sparse and self._are_all_rows(flat)
        if not (problems.sparse or is_whole):
            needed += len(flat) * d * problems.rows.dtype.itemsize
        check_room(needed, problems, 'this is for the start, and init="random" takes less')
        sample = replace(sample, rows=problems.rows if is_whole else self._copy_rows(flat))
        subset = open_on_cpu(sample, self.table.workers.limit, passes)
        subset.table.value_range = self.value_range()  # That of all the rows covers any of them.
        return subset

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> MeanDistances:
        from . import silhouette  # Most processes never need its kernels.

        if self.problems.sparse:
            return silhouette.sparse_mean_distances(self.table, order, sizes)
        return tiled_mean_distances(
            self, order, sizes, partial(silhouette.sum_distances, self.table)
        )

    def each_subset(self, groups: Groups, passes: int, use: UseSubset) -> None:
        """Threads gain more from a small subset each than from sharing its short rounds."""
        batches, workers = groups.batches(self.table.d), self.table.workers
        lengths = np.diff(groups.edges)
        # In nanoseconds. Reading a row costs about as much as comparing it with 32 centres.
        times = np.array([lengths[at].sum() * (groups.ks[at[0]] + 32.0) for at in batches])
        times *= passes * (self.table.d + 8) / 50
        longest_first = [batches[at] for at in np.argsort(-times)]
        # One that is over a thread's share would keep the others waiting, so it gets them all.
        large = int(np.count_nonzero(times * workers.limit > times.sum()))
        for numbers in longest_first[:large]:
            use(self.subset_of(groups.only(numbers), passes), numbers)

        def use_alone(_: int, first: int, stop: int) -> None:
            for numbers in longest_first[large + first : large + stop]:
                subset = cast(CpuDataset, self.subset_of(groups.only(numbers), passes))
                subset.table.workers.limit = 1
                use(subset, numbers)

        if large < len(batches):
            workers.run(use_alone, len(batches) - large, times.sum())

    def optimal_centers(self, k: int) -> np.ndarray:
        centers = np.empty((self.problems.count, k))
        self.table.workers.run(
            lambda _, first, stop: find_on_host(self.problems, first, stop, centers),
            len(centers),
            OPTIMUM_NANOSECONDS_A_ROW * self.table.n,
        )
        return centers[..., None]

    def _are_all_rows(self, indices: np.ndarray) -> bool:
        """Whether X itself can serve as a copy of these rows."""
        n = self.table.n
        is_whole = len(indices) == n and self.problems.rows.flags.c_contiguous
        return is_whole and np.array_equal(indices, np.arange(n))

    def _copy_rows(self, indices: np.ndarray) -> Array:
        rows = self.problems.rows
        if self.problems.sparse or not rows.flags.c_contiguous:
            return rows[indices]
        copy = np.empty((len(indices), rows.shape[1]), rows.dtype)
        # `take` releases the GIL, and with "clip" it writes straight into the copy.
        self.table.workers.run(
            lambda _, first, stop: rows.take(indices[first:stop], 0, copy[first:stop], "clip"),
            len(indices),
            10 * len(indices) + copy.nbytes / 4,
        )
        return copy


class DenseDataset(CpuDataset):
    table: CpuTable

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        kernel = manhattan.measure if self.problems.metric.absolute else distances.measure
        return self.table.measure_rows(kernel, rows, clusters, centers)

    def _widened_table(self, rows: np.ndarray, k: int) -> CpuTable:
        table, given = self.table, self.problems.rows
        dtype = np.result_type(center_dtype(given), self.problems.center_dtype)
        widened = np.empty((len(rows), table.d + 1), dtype)
        widened[:, -1] = 0

        def copy(_: int, first: int, stop: int) -> None:
            for at in range(first, stop, table.block_rows):
                block = slice(at, min(at + table.block_rows, stop))
                is_plain = not self.problems.metric.unit_length
                widened[block, :-1] = given[rows[block]] if is_plain else table.rows_at(rows[block])

        table.workers.run(copy, len(rows), 10 * len(rows) + widened.nbytes / 4)
        return CpuTable(self._widened_problems(widened, k), table.workers.limit)


class ScreenedDataset(DenseDataset):
    assigner: ScreenedAssigner

    def __init__(self, table: CpuTable, passes: int) -> None:
        self.table, self.problems = table, table.problems
        self.assigner = ScreenedAssigner(table, passes)

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        k: int | None = None,
        passes: int = 1,
        edges: np.ndarray | None = None,
    ) -> CpuDataset:
        subset = cast(ScreenedDataset, super().subset(indices, weights, k, passes, edges))
        subset.assigner.follow(self.assigner)
        return subset

    def search_small(self, searches: list[SmallSearch], k: int) -> np.ndarray | None:
        return search_small(self.table, searches, k)

    def search_graph(
        self, draw_rows: Callable[[], np.ndarray], k: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray] | None:
        self.assigner.drop_screens()  # The last run's copy of the rows makes room for the search's.
        return search_graph(self.table, draw_rows(), k, rng)

    def seeding(self) -> Seeding:
        self.assigner.drop_screens()  # The last run's copy of the rows makes room for the tiles.
        return TiledSeeding(self, self.table, self.assigner.direct_screen)

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        return CpuRanking(self.table, centers, check, lambda: self.assigner.centering)

    def _widened_ranking(self, rows: np.ndarray, centers: np.ndarray) -> Ranking:
        def centering() -> Centering:
            origins, radii = self.assigner.centering
            problem = self.problems.edges.searchsorted(rows[0], "right") - 1
            height = min(centers[:, -1].max(), PRICE_RADII * radii[problem])
            return Centering(
                np.append(origins[problem], 0)[None], np.hypot(radii[[problem]], height)
            )

        return CpuRanking(self._widened_table(rows, len(centers)), centers, lambda: None, centering)


class ManhattanDataset(DenseDataset):
    assigner: ManhattanAssigner

    def __init__(self, table: CpuTable) -> None:
        self.table, self.problems, self.assigner = table, table.problems, ManhattanAssigner(table)

    def seeding(self) -> Seeding:
        return PlainSeeding(self, self.assigner.gains)

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        return CpuRanking(self.table, centers, check)

    def _widened_ranking(self, rows: np.ndarray, centers: np.ndarray) -> Ranking:
        return CpuRanking(self._widened_table(rows, len(centers)), centers, lambda: None)


class CsrDataset(CpuDataset, SparseDataset):
    table: SparseTable
    assigner: SparseAssigner

    def __init__(self, table: SparseTable) -> None:
        self.table, self.problems, self.assigner = table, table.problems, SparseAssigner(table)

    def suspect_rows(self, limit: float) -> np.ndarray:
        """Reading all the rows as dense ones would take long."""
        least, most = ORDINARY_MAGNITUDES
        largest = abs(self.problems.rows.astype(np.float64)).max(axis=1).toarray().ravel()
        too_short = (largest < least) & self.problems.metric.unit_length
        return np.flatnonzero(~(largest <= most) | too_short)[:, None]

    def given_row(self, index: int) -> np.ndarray:
        return self.problems.rows[index : index + 1].toarray()[0]

    def stored_values(self) -> np.ndarray:
        return self.table.rows.values

    def with_rows(self, rows: Array) -> Dataset:
        return CsrDataset(SparseTable(replace(self.problems, rows=rows), self.table.workers.limit))

    def seeding(self) -> Seeding:
        return PlainSeeding(self, self.assigner.gains)

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        check()
        return SparseRanking(self.table, centers)

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        table = self._picked_table(rows, self.table.d, len(centers))
        points = SparsePoints.of(table, centers[None])
        return table.measure(points.refresh(), clusters.astype(np.int32))

    def _widened_ranking(self, rows: np.ndarray, centers: np.ndarray) -> Ranking:
        return SparseRanking(self._picked_table(rows, self.table.d + 1, len(centers)), centers)

    def _picked_table(self, rows: np.ndarray, columns: int, k: int) -> SparseTable:
        starts, indices, values, _ = self.table.rows
        picked = type(self.problems.rows)((values, indices, starts), (self.table.n, columns))[rows]
        table = SparseTable(self._widened_problems(picked, k), self.table.workers.limit)
        table.value_range = self.value_range()
        return table
