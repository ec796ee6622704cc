"""The graph between clusters: an arc from a to b for the rows in a that could move to b.

A move's loss is the row's cost in b less its cost in a, which no price changes. Each arc keeps its
moves in a pairing heap (Fredman and others, 1986), and knows the least of their losses. A move
whose row has left is dropped once it comes to the top.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, routine

NONE = -1
# The columns of `MoveGraph.arcs`. The first two pairs are indexed by a side: OUT or IN.
OUT, IN = 0, 1
END, NEXT, TOP = 0, 2, 4
# The columns of `MoveGraph.moves`.
LEAVES, JOINS, CHILD, SIBLING = range(4)


class PairTable(NamedTuple):
    """Pairs of a row and a cluster that it may be in, sorted by row."""

    starts: np.ndarray  # (rows + 1,) int64: where each row's pairs start
    owners: np.ndarray  # int32: each pair's row, as an index into `starts`
    clusters: np.ndarray  # int32
    costs: np.ndarray  # float64
    shares: np.ndarray  # int64: how much of the row's weight is in the cluster


class MoveGraph(NamedTuple):
    firsts: np.ndarray  # (2, k) int32: each cluster's first arc out, and first arc in
    arcs: np.ndarray  # (room, 5) int32: its two clusters, their next arcs, and its heap's top
    least_losses: np.ndarray  # (room,) float64: infinite for an arc with no move
    slots: np.ndarray  # int32, a power of two: a hash table of the arcs
    moves: np.ndarray  # (room, 4) int32: the pair left, the pair joined, and links in the heap
    losses: np.ndarray  # (room,) float64
    used: np.ndarray  # (2,) int64: how many arcs and moves there are


@inline
def _arc_between(graph: MoveGraph, a: int, b: int) -> int:
    """It is made if it is not there."""
    arcs, mask = graph.arcs, len(graph.slots) - 1
    slot = ((a * 1_000_003 + b) * 0x2545F4914F6CDD1D >> 32) & mask
    while graph.slots[slot] != NONE:
        arc = graph.slots[slot]
        if arcs[arc, END + OUT] == a and arcs[arc, END + IN] == b:
            return arc
        slot = (slot + 1) & mask
    graph.slots[slot] = new = graph.used[0]
    graph.used[0] += 1
    arcs[new, END + OUT], arcs[new, END + IN], arcs[new, TOP] = a, b, NONE
    arcs[new, NEXT + OUT], graph.firsts[OUT, a] = graph.firsts[OUT, a], new
    arcs[new, NEXT + IN], graph.firsts[IN, b] = graph.firsts[IN, b], new
    return new


@inline
def _meld(graph: MoveGraph, a: Any, b: Any) -> Any:
    """Join two heaps, either of which may be NONE. Returns the top."""
    if min(a, b) == NONE:
        return max(a, b)
    top, under = (b, a) if graph.losses[b] < graph.losses[a] else (a, b)
    graph.moves[under, SIBLING], graph.moves[top, CHILD] = graph.moves[top, CHILD], under
    return top


@inline
def _without_top(graph: MoveGraph, top: Any) -> Any:
    """Meld the children in pairs, and then the pairs from the last to the first."""
    moves, paired, rest = graph.moves, NONE, NONE
    child = np.int64(moves[top, CHILD])
    while child != NONE:
        second = np.int64(moves[child, SIBLING])
        following: Any = NONE if second == NONE else moves[second, SIBLING]
        pair = _meld(graph, child, second)
        moves[pair, SIBLING] = paired
        paired, child = pair, following
    while paired != NONE:
        following = moves[paired, SIBLING]
        rest, paired = _meld(graph, rest, paired), following
    return rest


@routine
def add_moves(graph: MoveGraph, pairs: PairTable, held: int) -> None:
    """For a pair that has just got a share: a move to each of its row's other clusters."""
    row, a = pairs.owners[held], np.int64(pairs.clusters[held])
    for other in range(pairs.starts[row], pairs.starts[row + 1]):
        if other != held:
            arc, move = _arc_between(graph, a, np.int64(pairs.clusters[other])), graph.used[1]
            graph.used[1] += 1
            graph.moves[move, LEAVES], graph.moves[move, JOINS] = held, other
            graph.moves[move, CHILD] = NONE
            graph.losses[move] = pairs.costs[other] - pairs.costs[held]
            graph.arcs[arc, TOP] = top = _meld(graph, np.int64(graph.arcs[arc, TOP]), move)
            graph.least_losses[arc] = graph.losses[top]


@routine
def drop_moves(graph: MoveGraph, pairs: PairTable, left: int) -> None:
    """For a pair that has just lost all its share."""
    row, a = pairs.owners[left], np.int64(pairs.clusters[left])
    for other in range(pairs.starts[row], pairs.starts[row + 1]):
        if other != left:
            arc = _arc_between(graph, a, np.int64(pairs.clusters[other]))
            top = np.int64(graph.arcs[arc, TOP])
            while top != NONE and pairs.shares[graph.moves[top, LEAVES]] == 0:
                top = _without_top(graph, top)
            graph.arcs[arc, TOP] = top
            graph.least_losses[arc] = np.inf if top == NONE else graph.losses[top]
