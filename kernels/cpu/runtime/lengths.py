"""Bringing float64 rows in scratch to unit length, for the cosine metric."""

import numpy as np

from ...common.unit_length import scale_of
from .jit import inline
from .reductions import total
from .simd import load, pack, splat
from .vectors import F64x8
from .worker_slots import Piece, parallel

LANES = 8


@inline
def row_scale(values: np.ndarray, start: int, columns: int, tolerance: float) -> float:
    """Of values[start : start + columns]. Lane j adds up the squares of columns j, j + 8 and on."""
    sums, at, stop = splat(F64x8, 0), start, start + columns
    while at + LANES <= stop:
        part = load(F64x8, values, at)
        sums, at = sums + part * part, at + LANES
    if at < stop:
        v, left = values, stop - at
        part = pack(
            F64x8,
            (
                v[np.uint64(at)],
                v[np.uint64(at + 1)] if left > 1 else 0.0,
                v[np.uint64(at + 2)] if left > 2 else 0.0,
                v[np.uint64(at + 3)] if left > 3 else 0.0,
                v[np.uint64(at + 4)] if left > 4 else 0.0,
                v[np.uint64(at + 5)] if left > 5 else 0.0,
                v[np.uint64(at + 6)] if left > 6 else 0.0,
                0.0,
            ),
        )
        sums += part * part
    return scale_of(total(sums), tolerance)


@parallel
def normalise_centers(
    piece: Piece,
    centers: np.ndarray,
    before: np.ndarray,
    empty: np.ndarray,
    columns: int,
    tolerance: float,
    single: bool,
) -> None:
    """A mean with no direction goes back to where its centre was `before`."""
    for cluster in range(piece[0], piece[1]):
        if not empty[cluster]:
            scale = row_scale(centers[cluster], 0, columns, tolerance)
            if np.isnan(scale):
                for j in range(columns):
                    centers[cluster, j] = before[cluster, j]
            elif scale != 1:
                for j in range(columns):
                    value = centers[cluster, j] * scale
                    centers[cluster, j] = np.float32(value) if single else value
