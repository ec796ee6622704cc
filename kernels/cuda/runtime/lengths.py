"""Unit length for the cosine metric: the scale of each row, and the centres themselves.

A team's lanes are the running sums of `metric.row_scales`, and are folded in the same order.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...common.unit_length import scale_of
from . import ptx
from .compiler import device_function, f32, f64
from .intrinsics import strided, strided_in_fours, unrolled
from .kernel import Kernel, kernel
from .rows import READERS, Kind, Matrix
from .selection import Selection, own_span, own_team
from .signature import Float64, Int32, Pointer

THREADS = 256
TEAM_BITS = 3
TEAM = 1 << TEAM_BITS


def _scaler(read: Callable[..., float]) -> Callable[..., float]:
    @device_function
    def scale(rows: Matrix, row: int, rank: int, tolerance: float, wanted: bool) -> float:
        """The whole warp calls."""
        total = 0.0
        for column in strided_in_fours(rank, rows.columns if wanted else 0, TEAM):
            value = f64(read(rows, row, column))
            total += value * value
        for fold in unrolled(TEAM_BITS):
            total += ptx.shuffle_xor_f64(total, TEAM >> (fold + 1))
        return scale_of(total, tolerance)

    return scale


@functools.cache
def scale_rows(kind: Kind) -> Kernel:
    scale = _scaler(READERS[kind])

    @kernel(threads=THREADS)
    def scale_rows(rows: Matrix, n: Int32, tolerance: Float64, scales: Pointer[np.float64]) -> None:
        row, rank, teams = own_team(TEAM_BITS)
        while ptx.ballot(row < n):
            own = scale(rows, row, rank, tolerance, row < n)
            if row < n and rank == 0:
                scales[row] = own
            row += teams

    return scale_rows


class MeanRows(NamedTuple):
    """Unlike `Matrix`, these may be written by the kernel that reads them."""

    values: Pointer[np.float64]  # (problems, k, columns)
    k: Int32
    columns: Int32
    item_bytes: Int32  # of the type that they are rounded to


@device_function
def _read_mean(means: MeanRows, cluster: int, column: int) -> float:
    return means.values[cluster * means.columns + column]


_scale_mean = _scaler(_read_mean)


@kernel(threads=THREADS)
def normalise_centers(
    running: Selection,
    means: MeanRows,
    tolerance: Float64,
    empty: Pointer[np.uint8],
    before: Pointer[np.float64],
) -> None:
    """A mean with no direction leaves its centre where it was."""
    span, k, centers = own_span(running), means.k, means.values
    own, rank, teams = own_team(TEAM_BITS)
    while ptx.ballot(own < (k if span.size else 0)):
        cluster = span.problem * k + min(own, k - 1)
        wanted = own < k and not empty[cluster]
        scale = _scale_mean(means, cluster, rank, tolerance, wanted)
        for column in strided(rank, means.columns if wanted else 0, TEAM):
            at = cluster * means.columns + column
            unit = centers[at] * scale
            rounded = f64(f32(unit)) if means.item_bytes == 4 else unit
            centers[at] = rounded if scale > 0 else before[at]
        own += teams
