"""The cheapest assignment of one problem's rows within limits, round after round.

It is a transport problem, whose optimum puts each row where its cost plus a cluster's price is
least (Aurenhammer, Hoffmann and Aronov, 1998). Prices change little between rounds, so the solver
hears only of the rows that are close to moving. A look at all the rows under the new prices then
certifies its answer, or gives it the pairs that it missed (column generation).
"""

import numpy as np

from gpukmeans._backends.limits.newton import surpluses, total_surplus
from gpukmeans._backends.limits.pairs import KnownPairs, open_ledger
from gpukmeans._backends.limits.shortlists import Found, Shortlists
from gpukmeans._core.limits import Pricing
from gpukmeans._core.protocols import Dataset
from .units import Units

# A cluster's reach aims at this many moves, and this many more for each row that it had to trade.
FEWEST_MOVES, MOVES_A_TRADE = 12, 4
LEAST_FACTOR, LARGEST_FACTOR = 1 / 4, 2
# Tied rows shrink a reach for ever, so it keeps this share of the median.
LEAST_REACH = 1e-4
# Rough methods need not converge, so they get only so many turns in a round.
MOST_ROUGH_TURNS = 32
# Newton's method has stalled if it leaves this share of the surplus, and the prices are far off if
# that is this share of the weight.
STALLED, FAR_OFF = 0.7, 0.04
# A sample takes one row in so many, and has at least so many for each cluster.
SAMPLE_STEP, FEWEST_SAMPLE_ROWS = 8, 8
# The rows of the smallest sample are each listed with this many clusters.
WIDE = 32


