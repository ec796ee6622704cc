"""Sparse rows against dense centres, in time that follows the rows' stored values.

A squared distance is known at three levels, each for the centres that the one before leaves open:

1. Float32 dot products with all the centres, which lie side by side for each column.
2. A float64 estimate: the centre's squared norm, corrected in the row's own columns.
3. The reference's sum. Adding zero changes nothing, so it visits only the columns in which the
   row or the centre has a value.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, routine
from ..runtime.masks import lowest_lane, mask_bits
from ..runtime.reductions import greatest, least, total
from ..runtime.simd import convert, load, maximum, minimum, multiply_add, splat, store
from ..runtime.vectors import F32x8, F32x16, F32x32, F64x4, F64x8
from ..runtime.worker_slots import Piece, parallel
from .distances import UNDERFLOW_ERROR, as_distance

PANEL_LANES = 8
COLUMNS_AT_ONCE = 64
WIDEST_SWEEP = 32
# In the panel's units, rows' values are at most 1, and centres' are clipped to this. For a clipped
# centre |x·c| <= 2**-100 √d |c|², so the float64 term of `_screen` covers its whole dot product.
LARGEST_IN_PANEL = 2.0**100
# An estimate that has cancelled to less than this share of the centre's norm is not reported.
LEAST_SHARE = 2.0**-16
# A k-means++ gain may be off by this share of the row's D².
GAIN_ERROR = 2.0**-12


class Csr(NamedTuple):
    """Each row's columns are in order, with none twice."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    squared_norms: np.ndarray  # (n,) float64


class SparseCenters(NamedTuple):
    exact: np.ndarray  # (problems, k, padded d) float64
    columns: np.ndarray  # the same in int32: a list of where each is not zero
    counts: np.ndarray  # (problems, k) int64: the lists' lengths
    squared_norms: np.ndarray  # (problems, k padded to 8) float64; infinite for no centre
    norms: np.ndarray  # the same, but 0 for no centre
    panel: np.ndarray  # (problems, d + 32, k) float32: the centres, transposed, over `unit`
    unit: float  # a power of two that no row's value exceeds


class SparseScratch(NamedTuple):
    """One thread's."""

    values: np.ndarray  # (the longest row's values,) float32
    dots: np.ndarray  # (k padded to 32,) float32
    lower: np.ndarray  # (k padded to 8,) float64
    candidates: np.ndarray  # the same in int64


@parallel
def index_centers(piece: Piece, centers: SparseCenters) -> None:
    """Fill in the norms and lists of a range of centres, counted through all the problems."""
    k = centers.exact.shape[1]
    for at in range(piece[0], piece[1]):
        problem, c = at // k, at % k
        values, columns = centers.exact[problem, c], centers.columns[problem, c]
        squares, count = splat(F64x4, 0), np.uint64(0)
        for j in range(0, len(values), 4):
            part = load(F64x4, values, j)
            squares, zeros = multiply_add(part, part, squares), mask_bits(part == 0)
            for i in range(4):
                columns[count] = j + i
                count += np.uint64(~zeros >> i & 1)
        centers.counts[problem, c], centers.squared_norms[problem, c] = count, total(squares)
        centers.norms[problem, c] = np.sqrt(total(squares))


@parallel
def fill_panel(piece: Piece, centers: SparseCenters) -> None:
    """For a range of columns."""
    (first, stop), scale = piece, 1 / centers.unit
    for problem in range(len(centers.exact)):
        exact, panel = centers.exact[problem], centers.panel[problem]
        for start in range(first, stop, COLUMNS_AT_ONCE):
            for c in range(np.uint64(len(exact))):
                for j in range(np.uint64(start), np.uint64(min(start + COLUMNS_AT_ONCE, stop))):
                    value = exact[c, j] * scale
                    panel[j, c] = max(-LARGEST_IN_PANEL, min(value, LARGEST_IN_PANEL))


@inline
def _dots_from(
    kind: Any, first: int, columns: np.ndarray, panel: np.ndarray, scratch: SparseScratch
) -> None:
    """For as many centres as `kind` has lanes. Lanes past the last read on into the next column."""
    even = odd = splat(kind, 0)
    values, at, one = scratch.values, np.uint64(0), np.uint64(1)
    while at + one < np.uint64(len(columns)):
        a = load(kind, panel, (columns[at], first))
        b = load(kind, panel, (columns[at + one], first))
        even = multiply_add(a, splat(kind, values[at]), even)
        odd = multiply_add(b, splat(kind, values[at + one]), odd)
        at += np.uint64(2)
    if at < np.uint64(len(columns)):
        even += load(kind, panel, (columns[at], first)) * values[at]
    store(scratch.dots, first, even + odd)


