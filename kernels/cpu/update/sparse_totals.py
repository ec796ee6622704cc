"""Passes over sparse rows' stored values: to unit length, and into the clusters' exact totals.

`Csr` gives the layout of the rows, and `Totals` that of the sums.
"""

import numpy as np

from ...common.exact import LIMB_BITS, LIMB_FRACTION, power_of_two, product_digits
from ..assign.sparse import Csr
from ..runtime.jit import inline, kernel
from ..runtime.lengths import LANES
from ..runtime.reductions import total
from ..runtime.rows import CACHE_LINE
from ..runtime.simd import load, prefetch, splat, store
from ..runtime.vectors import F64x8
from ..runtime.worker_slots import Piece, parallel
from .totals import Totals, add_product, cuts_in_float64

# With more limbs than this, finding a value's own is quicker than cutting it at each.
MOST_CUT_LIMBS = 4
ROWS_AHEAD = 3


@parallel
def square_rows(piece: Piece, rows: Csr, blocks: np.ndarray, sums: np.ndarray) -> None:
    """Fill in `squared_norms`, as `lengths` would add them up if the rows were dense."""
    starts, columns, values, squared_norms = rows
    for b in range(piece[0], piece[1]):
        for row in range(blocks[b, 1], blocks[b, 1] + blocks[b, 2]):
            store(sums, 0, splat(F64x8, 0))
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                value = np.float64(values[at])
                sums[np.uint64(columns[at] & (LANES - 1))] += value * value
            squared_norms[row] = total(load(F64x8, sums, 0))


@parallel
def scale_rows(
    piece: Piece, rows: Csr, blocks: np.ndarray, scales: np.ndarray, units: np.ndarray
) -> None:
    for b in range(piece[0], piece[1]):
        for row in range(blocks[b, 1], blocks[b, 1] + blocks[b, 2]):
            scale = scales[row]
            for at in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                units[at] = rows.values[at] * scale


@kernel
def list_moves(
    edges: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    summed: np.ndarray,
    active: np.ndarray,
    moves: np.ndarray,
    starts: np.ndarray,
    moved: np.ndarray,
) -> None:
    """List by cluster each (row, 1 to join or -1 to leave), and bring `summed` up to date.

    `starts` is zeroed, with two places more than there are clusters.
    """
    k = (len(starts) - 2) // len(active)
    # The first pass counts two places up; the second fills, and so shifts the counts one down.
    for filling in range(2):
        for problem in range(len(active)):
            own = starts[problem * k + 2 - filling :]
            for row in range(edges[problem], edges[problem + 1] * active[problem]):
                if labels[row] != summed[row] and (len(weights) == 0 or weights[row] > 0):
                    for cluster, sign in ((labels[row], 1), (summed[row], -1)):
                        if cluster >= 0:
                            if filling:
                                moves[own[cluster], 0], moves[own[cluster], 1] = row, sign
                            own[cluster] += 1
                    if filling:
                        summed[row] = labels[row]
                        moved[problem] += 1
        for cluster in range(1, 0 if filling else len(starts)):
            starts[cluster] += starts[cluster - 1]


@inline
def _deposit(rows: Csr, row: int, weight: float, sign: int, sums: np.ndarray, base: int) -> None:
    """Add the row, times its weight and sign, to one cluster's (limbs, padded d) sums."""
    span = slice(rows.starts[row], rows.starts[row + 1])
    columns, values = rows.columns[span], rows.values[span]
    if weight == 1 and len(sums) <= MOST_CUT_LIMBS and cuts_in_float64(base, len(sums)):
        highest = 1.5 * power_of_two(base + LIMB_BITS * (len(sums) - 1) + 52)
        for at in range(len(values)):
            rest, splitter = np.float64(values[at] * sign), np.float64(highest)
            # The splitting that `totals` explains.
            for limb in range(len(sums) - 1, -1, -1):
                cut = np.float64(rest + splitter)
                digit = cut.view(np.int64) - np.float64(splitter).view(np.int64)
                sums[np.uint64(limb), np.uint64(columns[at])] += digit
                rest, splitter = rest - (cut - splitter), splitter * LIMB_FRACTION
        return
    for at in range(len(values)):
        first, product = product_digits(np.float64(values[at]), weight, base)
        for i in range(5):
            if product[i] != 0:
                sums[first + i, columns[at]] += sign * product[i]


@inline
def _prefetch_start(array: np.ndarray, at: int) -> None:
    for line in range(4):
        prefetch(np.int64(array.ctypes.data) + at * array.itemsize + line * CACHE_LINE)


@parallel
def move_sparse_rows(
    piece: Piece,
    rows: Csr,
    moves: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    totals: Totals,
) -> None:
    """For a range of clusters, from what `list_moves` has listed."""
    for cluster in range(piece[0], piece[1]):
        for at in range(starts[cluster], starts[cluster + 1]):
            ahead = rows.starts[moves[min(at + ROWS_AHEAD, starts[cluster + 1] - 1), 0]]
            _prefetch_start(rows.columns, ahead)
            _prefetch_start(rows.values, ahead)
            row, sign = moves[at, 0], moves[at, 1]
            weight = weights[row] if len(weights) else 1.0
            _deposit(rows, row, weight, sign, totals.sums[0, cluster], totals.base)
            add_product(totals.weights[0], cluster, float(sign), weight, totals.weight_base)
            totals.touched[0, cluster] = True
