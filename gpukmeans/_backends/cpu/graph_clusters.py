"""Clusters of int16 rows, with a graph of neighbouring centres: their rounds, splits and merges."""

import numpy as np

from gpukmeans.kernels.cpu.runtime.rows import padded
from gpukmeans.kernels.cpu.seeding import graph, neighbours
from gpukmeans.kernels.cpu.seeding.graph import Int16Points
from gpukmeans.kernels.cpu.seeding.picked_dots import PICKS
from .table import aligned_zeros
from .workers import Workers

NEIGHBOURS = 32
# A centre's neighbours are chosen from this many candidates for each of its rows, which takes
# about half as long as a round. A merge's partner is nearly always among far fewer.
CANDIDATES_A_ROW, FEWEST_CANDIDATES, MERGE_CANDIDATES = 16, 160, 64
# A new centre goes this share of the way from its parent to a row, since on the row it would keep
# little else in many columns. But it goes on a far row: one that has this many times the mean
# cost, and this share of a cluster's mean inertia.
NUDGE = 0.15
FAR_ROW, FAR_SHARE = 8, 0.25
# Heat and overshoot fade in clusters of fewer rows than this, which they would tear apart.
STEADY_SIZE = 50
# A merge that costs up to this many times the dearest one wanted may stand in for one that waits.
DEAREST_MERGE = 1.05


