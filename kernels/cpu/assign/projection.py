"""A lower bound on distances from a few principal axes, in a fraction of the columns.

Let the rows of B be the axes, scaled so that B lengthens no vector. Then R = √(I - BᵀB) exists, and
|v|² = |Bv|² + |Rv|² for every v. By the triangle inequality,

    |q - c|² = |Bq - Bc|² + |Rq - Rc|² >= |Bq - Bc|² + (|Rq| - |Rc|)².

So the projection q -> (Bq, |Rq|) brings no two points farther apart, and |Rq|² = |q|² - |Bq|² needs
no R. That holds for any B, so the axes decide only how many centres are ruled out. Points are
quantised first, as in `quantize`, and B is a multiple of an int16 matrix, so products are exact.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.simd import convert, lane, load, maximum, multiply_add, splat, sqrt, store, view
from ..runtime.vectors import F64x16, I32x16, I64x16
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .hamerly import four_dots
from .pairs import transpose_rows
from .quantize import LARGEST_SCORE, RADIUS, TO_INTEGER, QuantizedRows


class Axes(NamedTuple):
    values: np.ndarray  # (columns of a projection, padded d) int16; the last is 0, and is for |Rq|
    unit: float  # B = values * unit
    error: float  # the most that rounding adds to the distance between two projections


def quantize_axes(directions: np.ndarray, columns: int) -> Axes:
    """From (m, d) directions that are about orthonormal, for rows of this many padded columns.

    No eigenvalue of AAᵀ exceeds the largest sum of magnitudes in one of its rows (Gershgorin), and
    float64 holds those sums exactly. Rounding its m + 1 values moves a projection by at most
    √(m + 1) / 2. |q|² was halved and floored, which takes at most 1 from |Rq|, and float64 loses
    less than 1 more. The error covers both points.
    """
    m, d = directions.shape
    whole = np.zeros((m + 1, columns))
    whole[:m, :d] = np.rint(directions * RADIUS)
    longest = np.sqrt(np.abs(whole @ whole.T).sum(axis=1).max())
    return Axes(whole.astype(np.int16), float((1 - 2.0**-40) / longest), (m + 1) ** 0.5 + 4)


@inline
def _rounded(values: Any) -> Any:
    return convert(I32x16, view(I64x16, values + TO_INTEGER))


@inline
def project_tile(tile: np.ndarray, half_norms: Any, axes: Axes, projected: np.ndarray) -> Any:
    """From one tile into another, with a line for each pair of columns. Returns the half norms."""
    along, norms = splat(F64x16, 0), splat(I32x16, 0)
    for axis in range(0, len(axes.values), CENTERS_AT_ONCE):
        dots = four_dots(tile, len(tile), axes.values, axis, 0, 0)
        for pair in range(2):
            first = convert(F64x16, dots[2 * pair]) * axes.unit
            second = convert(F64x16, dots[2 * pair + 1]) * axes.unit
            along = multiply_add(first, first, multiply_add(second, second, along))
            if axis + 2 * pair + 2 == len(axes.values):
                second = sqrt(maximum(convert(F64x16, half_norms) * 2 - along, 0))
            low, high = _rounded(first), _rounded(second)
            store(projected, (axis // 2 + pair, 0), low & 0xFFFF | high * 0x10000)
            norms += low * low + high * high
    return convert(I32x16, convert(F64x16, norms) * 0.5)


@parallel
def project_points(
    piece: Piece,
    points: QuantizedRows,
    axes: Axes,
    projected: QuantizedRows,
    pairs: np.ndarray,
    listed: np.ndarray,
    tile: np.ndarray,
    projected_tile: np.ndarray,
) -> None:
    """For a range of tiles. `pairs` is `projected.values` as int32, and the rest is scratch."""
    for first in range(piece[0] * TILE_ROWS, piece[1] * TILE_ROWS, TILE_ROWS):
        count = min(TILE_ROWS, len(points.half_norms) - first)
        for r in range(TILE_ROWS):
            listed[r] = min(r, count - 1)
            projected_tile[0, r] = points.half_norms[first + listed[r]]
        transpose_rows(points.values[first:], listed, 0, tile)
        half_norms = project_tile(tile, load(I32x16, projected_tile, (0, 0)), axes, projected_tile)
        for r in range(count):
            row = np.uint64(first + r)
            is_empty = points.half_norms[row] == LARGEST_SCORE  # a slot with no centre
            projected.half_norms[row] = LARGEST_SCORE if is_empty else lane(half_norms, r)
            projected.residuals[row] = points.residuals[row] + axes.error
            for j in range(np.uint64(len(projected_tile))):
                pairs[row, j] = 0 if is_empty else projected_tile[j, np.uint64(r)]
