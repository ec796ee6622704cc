"""The transport problem between listed rows and clusters, by successive shortest paths.

An assignment is optimal if there are prices under which every row is in a cheapest cluster, every
cluster with a positive price is at its upper limit, and every one with a negative price is at its
lower limit (Ahuja, Magnanti and Orlin, "Network Flows", chapter 9). The first condition always
holds here, so a move's loss plus the difference of the prices is never negative, and Dijkstra's
search applies. A cluster that holds too much searches along the arcs for one with room. Prices
rise until the path costs nothing, and one row moves along each arc. One that holds too little
searches against the arcs, and prices fall.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel, routine
from .arcs import (
    END,
    IN,
    JOINS,
    LEAVES,
    NEXT,
    NONE,
    OUT,
    TOP,
    MoveGraph,
    PairTable,
    add_moves,
    drop_moves,
)
from .heap import BinaryHeap, pop, push

# A path leaves rows tied between two clusters, up to the rounding of the prices. So a row stays
# where it is unless it would gain more than this share of the costs and prices concerned.
TIE = 2.0**-46


class Ledger(NamedTuple):
    """A value for each cluster. Weights are in whole units."""

    loads: np.ndarray  # int64
    least: np.ndarray  # int64
    most: np.ndarray  # int64
    prices: np.ndarray  # float64


class PathSearch(NamedTuple):
    lengths: np.ndarray  # (k,) float64: infinite between searches
    reached_by: np.ndarray  # (k,) int32 arcs
    seen: np.ndarray  # (k,) int32: the clusters with a finite length
    queue: BinaryHeap  # with room for every arc


@inline
def _surplus(ledger: Ledger, cluster: int, side: int) -> int:
    """Going OUT, the load above the most that the price allows. Going IN, that under the least."""
    price, load = ledger.prices[cluster], ledger.loads[cluster]
    if side == OUT:
        return load - (ledger.least[cluster] if price < 0 else ledger.most[cluster])
    return (ledger.most[cluster] if price > 0 else ledger.least[cluster]) - load


@inline
def _cheapest_pair(pairs: PairTable, row: int, prices: np.ndarray) -> int:
    best, least = pairs.starts[row], np.inf
    for pair in range(pairs.starts[row], pairs.starts[row + 1]):
        priced = pairs.costs[pair] + prices[pairs.clusters[pair]]
        if priced < least:
            best, least = pair, priced
    return best


@kernel
def settle_rows(pairs: PairTable, ledger: Ledger) -> None:
    """Move every share that is not in a cheapest cluster of its row."""
    costs, clusters, prices = pairs.costs, pairs.clusters, ledger.prices
    for row in range(len(pairs.starts) - 1):
        best = _cheapest_pair(pairs, row, prices)
        for pair in range(pairs.starts[row], pairs.starts[row + 1]):
            share, a, b = pairs.shares[pair], clusters[pair], clusters[best]
            rounding = TIE * (costs[pair] + costs[best] + abs(prices[a]) + abs(prices[b]))
            if share and costs[pair] - costs[best] + (prices[a] - prices[b]) > rounding:
                pairs.shares[pair], pairs.shares[best] = 0, pairs.shares[best] + share
                ledger.loads[a] -= share
                ledger.loads[b] += share


@kernel
def measure_draw(
    pairs: PairTable, prices: np.ndarray, gains: np.ndarray, intake: np.ndarray
) -> None:
    """What each pair's row would gain in its cluster, and each cluster's weight of such rows."""
    for row in range(len(pairs.starts) - 1):
        own, weight, span = -np.inf, 0, range(pairs.starts[row], pairs.starts[row + 1])
        for pair in span:
            gains[pair] = pairs.costs[pair] + prices[pairs.clusters[pair]]
            own, weight = gains[pair] if pairs.shares[pair] else own, weight + pairs.shares[pair]
        for pair in span:
            gains[pair] = own - gains[pair]
            intake[pairs.clusters[pair]] += weight * (gains[pair] > 0)


@kernel
def main_pairs(pairs: PairTable, prices: np.ndarray, chosen: np.ndarray) -> None:
    """Each row's pair with the largest share; for a row of no weight, its cheapest."""
    for row in range(len(chosen)):
        best = pairs.starts[row]
        for pair in range(best, pairs.starts[row + 1]):
            best = pair if pairs.shares[pair] > pairs.shares[best] else best
        chosen[row] = best if pairs.shares[best] else _cheapest_pair(pairs, row, prices)


