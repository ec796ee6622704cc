"""Weighted medians, by the search in `weighted_median`.

A strip is a few columns of one cluster's rows, gathered so that each column is contiguous.
"""

from typing import NamedTuple

import numpy as np

from ...common.weighted_median import advance, begin, rounded, weight_digit
from ..runtime.jit import inline, kernel, noinline
from ..runtime.masks import where
from ..runtime.reductions import greatest, least, total
from ..runtime.rows import PICK_BYTES, Source, prefetch_row, read_picks
from ..runtime.simd import load, maximum, minimum, splat
from ..runtime.vectors import F64x8, I64x8
from ..runtime.worker_slots import Piece, parallel

LANES = 8


class Members(NamedTuple):
    """The rows with weight, by cluster, counted through all the problems."""

    rows: np.ndarray  # (n,) int32
    starts: np.ndarray  # (clusters + 1,) int64
    touched: np.ndarray  # (clusters,) bool: a row has joined or left


class Strip(NamedTuple):
    """One thread's scratch, as long as the largest cluster in whole vectors."""

    values: np.ndarray  # (columns, length) float64
    digits: np.ndarray  # (2, length) int64: of the weights' first bits, and of any later ones
    batch: np.ndarray  # (some rows, columns) float64


@kernel
def list_members(
    edges: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    listed: np.ndarray,
    active: np.ndarray,
    members: Members,
    moved: np.ndarray,
) -> None:
    """A counting sort of the active problems' rows. `listed` has the last call's labels."""
    rows, starts, touched = members
    k = len(touched) // len(active)
    for cluster in range(len(touched)):
        starts[cluster], touched[cluster] = 0, False
    for problem in range(len(active)):
        for row in range(edges[problem], edges[problem + active[problem]]):
            if len(weights) == 0 or weights[row] > 0:
                starts[problem * k + labels[row]] += 1
                if labels[row] != listed[row]:
                    moved[problem] += 1
                    touched[problem * k + labels[row]] = True
                    touched[problem * k + max(listed[row], 0)] = True
                    listed[row] = labels[row]
    for cluster in range(1, len(touched)):
        starts[cluster] += starts[cluster - 1]
    starts[len(touched)] = starts[len(touched) - 1]
    for problem in range(len(active)):
        for row in range(edges[problem + active[problem]] - 1, edges[problem] - 1, -1):
            if len(weights) == 0 or weights[row] > 0:
                starts[problem * k + labels[row]] -= 1
                rows[starts[problem * k + labels[row]]] = row


@inline
def _cut_digits(weights: np.ndarray, rows: np.ndarray, bit: int, digits: np.ndarray) -> int:
    """Each row's 30 bits of weight from `bit` up, then a vector of zeros. Returns their sum."""
    whole = 0
    for at in range(len(rows)):
        digits[at] = weight_digit(weights[rows[at]], bit) if len(weights) else 1
        whole += digits[at]
    for at in range(len(rows), len(rows) + LANES):
        digits[at] = 0
    return whole


@noinline
def _probe(
    values: np.ndarray, digits: np.ndarray, count: int, whole: int, pivot: float
) -> tuple[int, float, float]:
    lowest, nothing = splat(F64x8, -np.inf), splat(I64x8, 0)
    below, under, over = nothing, lowest, splat(F64x8, np.inf)
    for at in range(0, count, LANES):
        part = load(F64x8, values, at)
        is_below = part <= pivot
        below += where(is_below, load(I64x8, digits, at), nothing)
        under = maximum(under, where(is_below, part, lowest))
        over = minimum(over, where(is_below, np.inf, part))
    return 2 * total(below) - whole, greatest(under), least(over)


@inline
def _gather(source: Source, rows: np.ndarray, strip: Strip) -> None:
    values, _, batch = strip
    for start in range(0, len(rows), len(batch)):
        count = min(len(batch), len(rows) - start)
        for ahead in range(start + count, min(start + 2 * count, len(rows))):
            prefetch_row(source, np.int64(rows[ahead]), PICK_BYTES)
        read_picks(source, rows[start:], count, batch)
        for j in range(np.uint64(source.columns)):
            for r in range(np.uint64(count)):
                values[j, np.uint64(start) + r] = batch[r, j]
    for j in range(source.columns):
        for at in range(len(rows), len(rows) + LANES):
            values[j, at] = np.inf


@parallel
def take_medians(
    piece: Piece,
    source: Source,
    weights: np.ndarray,
    bits: tuple[int, int],
    members: Members,
    clusters: np.ndarray,
    parts: int,
    single: bool,
    centers: np.ndarray,
    strip: Strip,
) -> None:
    """The strips of `clusters`, none of which is empty, are cut into so many `parts`."""
    width = len(strip.values)
    strips = (source.columns + width - 1) // width
    items, whole = len(clusters) * strips, 0
    first, stop = items * piece[0] // parts, items * piece[1] // parts
    for item in range(first, stop):
        cluster, column = clusters[item // strips], item % strips * width
        rows = members.rows[members.starts[cluster] : members.starts[cluster + 1]]
        if item == first or column == 0:
            whole = _cut_digits(weights, rows, bits[0], strip.digits[0])
        address = source.address + column * source.column_stride
        columns = min(width, source.columns - column)
        strides = source.row_stride, source.column_stride
        part = Source(source.reader, address, *strides, columns, 0, 0.0, 0, False)
        _gather(part, rows, strip)
        for j in range(columns):
            search = begin(centers[cluster, column + j], bits[0])
            while search.low < search.high:
                digits, digit_sum = strip.digits[0], whole
                if search.bit != bits[0]:
                    digits = strip.digits[1]
                    digit_sum = _cut_digits(weights, rows, search.bit, digits)
                probe = _probe(strip.values[j], digits, len(rows), digit_sum, search.pivot)
                search = advance(search, probe, len(rows), bits)
            centers[cluster, column + j] = rounded(search.low, single)