@inline
def _take_dots(
    rows: Csr, row: int, panel: np.ndarray, scale: float, scratch: SparseScratch
) -> None:
    span, k = slice(rows.starts[row], rows.starts[row + 1]), panel.shape[1]
    columns, values = rows.columns[span], rows.values[span]
    for at in range(len(values)):
        scratch.values[at] = values[at] * scale
    for first in range(0, k, WIDEST_SWEEP):
        if k - first <= 8:
            _dots_from(F32x8, first, columns, panel, scratch)
        elif k - first <= 16:
            _dots_from(F32x16, first, columns, panel, scratch)
        else:
            _dots_from(F32x32, first, columns, panel, scratch)


@inline
def _screen(
    rows: Csr, row: int, centers: SparseCenters, problem: int, scratch: SparseScratch
) -> tuple[float, float]:
    """Fill in `lower` bounds on the squared distances, and return the least upper bound.

    Also returns the widest range between a centre's two bounds.

    Row x has m stored values, and u = 2**-24. The estimate |x|² + |c|² - 2 x·c is off by at most:

    - 4 (m + 2) u |x| |c|. Rounding the values, products and sums to float32 moves x·c by a quarter
      of that. It counts twice, and is doubled again for the terms of second order. Adding
      2**-100 `unit` to |x| and 2**-20 `unit` to |c| covers underflow in float32.
    - 8 (d + 32) 2**-53 (|x|² + |c|²), over twice what float64 loses here and in the reference.
    """
    unit, panel, squares = centers.unit, centers.panel[problem], rows.squared_norms[row]
    _take_dots(rows, row, panel, 1 / unit, scratch)
    count = rows.starts[row + 1] - rows.starts[row]
    per_norm = 4 * (count + 2) * 2.0**-24 * (np.sqrt(squares) + unit * 2.0**-100)
    per_square = len(panel) * 2.0**-50
    fixed = per_norm * unit * 2.0**-20 + squares * per_square + UNDERFLOW_ERROR
    upper, widest = splat(F64x8, np.inf), splat(F64x8, 0)
    for c in range(0, len(scratch.lower), PANEL_LANES):
        dots = convert(F64x8, load(F32x8, scratch.dots, c)) * (2 * unit * unit)
        estimate = load(F64x8, centers.squared_norms, (problem, c)) + squares - dots
        norms = load(F64x8, centers.norms, (problem, c))
        error = (norms * per_square + per_norm) * norms + fixed
        store(scratch.lower, c, estimate - error)
        upper, widest = minimum(upper, estimate + error), maximum(widest, error)
    return least(upper), 2 * greatest(widest)


@inline
def estimate_error(estimate: Any, squared_norm: Any, terms: int) -> Any:
    """How far the reference's squared distance t² can be from `_estimate`'s.

    No sum has more than m `terms`, so each is within e = (m + 2) 2**-53 of its value, in relative
    terms. The reference's sum and `inside` are at most t², and |c|² and `taken` at most |c|². That
    makes 2e (t² + |c|²), which the bound doubles.
    """
    return (terms + 4) * 2.0**-51 * (estimate + squared_norm) + UNDERFLOW_ERROR


@routine
def _estimate(
    rows: Csr, row: int, centers: SparseCenters, problem: int, c: int
) -> tuple[float, float]:
    """Σ (x - c)² + (|c|² - Σ c²), with both sums over the row's columns; and its error."""
    center, norm = centers.exact[problem, c], centers.squared_norms[problem, c]
    first, stop, inside, taken = rows.starts[row], rows.starts[row + 1], 0.0, 0.0
    for at in range(np.uint64(first), np.uint64(stop)):
        partner = center[np.uint64(rows.columns[at])]
        difference = rows.values[at] - partner
        inside, taken = inside + difference * difference, taken + partner * partner
    estimate, terms = inside + max(norm - taken, 0.0), stop - first + centers.counts[problem, c]
    return estimate, estimate_error(estimate, norm, terms)


@routine
def _in_order(rows: Csr, row: int, centers: SparseCenters, problem: int, c: int) -> float:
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


@inline
def _is_reportable(estimate: float, squared_norm: float) -> bool:
    return estimate > squared_norm * LEAST_SHARE + UNDERFLOW_ERROR


@routine
def _squared_distance(rows: Csr, row: int, centers: SparseCenters, problem: int, c: int) -> float:
    """The estimate, unless cancellation has left it mostly rounding: then the reference's sum."""
    estimate, _ = _estimate(rows, row, centers, problem, c)
    if _is_reportable(estimate, centers.squared_norms[problem, c]):
        return estimate
    return _in_order(rows, row, centers, problem, c)


@routine
def _recheck(
    rows: Csr, row: int, centers: SparseCenters, problem: int, count: int, scratch: SparseScratch
) -> int:
    """The reference's choice among the first `count` candidates."""
    lower, candidates = scratch.lower, scratch.candidates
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


