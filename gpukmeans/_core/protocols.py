"""What the algorithms may ask of a backend.

A dataset holds the rows of one or more independent problems, laid end to end. Everything that
describes a problem has the problem as its first axis: centres are (problems, k, d). `fit` is the
case of one problem. Row indices count through all the rows; labels count within a problem.
Masks named `active` choose problems, and the others are left as they are.

A cost is that of `reference.costs`, to the last bit (for sparse rows, nearly). Under "cosine",
every method sees the rows at unit length, and a row that has no direction as NaN.
"""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from .groups import Groups
from .placement import to_host
from .problem import Array, Problems
from .row_values import RowValues
from .steps import (
    Pull,
    accepted_among,
    as_valid_centers,
    best_trials,
    evenly_at,
    rotating_fractions,
)


class ValueRange(NamedTuple):
    """The range of a set of values."""

    largest: float  # the largest magnitude; not finite if any value is not
    lowest_bit: int  # every value is a multiple of 2**lowest_bit; may be a little low


class Change(NamedTuple):
    """What a round did, a count for each problem."""

    moved: np.ndarray  # rows of positive weight that changed cluster; all of them in round one
    empty: np.ndarray  # clusters with no weight; read only where rows moved


class Summary(NamedTuple):
    """The outcome of the last assignment, in arrays that the backend will not write again."""

    labels: Array  # (n,) int32
    distances: Array  # (n,) float64, as `Metric.distances` gives them
    sizes: Array  # (problems, k) int64: rows with each label, whatever their weight
    inertia: list[Fraction]  # each problem's exact sum of weight times cost; half for cosine


class MeanDistances(NamedTuple):
    """What a row's silhouette is made of, for each row."""

    own: np.ndarray  # the mean distance from the other rows of its cluster; 0 if there are none
    nearest: np.ndarray  # the least mean distance from the rows of another cluster

    @classmethod
    def of_sums(cls, own: np.ndarray, nearest: np.ndarray, sizes: np.ndarray) -> "MeanDistances":
        """From the sum over each row's own cluster, for rows that are sorted by cluster."""
        return cls(own / np.maximum(sizes - 1, 1).repeat(sizes), nearest)


class SmallSearch(NamedTuple):
    """One problem for `Dataset.search_small`, and the effort that it is worth."""

    rows: np.ndarray  # indices
    weights: np.ndarray  # theirs, all positive
    fewest_rounds: int
    most_rounds: int
    nanoseconds: float  # about how long those take
    seed: int


