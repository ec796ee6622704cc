"""One problem whose rows are in parts."""

from collections.abc import Callable

import numpy as np

from gpukmeans._core.groups import Groups
from gpukmeans._core.metric import unit_rows
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import (
    Dataset,
    MeanDistances,
    Ranking,
    Seeding,
    SmallSearch,
    UseSubset,
    ValueRange,
)
from gpukmeans._core.shards import ComputedShard, Shards
from ..common.memory import free_bytes
from ..plan import Plan, Request
from .assigner import PartitionedAssigner
from .executor import LABELS, Column, Executor
from .parts import Part
from .seeding import PartitionedSeeding

# `open_dataset`, which is passed in because it is what makes these datasets too.
Opener = Callable[[Problems, Request, int], Dataset]
# What the host holds while it gathers one column, sorts it, and finds its optimum.
OPTIMUM_BYTES_A_ROW = 56
# The same for gathered groups: their rows, the copies that are at work, and those copies' screens.
GATHERED_BYTES_A_VALUE, GATHERED_BYTES_A_ROW = 20, 160


class PartitionedDataset(Dataset):
    def __init__(self, executor: Executor, plan: Plan, samples_on: str, opener: Opener) -> None:
        """Samples of the rows are gathered, and opened on the backend `samples_on`."""
        self.problems, self.name, self.remote = executor.problems, executor.name, executor.remote
        if plan.fitting and self.problems.metric.absolute:
            raise ValueError(
                'metric="manhattan" needs all the rows in the memory of one device, because the '
                "medians of parts do not add up to the median of the whole; fit a sample, and "
                "predict"
            )
        self._executor, self._opener = executor, opener
        self._memory_limit = plan.request.memory_limit
        self._for_samples = Request(samples_on, plan.request.n_threads)
        self.assigner = PartitionedAssigner(executor, plan.request.n_threads)

    def value_range(self) -> ValueRange:
        return self._executor.value_range()

    def suspect_rows(self, limit: float) -> np.ndarray:
        executor = self._executor
        part = next(at for at, own in enumerate(executor.ranges) if not own.largest <= limit)
        (row,) = executor.ask_some(Part.first_beyond, {part: limit})
        return np.array([[executor.edges[part] + row]])

    def given_row(self, index: int) -> np.ndarray:
        return self.given_rows(np.array([index]))[0]

    def given_rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows at flat indices, as X holds them."""
        edges, order = self._executor.edges, indices.argsort()
        cuts = (rising := indices[order]).searchsorted(edges)
        parts = np.flatnonzero(np.diff(cuts)).tolist()
        own = {part: rising[cuts[part] : cuts[part + 1]] - edges[part] for part in parts}
        rows = np.empty((len(indices), self.problems.rows.shape[1]), self.problems.rows.dtype)
        pieces = self._executor.ask_some(Part.take, own)
        for part in reversed(parts):
            rows[order[cuts[part] : cuts[part + 1]]] = pieces.pop()
        return rows

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        rows = self.given_rows(indices.ravel())
        if self.problems.metric.unit_length:
            rows = unit_rows(rows, self.problems.center_dtype)
        return rows.astype(np.float64, copy=False).reshape(*indices.shape, rows.shape[1])

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        k: int | None = None,
        passes: int = 1,
        edges: np.ndarray | None = None,
    ) -> Dataset:
        chosen = self.problems.sampled(
            self.given_rows(indices.ravel()), indices.shape, weights, k, edges
        )
        return self._opener(chosen, self._for_samples, passes)

    def each_subset(self, groups: Groups, passes: int, use: UseSubset) -> None:
        """One pass gathers as many groups as memory holds. A larger group is streamed."""
        row_bytes = GATHERED_BYTES_A_VALUE * self.problems.rows.shape[1] + GATHERED_BYTES_A_ROW
        most_rows = self._room() // row_bytes
        for numbers in groups.cut(np.flatnonzero(groups.ks), most_rows):
            own = groups.only(numbers)
            if len(own.rows) > most_rows:
                use(self._streamed(own, passes), numbers)
            else:
                self._use_gathered(own, passes, use, numbers)

    def _use_gathered(self, own: Groups, passes: int, use: UseSubset, numbers: np.ndarray) -> None:
        gathered = self.subset_of(own._replace(ks=np.ones(1, int)), passes=1)
        own = own._replace(rows=np.arange(len(own.rows)))
        # Rows that a GPU has no room for are in parts again, and must not be gathered for ever.
        kind = Dataset if isinstance(gathered, PartitionedDataset) else type(gathered)
        kind.each_subset(gathered, own, passes, lambda subset, at: use(subset, numbers[at]))

    def _streamed(self, group: Groups, passes: int) -> Dataset:
        rows, weights = self.problems.rows, self.problems.weights
        shape = len(group.rows), rows.shape[1]
        shard = ComputedShard(
            "X", shape, rows.dtype, lambda span: self.given_rows(group.rows[span])
        )
        own = None if weights is None else weights[group.rows]
        problems = self.problems.sampled(Shards([shard]), (1, shape[0]), own, int(group.ks[0]))
        # Gathering a block takes a second copy of it.
        request = self._for_samples._replace(memory_limit=self._room() // 2)
        return self._opener(problems, request, passes)

    def _room(self) -> int:
        """The bytes that gathered rows may take."""
        return self._memory_limit or free_bytes() // 2

    def optimal_centers(self, k: int) -> np.ndarray | None:
        n = self.problems.rows.shape[0]
        if self.remote or n * OPTIMUM_BYTES_A_ROW > self._room():
            return None
        whole = self.problems.with_rows(self.given_rows(np.arange(n)), self.problems.weights)
        return self._opener(whole, self._for_samples, 1).optimal_centers(k)

    def search_small(self, searches: list[SmallSearch], k: int) -> np.ndarray | None:
        (search,) = searches
        sample = self.subset(search.rows[None], None, k)
        return sample.search_small([search._replace(rows=np.arange(len(search.rows)))], k)

    def search_graph(
        self, draw_rows: Callable[[], np.ndarray], k: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if self._for_samples.backend != "cpu":
            return (
                None  # Only the CPU has this search, and the rows are too many to gather in vain.
            )
        rows = draw_rows()
        return self.subset(rows[None], None, k).search_graph(lambda: np.arange(len(rows)), k, rng)

    def seeding(self) -> Seeding:
        return PartitionedSeeding(self, self._executor)

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        check()
        return PartitionedRanking(self._executor, centers)

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return np.concatenate(self._executor.ask_about(Part.costs_at, rows, [clusters], centers))

    def cheapest(
        self, rows: np.ndarray, centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        answers = self._executor.ask_about(Part.cheapest, rows, [], centers, prices, count)
        clusters, priced = map(np.concatenate, zip(*answers, strict=True))
        return clusters, priced

    def priced_labels(self, centers: np.ndarray, prices: np.ndarray) -> Array:
        return self._executor.per_row([LABELS], Part.priced_labels, centers, prices)[0][0]

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> MeanDistances | None:
        """Rows that are few enough to be compared in pairs also fit on one device."""
        return self.subset(order[None], None).mean_distances(np.arange(len(order)), sizes)


class PartitionedRanking:
    def __init__(self, executor: Executor, centers: np.ndarray) -> None:
        self._executor, self._centers = executor, centers

    def nearest(self, count: int) -> tuple[Array, Array]:
        columns = [Column(np.int32, (count,)), Column(np.float64, (count,))]
        (indices, distances), _ = self._executor.per_row(
            columns, Part.nearest, self._centers, count
        )
        return indices, distances

    def all_distances(self, dtype: np.dtype) -> Array:
        columns = [Column(dtype.type, (len(self._centers),))]
        return self._executor.per_row(columns, Part.all_distances, self._centers, dtype)[0][0]
