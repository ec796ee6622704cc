"""Samples of a dataset's rows, and Lloyd's rounds on them.

Weights here are in the unit of `safe_weights`, so that no sum of weight times cost overflows.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from gpukmeans._backends.common.host import safe_weight, safe_weights
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.row_values import RowValues
from gpukmeans._core.steps import as_valid_centers, evenly_at, rotating_fractions

TINY = np.finfo(float).tiny
# The backends' exact totals are shorter, and so faster, if a weight has few bits.
WEIGHT_BITS = 8


def spread_fractions(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """(count, size) fractions, one in each of `size` equal slices of [0, 1)."""
    return (np.arange(size) + rng.random((count, size))) / size


class Clusters:
    """A sample's rows, grouped. Weights and inertias estimate those of all the rows."""

    def __init__(self, sample: "Sample", centers: np.ndarray, labels: np.ndarray) -> None:
        self.sample = sample
        self.centers = centers  # (problems, k, d)
        self.labels = labels  # (problems, rows), counting through the clusters of all problems

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each cluster's sum of a value for each row."""
        count, k, _ = self.centers.shape
        return np.bincount(self.labels.ravel(), values.ravel(), count * k).reshape(count, k)

    @cached_property
    def weights(self) -> np.ndarray:
        return self.totals(self.sample.weights)

    @cached_property
    def costs(self) -> np.ndarray:
        """From each row to its centre. First ask for them before the sample's next `run_lloyd`."""
        return to_host(self.sample.dataset.assigner.costs()).reshape(self.labels.shape)

    @cached_property
    def inertias(self) -> np.ndarray:
        return self.totals(self.sample.weights * self.costs)

    def replace(self, problems: np.ndarray, other: Self, theirs: np.ndarray) -> None:
        """Take over the state of other problems, which have the same rows."""
        for part in ("inertias", "weights", "costs", "centers", "labels"):
            getattr(self, part)[problems] = getattr(other, part)[theirs]
        self.labels[problems] += ((problems - theirs) * self.centers.shape[1])[:, None]


class Sample:
    """A dataset whose problems have equally many rows, and the weight that each row stands for."""

    def __init__(self, dataset: Dataset, weights: np.ndarray) -> None:
        self.dataset, self.weights = dataset, weights  # (problems, rows)

    @classmethod
    def weighted(
        cls, dataset: Dataset, rows: np.ndarray, weights: np.ndarray, k: int, passes: int
    ) -> Self:
        shares = weights / np.maximum(weights.max(axis=1, keepdims=True), TINY)
        if shares.min() == 1:
            return cls(dataset.subset(rows, None, k=k, passes=passes), weights)
        fractions, exponents = np.frexp(shares)
        rounded = np.ldexp(np.round(fractions * 2**WEIGHT_BITS), exponents - WEIGHT_BITS)
        return cls(dataset.subset(rows, rounded, k=k, passes=passes), weights)

    def part(self, problems: np.ndarray, passes: int) -> Self:
        """A sample of only these problems."""
        rows = np.arange(self.weights.size).reshape(self.weights.shape)[problems]
        k = self.dataset.problems.k
        return self.weighted(self.dataset, rows, self.weights[problems], k, passes)

    def run_lloyd(self, centers: np.ndarray, rounds: int) -> Clusters:
        """Lloyd's rounds. An empty centre stays where it is, for a merge to remove."""
        dataset, count = self.dataset, len(centers)
        updater = dataset.assigner.start(as_valid_centers(centers, dataset.problems))
        running = np.ones(count, bool)
        for _ in range(rounds - 1):
            running &= dataset.assigner.run_rounds(updater, running, 1)[0].moved > 0
            if not np.count_nonzero(running):
                break
        else:
            # Not `run_rounds`, which may go on to label the rows for the moved centres.
            dataset.assigner.assign(running)
            updater.update(running)
        return self.clusters()

    def clusters(self) -> Clusters:
        """As the dataset's assigner has them now."""
        centers = to_host(self.dataset.assigner.centers())
        count, k, _ = centers.shape
        labels = to_host(self.dataset.assigner.labels()).reshape(count, -1)
        return Clusters(self, centers, labels + k * np.arange(count)[:, None])


