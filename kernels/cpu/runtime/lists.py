"""Lists of rows and of their labels."""

from typing import Any

import numpy as np

from .jit import inline
from .masks import count_lanes
from .simd import lane, load, store
from .vectors import U16x8
from .worker_slots import Piece, parallel

# For each byte, the places of its set bits: eight rows are listed with one load and one store.
SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint16)


@inline
def list_lanes(bits: int, lanes: int, first: int, listed: np.ndarray, count: int) -> int:
    """Append first + i for each set bit i, and return the new count. Up to 8 more are written."""
    for part in range(0, lanes, 8):
        byte = bits >> part & 0xFF
        store(listed, count, load(U16x8, SET_BITS, (byte, 0)) + (first + part))
        count += count_lanes(byte)
    return count


@inline
def store_some(array: np.ndarray, at: int, tile: Any, count: int) -> None:
    """Store up to `count` of 16 lanes. Those past it would overwrite the next block's values."""
    if count >= 16:
        store(array, at, tile)
    else:
        for r in range(count):
            array[at + r] = lane(tile, r)


@parallel
def copy_labels(piece: Piece, source: np.ndarray, target: np.ndarray) -> None:
    """With an empty `source`, they become -1."""
    for at in range(np.uint64(piece[0]), np.uint64(piece[1])):
        target[at] = source[at] if len(source) else -1
