"""Each cluster's exact totals, kept up to date from the rows that moved.

The limbs are those of `exact`, and `Totals` gives their layout. A vector of values is split into
digits at once, as in binned summation (Demmel and Nguyen, 2015). For a limb of unit U and the
splitter S = 1.5 * 2**52 U, float64 rounds x + S to a multiple of U. The digit is then the
difference of the bits of x + S and S, and x - ((x + S) - S) is left exactly for lower limbs.
"""

from typing import Any, NamedTuple

import numpy as np

from ...common.exact import (
    LIMB_BITS,
    LIMB_FRACTION,
    exponent_of,
    limb_of,
    power_of_two,
    product_digits,
)
from ..runtime.jit import inline, routine
from ..runtime.masks import lowest_lane, mask_bits
from ..runtime.reductions import greatest
from ..runtime.rows import (
    PICK_BYTES,
    ROW_LANES,
    Doubles,
    Longs,
    Source,
    prefetch_row,
    read_picks,
)
from ..runtime.simd import absolute, fused_multiply_add, load, maximum, splat, store, view
from ..runtime.vectors import I32x32
from ..runtime.worker_slots import Piece, parallel

LABEL_LANES = 32


class Totals(NamedTuple):
    """By cluster, counted through all the problems. Threads may each have a copy; they add up."""

    sums: np.ndarray  # (copies, clusters, limbs, padded d) int64
    weights: np.ndarray  # (copies, clusters, weight limbs) int64
    touched: np.ndarray  # (copies, clusters) bool: changed since the last means
    base: int
    weight_base: int


class Moves(NamedTuple):
    """One thread's batch of moved rows."""

    rows: np.ndarray  # (size,) int32
    clusters: np.ndarray  # (size, 2) int32: joined and left, or -1 for none of this thread's
    values: np.ndarray  # (size, padded d) float64
    errors: np.ndarray  # the same: what rounding took from weight times value


@inline
def cuts_in_float64(base: int, limbs: int) -> bool:
    """Whether float64 holds every limb's unit and splitter. Python may call this too."""
    return base >= -1074 and base + LIMB_BITS * limbs <= 970


@routine
def add_product(limbs: np.ndarray, at: int, value: float, weight: float, base: int) -> None:
    """limbs[at] += value * weight, exactly."""
    first, digits = product_digits(value, weight, base)
    for i in range(5):
        if digits[i] != 0:
            limbs[at, first + i] += digits[i]


@inline
def _cut(value: Any, splitter: Any, sums: np.ndarray, places: tuple[int, int], at: int) -> Any:
    """Move a vector's digits of one limb between two places in `sums`. Returns what is left."""
    cut, (joined, left) = value + splitter, places
    digits = view(Longs, cut) - view(Longs, splitter)
    if joined >= 0:
        store(sums, (0, 0, joined + at), load(Longs, sums, (0, 0, joined + at)) + digits)
    if left >= 0:
        store(sums, (0, 0, left + at), load(Longs, sums, (0, 0, left + at)) - digits)
    return value - (cut - splitter)


@routine
def _deposit(
    sums: np.ndarray, base: int, clusters: np.ndarray, values: np.ndarray, count: int, top: float
) -> None:
    """Move rows' values, none larger than `top`, between clusters. `values` is used up.

    Limbs that no value reaches are passed over, so a few extreme values cost the others little.
    """
    _, limb, pitch = sums.shape
    size = limb * pitch
    while top > 0 and limb > 0:
        limb = min(limb - 1, limb_of(exponent_of(top) + 1 - base))
        splitter = splat(Doubles, 1.5 * power_of_two(base + LIMB_BITS * limb + 52))
        largest = splat(Doubles, 0)
        # Most values span two limbs, so a pass takes two.
        for r in range(np.uint64(count)):
            places, row_largest = (clusters[r, 0] * size, clusters[r, 1] * size), splat(Doubles, 0)
            for j in range(0, pitch, ROW_LANES):
                at = limb * pitch + j
                rest = _cut(load(Doubles, values, (r, j)), splitter, sums, places, at)
                if limb > 0:
                    rest = _cut(rest, splitter * LIMB_FRACTION, sums, places, at - pitch)
                store(values, (r, j), rest)
                row_largest = maximum(row_largest, absolute(rest))
            largest = maximum(largest, row_largest)
        top, limb = greatest(largest), limb - 1


