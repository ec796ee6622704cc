"""The clusters' sizes and the exact inertia, from each row's label and cost."""

import numpy as np

from ...common.exact import ANY_PRODUCT, power_of_two
from ..assign.distances import as_distance
from ..runtime.jit import inline
from ..runtime.worker_slots import Piece, parallel
from .totals import add_product

PRODUCT_BASE = ANY_PRODUCT.base
EXPONENTS = 2048
# This many mantissas add up within an int64.
MOST_IN_A_BIN = 1024


@inline
def _add_costs(limbs: np.ndarray, at: int, costs: np.ndarray, bins: np.ndarray) -> None:
    """The mantissas of each exponent are added first, so that few sums are cut into digits."""
    lowest, highest = EXPONENTS, 0
    for row in range(np.uint64(len(costs))):
        bits = int(np.float64(abs(costs[row])).view(np.int64))
        # A subnormal counts in the units of exponent 1, and has no leading bit.
        exponent = max(bits >> 52, 1)
        bins[np.uint64(exponent)] += bits - (exponent - 1 << 52)
        lowest, highest = min(lowest, exponent if bits else EXPONENTS), max(highest, exponent)
    for exponent in range(lowest, highest + 1):
        for part in (bins[exponent] & 0xFFFFFFFF, bins[exponent] & ~0xFFFFFFFF):
            if part:
                add_product(limbs, at, part * 2.0**-52, power_of_two(exponent - 1023), PRODUCT_BASE)
        bins[exponent] = 0


@parallel
def summarise(
    piece: Piece,
    blocks: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    factor: float,
    distances: np.ndarray,
    sizes: np.ndarray,
    inertia: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Add rows to their problem's sizes and inertia, and replace the costs by distances.

    `weights` is empty if all are one. `inertia` has the limbs of ANY_PRODUCT for each problem.
    `bins` is zeroed int64 scratch for each exponent.
    """
    for block in range(piece[0], piece[1]):
        problem, first = blocks[block, 0], blocks[block, 1]
        stop, own_sizes = first + blocks[block, 2], sizes[problem]
        for start in range(first, stop, MOST_IN_A_BIN):
            costs = distances[start : min(start + MOST_IN_A_BIN, stop)]
            if len(weights):
                for r in range(len(costs)):
                    add_product(inertia, problem, costs[r], weights[start + r], PRODUCT_BASE)
            else:
                _add_costs(inertia, problem, costs, bins)
            for r in range(np.uint64(len(costs))):
                costs[r] = as_distance(costs[r], factor)
        for row in range(np.uint64(first), np.uint64(stop)):
            own_sizes[np.uint64(labels[row])] += 1
