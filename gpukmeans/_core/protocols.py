"""What the Lloyd loop, the starts and the results may ask of a backend.

An engine holds the rows of one or more independent problems, laid end to end. Everything that
describes a problem has the problem as its first axis: centres are (problems, k, d). `fit` is the
case of one problem. Row indices count through all the rows; labels count within a problem.
"""

from abc import ABC, abstractmethod
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .problem import Array, Problems


class ValueRange(NamedTuple):
    """The range of a set of values."""

    largest: float  # the largest magnitude; not finite if any value is not
    lowest_bit: int  # every value is a multiple of 2**lowest_bit; may be a little low


class Change(NamedTuple):
    """What a round did, a count for each problem."""

    moved: np.ndarray  # rows of positive weight that changed cluster; all of them in round one
    empty: np.ndarray  # clusters with no weight; read only where rows moved


class Summary(NamedTuple):
    """The outcome of the last assignment, in arrays that the engine will not write again."""

    labels: Array  # (n,) int32
    distances: Array  # (n,) float64, as `metrics.distances_from` gives them
    sizes: Array  # (problems, k) int64: rows with each label, whatever their weight
    inertia: list[Fraction]  # each problem's exact sum of weight times cost; half for cosine


class Seeding(ABC):
    """Each row's gap, its cost from the nearest seed, which k-means++ works from.

    Once `gains` has been called, gaps may be estimates too. That of a row on a seed stays 0.
    A row's mass is its weight times its gap, in any unit that stays the same for this object.
    """

    @abstractmethod
    def approach(self, seeds: np.ndarray) -> np.ndarray:
        """Add (problems, b, d) seeds, and return each problem's total mass.

        This may use up the engine's centres and labels.
        """

    @abstractmethod
    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows found at (problems, m) fractions in [0, 1) of the running mass; their gaps.

        A problem with no mass gives any of its rows.
        """

    @abstractmethod
    def gains(self, candidates: np.ndarray) -> np.ndarray:
        """How much mass each of (problems, m) rows would remove if it alone became a seed.

        An estimate will do, if it is the same on every run and thread count, and sees the gaps
        within a group that lies far from the rest.
        """


class Engine(ABC):
    """Rows on one device. Masks named `active` choose problems; the others are left as they are.

    A "squared distance" here is the metric's cost, that of `reference.costs` to the last bit
    (for sparse rows, nearly).
    Under "cosine" the rows are seen as `metrics.unit_rows` in every method, so that a row with no
    direction is NaN. Centres are taken as given, and only `update` brings them to unit length.
    """

    name: str  # what ran: "numpy", "cpu", "cuda:0", "cuda:0,cuda:1" or "dask"
    problems: Problems
    in_parts = False  # whether it is a `split.engine.SplitEngine`
    remote = False  # whether rows are costly to fetch; arrays as long as them are then Dask's

    @abstractmethod
    def value_range(self) -> ValueRange:
        """The values' range. Only this, `rows_at` and `label_if_within` meet bad ones."""

    @abstractmethod
    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        """The chosen rows as float64, of shape (*indices.shape, d)."""

    @abstractmethod
    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        *,
        k: int | None = None,
        passes: int = 1,
    ) -> "Engine":
        """An engine on the same device, over (any number of problems, m) rows with new weights.

        It takes up to `k` centres, by default as many as this one, for about `passes` assignments.
        """

    def resample(self, sample: "Engine", indices: np.ndarray) -> "Engine":
        """`subset` with no weights, in place of an earlier one of that shape, which is used up."""
        return self.subset(indices, None, k=sample.problems.k)

    def nearest_others(self, points: np.ndarray, count: int) -> np.ndarray | None:
        """For each of (m, d) points, the `count` nearest of them, itself included.

        None, unless the device compares all the pairs sooner than the host could guess.
        """
        return None

    @abstractmethod
    def seeding(self) -> Seeding:
        """A state with no seeds yet. This ends any run."""

    @abstractmethod
    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        """Take (problems, k, d) centres, and forget any earlier run.

        With `iterate` false, one `assign` follows and no `update`.
        """

    @abstractmethod
    def assign(self, active: np.ndarray) -> None:
        """Label each row with its nearest centre, ties to the lowest."""

    @abstractmethod
    def update(self, active: np.ndarray) -> Change:
        """Move each centre as `reference.updated` does. An empty one stays where it is."""

    @abstractmethod
    def empty_clusters(self, problem: int) -> np.ndarray:
        """The clusters that the last `update` found empty, in order."""

    @abstractmethod
    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        """Put empty clusters' centres on the points. `problem` is one for all, or for each."""

    @abstractmethod
    def shifts(self) -> np.ndarray:
        """(problems, k) squared distances from the centres before the last `update` to now."""

    @abstractmethod
    def centers(self) -> Array:
        """A copy of the (problems, k, d) centres."""

    @abstractmethod
    def labels(self) -> Array:
        """A copy of the labels."""

    @abstractmethod
    def squared_distances(self) -> Array:
        """From each row to where the centre that it is labelled with stands now; a new array."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def run_round(self, active: np.ndarray) -> Change:
        """`assign` and `update`, when the next step is one of those again or reads no labels.

        An engine may use the wait to label a problem anew, unless it has an empty cluster.
        """
        self.assign(active)
        return self.update(active)

    def run_rounds(self, active: np.ndarray, most: int) -> tuple[Change, int]:
        """From 1 to `most` rounds: what the last did, and how many there were.

        Only the last may leave a problem with an empty cluster, or with no row moved.
        """
        return self.run_round(active), 1

    def label(self, centers: np.ndarray) -> None:
        """Assign every row to the given centres, once."""
        self.start(centers, iterate=False)
        self.assign(np.ones(self.problems.count, bool))

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        """`label`, unless some value is not finite or its magnitude is above `limit`."""
        within = self.value_range().largest <= limit
        if within:
            self.label(centers)
        return within
