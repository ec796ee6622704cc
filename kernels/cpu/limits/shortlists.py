"""Bounds that spare most rows from being measured, as centres and prices move.

A row's priced cost for a cluster is its cost plus the cluster's price. A length is what obeys the
triangle inequality: the root of a cost, or under "manhattan" the cost itself. Each row keeps its m
cheapest clusters with a lower bound on each one's length, an upper bound on the length to its own
centre, and one lower bound on the priced cost of all the rest.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel


class RowBounds(NamedTuple):
    clusters: np.ndarray  # (n, m) int32
    floors: np.ndarray  # (n, m) float64 lengths
    ceilings: np.ndarray  # (n,) float64 lengths
    rest: np.ndarray  # (n,) float64 priced costs
    squared: bool  # whether a cost is the square of a length


class Drift(NamedTuple):
    """What has happened since the bounds were last brought up to date."""

    shifts: np.ndarray  # (k,) upper bounds on the lengths that the centres moved
    largest_shift: float
    least_price: float  # of the prices before
    least_rise: float  # of any price; it may be negative


@inline
def _cost(length: float, squared: bool) -> float:
    length = max(length, 0.0)
    return length * length if squared else length


@inline
def _lowered_rest(rest: float, drift: Drift, squared: bool) -> float:
    """A centre at length r and price p had r² + p >= rest, and has moved by at most s.

    Its priced cost falls furthest if r² = rest - p, and then by at most 2 s r.
    """
    slope = 2 * np.sqrt(max(rest - drift.least_price, 0.0)) if squared else 1.0
    return rest if rest == np.inf else rest + drift.least_rise - slope * drift.largest_shift


@kernel
def follow_drift(
    first: int,
    stop: int,
    bounds: RowBounds,
    drift: Drift,
    labels: np.ndarray,
    prices: np.ndarray,
    reach: np.ndarray,
    due: np.ndarray,
) -> None:
    """Update the bounds, and mark the rows that may have another cluster within reach.

    That is one whose priced cost is at most the own cluster's `reach` above the own cluster's.
    """
    clusters, floors, ceilings, rest, squared = bounds
    for row in range(np.uint64(first), np.uint64(stop)):
        label = np.uint32(labels[row])
        ceilings[row] += drift.shifts[label]
        rest[row] = least = _lowered_rest(rest[row], drift, squared)
        for slot in range(np.uint64(clusters.shape[1])):
            cluster = np.uint32(clusters[row, slot])
            floors[row, slot] = floor = floors[row, slot] - drift.shifts[cluster]
            priced = _cost(floor, squared) + prices[cluster]
            least = min(least, np.inf if cluster == label else priced)
        due[row] = not least > _cost(ceilings[row], squared) + prices[label] + reach[label]


@kernel
def list_within(
    rows: np.ndarray,
    limits: np.ndarray,
    bounds: RowBounds,
    labels: np.ndarray,
    prices: np.ndarray,
    places: np.ndarray,
) -> int:
    """List (index in `rows`) * m + slot for the other clusters that may be within a row's limit."""
    count, width = 0, bounds.clusters.shape[1]
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        for slot in range(width):
            cluster = bounds.clusters[row, slot]
            priced = _cost(bounds.floors[row, slot], bounds.squared) + prices[np.uint32(cluster)]
            places[np.uint64(count)] = at * width + slot
            count += (priced <= limits[at]) & (cluster != labels[row])
    return count
