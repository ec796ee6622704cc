"""Which other clusters lie within reach of each row, under centres and prices that keep moving."""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.protocols import Dataset
from gpukmeans.kernels.cpu.limits.shortlists import Drift, RowBounds, follow_drift, list_within

# How many clusters a row remembers. More make the bound on the rest last longer.
WIDTH = 6
# The bounds allow for the relative error of a float64 cost, and for squares that vanish.
SLACK, LEAST_LENGTH = 1e-8, 1e-150
PRICE_SLACK = 2.0**-48
# Rows are taken this many at a time, so that their pairs take little memory.
BATCH_ROWS = 1 << 20


class Found(NamedTuple):
    """Pairs of a row and a cluster. Rows count within their problem."""

    rows: np.ndarray
    clusters: np.ndarray
    costs: np.ndarray

    @classmethod
    def joined(cls, parts: "list[Found]") -> "Found":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Shortlists:
    """For one problem. What it remembers only saves work: each answer follows from the call."""

    def __init__(self, dataset: Dataset, problem: int, k: int, width: int = WIDTH) -> None:
        span, self._metric = dataset.problems.span(problem), dataset.problems.metric
        self._dataset, self._first, self._k = dataset, span.start, k
        n, self.width = span.stop - span.start, min(width, k)
        self._bounds = RowBounds(
            clusters=np.zeros((n, self.width), np.int32),
            floors=np.zeros((n, self.width)),
            ceilings=np.full(n, np.inf),
            rest=np.full(n, -np.inf),
            squared=not self._metric.absolute,
        )
        self._seen: tuple[np.ndarray, np.ndarray] | None = None  # the last centres and prices

    def costs(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """`rows` must not fall."""
        if len(rows) == 0:
            return np.empty(0)
        return self._dataset.costs_at(self._first + rows, clusters, centers)

    def cheapest(
        self, rows: np.ndarray, centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._dataset.cheapest(self._first + rows, centers, prices, count)

    def rank_all(self, centers: np.ndarray, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Start afresh. Returns each row's cheapest cluster, and how much dearer its second is."""
        self._seen = centers, prices.copy()
        n = len(self._bounds.rest)
        gaps = np.empty(n)
        for first in range(0, n, BATCH_ROWS):
            rows = np.arange(first, min(first + BATCH_ROWS, n))
            priced = self._rank(rows, centers, prices)
            gaps[rows] = priced[:, min(1, self.width - 1)] - priced[:, 0]
            own = priced[:, 0] - prices[self._bounds.clusters[rows, 0]]
            self.note_own_costs(rows, own + self._rounding(priced[:, 0], prices))
        return self._bounds.clusters[:, 0].copy(), gaps

    def note_own_costs(self, rows: np.ndarray, costs: np.ndarray) -> None:
        """This must follow any change of these rows' labels."""
        self._bounds.ceilings[rows] = self._lengths(costs) * (1 + SLACK) + LEAST_LENGTH

    def within_reach(
        self, centers: np.ndarray, prices: np.ndarray, labels: np.ndarray, reach: np.ndarray
    ) -> tuple[Found, Found]:
        """The clusters that cost a row at most its own cluster's `reach` more than that one does.

        Only a row's `width` cheapest count. Second come those rows with their own clusters.
        """
        due = np.empty(len(labels), bool)
        drift = self._drift_to(centers, prices)
        follow_drift(0, len(labels), self._bounds, drift, labels, prices, reach, due)
        rows = np.flatnonzero(due)
        batches = [rows[at : at + BATCH_ROWS] for at in range(0, len(rows) + 1, BATCH_ROWS)]
        found = [self._measure(batch, centers, prices, labels, reach) for batch in batches]
        others, own = map(list, zip(*found, strict=True))
        return Found.joined(others), Found.joined(own)

    def _measure(
        self,
        rows: np.ndarray,
        centers: np.ndarray,
        prices: np.ndarray,
        labels: np.ndarray,
        reach: np.ndarray,
    ) -> tuple[Found, Found]:
        bounds, own = self._bounds, labels[rows]
        own_costs = self.costs(rows, own, centers)
        self.note_own_costs(rows, own_costs)
        limits = own_costs + prices[own] + reach[own]
        if len(stale := rows[~(bounds.rest[rows] > limits)]):
            self._rank(stale, centers, prices)

        places = np.empty(len(rows) * self.width + 1, np.int64)
        places = places[: list_within(rows, limits, bounds, labels, prices, places)]
        owners = places // self.width
        listed = rows[owners]
        places += (listed - owners) * self.width
        clusters = bounds.clusters.take(places)
        costs = self.costs(listed, clusters, centers)
        bounds.floors.put(places, self._floors(costs))
        near = np.flatnonzero(costs + prices[clusters] <= limits[owners])
        owners = owners[near]
        owners = owners[np.diff(owners, prepend=-1) > 0]
        return (
            Found(listed[near], clusters[near], costs[near]),
            Found(rows[owners], own[owners], own_costs[owners]),
        )

    def _rank(self, rows: np.ndarray, centers: np.ndarray, prices: np.ndarray) -> np.ndarray:
        clusters, priced = self.cheapest(rows, centers, prices, self.width)
        lower = priced - self._rounding(priced, prices)
        self._bounds.clusters[rows] = clusters
        self._bounds.floors[rows] = self._floors(lower - prices.take(clusters))
        self._bounds.rest[rows] = lower[:, -1] if self.width < self._k else np.inf
        return priced

    def _rounding(self, priced: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """More than `Dataset.cheapest` is off by, since it adds the prices less their least."""
        return (priced - prices.min()) * SLACK + np.abs(prices).max() * PRICE_SLACK

    def _drift_to(self, centers: np.ndarray, prices: np.ndarray) -> Drift:
        old_centers, old_prices = self._seen or (centers, prices)
        self._seen = centers, prices.copy()
        shifts = np.zeros(self._k)
        if old_centers is not centers:
            shifts = self._lengths(self._metric.costs(centers, old_centers)) * (1 + SLACK)
            shifts += LEAST_LENGTH
        rises = prices - old_prices
        rises -= (np.abs(prices) + np.abs(old_prices)) * PRICE_SLACK
        return Drift(shifts, float(shifts.max()), float(old_prices.min()), float(rises.min()))

    def _lengths(self, costs: np.ndarray) -> np.ndarray:
        costs = np.maximum(costs, 0)
        return np.sqrt(costs, out=costs) if self._bounds.squared else costs

    def _floors(self, costs: np.ndarray) -> np.ndarray:
        return self._lengths(costs) * (1 - SLACK) - LEAST_LENGTH
