"""Passes over sparse rows' stored values: to unit length, and into the clusters' exact totals."""

import numpy as np

from ..exact import LIMB_BITS, power_of_two, product_digits
from .jit import inline
from .lengths import LANES
from .seats import Piece, shared
from .simd import F64x8, load, splat, store, total
from .sparse import Csr
from .summary import add_product
from .totals import Totals

# With more limbs than this, finding a value's own is quicker than cutting it at each.
MOST_CUT_LIMBS = 4


@shared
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


@shared
def scale_rows(
    piece: Piece, rows: Csr, blocks: np.ndarray, scales: np.ndarray, units: np.ndarray
) -> None:
    for b in range(piece[0], piece[1]):
        for row in range(blocks[b, 1], blocks[b, 1] + blocks[b, 2]):
            scale = scales[row]
            for at in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                units[at] = rows.values[at] * scale


@inline
def _deposit(
    rows: Csr, row: int, weight: float, sign: int, sums: np.ndarray, base: int, rest: np.ndarray
) -> None:
    """Add the row, times its weight and sign, to one cluster's (limbs, padded d) sums."""
    span = slice(rows.starts[row], rows.starts[row + 1])
    columns, values = rows.columns[span], rows.values[span]
    if weight == 1 and len(sums) <= MOST_CUT_LIMBS and base + LIMB_BITS * len(sums) <= 970:
        for at in range(len(values)):
            rest[at] = values[at] * sign
        # As in `totals`: adding a large constant rounds away all the lower bits.
        for limb in range(len(sums) - 1, -1, -1):
            cutter = np.float64(1.5 * power_of_two(base + LIMB_BITS * limb + 52))
            digits = sums[limb]
            for at in range(len(values)):
                cut = np.float64(rest[at] + cutter)
                digits[np.uint64(columns[at])] += cut.view(np.int64) - cutter.view(np.int64)
                rest[at] -= cut - cutter
        return
    for at in range(len(values)):
        first, product = product_digits(np.float64(values[at]), weight, base)
        for i in range(5):
            if product[i] != 0:
                sums[first + i, columns[at]] += sign * product[i]


@shared
def move_sparse_rows(
    piece: Piece,
    rows: Csr,
    moves: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    totals: Totals,
    rest: np.ndarray,
) -> None:
    """For a range of clusters, whose moves begin at `starts`. `rest` is scratch for a row.

    Each move is (cluster, row, 1 to join or -1 to leave).
    """
    for at in range(starts[piece[0]], starts[piece[1]]):
        cluster, row, sign = moves[at, 0], moves[at, 1], moves[at, 2]
        weight = weights[row] if len(weights) else 1.0
        _deposit(rows, row, weight, sign, totals.sums[0, cluster], totals.base, rest)
        add_product(totals.weights[0], cluster, float(sign), weight, totals.weight_base)
        totals.touched[0, cluster] = True
