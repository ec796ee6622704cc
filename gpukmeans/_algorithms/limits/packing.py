"""Limits on weight, where no row may be split.

The transport problem's optimum splits about one row for each cluster that is at a limit. Placing
those whole is bin packing, which has no fast exact method. So each goes where most of it was,
chains of moves restore the limits, and the last round's labels stay unless that is cheaper.
"""

import heapq

import numpy as np

from gpukmeans._backends.limits.shortlists import Found
from gpukmeans._backends.limits.whole_rows import WholeRows
from gpukmeans._core.limits import Pricing
from .transport import Transport

# A row is heavy if it takes this share of the largest room.
HEAVY = 1 / 8
# Each try reaches this many times farther than the solver did, and visits a cluster so many times.
TRIES = ((1, 4), (8, 16), (np.inf, 64))
# As a last resort, this many pairs join rows with every cluster.
MOST_PAIRS = 1 << 20
# Packings that ignore the cost are tried until they have placed this many rows.
PACKED_ROWS, MOST_PACKINGS = 20_000, 400


class Packing(Transport):
    def assign(self, centers: np.ndarray, last: Pricing | None) -> Pricing:
        pricing = super().assign(centers, last)
        if np.count_nonzero(self.pairs.table.shares) > np.count_nonzero(self._listed_weights()):
            self._make_whole(pricing.labels, last.labels if last else None)
        return pricing

    def _make_whole(self, labels: np.ndarray, previous: np.ndarray | None) -> None:
        self._curbs_left = 0  # The prices are final.
        whole = self._rounded()
        if whole is None and previous is None:
            whole = self._packed_anyhow()
        # Rows of no weight keep their cheapest cluster.
        assert self.units.weights is not None
        weightless = self.units.weights == 0
        options = [np.where(weightless, labels, o) for o in (previous, whole) if o is not None]
        for option in options:
            self._list(option)
        best, *others = map(self._placement, options)
        for placement in best, *others:
            placement.improve()
            best = placement if placement.is_cheaper_than(best) else best
        best.write(labels)
        rows = self.pairs.rows
        self.shortlists.note_own_costs(
            rows, self.shortlists.costs(rows, labels[rows], self._centers)
        )

    def _listed_weights(self) -> np.ndarray:
        return self.pairs.weights_of(self.pairs.rows)

    def _placement(self, labels: np.ndarray) -> WholeRows:
        return WholeRows(self.pairs, labels, self.ledger._replace(loads=self.units.loads(labels)))

    def _add_pairs(self, rows: np.ndarray, clusters: np.ndarray) -> None:
        """`rows` must not fall."""
        is_other = clusters != self._labels[rows]
        rows, clusters = rows[is_other], clusters[is_other]
        owners = np.unique(rows)
        labels, costs = self._labels[owners], self.shortlists.costs
        others = Found(rows, clusters, costs(rows, clusters, self._centers))
        own = Found(owners, labels, costs(owners, labels, self._centers))
        self.pairs.add(others, own)

    def _list(self, labels: np.ndarray) -> None:
        """Give the solver a pair for each of these labels."""
        rows = np.flatnonzero(labels != self._labels)
        self._add_pairs(rows, labels[rows])

    def _repair(self, labels: np.ndarray, visits: int) -> bool:
        self._list(labels)
        placement = self._placement(labels)
        is_within = placement.meet_limits(visits)
        placement.write(labels)
        return is_within

    def _rounded(self) -> np.ndarray | None:
        """Labels within the limits, near those of the transport problem, if chains find any."""
        labels = self._with_heavy_rows_apart()
        for farther, visits in TRIES:
            self._look(np.full(self._k, np.inf) if farther == np.inf else self.reach * farther)
            if self._repair(labels, visits):
                return labels
        loads = self.units.loads(labels)
        self._join_with_all(np.abs(loads - loads.clip(self.units.least, self.units.most))[labels])
        return labels if self._repair(labels, TRIES[-1][1]) else None

    def _with_heavy_rows_apart(self) -> np.ndarray:
        """A chain trades one row for one, and cannot make room for a heavy row among light ones."""
        (weights, _, most), labels = self.units, self._labels.copy()
        assert weights is not None
        heavy = np.flatnonzero(weights > HEAVY * most.min(where=most > 0, initial=most.max()))
        if (np.bincount(labels[heavy], weights[heavy], self._k) <= most).all():
            return labels
        room, clusters = most.copy(), np.arange(self._k)
        for row in heavy[np.argsort(-weights[heavy], kind="stable")].tolist():
            if room[labels[row]] < weights[row]:
                costs = self.shortlists.costs(np.full(self._k, row), clusters, self._centers)
                labels[row] = np.where(
                    room < weights[row], np.inf, costs + self.ledger.prices
                ).argmin()
            room[labels[row]] -= weights[row]
        return labels

    def _join_with_all(self, urgency: np.ndarray) -> None:
        """Pair as many rows as is affordable with every cluster, the most urgent first."""
        rows = np.sort(np.argsort(-urgency, kind="stable")[: max(1, MOST_PAIRS // self._k)])
        self._add_pairs(
            rows.repeat(self._k), np.tile(np.arange(self._k, dtype=np.int32), len(rows))
        )

    def _packed_anyhow(self) -> np.ndarray:
        """Whatever it costs: the heaviest rows first, by two rules of bin packing in turn.

        Later tries order the rows by weights with noise, which is the same in every fit.
        """
        weights, least, most = self.units
        assert weights is not None
        rng, tries = (
            np.random.default_rng(0),
            np.clip(PACKED_ROWS // len(weights), 2, MOST_PACKINGS),
        )
        for number in range(tries):
            noise = rng.uniform(1, 3, len(weights)) if number >= 2 else 1
            order = np.argsort(-weights * noise, kind="stable")
            pack = _into_the_fullest if number % 2 else _into_the_emptiest
            labels = np.empty_like(self._labels)
            labels[order] = pack(weights[order].tolist(), least, most)
            if self._repair(labels, TRIES[-1][1]):
                return labels
        total = weights.sum()
        raise ValueError(
            f"found no way to place {len(weights)} whole rows within the limits: as shares of the "
            f"total weight, min_size adds up to {sum(least.tolist()) / total:.6g} and max_size to "
            f"{sum(most.tolist()) / total:.6g}, and the heaviest row has "
            f"{weights.max() / total:.3g}; widen the limits"
        )


def _into_the_emptiest(weights: list[int], least: np.ndarray, most: np.ndarray) -> list[int]:
    """Each row goes to the cluster that is farthest under its lower limit, or has most room."""

    def entry(cluster: int, load: int) -> tuple[int, int, int, int]:
        return min(load - int(least[cluster]), 0), load - int(most[cluster]), cluster, load

    queue, labels = sorted(entry(cluster, 0) for cluster in range(len(least))), []
    for weight in weights:
        *_, cluster, load = queue[0]
        heapq.heapreplace(queue, entry(cluster, load + weight))
        labels.append(cluster)
    return labels


def _into_the_fullest(weights: list[int], _: np.ndarray, most: np.ndarray) -> list[int]:
    """Each row goes to the cluster with the least room that takes it."""
    room, labels = most.copy(), []
    for weight in weights:
        cluster = int(np.where(room >= weight, room, room.max() + 1 + weight - room).argmin())
        room[cluster] -= weight
        labels.append(cluster)
    return labels