@parallel
def assign_sparse(
    piece: Piece,
    rows: Csr,
    blocks: np.ndarray,
    centers: SparseCenters,
    active: np.ndarray,
    labels: np.ndarray,
    scratch: SparseScratch,
) -> None:
    for b in range(piece[0], piece[1]):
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
                labels[row] = _recheck(rows, row, centers, problem, count, scratch)


@parallel
def measure_sparse(
    piece: Piece,
    rows: Csr,
    blocks: np.ndarray,
    centers: SparseCenters,
    labels: np.ndarray,
    in_order: bool,
    squared: np.ndarray,
) -> None:
    """From each row to its own centre."""
    for b in range(piece[0], piece[1]):
        problem, first = blocks[b, 0], blocks[b, 1]
        for row in range(first, first + blocks[b, 2]):
            own = np.int64(labels[row])
            if in_order:
                squared[row] = _in_order(rows, row, centers, problem, own)
            else:
                squared[row] = _squared_distance(rows, row, centers, problem, own)


@parallel
def measure_all_sparse(
    piece: Piece,
    rows: Csr,
    blocks: np.ndarray,
    centers: SparseCenters,
    by_column: np.ndarray,
    factor: float,
    line: np.ndarray,
    distances: np.ndarray,
) -> None:
    """From `_squared_distance`, for eight centres at a time.

    `by_column` is the centres as (d, k padded to 8), and `line` is scratch for one of its lines.
    """
    for b in range(piece[0], piece[1]):
        for row in range(blocks[b, 1], blocks[b, 1] + blocks[b, 2]):
            for c in range(0, len(line), PANEL_LANES):
                inside = taken = splat(F64x8, 0)
                for at in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                    partners = load(F64x8, by_column, (rows.columns[at], c))
                    differences = partners - rows.values[at]
                    inside, taken = inside + differences * differences, taken + partners * partners
                outside = load(F64x8, centers.squared_norms, (0, c)) - taken
                store(line, c, inside + maximum(outside, 0))
            for c in range(distances.shape[1]):
                squared = line[c]
                if not _is_reportable(squared, centers.squared_norms[0, c]):
                    squared = _in_order(rows, row, centers, 0, c)
                distances[row, c] = as_distance(squared, factor)


@parallel
def estimate_sparse_gains(
    piece: Piece,
    rows: Csr,
    blocks: np.ndarray,
    candidates: SparseCenters,
    d2: np.ndarray,
    weighted_d2: np.ndarray,
    gains: np.ndarray,
    scratch: SparseScratch,
) -> None:
    """gains[block, c] += the sum over its rows of weighted D² * max(0, 1 - distance² / D²)."""
    for b in range(piece[0], piece[1]):
        problem, first, block = blocks[b, 0], blocks[b, 1], blocks[b, 3]
        for row in range(first, first + blocks[b, 2]):
            current, weighted = d2[row], weighted_d2[row]
            if weighted > 0:
                _, widest = _screen(rows, row, candidates, problem, scratch)
                for c in range(candidates.exact.shape[1]):
                    squared = scratch.lower[c]
                    if squared < current:
                        if widest > current * GAIN_ERROR:
                            squared = _squared_distance(rows, row, candidates, problem, c)
                        gains[block, c] += weighted * max(0.0, 1 - squared / current)


@inline
def _is_nearer(
    rows: Csr, row: int, centers: SparseCenters, own: tuple[float, ...], other: np.ndarray
) -> bool:
    """Each is (centre, lower bound, upper bound)."""
    if own[2] < other[1] or own[1] > other[2]:
        return own[2] < other[1]
    squared = _in_order(rows, row, centers, 0, np.int64(own[0]))
    return squared < _in_order(rows, row, centers, 0, np.int64(other[0]))


@parallel
def rank_sparse(
    piece: Piece,
    rows: Csr,
    blocks: np.ndarray,
    centers: SparseCenters,
    indices: np.ndarray,
    squared: np.ndarray,
    best: np.ndarray,
    scratch: SparseScratch,
) -> None:
    """Each row's nearest centres, in the reference's order. `best` is (count + 1, 3) float64."""
    count = indices.shape[1]
    for b in range(piece[0], piece[1]):
        for row in range(blocks[b, 1], blocks[b, 1] + blocks[b, 2]):
            _screen(rows, row, centers, 0, scratch)
            for c in range(centers.exact.shape[1]):
                if c < count or scratch.lower[c] <= best[count - 1, 2]:
                    estimate, error = _estimate(rows, row, centers, 0, c)
                    own, at = (float(c), estimate - error, estimate + error), min(c, count)
                    while at > 0 and _is_nearer(rows, row, centers, own, best[at - 1]):
                        for i in range(3):
                            best[at, i] = best[at - 1, i]
                        at -= 1
                    best[at, 0], best[at, 1], best[at, 2] = own
            so_far = 0.0
            for at in range(count):
                indices[row, at] = center = np.int64(best[at, 0])
                so_far = max(so_far, _squared_distance(rows, row, centers, 0, center))
                squared[row, at] = so_far