@inline
def _deposit_weighted(
    sums: np.ndarray, base: int, weights: np.ndarray, moves: Moves, count: int
) -> None:
    """Each weight * value is split exactly into its rounded product and that product's error."""
    largest = largest_error = splat(Doubles, 0)
    for r in range(count):
        weight = splat(Doubles, weights[moves.rows[r]])
        for j in range(0, moves.values.shape[1], ROW_LANES):
            value = load(Doubles, moves.values, (r, j))
            product = value * weight
            error = fused_multiply_add(value, weight, product * -1)
            store(moves.values, (r, j), product)
            store(moves.errors, (r, j), error)
            largest = maximum(largest, absolute(product))
            largest_error = maximum(largest_error, absolute(error))
    _deposit(sums, base, moves.clusters, moves.values, count, greatest(largest))
    _deposit(sums, base, moves.clusters, moves.errors, count, greatest(largest_error))


@inline
def _deposit_one_by_one(
    sums: np.ndarray, base: int, weights: np.ndarray, moves: Moves, count: int
) -> None:
    for r in range(count):
        for j in range(moves.values.shape[1]):
            first, digits = product_digits(moves.values[r, j], weights[moves.rows[r]], base)
            for side in range(2):
                for i in range(5):
                    if moves.clusters[r, side] >= 0 and digits[i] != 0:
                        sums[moves.clusters[r, side], first + i, j] += (1 - 2 * side) * digits[i]


@routine
def _apply(
    source: Source,
    weights: np.ndarray,
    largest: float,
    totals: Totals,
    copy: int,
    moves: Moves,
    count: int,
) -> None:
    read_picks(source, moves.rows, count, moves.values)
    sums, cluster_weights, touched = totals.sums[copy], totals.weights[copy], totals.touched[copy]
    if len(weights) == 0:
        _deposit(sums, totals.base, moves.clusters, moves.values, count, largest)
    elif len(moves.errors):
        _deposit_weighted(sums, totals.base, weights, moves, count)
    else:
        _deposit_one_by_one(sums, totals.base, weights, moves, count)
    for r in range(np.uint64(count)):
        for side in range(2):
            cluster, sign = moves.clusters[r, side], 1 - 2 * side
            if cluster >= 0:
                touched[np.uint64(cluster)] = True
                if len(weights) == 0:
                    cluster_weights[np.uint64(cluster), 0] += sign
                else:
                    weight = weights[moves.rows[r]]
                    add_product(cluster_weights, cluster, float(sign), weight, totals.weight_base)


@parallel
def move_rows(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    weights: np.ndarray,
    largest: float,
    labels: np.ndarray,
    summed: np.ndarray,
    active: np.ndarray,
    totals: Totals,
    copy: int,
    owners: int,
    moved: np.ndarray,
    moves: Moves,
) -> None:
    """Move each row from the cluster in `summed` to that in `labels`, and count it in `moved`.

    With one owner, the piece is of the blocks, and `summed` is brought up to date too. With more,
    it is of the owners: all the blocks are read, and only those owners' clusters are written.

    `weights` is empty if all are one, and `moves.errors` unless products split in float64.
    `labels` and `summed` have 32 values to spare.
    """
    clusters, sole_owner = totals.touched.shape[1], owners == 1
    k, count, owned = clusters // len(active), 0, (0, clusters)
    if not sole_owner:
        owned = clusters * piece[0] // owners, clusters * piece[1] // owners
        piece = 0, len(blocks)
    for b in range(piece[0], piece[1]):
        problem, first = blocks[b, 0], blocks[b, 1]
        stop, joining = first + blocks[b, 2], 0
        for start in range(first, stop if active[problem] else first, LABEL_LANES):
            same = mask_bits(load(I32x32, labels, start) == load(I32x32, summed, start))
            changed = ~same & (1 << min(stop - start, LABEL_LANES)) - 1
            while changed:
                row = np.uint64(start + lowest_lane(changed))
                changed &= changed - 1
                joined, left = problem * k + labels[row], problem * k + summed[row]
                joined = joined if owned[0] <= joined < owned[1] else -1
                left = left if owned[0] <= left < owned[1] and summed[row] >= 0 else -1
                if sole_owner:
                    summed[row] = labels[row]
                if max(joined, left) >= 0 and (len(weights) == 0 or weights[row] > 0):
                    prefetch_row(source, np.int64(row), PICK_BYTES)
                    at = np.uint64(count)
                    moves.rows[at], moves.clusters[at, 0], moves.clusters[at, 1] = row, joined, left
                    joining += joined >= 0
                    count += 1
                    if count == len(moves.rows):
                        _apply(source, weights, largest, totals, copy, moves, count)
                        count = 0
        moved[problem] += joining
    _apply(source, weights, largest, totals, copy, moves, count)