class GraphClusters:
    """A cost here is half a squared int16 distance."""

    def __init__(self, rows: Int16Points, workers: Workers, rng: np.random.Generator) -> None:
        """All the rows start in one cluster, about the origin."""
        self._rows, self._workers, self._rng = rows, workers, rng
        self._columns = rows.values.shape[1]
        self._labels = np.zeros(len(rows.half_norms), np.int32)
        self._costs = rows.half_norms.astype(np.float32)
        self.centers = Int16Points(np.zeros((1, self._columns), np.int16), np.zeros(1, np.int32))
        self._take_neighbours(np.zeros((1, 1), np.int32))

    def __len__(self) -> int:
        return len(self.centers.values)

    def use(self, places: np.ndarray) -> None:
        """From now on, only the rows at these int32 places move and count."""
        self._used = places
        self._sort()

    def mean_cost(self) -> float:
        """As the last round found it."""
        return float(self._costs.take(self._used).mean(dtype=np.float64))

    def _sort(self) -> None:
        self._members = graph.RowsByCluster(
            np.empty_like(self._used), np.zeros(len(self) + 2, np.int64)
        )
        graph.sort_by_label(self._used, self._labels, self._members)
        self.sizes = np.diff(self._members.edges[:-1]).astype(np.float32)

    def run_lloyd(self, overshoot: float = 0) -> None:
        self._run_round(np.ones((2, len(self)), np.float32), overshoot)

    def run_hartigan(self, heat: float, overshoot: float = 0) -> None:
        """Hartigan's rule, for all the rows at once.

        A row adds s / (s + 1) of its cost to a cluster of s others, and takes s / (s - 1) of it
        from its own. The fractions keep empty clusters and lone rows from drawing every row.
        With `heat`, leaving seems to gain about heat / s more.
        """
        sizes = self.sizes
        joining = (sizes + 0.5) / (sizes + 1.5)
        leaving = sizes / np.maximum(sizes - 1, 0.25) + heat * sizes / (sizes**2 + STEADY_SIZE**2)
        self._run_round(np.array([joining, leaving], np.float32), overshoot)

    def _run_round(self, factors: np.ndarray, overshoot: float) -> None:
        if self._renumbered:
            self.link()
        k, n, columns = len(self), len(self._used), self._columns
        given = self._rows, self._members, self.centers, self._neighbours, factors
        overshoot *= n**2 / (n**2 + (STEADY_SIZE * k) ** 2)

        def move_arguments(_: int) -> tuple:
            reals = aligned_zeros((graph.ROWS_AT_ONCE + 1, PICKS), np.float32)
            whole = aligned_zeros((graph.ROWS_AT_ONCE + 1, PICKS), np.int32)
            scratch = graph.MoveScratch(reals[1:], whole[1:], whole[0], reals[0])
            return *given, self._labels, self._costs, scratch

        def mean_arguments(_: int) -> tuple:
            point = aligned_zeros((columns,), np.float32)
            return self._rows.values, self._members, overshoot, self.centers, point

        pairs = n * self._neighbours.shape[1]
        self._workers.share(graph.move_to_neighbours, k, pairs * (1 + columns / 64), move_arguments)
        self._sort()
        self._workers.share(graph.move_to_means, k, n * (5 + columns / 6), mean_arguments)

    def link(self, most: int | None = None) -> neighbours.CheapestMerges:
        """Find each centre's neighbours and its cheapest merge, among `most` candidates."""
        k = len(self)
        most = min(most or max(CANDIDATES_A_ROW * len(self._used) // k, FEWEST_CANDIDATES), k)
        sweep_from = int(self._rng.integers(k))
        old = neighbours.OldGraph(self._neighbours, self._successors, self._parents, sweep_from)
        found = np.empty((k, min(NEIGHBOURS, padded(k, PICKS))), np.int32)
        merges = neighbours.CheapestMerges(np.empty(k, np.int32), np.empty(k, np.float32))
        lengths = np.sqrt(self.centers.half_norms + 1, dtype=np.float32)
        given = self.centers, lengths, self.sizes + np.float32(1e-3), old, most, found, merges

        def arguments(_: int) -> tuple:
            candidates, dots = np.empty((2, most + PICKS), np.int32)
            seen_by, keys = np.full(k, -1, np.int32), np.empty(found.shape[1], np.float32)
            return *given, neighbours.NeighbourScratch(seen_by, candidates, dots, keys)

        nanoseconds = k * (2000 + most * (4 + self._columns / 64))
        self._workers.share(neighbours.link_neighbours, k, nanoseconds, arguments)
        self._take_neighbours(found)
        return merges

    def _take_neighbours(self, found: np.ndarray) -> None:
        self._neighbours, self._renumbered = found, False
        self._parents = np.arange(len(found), dtype=np.int32)
        self._successors = np.column_stack([self._parents, self._parents + 1])

    def split_up_to(self, k: int) -> None:
        """New centres are shared among the clusters by their inertias."""
        extra, members = k - len(self), self._members
        running = self._costs.take(members.rows).cumsum(dtype=np.float64)
        targets = (np.arange(extra) + self._rng.random()) * (running[-1] / max(extra, 1))
        rows = members.rows[np.minimum(running.searchsorted(targets), len(running) - 1)]
        parents = np.sort(self._labels[rows])
        is_far = self._costs[rows] > running[-1] * max(FAR_ROW / len(running), FAR_SHARE / k)
        # New centres follow their parents, so that neighbours lie close in memory too.
        counts = 1 + np.bincount(parents, minlength=len(self))
        self._renumber(np.arange(len(self)).repeat(counts), counts.cumsum() - counts, counts)
        added = parents + np.arange(1, extra + 1)
        self._pull(added, self._rows.values[rows], np.where(is_far, 1, NUDGE))

    def merge_down_to(self, k: int, passes: int) -> None:
        """By Ward's cost. Each pass makes those of the cheapest merges that share no cluster."""
        while passes and len(self) > k:
            partners, prices = self.link(MERGE_CANDIDATES)
            order, wanted = prices.argsort(kind="stable"), len(self) - k
            cheap = order[prices[order] <= DEAREST_MERGE * abs(prices[order[wanted - 1]])]
            gone = _disjoint(cheap, partners)[:wanted]
            heirs = partners[gone]
            shares = self.sizes[gone] / np.maximum(self.sizes[gone] + self.sizes[heirs], 1)
            self._pull(heirs, self.centers.values[gone], shares)
            stays = np.ones(len(self), bool)
            stays[gone] = False
            numbers = stays.cumsum() - 1
            numbers[gone] = numbers[heirs]
            self._renumber(np.flatnonzero(stays), numbers, 1)
            passes -= 1

    def _renumber(self, sources: np.ndarray, numbers: np.ndarray, counts: np.ndarray | int) -> None:
        """New centre c is a copy of old centre sources[c].

        Old centre c lives on in counts[c] new ones from numbers[c]. The first has its rows.
        """
        values = aligned_zeros((len(sources), self._columns), np.int16)
        self.centers.values.take(sources, 0, values, "clip")
        self.centers = Int16Points(values, self.centers.half_norms[sources])
        successors = np.column_stack([numbers, numbers + counts]).astype(np.int32)
        self._labels = successors[:, 0].take(self._labels)
        self._parents, self._successors = self._parents[sources], successors[self._successors[:, 0]]
        self._renumbered = True
        self._sort()

    def _pull(self, clusters: np.ndarray, towards: np.ndarray, shares: np.ndarray) -> None:
        """Move these centres a share of the way to the int16 points."""
        points = self.centers.values[clusters].astype(np.float32)
        points += (towards - points) * shares.astype(np.float32)[:, None]
        self.centers.values[clusters] = np.rint(points, out=points)
        self.centers.half_norms[clusters] = np.einsum("kd,kd->k", points, points) / 2


def _disjoint(clusters: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The clusters, in order, less those whose merge shares a cluster with an earlier one kept."""
    free, kept, left = np.ones(len(partners), bool), np.zeros(len(partners), bool), clusters
    while len(left):
        places, earliest = np.arange(len(left)), np.full(len(partners), len(left))
        earliest[left] = places
        np.minimum.at(earliest, partners[left], places)
        ready = left[(earliest[left] == places) & (earliest[partners[left]] == places)]
        kept[ready] = True
        free[ready] = free[partners[ready]] = False
        left = left[free[left] & free[partners[left]]]
    return clusters[kept[clusters]]
