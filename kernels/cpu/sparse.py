"""Sparse rows against dense centres, in time that follows the rows' stored values.

A squared distance is known at three levels, each for the centres that the one before leaves open:

1. Float32 dot products with all the centres, which lie side by side for each column.
2. A float64 estimate: the centre's squared norm, corrected in the row's own columns.
3. The reference's sum. Adding zero changes nothing, so it visits only the columns in which the
   row or the centre has a value.
"""

from typing import NamedTuple

import numpy as np

from .distances import UNDERFLOW_ERROR
from .jit import apart, inline, kernel, routine
from .rows import ROW_LANES
from .simd import (
    F32x8,
    F64x4,
    F64x8,
    convert,
    greatest,
    least,
    load,
    lowest_lane,
    mask_bits,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    total,
)

PANEL_LANES = 8
COLUMNS_AT_ONCE = 64
# In the panel's units, rows' values are at most 1. A centre cut back to this is so far away that
# the float64 term of the bound covers its whole dot product.
LARGEST_IN_PANEL = 2.0**100
# An estimate that has cancelled to less than this share of the centre's norm is not reported.
LEAST_SHARE = 2.0**-16
# A gain may be off by this share of the row's gap.
GAIN_ERROR = 2.0**-12


class Csr(NamedTuple):
    """Each row's columns are in order, with none twice."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Centers(NamedTuple):
    exact: np.ndarray  # (problems, k, padded d) float64
    columns: np.ndarray  # the same in int32: a list of where each is not zero
    counts: np.ndarray  # (problems, k) int64: the lists' lengths
    squared_norms: np.ndarray  # (problems, k padded to 8) float64; infinite for no centre
    norms: np.ndarray  # the same, but 0 for no centre
    panel: np.ndarray  # (problems, d, k padded to 8) float32: the centres, transposed, over `unit`
    unit: float  # a power of two that no row's value exceeds


class Scratch(NamedTuple):
    """One thread's, each as long as the panel is wide."""

    dots: np.ndarray  # float32
    lower: np.ndarray  # float64
    candidates: np.ndarray  # int64


@kernel
def index_centers(centers: Centers, first: int, stop: int) -> None:
    """Fill in the norms and lists of a range of centres, counted through all the problems."""
    k = centers.exact.shape[1]
    for at in range(first, stop):
        problem, c = at // k, at % k
        values, columns = centers.exact[problem, c], centers.columns[problem, c]
        squares, count = splat(F64x4, 0), np.uint64(0)
        for j in range(0, len(values), ROW_LANES):
            part = load(F64x4, values, j)
            squares, zeros = multiply_add(part, part, squares), mask_bits(part == 0)
            for i in range(ROW_LANES):
                columns[count] = j + i
                count += np.uint64(~zeros >> i & 1)
        centers.counts[problem, c], centers.squared_norms[problem, c] = count, total(squares)
        centers.norms[problem, c] = np.sqrt(total(squares))


@kernel
def fill_panel(centers: Centers, first: int, stop: int) -> None:
    """For a range of columns."""
    scale = 1 / centers.unit
    for problem in range(len(centers.exact)):
        exact, panel = centers.exact[problem], centers.panel[problem]
        for start in range(first, stop, COLUMNS_AT_ONCE):
            for c in range(np.uint64(len(exact))):
                for j in range(np.uint64(start), np.uint64(min(start + COLUMNS_AT_ONCE, stop))):
                    value = exact[c, j] * scale
                    panel[j, c] = max(-LARGEST_IN_PANEL, min(value, LARGEST_IN_PANEL))


