"""The sample of rows on which `choose_k` measures every candidate."""

import numpy as np

from gpukmeans._core.metric import scales_from
from gpukmeans._core.problem import Array
from ..starts.samples import Population, spread_fractions

# The sample has at most this many rows, and this many values if it is dense.
MOST_ROWS, MOST_VALUES = 4096, 1 << 22
FEWEST_ROWS = 32
# With this many distinct values or fewer, their spacing may be the clusters' own.
FEW_VALUES = 3
# In standard deviations. A standardised yes-or-no column has a step of 2 to 3, unless one is rare.
WIDEST_STEP = 3


def draw(population: Population, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` places in the population, by weight; or all, if they are few and of equal weight."""
    if size >= population.longest and not isinstance(population.weights, np.ndarray):
        return np.arange(population.longest)
    return population.places_at(spread_fractions(rng, 1, size))[0]


def affordable_rows(columns: int) -> int:
    """How many dense rows a sample may hold."""
    return min(max(MOST_VALUES // columns, FEWEST_ROWS), MOST_ROWS)


class Points:
    """Rows on the host, between which a matrix product gives Euclidean distances.

    Sparse rows stay sparse. Dense ones are centred, since the product loses the digits that an
    offset takes.
    """

    def __init__(
        self, population: Population, places: np.ndarray, lengths: np.ndarray | float = 1.0
    ) -> None:
        """Under the cosine metric, the rows get these `lengths`."""
        problems = population.dataset.problems
        self.indices = population.rows(places)
        self._origin: np.ndarray | float = 0.0
        if problems.sparse:
            rows = problems.rows[self.indices].astype(np.float64)
            if problems.metric.unit_length:
                scales = lengths * scales_from((rows * rows).sum(axis=1), 0)
                rows.data *= scales.repeat(np.diff(rows.indptr))
        else:
            rows = population.dataset.rows_at(self.indices)
            if problems.metric.unit_length:
                rows *= np.reshape(lengths, (-1, 1))
            self._origin = np.median(rows[:: 1 + len(rows) // FEWEST_ROWS], axis=0)
            rows = rows - self._origin
        self._rows: Array = rows
        self._sparse, self._squares = problems.sparse, (rows * rows).sum(axis=1)

    def squared_distances_from(self, centers: np.ndarray) -> np.ndarray:
        """(centres, rows)."""
        centers = centers - self._origin
        return self._from_products((self._rows @ centers.T).T, np.square(centers).sum(axis=1))

    def squared_distances(self) -> np.ndarray:
        """(rows, rows)."""
        products = self._rows @ self._rows.T
        apart = self._from_products(products.toarray() if self._sparse else products, self._squares)
        np.fill_diagonal(apart, 0)
        return apart

    def _from_products(self, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
        apart = np.multiply(products, -2, order="C")
        apart += squares[:, None]
        apart += self._squares
        return np.maximum(apart, 0, out=apart)


def angular_spread(units: np.ndarray) -> float:
    """From 0 for rows of unit length that all point one way, to 1 for rows that point every way."""
    return float(np.sqrt(units.var(axis=0).sum()))


def rounding_steps(rows: np.ndarray) -> np.ndarray:
    """What each column seems to be rounded to: the least difference between two of its values.

    The empty space between one age or rating and the next is no sign of clusters.
    """
    gaps = np.diff(np.sort(rows, axis=0), axis=0)
    ranges, values = gaps.sum(axis=0), 1 + np.count_nonzero(gaps, axis=0)
    steps = np.minimum(gaps.min(axis=0, where=gaps > 0, initial=np.inf), ranges)
    # Whole numbers such as 1, 5 and 9 are three groups, and not a count in fours. Other columns of
    # few values are codes that were scaled, as far as the other columns' spread allows.
    deviations = rows.std(axis=0)
    second, largest = np.sort(np.append(deviations, 0))[-2:]
    limits = WIDEST_STEP * np.where(deviations == largest, second, largest)
    limits[(rows == rows.round()).all(axis=0)] = 1
    return np.where(values <= FEW_VALUES, np.minimum(steps, limits), steps)