class Transport:
    """Between rounds it keeps only its shortlists. The attributes below belong to one round."""

    pairs: KnownPairs
    reach: np.ndarray  # (k,), as the next round is to take it
    _centers: np.ndarray
    _labels: np.ndarray
    _looked_under: np.ndarray  # the prices at the last look at all the rows

    def __init__(self, dataset: Dataset, problem: int, units: Units) -> None:
        self.units, self._k = units, len(units.least)
        self._dataset, self._problem = dataset, problem
        # The search for prices would never end. Only a part of the rows, as in a tree, gets here.
        if units.weights is not None and not units.can_hold(int(units.weights.sum())):
            raise ValueError(
                f"the weights of {len(units.weights)} whole rows cannot add up to the limits of "
                f"their {self._k} clusters; widen the limits"
            )
        self.shortlists = Shortlists(dataset, problem, self._k)

    def assign(self, centers: np.ndarray, last: Pricing | None) -> Pricing:
        """For (k, d) centres. A row whose weight is split gets the label of its main part."""
        self._centers, units = centers, self.units
        if last is None or last.reach is None:
            labels, prices, reach = self._first_guess()
        else:
            labels, prices, reach = last.labels.copy(), last.prices.copy(), last.reach
        self._labels, self.pairs = labels, KnownPairs(self._k, units.weights)
        self.ledger = open_ledger(units.loads(labels), units.least, units.most, prices)

        self._curbs_left = MOST_ROUGH_TURNS
        self._has_leapt = False
        found = self._look(reach)
        self.pairs.settle(self.ledger)
        self._relabel()
        heard = np.bincount(labels[found.rows], minlength=self._k)
        settled = labels.copy()
        self._balance(reach.copy())

        traded = np.flatnonzero(settled != labels)
        trades = np.bincount(np.append(settled[traded], labels[traded]), minlength=self._k)
        factors = (FEWEST_MOVES + MOVES_A_TRADE * trades) / (heard + 1)
        largest = np.where((trades > 0) | (prices != 0), LARGEST_FACTOR, 1)
        self.reach = reach * np.clip(factors, LEAST_FACTOR, largest)
        np.maximum(self.reach, LEAST_REACH * np.median(self.reach), out=self.reach)
        return Pricing(labels, prices, self.reach)

    def _first_guess(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest centres, prices of 0, and a reach in proportion to the rows' margins."""
        prices, units = np.zeros(self._k), self.units
        labels, gaps = self.shortlists.rank_all(self._centers, prices)
        sizes = np.maximum(np.bincount(labels, minlength=self._k), 1)
        loads = units.loads(labels)
        off = np.abs(loads - np.clip(loads, units.least, units.most)).mean() / loads.mean()
        shares = np.minimum(FEWEST_MOVES / sizes + MOVES_A_TRADE * off, 1)
        reach = np.bincount(labels, gaps / sizes[labels], self._k) * shares
        return labels, prices, np.where(reach > 0, reach, reach.mean())

    def _balance(self, reach: np.ndarray) -> None:
        """Each turn of this loop adds pairs, or brings the loads nearer to their limits."""
        rough_turns = 0
        while True:
            if rough_turns < MOST_ROUGH_TURNS and not self.pairs.is_near(self.ledger):
                before = total_surplus(self.ledger), len(self.pairs.table.costs)
                rough_turns += 1
                if not self._approach(reach):
                    # No price parts equal rows, so a turn may change nothing.
                    if before == (total_surplus(self.ledger), len(self.pairs.table.costs)):
                        rough_turns = MOST_ROUGH_TURNS
                    continue
            closed = self.pairs.balance(self.ledger)
            self._relabel()
            if (closed >= 0).any():
                self._open_up(closed, reach)
                self.pairs.settle(self.ledger)
            elif np.array_equal(self._looked_under, self.ledger.prices):
                return
            else:
                missed = self._look(np.zeros(self._k))
                is_final = np.array_equal(self._looked_under, self.ledger.prices)
                if not (len(missed.rows) and self.pairs.settle(self.ledger)) and is_final:
                    self._relabel()  # Rows of no weight may still have moved.
                    return

    def _approach(self, reach: np.ndarray) -> bool:
        """Returns whether the loads have come near. If not, the solver has heard of more pairs."""
        pairs, ledger, before = self.pairs, self.ledger, total_surplus(self.ledger)
        pairs.approach(ledger, reach)
        if pairs.is_near(ledger):
            return True
        closed = np.full((2, self._k), -1)
        # Newton's method sees only the rows at the borders, and so cannot cross a gap.
        if (surplus := total_surplus(ledger)) > STALLED * before:
            if surplus > FAR_OFF * ledger.loads.sum() and not self._has_leapt:
                self._leap(reach)
                return False
            closed = pairs.balance_roughly(ledger)
        self._relabel()
        self._open_up(closed, reach)
        pairs.settle(ledger)
        return False

    def _leap(self, reach: np.ndarray) -> None:
        """Prices that must go far find their way on few rows, each listed with many clusters."""
        self._has_leapt = True
        self._relabel()
        labels, n, ledger = self._labels, len(self._labels), self.ledger
        counted = np.flatnonzero(self.pairs.weights_of(np.arange(n)))
        if len(counted) < SAMPLE_STEP * FEWEST_SAMPLE_ROWS * self._k:
            wide = Shortlists(self._dataset, self._problem, self._k, WIDE)
            everything = np.full(self._k, np.inf)
            self.pairs.add(*wide.within_reach(self._centers, ledger.prices, labels, everything))
            self.pairs.settle(ledger)
            self.pairs.balance(ledger)
        else:
            # Every cluster gives its share of the sample.
            rows = np.sort(counted[labels[counted].argsort(kind="stable")][::SAMPLE_STEP])
            first = self._dataset.problems.edges[self._problem]
            sample = self._dataset.subset(first + rows[None], None, self._k)
            coarse = Transport(sample, 0, self.units.sampled(rows, n))
            found = coarse.assign(self._centers, Pricing(labels[rows], ledger.prices, reach))
            ledger.prices[:] = found.prices
            ledger.loads[:] = self.units.loads(labels)
            self.pairs = KnownPairs(self._k, self.units.weights)
        self._relabel()
        self._look(reach)
        self.pairs.settle(ledger)

    def _look(self, reach: np.ndarray) -> Found:
        """Give the solver the pairs within reach. Returns those that are new to it."""
        self._looked_under = prices = self.ledger.prices.copy()
        found = self.shortlists.within_reach(self._centers, prices, self._labels, reach)
        new = self.pairs.add(*found)
        # Fewer new pairs than a mean cluster has rows cannot flood one.
        if len(new.rows) * self._k > len(self._labels) and self._curbs_left:
            self._curbs_left -= self.pairs.curb(self.ledger, self.ledger.loads.mean())
        return new

    def _relabel(self) -> None:
        rows, table = self.pairs.rows, self.pairs.table
        chosen = self.pairs.main_pairs(self.ledger.prices)
        self._labels[rows] = table.clusters[chosen]
        self.shortlists.note_own_costs(rows, table.costs[chosen])

    def _open_up(self, closed: np.ndarray, reach: np.ndarray) -> None:
        """Find pairs across the borders of the groups of clusters that searches could not leave."""
        table, stuck = self.pairs.table, (closed >= 0).any(axis=0)
        stuck[table.clusters[stuck[self._labels[self.pairs.rows]][table.owners]]] = True
        reach[stuck] *= LARGEST_FACTOR
        new = self._look(reach)
        sources, targets = self._labels[new.rows], new.clusters
        for outwards, groups in zip((True, False), closed, strict=True):
            inner, outer = (sources, targets) if outwards else (targets, sources)
            opened = groups[inner][groups[inner] != groups[outer]]
            if (shut := (groups >= 0) & ~np.isin(groups, opened)).any() and (groups < 0).any():
                self._add_crossings(groups, shut, outwards)

    def _add_crossings(self, groups: np.ndarray, shut: np.ndarray, outwards: bool) -> None:
        """The cheapest moves out of, or into, the groups of the `shut` clusters, however far."""
        prices, lists, centers = self.ledger.prices, self.shortlists, self._centers
        sources, targets = (shut, groups < 0) if outwards else (groups < 0, shut)
        rows = np.flatnonzero(sources[self._labels])
        rows = rows[self.pairs.weights_of(rows) > 0]
        if len(rows) == 0:
            return
        count = min(lists.width, int(targets.sum()))
        clusters, priced = lists.cheapest(rows, centers, np.where(targets, prices, np.inf), count)
        labels = self._labels[rows]
        own_costs = lists.costs(rows, labels, centers)

        # Each group takes rows until it has twice the weight that it must trade.
        needs = np.bincount(groups[shut], np.abs(surpluses(self.ledger))[shut], self._k)
        group = groups[labels if outwards else clusters[:, 0]]
        order = np.lexsort((priced[:, 0] - own_costs - prices[labels], group))
        group, weights = group[order], self.pairs.weights_of(rows[order])
        earlier = weights.cumsum() - weights
        taken = np.sort(order[earlier - earlier[group.searchsorted(group)] <= 2 * needs[group]])

        listed, clusters = rows[taken].repeat(count), clusters[taken].ravel()
        others = Found(listed, clusters, lists.costs(listed, clusters, centers))
        self.pairs.add(others, Found(rows[taken], labels[taken], own_costs[taken]))