@apart
def _take_dots(rows: Csr, row: int, panel: np.ndarray, scale: float, dots: np.ndarray) -> float:
    """Returns the row's squared norm."""
    starts, columns, values = rows
    at, stop, width = np.uint64(starts[row]), np.uint64(starts[row + 1]), len(dots)
    squares, one = 0.0, np.uint64(1)
    for c in range(0, width, PANEL_LANES):
        store(dots, c, splat(F32x8, 0))
    while at + np.uint64(4) <= stop:
        i0, i1, i2, i3 = at, at + one, at + np.uint64(2), at + np.uint64(3)
        v0, v1 = np.float64(values[i0]), np.float64(values[i1])
        v2, v3 = np.float64(values[i2]), np.float64(values[i3])
        squares += (v0 * v0 + v1 * v1) + (v2 * v2 + v3 * v3)
        x0, x1 = splat(F32x8, v0 * scale), splat(F32x8, v1 * scale)
        x2, x3 = splat(F32x8, v2 * scale), splat(F32x8, v3 * scale)
        j0, j1, j2, j3 = columns[i0], columns[i1], columns[i2], columns[i3]
        for c in range(0, width, PANEL_LANES):
            sums = x0 * load(F32x8, panel, (j0, c))
            sums = multiply_add(x1, load(F32x8, panel, (j1, c)), sums)
            sums = multiply_add(x2, load(F32x8, panel, (j2, c)), sums)
            sums = multiply_add(x3, load(F32x8, panel, (j3, c)), sums)
            store(dots, c, load(F32x8, dots, c) + sums)
        at += np.uint64(4)
    for i in range(at, stop):
        value, j = np.float64(values[i]), columns[i]
        squares += value * value
        x = splat(F32x8, value * scale)
        for c in range(0, width, PANEL_LANES):
            store(dots, c, multiply_add(x, load(F32x8, panel, (j, c)), load(F32x8, dots, c)))
    return squares


@inline
def _screen(
    rows: Csr, row: int, centers: Centers, problem: int, scratch: Scratch
) -> tuple[float, float]:
    """Fill in `lower` bounds on the squared distances. Returns the least upper bound.

    Also returns the widest range between a centre's two bounds.

    With u = 2**-24, rounding m values and their partners, products and sums moves a dot product by
    at most (m + 2) u |x| |c|. That counts twice in a distance, and is doubled again for the terms
    of second order. What is added to the norms covers underflow in float32. Float64 sums, here
    and in the reference, lose less than 4 (d + 8) 2**-53 (|x|² + |c|²).
    """
    unit, panel = centers.unit, centers.panel[problem]
    squares = _take_dots(rows, row, panel, 1 / unit, scratch.dots)
    count = rows.starts[row + 1] - rows.starts[row]
    per_norm = 4 * (count + 2) * 2.0**-24 * (np.sqrt(squares) + unit * 2.0**-100)
    per_square = (len(panel) + 8) * 2.0**-50
    fixed = per_norm * unit * 2.0**-20 + squares * per_square + UNDERFLOW_ERROR
    upper, widest = splat(F64x8, np.inf), splat(F64x8, 0)
    for c in range(0, len(scratch.dots), PANEL_LANES):
        dots = convert(F64x8, load(F32x8, scratch.dots, c)) * (2 * unit * unit)
        estimate = load(F64x8, centers.squared_norms, (problem, c)) + squares - dots
        norms = load(F64x8, centers.norms, (problem, c))
        error = (norms * per_square + per_norm) * norms + fixed
        store(scratch.lower, c, estimate - error)
        upper, widest = minimum(upper, estimate + error), maximum(widest, error)
    return least(upper), 2 * greatest(widest)


@routine
def _estimate(rows: Csr, row: int, centers: Centers, problem: int, c: int) -> tuple[float, float]:
    """A squared distance, and how far the reference's can be from it.

    Three sums here and the reference's have at most m terms. Two are within (m + 2) 2**-53 of the
    distance, and two of the centre's squared norm. The bound doubles that.
    """
    center, norm = centers.exact[problem, c], centers.squared_norms[problem, c]
    first, stop, inside, taken = rows.starts[row], rows.starts[row + 1], 0.0, 0.0
    for at in range(np.uint64(first), np.uint64(stop)):
        partner = center[np.uint64(rows.columns[at])]
        difference = rows.values[at] - partner
        inside, taken = inside + difference * difference, taken + partner * partner
    estimate, terms = inside + max(norm - taken, 0.0), stop - first + centers.counts[problem, c]
    return estimate, (terms + 4) * 2.0**-51 * (estimate + norm) + UNDERFLOW_ERROR


