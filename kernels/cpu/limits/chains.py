"""Whole rows of different weights: ejection chains to meet the limits, and swaps to lower the cost.

A cluster that is over its limit sends a row to a second, which makes room by sending one to a
third, and so on (Glover, 1996). One that is under its limit draws rows in the same way. The chain
may end where it began, which makes it a swap. A move is named by the pair that the row joins.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel
from .arcs import NONE, PairTable
from .heap import BinaryHeap, pop, push
from .paths import TIE, Ledger

UNSEEN = -2


class Placement(NamedTuple):
    chosen: np.ndarray  # (rows,) int64: the pair that holds each row
    weights: np.ndarray  # (rows,) int64
    by_cluster: np.ndarray  # int64: the pairs, sorted by cluster
    starts: np.ndarray  # (k + 1,) int64: where each cluster's start in that


class ChainSearch(NamedTuple):
    parents: np.ndarray  # int32, for each move: the one before it, NONE, or UNSEEN between searches
    seen: np.ndarray  # int32, with room for every move
    visits: np.ndarray  # (k,) int64
    queue: BinaryHeap


@inline
def _worsening(ledger: Ledger, cluster: int, change: int) -> int:
    """How much farther outside its limits the cluster's load would be."""
    load, least, most = ledger.loads[cluster], ledger.least[cluster], ledger.most[cluster]
    after = max(load + change - most, least - load - change, 0)
    return after - max(load - most, least - load, 0)


@inline
def _make_move(pairs: PairTable, placed: Placement, ledger: Ledger, move: int) -> None:
    row = pairs.owners[move]
    ledger.loads[pairs.clusters[placed.chosen[row]]] -= placed.weights[row]
    ledger.loads[pairs.clusters[move]] += placed.weights[row]
    placed.chosen[row] = move


@inline
def _far_end(pairs: PairTable, placed: Placement, move: int, sign: int) -> Any:
    """The cluster from which the chain goes on: the one joined, or if it draws, the one left."""
    return np.int64(pairs.clusters[move if sign > 0 else placed.chosen[pairs.owners[move]]])


@kernel
def make_chain(
    pairs: PairTable, placed: Placement, ledger: Ledger, search: ChainSearch, source: int, most: int
) -> bool:
    """Make the first chain, by priced cost, that brings the loads nearer to the limits, if any.

    A chain reaches each cluster once, and the search goes on from it at `most` times.
    """
    parents, queue, prices = search.parents, search.queue, ledger.prices
    sign = 1 if ledger.loads[source] > ledger.most[source] else -1
    cluster, last, length, arriving, size, seen = source, np.int64(NONE), 0.0, 0, 0, 0
    found, is_open = False, True
    while True:
        search.visits[cluster] += is_open
        for at in range(placed.starts[cluster], placed.starts[cluster + 1] if is_open else 0):
            pair = placed.by_cluster[at]
            row = pairs.owners[pair]
            held, weight = placed.chosen[row], placed.weights[row]
            if weight == 0 or (held == pair) != (sign > 0):
                continue
            if last != NONE and _worsening(ledger, cluster, sign * (arriving - weight)) > 0:
                continue
            for move in range(pairs.starts[row], pairs.starts[row + 1]):
                if move != held and (sign > 0 or move == pair) and parents[move] == UNSEEN:
                    loss = pairs.costs[move] - pairs.costs[held]
                    loss += prices[pairs.clusters[move]] - prices[pairs.clusters[held]]
                    parents[move], search.seen[seen] = last, move
                    size = push(queue, size, length + max(loss, 0.0) * (weight * 2.0**-60), move)
                    seen += 1
        if size == 0:
            break
        length, last = queue.keys[0], np.int64(queue.items[0])
        size = pop(queue, size)
        cluster, arriving = _far_end(pairs, placed, last, sign), placed.weights[pairs.owners[last]]
        first, is_open = last, True
        while parents[first] != NONE:
            first = np.int64(parents[first])
            is_open &= _far_end(pairs, placed, first, sign) != cluster
        leaving = placed.weights[pairs.owners[first]]
        if cluster == source:
            found = _worsening(ledger, source, sign * (arriving - leaving)) < 0
        elif is_open:
            at_source = _worsening(ledger, source, -sign * leaving)
            found = at_source + _worsening(ledger, cluster, sign * arriving) < 0
        if found:
            break
        is_open &= cluster != source and search.visits[cluster] < most
    while found and last != NONE:
        _make_move(pairs, placed, ledger, last)
        last = np.int64(parents[last])
    for at in range(seen):
        parents[search.seen[at]] = UNSEEN
    for at in range(len(search.visits)):
        search.visits[at] = 0
    return found


@inline
def _gain(pairs: PairTable, placed: Placement, move: int) -> float:
    """What the move takes off the inertia, in some unit, less what may be rounding."""
    row = pairs.owners[move]
    before, after = pairs.costs[placed.chosen[row]], pairs.costs[move]
    return (before - after - TIE * (before + after)) * (placed.weights[row] * 2.0**-60)


@kernel
def improve_placement(pairs: PairTable, placed: Placement, ledger: Ledger, tries: int) -> int:
    """One sweep of moves and swaps that lower the inertia within the limits. Returns how many.

    A row that cannot move looks among `tries` pairs of its cluster for one to swap with.
    """
    made = 0
    for move in range(len(pairs.costs)):
        gain, row = _gain(pairs, placed, move), pairs.owners[move]
        if gain <= 0:
            continue
        a, b = np.int64(pairs.clusters[placed.chosen[row]]), np.int64(pairs.clusters[move])
        weight, best, partner = placed.weights[row], 0.0, NONE
        if _worsening(ledger, a, -weight) <= 0 and _worsening(ledger, b, weight) <= 0:
            _make_move(pairs, placed, ledger, move)
            made += 1
            continue
        first, count = placed.starts[a], placed.starts[a + 1] - placed.starts[a]
        for at in range(min(count, tries)):
            back = placed.by_cluster[first + (move + at) % count]
            other = pairs.owners[back]
            if pairs.clusters[placed.chosen[other]] == b:
                net, both = weight - placed.weights[other], gain + _gain(pairs, placed, back)
                if (
                    both > best
                    and max(_worsening(ledger, a, -net), _worsening(ledger, b, net)) <= 0
                ):
                    best, partner = both, back
        if partner != NONE:
            _make_move(pairs, placed, ledger, move)
            _make_move(pairs, placed, ledger, partner)
            made += 1
    return made
