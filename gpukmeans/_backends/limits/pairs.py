"""The pairs of a row and a cluster that one round's solver knows, and the memory of its kernels."""

import numpy as np

from gpukmeans.kernels.cpu.limits import paths
from gpukmeans.kernels.cpu.limits.arcs import NONE, MoveGraph, PairTable
from gpukmeans.kernels.cpu.limits.heap import BinaryHeap
from gpukmeans.kernels.cpu.limits.paths import Ledger
from .newton import approach_prices, total_surplus
from .shortlists import Found

# The solver comes back to Python, where Ctrl-C is seen, once it has searched this many clusters.
PATIENCE = 1 << 18
# A path adds moves to the graph, which starts with room for this many for each pair.
MOVES_A_PAIR, SPARE_MOVES = 3, 1024
# Up to this surplus for each cluster, in rows, the paths are faster than Newton's steps.
FEW_ROWS = 2
# A flood is this many times what a cluster lacks, plus a mean load.
FLOOD = 2
# A sample is so small that its surplus is about this many of its rows for each cluster, and at most
# so many in all, since a path among many clusters takes long to find.
PATHS_A_CLUSTER, MOST_PATHS = 16, 1024


class KnownPairs:
    """A row that has no pair here lies wholly in the cluster of its label."""

    def __init__(self, k: int, weights: np.ndarray | None) -> None:
        """`weights` are whole numbers, and None means all ones."""
        self._k, self._weights = k, weights
        self._row_weight = 1.0 if weights is None else weights.sum() / np.count_nonzero(weights)
        self._keys = np.empty(0, np.int64)  # row * k + cluster, rising
        self._store(self._keys, np.empty(0), np.empty(0, np.int64))

    def _store(self, keys: np.ndarray, costs: np.ndarray, shares: np.ndarray) -> None:
        self._keys, self.table = keys, _table(keys, costs, shares, self._k)
        self.rows = keys[self.table.starts[:-1]] // self._k

    def weights_of(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), np.int64) if self._weights is None else self._weights[rows]

    def add(self, others: Found, own: Found) -> Found:
        """`own` has the same rows with their labels. Returns those of `others` that are new."""
        keys = others.rows * self._k + others.clusters
        if len(self._keys):
            new = self._keys.take(self._keys.searchsorted(keys), mode="clip") != keys
            keys, others = keys[new], Found(*(part[new] for part in others))
            new = self.rows.take(self.rows.searchsorted(own.rows), mode="clip") != own.rows
            own = Found(*(part[new] for part in own))
        if len(keys):
            keys = np.concatenate([self._keys, own.rows * self._k + own.clusters, keys])
            costs = np.concatenate([self.table.costs, own.costs, others.costs])
            nothing = np.zeros(len(others.rows), np.int64)
            shares = np.concatenate([self.table.shares, self.weights_of(own.rows), nothing])
            order = keys.argsort(kind="stable")
            self._store(keys[order], costs[order], shares[order])
        return others

    def settle(self, ledger: Ledger) -> bool:
        """Move the rows to their cheapest clusters. Returns whether any weight moved."""
        before = self.table.shares.copy()
        paths.settle_rows(self.table, ledger)
        return not np.array_equal(before, self.table.shares)

    def curb(self, ledger: Ledger, mean_load: float) -> bool:
        """Raise the price of any cluster that would draw a flood of rows. Returns whether any.

        In many dimensions, a centre between the others is nearly as good for all their rows.
        """
        table, prices = self.table, ledger.prices
        allowed = np.maximum(ledger.least - ledger.loads, 0) + mean_load
        gains, intake = np.empty(len(table.costs)), np.zeros(self._k)
        paths.measure_draw(table, prices, gains, intake)
        overflows = ledger.loads + intake > ledger.most
        flooded = np.flatnonzero((intake > FLOOD * allowed) & (overflows | (prices < 0)))
        if len(flooded):
            drawn = np.flatnonzero(gains > 0)
            drawn = drawn[table.clusters[drawn].argsort(kind="stable")]
            edges = table.clusters[drawn].searchsorted([flooded, flooded + 1]).T
            for cluster, (first, stop) in zip(flooded, edges, strict=True):
                own = gains[drawn[first:stop]]
                refused = int(len(own) * (1 - allowed[cluster] / intake[cluster] / FLOOD))
                risen = prices[cluster] + np.partition(own, refused)[refused]
                prices[cluster] = risen if overflows[cluster] else min(risen, 0)
        return len(flooded) > 0

    def is_near(self, ledger: Ledger) -> bool:
        """Whether so little is left to trade that shortest paths are the fastest way."""
        return total_surplus(ledger) <= 2 * FEW_ROWS * self._k * self._row_weight

    def approach(self, ledger: Ledger, reach: np.ndarray) -> None:
        enough = FEW_ROWS * self._k * self._row_weight
        approach_prices(self.table, ledger, reach, self._row_weight, enough)
        self.settle(ledger)

    def balance(self, ledger: Ledger) -> np.ndarray:
        """Returns `closed`, as `paths.balance_loads` leaves it."""
        return _balance(self.table, ledger)

    def balance_roughly(self, ledger: Ledger) -> np.ndarray:
        """`balance`, with the prices from a sample in which a row stands for many."""
        table, paths_wanted = self.table, min(PATHS_A_CLUSTER * self._k, MOST_PATHS)
        step = 1 + int(total_surplus(ledger) / (paths_wanted * self._row_weight))
        # Multiples of the golden ratio fall in step with no period.
        kept = np.flatnonzero((self.rows * ((5**0.5 - 1) / 2) % 1 * step < 1)[table.owners])
        # A heavy row stands for no more than all the weight, or the loads could overflow.
        shares = np.minimum(table.shares[kept], ledger.loads.sum() // step + 1) * step
        sample = _table(self._keys[kept], table.costs[kept], shares, self._k)
        closed = _balance(sample, ledger._replace(loads=ledger.loads.copy()))
        self.settle(ledger)
        return closed

    def main_pairs(self, prices: np.ndarray) -> np.ndarray:
        """For each of `rows`, the pair that has most of its weight."""
        chosen = np.empty(len(self.rows), np.int64)
        paths.main_pairs(self.table, prices, chosen)
        return chosen


def open_ledger(
    loads: np.ndarray, least: np.ndarray, most: np.ndarray, prices: np.ndarray
) -> Ledger:
    """The kernels write `loads` and `prices` in place."""
    return Ledger(loads, least, most, prices)


def _table(keys: np.ndarray, costs: np.ndarray, shares: np.ndarray, k: int) -> PairTable:
    rows = keys // k
    is_first = np.ones(len(keys), bool)
    np.not_equal(rows[1:], rows[:-1], out=is_first[1:])
    starts = np.append(np.flatnonzero(is_first), len(keys))
    owners = is_first.cumsum(dtype=np.int32) - 1
    return PairTable(starts, owners, (keys - rows * k).astype(np.int32), costs, shares)


def _balance(table: PairTable, ledger: Ledger) -> np.ndarray:
    k = len(ledger.loads)
    closed = np.full((2, k), NONE, np.int32)
    # A row that is split has moves from each of its parts.
    lengths = np.diff(table.starts)[table.owners[table.shares > 0]]
    room = MOVES_A_PAIR * int(lengths.sum()) + SPARE_MOVES
    graph, search = _allocate(k, room)
    while not paths.balance_loads(graph, table, ledger, search, closed, PATIENCE):
        if graph.used[1] == NONE:
            graph, search = _allocate(k, room := 2 * room)
    return closed


def _allocate(k: int, moves: int) -> tuple[MoveGraph, paths.PathSearch]:
    arcs = min(moves, k * k)
    graph = MoveGraph(
        firsts=np.full((2, k), NONE, np.int32),
        arcs=np.empty((arcs, 5), np.int32),
        least_losses=np.empty(arcs),
        slots=np.full(1 << (arcs + arcs // 4).bit_length(), NONE, np.int32),
        moves=np.empty((moves, 4), np.int32),
        losses=np.empty(moves),
        used=np.zeros(2, np.int64),
    )
    queue = BinaryHeap(np.empty(arcs + 1), np.empty(arcs + 1, np.int32))
    search = paths.PathSearch(
        np.full(k, np.inf), np.empty(k, np.int32), np.empty(k, np.int32), queue
    )
    return graph, search
