"""How well a fit's k suits the data."""

import math

import numpy as np

from gpukmeans._core.metric import EUCLIDEAN, MANHATTAN
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import as_float
from gpukmeans._core.protocols import Dataset, MeanDistances, Summary
from ..lloyd import lloyd
from ..solve import Solution
from ..starts.samples import TINY, Population
from .gap_statistic import UniformReference
from .sample import FEWEST_ROWS, Points, affordable_rows, angular_spread, draw, rounding_steps
from .silhouette import coefficients
from .table import SIGNIFICANT, Row
from .valleys import ValleyFinder

SILHOUETTE_ROWS = 768
# No matrix product gives Manhattan distances, so their sample's pairs hold this many values.
MANHATTAN_VALUES = 40_000_000
# The last bits of BLAS and LAPACK depend on their threads, and must not show in a score.
DECIMALS = 7
# Clusters may have too few rows for a valley to be significant. Then this gap is evidence too, with
# a valley this deep. A long tail has the gap alone.
CLEAR_GAP, CLEAR_VALLEY = 0.1, 0.5
LARGEST_GAIN = 100  # The gap of a fit that leaves no scatter is infinite.


class Scorer:
    """What the scores of every k share, for a dataset of one problem."""

    def __init__(self, dataset: Dataset, rng: np.random.Generator) -> None:
        problems, d = dataset.problems, dataset.problems.rows.shape[1]
        self._metric, self._population = problems.metric, (population := Population.of(dataset))
        weights = np.ones(1) if problems.weights is None else problems.weights
        with np.errstate(over="ignore"):
            self._copies = max(population.longest, float(weights.sum()))
        # Unequal weights make the rows a poorer sample: Kish's effective size.
        shares = weights / weights.max()
        effective_rows: float = population.longest
        if problems.weights is not None:
            effective_rows = shares.sum() ** 2 / np.square(shares).sum()

        self._sampled, self._apart = _silhouette_sample(population, rng)
        rows = dataset.rows_at(population.rows(draw(population, affordable_rows(d), rng)))
        steps, on_sphere = rounding_steps(rows), self._metric.unit_length
        self._reference = UniformReference(rows, steps, effective_rows, on_sphere)
        spread = angular_spread(rows) if on_sphere else 0
        self._valleys = ValleyFinder(population, steps, spread, rng)

        lloyd(dataset, rows[None, :1], max_iter=1)
        self._total = self._scatter(dataset.assigner.summary())

    def _totals(self, summary: Summary, values: np.ndarray | float = 1.0) -> np.ndarray:
        """Each cluster's weighted sum of a value for each row of the population."""
        population, sizes = self._population, to_host(summary.sizes)[0]
        if population.dataset.problems.weights is None and isinstance(values, float):
            return sizes * population.weights
        labels = population.own(to_host(summary.labels))
        weighted = np.broadcast_to(population.weights * values, labels.shape)
        return np.bincount(labels, weighted, len(sizes))

    def cluster_weights(self, solution: Solution) -> np.ndarray:
        return self._totals(solution.summary)

    def _cosine_errors(self, summary: Summary) -> np.ndarray:
        """Each cluster's mean of 1 - cos. Its rows' mean is that much shorter than its centre."""
        errors = self._totals(summary, self._population.own(to_host(summary.distances)))
        return errors / np.maximum(self._totals(summary), TINY)

    def _scatter(self, summary: Summary) -> float:
        """The log of the weighted sum of squared distances, in any one unit."""
        if not (inertia := summary.inertia[0]):
            return -math.inf
        if self._metric == EUCLIDEAN:
            return math.log(inertia.numerator) - math.log(inertia.denominator)
        if self._metric.absolute:
            distances = self._population.own(to_host(summary.distances))
            longest = distances.max()
            squares = self._totals(summary, np.square(distances / longest)).sum()
            return math.log(max(squares, TINY)) + 2 * math.log(longest)
        errors = self._cosine_errors(summary)
        return math.log(max((self._totals(summary) * errors * (2 - errors)).sum(), TINY))

    def score(self, solution: Solution) -> Row:
        summary, k = solution.summary, solution.centers.shape[1]
        inertia = as_float(summary.inertia[0])
        if k == 1:
            return Row(k, inertia, math.nan, math.nan, 0.0, math.nan, math.nan, 0.0)
        labels, weights = to_host(summary.labels), self._totals(summary)
        silhouette = round(_silhouette(self._apart, labels[self._sampled]), DECIMALS)

        index, gap = math.nan, -math.inf
        if self._total > -math.inf:
            drop = self._total - self._scatter(summary)
            with np.errstate(over="ignore", invalid="ignore"):
                index = float(np.expm1(drop) * (self._copies - k) / (k - 1))
            if k < self._population.longest:  # a centre on every row says nothing
                gap = round(self._reference.gap(drop, k), DECIMALS)

        centers = to_host(solution.centers)[0].astype(np.float64)
        if self._metric.unit_length:
            centers *= 1 - self._cosine_errors(summary)[:, None]
        depth, p_value = self._valleys.measure(centers, weights, labels)
        depth, p_value = round(float(depth), DECIMALS), float(f"{p_value:.3g}")

        # Gini's impurity: the chance that two rows lie in different clusters.
        parted = 1 - np.square(weights / weights.sum()).sum()
        score = _score(silhouette, depth, parted, gap, p_value)
        return Row(k, inertia, index, silhouette, gap, depth, p_value, score)


