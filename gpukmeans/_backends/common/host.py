"""Ranges, weights and k-means++ state for values that are in NumPy arrays."""

import math
from collections.abc import Callable

import numpy as np

from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Dataset, Seeding, ValueRange


def range_of_values(values: np.ndarray) -> ValueRange:
    """The range of a float64 array."""
    magnitudes = np.abs(values)
    largest = float(magnitudes.max())
    if largest == 0 or not math.isfinite(largest):
        return ValueRange(largest, 0)
    # Clearing the lowest set bit takes off its value; from a power of two, at least half of it.
    bits = magnitudes.view(np.int64)
    low_bits = magnitudes - (bits & (bits - 1)).view(np.float64)
    return ValueRange(largest, math.frexp(low_bits.min(where=bits > 0, initial=np.inf))[1] - 1)


def safe_weight(problems: Problems, value_range: ValueRange) -> float:
    """The heaviest weight for which a sum of weight times squared distance cannot overflow."""
    n, d = problems.rows.shape
    return 2.0 ** min(0, 1000 - math.frexp(value_range.largest)[1] * 2 - (n * d).bit_length())


def safe_weights(problems: Problems, value_range: ValueRange) -> np.ndarray:
    """The weights, scaled so that each problem's heaviest is `safe_weight`."""
    unit = safe_weight(problems, value_range)
    if problems.weights is None:
        return np.full(problems.rows.shape[0], unit)
    heaviest = np.maximum.reduceat(problems.weights, problems.edges[:-1])
    return problems.weights / np.repeat(heaviest, np.diff(problems.edges)) * unit


def sort_column(problems: Problems, problem: int, values: np.ndarray, weights: np.ndarray) -> int:
    """Write a problem's only column in rising order, and its weights. Returns their length."""
    span = problems.span(problem)
    rows = problems.rows[span].toarray() if problems.sparse else problems.rows[span]
    column, n = rows[:, 0].astype(problems.center_dtype), len(rows)
    if problems.weights is None:
        column.sort()
        values[:n], weights[:n] = column, 1
    else:
        order = column.argsort()
        values[:n], weights[:n] = column[order], problems.weights[span][order]
    return n


class HostSeeding(Seeding):
    """D² as the dataset's assigner measures it, by labelling the rows."""

    def __init__(self, dataset: Dataset, spare: int = 0) -> None:
        n, self._dataset = dataset.problems.rows.shape[0], dataset
        self._padded = np.zeros((3, n + spare))
        self._d2, self._weights, self._weighted_d2 = self._padded[:, :n]
        self._d2[:] = np.inf
        self._weights[:] = safe_weights(dataset.problems, dataset.value_range())

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        self._update_d2(seeds)
        return np.add.reduceat(self._weighted_d2, self._dataset.problems.edges[:-1])

    def _update_d2(self, seeds: np.ndarray) -> None:
        self._dataset.assigner.label(seeds)
        np.minimum(self._d2, self._dataset.assigner.costs(), out=self._d2)
        np.multiply(self._d2, self._weights, out=self._weighted_d2)

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.empty(fractions.shape, np.int64)
        for problem in range(len(rows)):
            span = self._dataset.problems.span(problem)
            rows[problem] = span.start + draw_by_weight(self._weighted_d2[span], fractions[problem])
        return rows, self._d2[rows]


class PlainSeeding(HostSeeding):
    def __init__(self, dataset: Dataset, gains: Callable[..., np.ndarray]) -> None:
        """`gains` takes the candidates, and each row's D² and weighted D²."""
        super().__init__(dataset)
        self._gains = gains

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        return self._gains(candidates, self._d2, self._weighted_d2)


def draw_by_weight(weights: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """The indices found at these fractions of the running sum. None has weight 0, unless all do."""
    running = weights.cumsum()
    last_with_weight = running.searchsorted(running[-1])
    return np.minimum(running.searchsorted(fractions * running[-1], "right"), last_with_weight)