@routine
def _search(graph: MoveGraph, ledger: Ledger, search: PathSearch, source: int, side: int) -> tuple:
    """Returns the cluster where the search ended or NONE, how far it went, and how many it saw.

    It ends at a cluster with room, or at one whose price would pass zero, which gives it room.
    """
    lengths, queue, prices, sign = search.lengths, search.queue, ledger.prices, 1 - 2 * side
    lengths[source], search.seen[0] = 0, source
    end, shortest, seen, size = np.int64(NONE), np.inf, 1, push(queue, 0, 0.0, source)
    while size and queue.keys[0] < shortest:
        length, a = queue.keys[0], np.int64(queue.items[0])
        size = pop(queue, size)
        if length > lengths[a]:
            continue
        to_zero = -sign * prices[a]
        if to_zero > 0 and ledger.least[a] < ledger.most[a] and length + to_zero < shortest:
            end, shortest = a, length + to_zero
        arc = graph.firsts[side, a]
        while arc != NONE:
            at = np.uint32(arc)
            b = np.uint32(graph.arcs[at, END + 1 - side])
            further = length + max(graph.least_losses[at] + sign * (prices[b] - prices[a]), 0.0)
            if further < min(lengths[b], shortest):
                if lengths[b] == np.inf:
                    search.seen[seen] = b
                    seen += 1
                lengths[b], search.reached_by[b] = further, arc
                if _surplus(ledger, np.int64(b), side) < 0:
                    end, shortest = np.int64(b), further
                else:
                    size = push(queue, size, further, np.int64(b))
            arc = graph.arcs[at, NEXT + side]
    return end, shortest, seen


@routine
def _move_along(
    graph: MoveGraph, pairs: PairTable, ledger: Ledger, search: PathSearch, ends: tuple, side: int
) -> bool:
    """Move as much as the path carries. Returns False instead if the graph may run out of room."""
    (source, end), path, steps = ends, search.seen, 0
    amount = min(_surplus(ledger, source, side), -_surplus(ledger, end, side))
    needed, cluster = graph.used[1], end
    while cluster != source:
        arc = search.reached_by[cluster]
        path[steps] = move = graph.arcs[arc, TOP]
        left = graph.moves[move, LEAVES]
        amount, row = min(amount, pairs.shares[left]), pairs.owners[left]
        needed += pairs.starts[row + 1] - pairs.starts[row]
        cluster, steps = np.int64(graph.arcs[arc, END + side]), steps + 1
    if needed > len(graph.moves):
        return False
    for step in range(steps if amount > 0 else 0):
        left = np.int64(graph.moves[path[step], LEAVES])
        joined = np.int64(graph.moves[path[step], JOINS])
        pairs.shares[left] -= amount
        pairs.shares[joined] += amount
        ledger.loads[pairs.clusters[left]] -= amount
        ledger.loads[pairs.clusters[joined]] += amount
        if pairs.shares[joined] == amount:
            add_moves(graph, pairs, joined)
        if pairs.shares[left] == 0:
            drop_moves(graph, pairs, left)
    return True


@kernel
def balance_loads(
    graph: MoveGraph,
    pairs: PairTable,
    ledger: Ledger,
    search: PathSearch,
    closed: np.ndarray,
    patience: int,
) -> bool:
    """Bring the loads to what their prices allow, as far as the pairs lead.

    A search that finds no way out writes its source into (2, k) `closed`, for all that it reached.
    Returns False if it must be called again: it has seen `patience` clusters, or is out of room.
    """
    if graph.used[1] == 0:
        for pair in range(len(pairs.shares)):
            if pairs.shares[pair]:
                add_moves(graph, pairs, pair)
    going = True
    while going:
        going = False
        # Taking turns keeps the searches short, since each cluster finds room nearby.
        for source in range(len(ledger.loads)):
            side = OUT if _surplus(ledger, source, OUT) > 0 else IN
            while _surplus(ledger, source, side) > 0 and closed[side, source] == NONE:
                end, shortest, seen = _search(graph, ledger, search, source, side)
                is_zero = end != NONE and search.lengths[end] < shortest
                for at in range(seen):
                    cluster = search.seen[at]
                    if end == NONE:
                        closed[side, cluster] = source
                    elif search.lengths[cluster] < shortest:
                        change = shortest - search.lengths[cluster]
                        ledger.prices[cluster] += change if side == OUT else -change
                    search.lengths[cluster] = np.inf
                if end == NONE:
                    break
                if is_zero or _surplus(ledger, end, side) >= 0:
                    ledger.prices[end] = 0
                    if end == source or _surplus(ledger, end, side) >= 0:
                        continue
                if not _move_along(graph, pairs, ledger, search, (source, end), side):
                    graph.used[1] = NONE
                    return False
                going, patience = True, patience - seen
                break
        if patience < 0:
            return False
    return True