class Population:
    """Some of a dataset's rows, with weights. Every problem has at least one."""

    def __init__(
        self, dataset: Dataset, rows: np.ndarray | None, weights: np.ndarray | float
    ) -> None:
        """`rows` rise, and None means all. `weights` are theirs, or one weight for all."""
        self.dataset, self._rows, self.weights = dataset, rows, weights
        edges = dataset.problems.edges
        edges = edges if rows is None else rows.searchsorted(edges)
        self.firsts, self.lengths = edges[:-1], edges[1:] - edges[:-1]
        self.count, self.longest = len(self.lengths), int(self.lengths.max())
        if isinstance(weights, np.ndarray):
            self.totals = np.add.reduceat(weights, self.firsts)
            self._running = (weights / self.totals.repeat(self.lengths)).cumsum()
        else:
            self.totals = self.lengths * weights

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """The rows of positive weight. The others have no effect on any draw."""
        problems, unit = dataset.problems, safe_weight(dataset.problems, dataset.value_range())
        if problems.weights is None:
            return cls(dataset, None, unit)
        rows = np.flatnonzero(problems.weights)
        weights = safe_weights(problems, dataset.value_range())[rows]
        return cls(dataset, rows, unit if weights.min() == unit else weights)

    @property
    def row_values(self) -> int:
        """How many values a row stores, on average."""
        problems = self.dataset.problems
        n, d = problems.rows.shape
        return problems.rows.nnz // n + 1 if problems.sparse else d

    def rows(self, places: np.ndarray) -> np.ndarray:
        """The dataset's numbers for these places in the population."""
        return places if self._rows is None else self._rows[places]

    def weights_at(self, places: np.ndarray) -> np.ndarray:
        if isinstance(self.weights, np.ndarray):
            return self.weights[places]
        return np.full(places.shape, self.weights)

    def own(self, values: np.ndarray) -> np.ndarray:
        """The population's part of a value for each of the dataset's rows."""
        return values if self._rows is None else values[self._rows]

    def costs_from(self, centers: np.ndarray) -> RowValues:
        """Each row's cost from its nearest centre.

        The dataset is started as for a run, so that Lloyd's loop can go on from this pass.
        """
        assigner = self.dataset.assigner
        assigner.start(as_valid_centers(centers, self.dataset.problems))
        assigner.assign(np.ones(self.count, bool))
        if self._rows is None:
            return self.dataset.row_costs()
        costs, edges = self.own(to_host(assigner.costs())), np.append(self.firsts, len(self._rows))
        return RowValues(costs, edges, lambda: self.own(to_host(assigner.labels())))

    def places_at(self, fractions: np.ndarray) -> np.ndarray:
        """What is found at (problems, m) fractions in [0, 1) of each problem's running weight."""
        if not isinstance(self.weights, np.ndarray):
            return evenly_at(fractions, self.firsts, self.lengths)
        places = self._running.searchsorted(fractions + np.arange(self.count)[:, None], "right")
        return places.clip(self.firsts[:, None], (self.firsts + self.lengths)[:, None] - 1)

    def rotating_rows(self, offsets: np.ndarray, step: float) -> Iterator[Array]:
        """As `Dataset.rotating_rows`, but by weight."""
        if self._rows is None:
            return self.dataset.rotating_rows(offsets, step)
        return (self.rows(self.places_at(part)) for part in rotating_fractions(offsets, step))

    def points(self, size: int, rng: np.random.Generator, copies: int = 1) -> np.ndarray:
        """(problems × copies, size, d) rows, drawn by weight."""
        fractions = spread_fractions(rng, self.count * copies, size).reshape(self.count, -1)
        return self.dataset.rows_at(self.rows(self.places_at(fractions)).reshape(-1, size))

    def drawn(self, fractions: np.ndarray, k: int, passes: int, copies: int = 1) -> Sample:
        """The rows found at the fractions, which all stand for the same weight."""
        return self.sample_of(
            self.rows(self.places_at(fractions)).repeat(copies, axis=0), k, passes
        )

    def sample_of(self, rows: Array, k: int, passes: int) -> Sample:
        """(problems × copies, m) rows that were drawn by weight."""
        (lines, size), subset = rows.shape, self.dataset.subset(rows, None, k=k, passes=passes)
        weights = (self.totals / size).repeat(lines // self.count * size)
        return Sample(subset, weights.reshape(lines, size))

    def whole(self, k: int, passes: int, copies: int = 1) -> Sample:
        """Every row. A shorter problem is filled out with rows of no weight."""
        steps, lengths = np.arange(self.longest), self.lengths[:, None]
        places = (self.firsts[:, None] + steps % lengths).repeat(copies, axis=0)
        weights = self.weights_at(places) * (steps < lengths).repeat(copies, axis=0)
        return Sample.weighted(self.dataset, self.rows(places), weights, k, passes)
