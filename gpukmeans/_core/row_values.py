"""A number for each row, and what sampling by cost does with it. This is the host's form."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Self

import numpy as np


class RowValues:
    """Float64 values that are not negative, one a row. A place counts through all problems.

    A backend whose rows are not on the host overrides every method, and keeps the values with them.
    """

    def __init__(
        self, values: np.ndarray, edges: np.ndarray, labels: Callable[[], np.ndarray] | None = None
    ) -> None:
        """`labels` fetches the rows' labels, if a method that takes them is called."""
        self._values, self._edges = values, edges
        if labels:
            self._labels = cache(labels)

    def _for_rows(self, values: np.ndarray) -> np.ndarray:
        """A value for each problem, in a form that broadcasts against a value for each row."""
        return values if len(values) == 1 else values.repeat(np.diff(self._edges))

    def _clusters(self, k: int) -> np.ndarray:
        """Labels that count through the clusters of all the problems."""
        labels, count = self._labels(), len(self._edges) - 1
        return labels + self._for_rows(k * np.arange(count)) if count > 1 else labels

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._values = self._values.copy()
        return twin

    def sums(self) -> np.ndarray:
        """One for each problem."""
        return np.add.reduceat(self._values, self._edges[:-1])

    def at(self, places: np.ndarray) -> np.ndarray:
        return self._values[places]

    def labels_at(self, places: np.ndarray) -> np.ndarray:
        return self._labels()[places]

    def cluster_weights(self, k: int, weights: np.ndarray | None) -> np.ndarray:
        """(problems, k) sums of the rows' weights, or their counts."""
        return np.bincount(self._clusters(k), weights, (len(self._edges) - 1) * k).reshape(-1, k)

    def above(self, cutoffs: np.ndarray) -> np.ndarray:
        """The places, in order, whose values exceed their problem's cutoff."""
        return np.flatnonzero(self._values > self._for_rows(cutoffs))

    def draw(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Systematic sampling, which takes each place with its value as odds, and at most once.

        Returns (problems, m) places, and which of them were drawn and do not merely fill out a
        line. `offsets` are (problems, 1) in [0, 1). The values are used up.
        """
        running, lasts = self._values.cumsum(out=self._values), self._edges[1:, None] - 1
        ends = running[lasts]
        begins = np.vstack([0, ends[:-1]])
        targets = begins + offsets + np.arange(int((ends - begins).max()) + 1)
        return np.minimum(running.searchsorted(targets, "right"), lasts), targets < ends

    def multiply(self, factors: np.ndarray | float) -> None:
        self._values *= factors

    def divide_and_cap(self, divisors: np.ndarray) -> None:
        """Divide by each problem's divisor, and lower what is then above 1 to 1."""
        self._values /= self._for_rows(divisors)
        np.minimum(self._values, 1, out=self._values)

    def add_by_cluster(self, rates: np.ndarray, factors: np.ndarray | float) -> None:
        """Add the (problems, k) rate of each row's cluster, times the row's factor."""
        terms = rates.take(self._clusters(rates.shape[1]))
        terms *= factors
        self._values += terms

    def clear_where_certain(self, odds: Self) -> None:
        """Zero the values of the rows whose odds are 1."""
        self._values[odds._values == 1] = 0
