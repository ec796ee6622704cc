"""Dijkstra's queue: a binary heap of items, in which an item may stand several times."""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline


class BinaryHeap(NamedTuple):
    keys: np.ndarray  # float64
    items: np.ndarray  # int32


@inline
def push(queue: BinaryHeap, size: int, key: float, item: int) -> int:
    """Returns the new size."""
    keys, items = queue
    at = size
    while at > 0 and keys[(at - 1) >> 1] > key:
        keys[at], items[at] = keys[(at - 1) >> 1], items[(at - 1) >> 1]
        at = (at - 1) >> 1
    keys[at], items[at] = key, item
    return size + 1


@inline
def pop(queue: BinaryHeap, size: int) -> int:
    """Remove the first entry, which has the least key. Returns the new size."""
    keys, items = queue
    at, child, last = 0, 1, size - 1
    while child < last:
        child += child + 1 < last and keys[child + 1] < keys[child]
        if keys[child] >= keys[last]:
            break
        keys[at], items[at] = keys[child], items[child]
        at, child = child, 2 * child + 1
    keys[at], items[at] = keys[last], items[last]
    return last