def _score(silhouette: float, valley: float, parted: float, gap: float, p_value: float) -> float:
    """The silhouette, with a reward for what the clustering gains, as far as valleys bear it out.

    The silhouette alone prefers a few far groups to the clusters within them. The gains alone, in
    pairs of rows parted and in scatter removed, grow with k on most real data.
    """
    if math.isnan(silhouette):
        # The sample lies in one cluster. The others are tiny, and only the gap says how far off.
        silhouette = valley = -math.expm1(-max(gap, 0))
    supported = p_value <= SIGNIFICANT or (gap >= CLEAR_GAP and valley >= CLEAR_VALLEY)
    score = float(silhouette + valley * np.clip(parted + gap, 0, LARGEST_GAIN))
    # k = 1 scores 0, so it beats just the candidates with no evidence. They keep their order.
    return round(max(score, 10.0**-DECIMALS) if supported else -math.exp(-score), DECIMALS)


def _silhouette_sample(
    population: Population, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' numbers, and the distances among them."""
    problems, d = population.dataset.problems, population.dataset.problems.rows.shape[1]
    if not problems.metric.absolute:
        size = SILHOUETTE_ROWS if problems.sparse else min(affordable_rows(d), SILHOUETTE_ROWS)
        points = Points(population, draw(population, size, rng))
        return points.indices, problems.metric.distances(points.squared_distances())

    size = min(max(FEWEST_ROWS, math.isqrt(MANHATTAN_VALUES // d)), SILHOUETTE_ROWS)
    indices = population.rows(draw(population, size, rng))
    rows, apart = population.dataset.rows_at(indices), np.zeros((len(indices), len(indices)))
    step = max(1, (1 << 16) // rows.size)
    for first in range(0, len(rows), step):
        stop = first + step
        apart[first:stop, :stop] = MANHATTAN.costs(rows[first:stop, None], rows[:stop])
    return indices, np.maximum(apart, apart.T)


def _silhouette(apart: np.ndarray, labels: np.ndarray) -> float:
    """Rousseeuw's mean silhouette. A row alone in its cluster scores 0."""
    _, own, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        return math.nan
    rows = np.arange(len(labels))
    sums = (own == np.arange(len(sizes))[:, None]) @ apart
    within = sums[own, rows] / np.maximum(sizes[own] - 1, 1)
    sums[own, rows] = np.inf
    nearest = (sums / sizes[:, None]).min(axis=0)
    return float(coefficients(MeanDistances(within, nearest), sizes[own]).mean())