class Dataset(Protocol):
    """The rows, where they lie: on the CPU, on a GPU, or in parts."""

    name: str  # what runs: "numpy", "cpu", "cuda:0", "cuda:0,cuda:1" or "dask"
    problems: Problems
    assigner: "Assigner"  # There is one, so that its copies of the rows serve every run.
    remote: bool = False  # whether rows are costly to fetch; arrays as long as them are then Dask's

    def value_range(self) -> ValueRange:
        """Only this, `rows_at` and the methods that take a `limit` or `check` meet bad values."""

    def suspect_rows(self, limit: float) -> Iterable[np.ndarray]:
        """Batches of rising indices, among which is the first row with a value beyond `limit`."""
        return self.problems.batches(slice(0, self.problems.rows.shape[0]))

    def given_row(self, index: int) -> np.ndarray:
        """One row as X holds it, whatever the metric."""
        return to_host(self.problems.rows[index : index + 1])[0]

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        """The chosen rows as float64, of shape (*indices.shape, d)."""

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        k: int | None = None,
        passes: int = 1,
        edges: np.ndarray | None = None,
    ) -> "Dataset":
        """A dataset of (any number of problems, m) rows, with new weights, beside this one.

        It takes up to `k` centres, by default as many as this one, for about `passes` assignments.
        With `edges`, the indices are flat, and problem p has those from edges[p] to edges[p + 1].
        """

    def subset_of(self, groups: Groups, passes: int) -> "Dataset":
        """A problem for each group, with the rows' own weights."""
        weights = None if self.problems.weights is None else self.problems.weights[groups.rows]
        return self.subset(groups.rows, weights, int(groups.ks.max()), passes, groups.edges)

    def each_subset(self, groups: Groups, passes: int, use: "UseSubset") -> None:
        """Call `use` with a subset for each batch of groups that share a k, and their numbers.

        Calls may come from several threads at once.
        """
        for numbers in groups.batches(self.problems.rows.shape[1]):
            use(self.subset_of(groups.only(numbers), passes), numbers)

    def resample(self, sample: "Dataset", indices: np.ndarray) -> "Dataset":
        """`subset` with no weights, in place of an earlier one of that shape, which is used up."""
        return self.subset(indices, None, sample.problems.k)

    def rotating_rows(self, offsets: np.ndarray, step: float) -> Iterator[Array]:
        """The rows at `rotating_fractions`, for `subset`. Each array lasts until the next."""
        firsts, lengths = self.problems.edges[:-1], np.diff(self.problems.edges)
        return (evenly_at(part, firsts, lengths) for part in rotating_fractions(offsets, step))

    def pull_centers(self, centers: Array, weights: Array, pull: Pull) -> tuple[Array, Array]:
        """A mini-batch step over these rows, which have no weights: the new centres and weights.

        They may be left on the device, for the next step to take and write over. The assigner is
        left with the rows' labels, and with their means as its centres.
        """
        centers, every = as_valid_centers(centers, self.problems), np.ones(len(centers), bool)
        updater = self.assigner.start(centers)
        self.assigner.assign(every)
        updater.update(every)
        means, labels = to_host(self.assigner.centers()), to_host(self.assigner.labels())
        return pull.apply(centers, weights, means, labels)

    def row_costs(self) -> RowValues:
        """The assigner's `costs` and `labels`, for rows that have no weights."""
        assigner, edges = self.assigner, self.problems.edges
        return RowValues(to_host(assigner.costs()), edges, lambda: to_host(assigner.labels()))

    def seeding(self) -> "Seeding":
        """A state with no seeds yet. This ends the assigner's run."""

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> "Ranking":
        """For one problem and (k, d) centres. It calls `check` if some row may be bad."""

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """From each of some rows, which never fall, to its one of (k, d) centres."""

    def cheapest(
        self, rows: np.ndarray, centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For rising rows, the `count` of (k, d) centres with the least cost plus price, and that.

        Ties go to the lowest. The sums are rounded, alike on every backend. An infinite price
        leaves a centre out.
        """

    def priced_labels(self, centers: np.ndarray, prices: np.ndarray) -> Array:
        """Every row's `cheapest` centre."""
        rows = np.arange(self.problems.rows.shape[0])
        return self.cheapest(rows, centers, prices, 1)[0].ravel()

    def optimal_centers(self, k: int) -> np.ndarray | None:
        """For one column under "euclidean": the (problems, k, 1) centres of least inertia, rising.

        With too few distinct values, the last is repeated. None if the rows are in parts, and
        cannot be gathered in memory.
        """

    def nearest_others(self, points: np.ndarray, count: int) -> np.ndarray | None:
        """For each of (m, d) points, the `count` nearest of them, itself included.

        None, unless the device compares all the pairs sooner than the host could guess.
        """
        return None

    def mean_distances(self, order: np.ndarray, sizes: np.ndarray) -> MeanDistances | None:
        """For the rows in this `order`, in which clusters of these `sizes` follow each other.

        None, unless the backend has a kernel for it. The metric is not "cosine".
        """
        return None

    def search_small(self, searches: list[SmallSearch], k: int) -> np.ndarray | None:
        """(problems, k, d) starting centres, from a local search that runs whole in the backend.

        None if it has no such search, or if its arithmetic is too coarse for these rows.
        """
        return None

    def search_graph(
        self, draw_rows: Callable[[], np.ndarray], k: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """(k, d) starting centres for the drawn rows of one problem, and how many rows each has.

        A row meets only the centres near its own, so the time hardly grows with k. Far rows may be
        left out. None as for `search_small`.
        """
        return None


UseSubset = Callable[[Dataset, np.ndarray], None]


class SparseDataset(Dataset, Protocol):
    """What a dataset adds if its `problems.sparse`."""

    def stored_values(self) -> np.ndarray:
        """The CSR array's `data`, as the metric sees it. Do not write to it."""

    def with_rows(self, rows: Array) -> Dataset:
        """The same problems over other CSR rows, which may have other columns."""


class Assigner(Protocol):
    """The assignment step. It holds the centres, and each row's label."""

    def label(self, centers: Array) -> None:
        """Assign every row to (problems, k, d) centres, once. They may be on any device."""

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        """`label`, unless some value is not finite or its magnitude is above `limit`."""

    def start(self, centers: Array) -> "Updater":
        """Begin a run of rounds from these centres. Any earlier run ends."""

    def assign(self, active: np.ndarray) -> None:
        """Label each row with its nearest centre, ties to the lowest."""

    def take_labels(self, labels: np.ndarray) -> None:
        """In a run, put these labels in place of those of `assign`, for the updater and `summary`.

        A problem whose labels this changes must not be assigned again in this run.
        """

    def run_rounds(self, updater: "Updater", active: np.ndarray, most: int) -> tuple[Change, int]:
        """From 1 to `most` rounds of `assign` and `update`: what the last did, and how many ran.

        Only the last may leave a problem with an empty cluster, or with no row moved. A backend
        that fuses the steps may have labelled the other problems for the next round already.
        """
        self.assign(active)
        return updater.update(active), 1

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        """Put these clusters' centres on the points. `problem` is one for all, or one for each."""

    def centers(self) -> Array:
        """A copy of the (problems, k, d) centres."""

    def labels(self) -> Array:
        """A copy of the labels."""

    def costs(self) -> Array:
        """From each row to where the centre that it is labelled with stands now; a new array."""

    def summary(self) -> Summary: ...

    def labels_and_distances(self) -> tuple[Array, Array]:
        return self.summary()[:2]

    def largest(self, costs: Array, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions and values of all the costs at or above a cutoff that `wanted` reach."""
        positions = np.flatnonzero(costs >= np.partition(costs, -wanted)[-wanted])
        return positions, costs[positions]


class Updater(Protocol):
    """The update step of one run. It keeps each cluster's exact totals from round to round."""

    def update(self, active: np.ndarray) -> Change:
        """Move each centre as `reference.updated` does. An empty one stays where it is."""

    def empty_clusters(self, problem: int) -> np.ndarray:
        """The clusters that the last `update` found empty, in order."""

    def shifts(self) -> np.ndarray:
        """(problems, k) costs from the centres before the last `update` to the centres now."""


class Seeding(Protocol):
    """What k-means++ draws by: each row's D², which is its cost from the nearest seed.

    Once `gains` has been called, D² may be an estimate too. That of a row on a seed stays 0.
    Weighted D² is in any unit that stays the same for this object.
    """

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        """Add (problems, b, d) seeds, and return each problem's total weighted D²."""

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows at (problems, m) fractions in [0, 1) of the running weighted D², and their D².

        A problem whose total is 0 gives any of its rows.
        """

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        """How much weighted D² each of (problems, m) rows would remove if it alone became a seed.

        An estimate will do, if it is the same on every run and thread count, and resolves the
        distances within a group that lies far from the rest.
        """

    def propose(
        self, dataset: Dataset, fractions: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(problems, b, d) rows of the dataset, and which of them are accepted.

        Each has the best gain of those drawn at its line of (problems, b, trials) fractions. It is
        accepted unless an earlier one that was accepted is within its share of its D².
        """
        candidates, d2 = self.draw(fractions.reshape(len(fractions), -1))
        best = best_trials(self.gains(candidates), fractions.shape[2]).reshape(shares.shape)
        points = dataset.rows_at(candidates.take(best))
        return points, accepted_among(points, d2.take(best) * shares, dataset.problems.metric)

    def add_accepted(self, seeds: np.ndarray) -> np.ndarray:
        """`add_seeds` for those that `propose` accepted, which a backend may have added already."""
        return self.add_seeds(seeds)


class PreparedCenters(Protocol):
    """Centres in a backend's own form, for queries too small to repay opening a `Dataset`."""

    def nearest(self, rows: Array, count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """As `Ranking.nearest`, for (n, d) rows. Threads may call it at once.

        None if a dataset would be quicker, or if some value may be bad.
        """


class Ranking(Protocol):
    """Rows against every centre. Centres are ordered by their costs, ties to the lowest."""

    def nearest(self, count: int) -> tuple[Array, Array]:
        """(n, count) int32 centres, nearest first, and their float64 distances."""

    def all_distances(self, dtype: np.dtype) -> Array:
        """(n, k) distances, rounded to float32 or float64."""
