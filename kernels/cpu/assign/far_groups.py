"""Which far group each row belongs to, where a group is the rows within a ball."""

import numpy as np

from ..runtime.rows import Source, read_range
from ..runtime.worker_slots import Piece, parallel
from .distances import distance_to


@parallel
def find_first_ball(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    middles: np.ndarray,
    radii: np.ndarray,
    groups: np.ndarray,
    batch: np.ndarray,
) -> None:
    """groups[row] = the first ball of its problem that holds the row, or else the number of balls.

    `middles` is (problems, balls, padded d) and `radii` is (problems, balls).
    """
    for b in range(piece[0], piece[1]):
        problem, first, stop = blocks[b, 0], blocks[b, 1], blocks[b, 1] + blocks[b, 2]
        for start in range(first, stop, len(batch)):
            count = min(len(batch), stop - start)
            read_range(source, start, count, batch)
            for r in range(count):
                group = radii.shape[1]
                for ball in range(radii.shape[1]):
                    if distance_to(batch, r, middles[problem, ball]) <= radii[problem, ball]:
                        group = ball
                        break
                groups[start + r] = group