@routine
def _in_order(rows: Csr, row: int, centers: Centers, problem: int, c: int) -> float:
    """The reference's squared distance."""
    center, columns = centers.exact[problem, c], centers.columns[problem, c]
    squared, own, count = 0.0, 0, centers.counts[problem, c]
    for at in range(rows.starts[row], rows.starts[row + 1] + 1):
        last = at == rows.starts[row + 1]
        column = len(center) if last else rows.columns[at]
        while own < count and columns[own] < column:
            squared += center[columns[own]] * center[columns[own]]
            own += 1
        if not last:
            own += own < count and columns[own] == column
            difference = rows.values[at] - center[column]
            squared += difference * difference
    return squared


@routine
def _squared_distance(rows: Csr, row: int, centers: Centers, problem: int, c: int) -> float:
    """An estimate, but for a row so near the centre that it would be mostly rounding."""
    estimate, _ = _estimate(rows, row, centers, problem, c)
    if estimate > centers.squared_norms[problem, c] * LEAST_SHARE + UNDERFLOW_ERROR:
        return estimate
    return _in_order(rows, row, centers, problem, c)


@routine
def _settle(
    rows: Csr, row: int, centers: Centers, problem: int, count: int, scratch: Scratch
) -> int:
    """The reference's choice among the first `count` candidates."""
    _, lower, candidates = scratch
    upper, kept = np.inf, 0
    for at in range(count):
        estimate, error = _estimate(rows, row, centers, problem, candidates[at])
        lower[at], upper = estimate - error, min(upper, estimate + error)
    for at in range(count):
        candidates[kept] = candidates[at]
        kept += lower[at] <= upper
    best, nearest = np.inf, candidates[0]
    for at in range(kept if kept > 1 else 0):
        squared = _in_order(rows, row, centers, problem, candidates[at])
        if squared < best:
            best, nearest = squared, candidates[at]
    return nearest


@kernel
def assign_sparse(
    rows: Csr,
    blocks: np.ndarray,
    centers: Centers,
    active: np.ndarray,
    labels: np.ndarray,
    scratch: Scratch,
) -> None:
    for b in range(len(blocks)):
        problem, first = blocks[b, 0], blocks[b, 1]
        for row in range(first, first + blocks[b, 2] * active[problem]):
            (upper, _), count = _screen(rows, row, centers, problem, scratch), 0
            for c in range(0, len(scratch.lower), PANEL_LANES):
                open_lanes = mask_bits(load(F64x8, scratch.lower, c) <= upper)
                while open_lanes:
                    scratch.candidates[count] = c + lowest_lane(open_lanes)
                    count, open_lanes = count + 1, open_lanes & (open_lanes - 1)
            labels[row] = scratch.candidates[0]
            if count > 1:
                labels[row] = _settle(rows, row, centers, problem, count, scratch)


@kernel
def measure_sparse(
    rows: Csr,
    blocks: np.ndarray,
    centers: Centers,
    labels: np.ndarray,
    in_order: bool,
    squared: np.ndarray,
) -> None:
    """From each row to its own centre."""
    for b in range(len(blocks)):
        problem, first = blocks[b, 0], blocks[b, 1]
        for row in range(first, first + blocks[b, 2]):
            own = np.int64(labels[row])
            if in_order:
                squared[row] = _in_order(rows, row, centers, problem, own)
            else:
                squared[row] = _squared_distance(rows, row, centers, problem, own)


@kernel
def estimate_sparse_gains(
    rows: Csr,
    blocks: np.ndarray,
    candidates: Centers,
    gaps: np.ndarray,
    masses: np.ndarray,
    gains: np.ndarray,
    scratch: Scratch,
) -> None:
    """gains[block, c] += the sum of mass * max(0, 1 - distance² / gap) over the block's rows."""
    for b in range(len(blocks)):
        problem, first, block = blocks[b, 0], blocks[b, 1], blocks[b, 3]
        for row in range(first, first + blocks[b, 2]):
            gap, mass = gaps[row], masses[row]
            if mass > 0:
                _, blur = _screen(rows, row, candidates, problem, scratch)
                for c in range(candidates.exact.shape[1]):
                    squared = scratch.lower[c]
                    if squared < gap:
                        if blur > gap * GAIN_ERROR:
                            squared = _squared_distance(rows, row, candidates, problem, c)
                        gains[block, c] += mass * max(0.0, 1 - squared / gap)
