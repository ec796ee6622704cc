"""How well a fit's k suits the data.

The gap follows Tibshirani, Walther and Hastie: how much less scatter the fit leaves than k clusters
would in data of the same covariance that has no clusters. They simulate that data. Here a formula
stands in, so nothing but the data itself is fitted.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ._job import Outcome, as_float
from ._lloyd import lloyd
from ._starts.samples import TINY, Population, spread_fractions
from .backends import metrics
from .backends.engine import Engine, Summary
from .backends.placement import to_host

# The silhouette's sample has at most this many rows, and this many values in all its pairs.
SILHOUETTE_ROWS, SILHOUETTE_VALUES = 768, 40_000_000
FEWEST_SILHOUETTE_ROWS = 32
COVARIANCE_ROWS, COVARIANCE_VALUES = 4096, 1 << 21
FEWEST_COVARIANCE_ROWS = 256

# What data with no clusters can gain on the formula, as a share of the variance that the cells
# divide: by cells rounder than boxes, and by chance, for each unit of sqrt(k / n) and of k / n.
# The last two were fitted so that uniform noise of 20 rows or more stays below a gap of 0.
ROUNDER_CELLS, CHANCE, CROWDING = 0.06, 1.3, 3
# Candidates with this share of the highest Calinski-Harabasz index are still in the running.
CLOSE_INDEX = 0.92


class Row(NamedTuple):
    k: int
    inertia: float
    calinski_harabasz: float
    silhouette: float
    gap: float


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """A column for each score, with a row for each candidate in rising order. Higher is better.

    Attributes:
        k: The candidates.
        inertia: E, as `Clustering.inertia`. It falls as k rises, whatever the data.
        calinski_harabasz: Variance between clusters over variance within; NaN at k = 1.
        silhouette: The mean silhouette, from -1 to 1, of a sample of the rows; NaN at k = 1.
        gap: The log of how many times less scatter is left than in data with no clusters,
            less what chance explains. It is 0 at k = 1.
    """

    k: np.ndarray
    inertia: np.ndarray
    calinski_harabasz: np.ndarray
    silhouette: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        return cls(*map(np.array, zip(*sorted(rows), strict=True)))

    @property
    def best_k(self) -> int:
        """The highest Calinski-Harabasz index up to the highest gap; silhouettes sway close calls.

        The index alone cannot answer 1, rises for ever on data with one long axis, and likes
        to split a cluster that is much larger than the others.
        """
        index = np.nan_to_num(self.calinski_harabasz[: self.gap.argmax() + 1], posinf=np.inf)
        index = index.clip(0)  # It is negative if k exceeds the rows that have weight.
        (close,) = (index >= CLOSE_INDEX * index.max()).nonzero()
        marks = index[close] * np.exp(np.nan_to_num(self.silhouette[close]))
        return int(self.k[close[marks.argmax()]])

    def __repr__(self) -> str:
        lines = [["k", "E", "Calinski-Harabasz", "silhouette", "gap"]]
        forms = ("d", ".6g", ".1f", ".3f", ".3f")
        for row in zip(*vars(self).values(), strict=True):
            cells = zip(row, forms, strict=True)
            lines.append(["-" if math.isnan(value) else format(value, f) for value, f in cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


class Scorer:
    """What the scores of every k share, for an engine of one problem."""

    def __init__(self, engine: Engine, rng: np.random.Generator) -> None:
        problems, d = engine.problems, engine.problems.rows.shape[1]
        self._metric, self._population = problems.metric, Population.of(engine)
        weights = np.ones(1) if problems.weights is None else problems.weights
        with np.errstate(over="ignore"):
            self._copies = max(self._population.longest, float(weights.sum()))
        # Unequal weights make the rows a poorer sample: Kish's effective size.
        shares = weights / weights.max()
        self._effective_rows: float = self._population.longest
        if problems.weights is not None:
            self._effective_rows = shares.sum() ** 2 / np.square(shares).sum()

        size = max(FEWEST_SILHOUETTE_ROWS, math.isqrt(SILHOUETTE_VALUES // d))
        self._sampled = self._draw(min(size, SILHOUETTE_ROWS), rng)
        self._apart = _distances_among(engine.rows_at(self._sampled), self._metric)
        size = min(COVARIANCE_VALUES // d, COVARIANCE_ROWS)
        self._variances = np.full(d, 1 / d)
        if size >= FEWEST_COVARIANCE_ROWS:
            self._variances = _principal_shares(engine.rows_at(self._draw(size, rng)))

        lloyd(engine, engine.rows_at(self._sampled[None, :1]), max_iter=1)
        self._total = self._scatter(engine.summary())

    def _draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        population = self._population
        if size >= population.longest and not isinstance(population.weights, np.ndarray):
            return population.rows(np.arange(population.longest))
        return population.rows(population.places_at(spread_fractions(rng, 1, size)))[0]

    def _totals(self, summary: Summary, values: np.ndarray | float = 1.0) -> np.ndarray:
        """Each cluster's weighted sum of a value for each row of the population."""
        population, sizes = self._population, to_host(summary.sizes)[0]
        if population.engine.problems.weights is None and isinstance(values, float):
            return sizes * population.weights
        labels = population.own(to_host(summary.labels))
        weighted = np.broadcast_to(population.weights * values, labels.shape)
        return np.bincount(labels, weighted, len(sizes))

    def cluster_weights(self, outcome: Outcome) -> np.ndarray:
        return self._totals(outcome.summary)

    def _scatter(self, summary: Summary) -> float:
        """The log of the weighted sum of squared distances, in any one unit."""
        if not (inertia := summary.inertia[0]):
            return -math.inf
        if self._metric == "euclidean":
            return math.log(inertia.numerator) - math.log(inertia.denominator)
        distances = self._population.own(to_host(summary.distances))
        if self._metric == "manhattan":
            longest = distances.max()
            squares = self._totals(summary, np.square(distances / longest)).sum()
            return math.log(max(squares, TINY)) + 2 * math.log(longest)
        # Unit rows lie closer to their mean than to the unit centre beyond it.
        errors, weights = self._totals(summary, distances), self._totals(summary)
        return math.log(max((errors * (2 - errors / np.maximum(weights, TINY))).sum(), TINY))

    def score(self, outcome: Outcome) -> Row:
        summary, k = outcome.summary, outcome.centers.shape[1]
        inertia = as_float(summary.inertia[0])
        if k == 1:
            return Row(k, inertia, math.nan, math.nan, 0.0)
        silhouette = _silhouette(self._apart, to_host(summary.labels)[self._sampled])
        if self._total == -math.inf:
            return Row(k, inertia, math.nan, silhouette, -math.inf)
        drop = self._total - self._scatter(summary)
        with np.errstate(over="ignore", invalid="ignore"):
            ratio = float(np.expm1(drop) * (self._copies - k) / (k - 1))
        return Row(k, inertia, ratio, silhouette, self._gap(drop, k))

    def _gap(self, drop: float, k: int) -> float:
        n = self._effective_rows
        if k >= self._population.longest:
            return -math.inf  # a centre on every row says nothing
        level = _level_of_cells(self._variances, k)
        left, axes = np.minimum(self._variances, level).sum(), (self._variances > level).sum()
        luck = axes * (ROUNDER_CELLS + CHANCE * math.sqrt(k / n)) + CROWDING * k / n
        # Whatever the data, k means fit k of its rows' worth of scatter.
        fitted = math.log1p(-(k - 1) / (max(n, k + 1) - 1))
        # LAPACK's last bits depend on its threads.
        return round(drop + math.log(left) + fitted - luck * level / left, 6)


