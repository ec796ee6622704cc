"""Passes over sparse rows' stored values: to unit length, and into the clusters' exact totals."""

import numpy as np

from ..exact import LIMB_BITS, power_of_two, product_digits
from ..unit import scale_of
from .distances import add_product
from .jit import inline, kernel
from .lengths import LANES
from .simd import F64x8, load, splat, store, total
from .sparse import Csr
from .totals import Totals

# With more limbs than this, finding a value's own is quicker than cutting it at each.
MOST_CUT_LIMBS = 4


@kernel
def unit_values(
    rows: Csr,
    blocks: np.ndarray,
    tolerance: float,
    units: np.ndarray,
    lost: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Scale the rows as `lengths` would if they were dense. Those with no direction are `lost`."""
    starts, columns, values = rows
    for b in range(len(blocks)):
        for row in range(blocks[b, 1], blocks[b, 1] + blocks[b, 2]):
            first, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
            store(sums, 0, splat(F64x8, 0))
            for at in range(first, stop):
                sums[np.uint64(columns[at] & (LANES - 1))] += np.float64(values[at]) ** 2
            scale = scale_of(total(load(F64x8, sums, 0)), tolerance)
            lost[row] = np.isnan(scale)
            for at in range(first, stop):
                units[at] = values[at] * scale


@inline
def _deposit(rows: Csr, row: int, weight: float, sign: int, sums: np.ndarray, base: int) -> None:
    """Add the row, times its weight and sign, to one cluster's (limbs, padded d) sums."""
    starts, columns, values = rows
    first, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
    if weight == 1 and len(sums) <= MOST_CUT_LIMBS and base + LIMB_BITS * len(sums) <= 970:
        # As in `totals`: adding a large constant rounds away all the lower bits.
        for at in range(first, stop):
            value, column = np.float64(values[at]), np.uint64(columns[at])
            for limb in range(len(sums) - 1, -1, -1):
                cutter = np.float64(1.5 * power_of_two(base + LIMB_BITS * limb + 52))
                cut = np.float64(value + cutter)
                sums[np.uint64(limb), column] += sign * (cut.view(np.int64) - cutter.view(np.int64))
                value -= cut - cutter
        return
    for at in range(first, stop):
        limb, digits = product_digits(np.float64(values[at]), weight, base)
        for i in range(5):
            if digits[i] != 0:
                sums[limb + i, columns[at]] += sign * digits[i]


@kernel
def move_sparse_rows(
    rows: Csr,
    blocks: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    summed: np.ndarray,
    active: np.ndarray,
    totals: Totals,
    copy: int,
    owned: tuple[int, int],
    moved: np.ndarray,
) -> None:
    """As `totals.move_rows`."""
    clusters = totals.touched.shape[1]
    k, sole_owner = clusters // len(active), owned[1] - owned[0] == clusters
    for b in range(len(blocks)):
        problem, first = blocks[b, 0], blocks[b, 1]
        for row in range(first, first + blocks[b, 2] * active[problem]):
            weight = weights[row] if len(weights) else 1.0
            if labels[row] == summed[row] or weight == 0:
                continue
            for sign in (1, -1):
                label = labels[row] if sign > 0 else summed[row]
                cluster = problem * k + label
                if label >= 0 and owned[0] <= cluster < owned[1]:
                    _deposit(rows, row, weight, sign, totals.sums[copy, cluster], totals.base)
                    add_product(
                        totals.weights[copy], cluster, float(sign), weight, totals.weight_base
                    )
                    totals.touched[copy, cluster] = True
                    moved[problem] += sign > 0
            if sole_owner:
                summed[row] = labels[row]
