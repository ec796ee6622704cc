"""Listed rows that each lie wholly in one cluster, and the memory of the kernels that move them."""

import numpy as np

from gpukmeans.kernels.cpu.limits import chains
from gpukmeans.kernels.cpu.limits.heap import BinaryHeap
from gpukmeans.kernels.cpu.limits.paths import Ledger
from .pairs import KnownPairs

MOST_SWEEPS, SWAP_TRIES = 8, 256


class WholeRows:
    def __init__(self, pairs: KnownPairs, labels: np.ndarray, ledger: Ledger) -> None:
        """Every listed row must have a pair for its label. The ledger's loads follow the moves."""
        self._rows, self._table, self._ledger = pairs.rows, pairs.table, ledger
        clusters, k = pairs.table.clusters, len(ledger.loads)
        self._placed = chains.Placement(
            chosen=np.flatnonzero(clusters == labels[pairs.rows][pairs.table.owners]),
            weights=pairs.weights_of(pairs.rows),
            by_cluster=clusters.argsort(kind="stable"),
            starts=np.append(0, np.bincount(clusters, minlength=k).cumsum()),
        )

    def meet_limits(self, visits: int) -> bool:
        """Returns whether they are met. A search may visit each cluster so many times."""
        (loads, least, most, _), count = self._ledger, len(self._table.costs)
        search = chains.ChainSearch(
            parents=np.full(count, chains.UNSEEN, np.int32),
            seen=np.empty(count, np.int32),
            visits=np.zeros(len(loads), np.int64),
            queue=BinaryHeap(np.empty(count + 1), np.empty(count + 1, np.int32)),
        )
        given, going = (self._table, self._placed, self._ledger, search), True
        while len(outside := np.flatnonzero((loads < least) | (loads > most))) and going:
            going = False
            for source in outside.tolist():
                while not least[source] <= loads[source] <= most[source]:
                    if not chains.make_chain(*given, source, visits):
                        break
                    going = True
        return len(outside) == 0

    def improve(self) -> None:
        for _ in range(MOST_SWEEPS):
            if not chains.improve_placement(self._table, self._placed, self._ledger, SWAP_TRIES):
                break

    def write(self, labels: np.ndarray) -> None:
        labels[self._rows] = self._table.clusters[self._placed.chosen]

    def is_cheaper_than(self, other: "WholeRows") -> bool:
        """For two placements of the same pairs."""
        costs, weights = self._table.costs, self._placed.weights * 2.0**-60
        own, theirs = costs[self._placed.chosen], costs[other._placed.chosen]
        return bool(
            ((theirs - own - chains.TIE * (own + theirs) * (own != theirs)) * weights).sum() > 0
        )