def _level_of_cells(variances: np.ndarray, k: int) -> float:
    """The most variance along any axis that k equal cells of a uniform box leave.

    Cutting an axis in m divides its variance by m². The best cuts bring the largest variances
    down to one level, and their m multiply to k.
    """
    cut = np.arange(1, len(variances) + 1)
    return np.exp((np.log(np.maximum(variances, TINY)).cumsum() - 2 * math.log(k)) / cut).max()


def _principal_shares(rows: np.ndarray) -> np.ndarray:
    """Each principal axis' share of the variance, largest first."""
    rows = rows - rows.mean(axis=0)
    if not (largest := np.abs(rows).max()):
        return np.ones(1)
    rows /= largest
    products = rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T
    variances = np.maximum(np.linalg.eigvalsh(products)[::-1], 0)
    return variances / variances.sum()


def _distances_among(rows: np.ndarray, metric: str) -> np.ndarray:
    costs = np.zeros((len(rows), len(rows)))
    step = max(1, (1 << 16) // rows.size)
    for first in range(0, len(rows), step):
        stop = first + step
        costs[first:stop, :stop] = metrics.costs(rows[first:stop, None], rows[:stop], metric)
    return metrics.distances_from(np.maximum(costs, costs.T), metric)


def _silhouette(apart: np.ndarray, labels: np.ndarray) -> float:
    """Rousseeuw's mean silhouette. A row alone in its cluster scores 0."""
    _, own, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return math.nan
    rows = np.arange(len(labels))
    sums = np.array([apart[own == cluster].sum(axis=0) for cluster in range(len(sizes))])
    within = sums[own, rows] / np.maximum(sizes[own] - 1, 1)
    sums[own, rows] = np.inf
    nearest = (sums / sizes[:, None]).min(axis=0)
    scores = (nearest - within) / np.maximum(np.maximum(nearest, within), TINY)
    return float(np.where(sizes[own] > 1, scores, 0).mean())
