"""The centres in the forms that the float32 and float64 kernels read, and their error bound.

Float32 kernels see a point x as (x - origin) * scale, with a power of two as the scale.
`centerings` is (problems, d + 1): each problem's origin, and then its scale.
"""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32
from ..runtime.intrinsics import pointer_to, strided, unrolled
from ..runtime.signature import Float32, Int32, Pointer
from .minima import CHUNK, CHUNK_BITS

Real = TypeVar("Real")

# The threads that share a point while it is centred and scaled.
TEAM_BITS = 3
TEAM = 1 << TEAM_BITS
COLUMNS_IN_FLIGHT = 8


class DifferenceBound(NamedTuple):
    """Any centre as near to a row as centre a scores at most (√(a's score) * factor + slack)².

    A score is a float32 sum of squared differences, and slack = per_norm * |a| + floor.
    """

    factor: Float32
    per_norm: Float32
    floor: Float32


def difference_bound(columns: int, lossless: bool) -> DifferenceBound:
    """Let row x be at distance t from centre a, and no farther from centre b. Let u = 2**-24.

    √(b's score) can exceed √(a's score) for three reasons:

    - A term is rounded at most d + 2 times: its difference (which counts twice), its square, and
      d - 1 sums. So each root is off by a factor 1 ± (d + 2) u / 2, and their ratio twice that.
    - Unless `lossless`, each point was rounded to float32, and so moved by u times its norm. As
      |x| <= |a| + t and |b| <= |a| + 2t, the two distances change by 4u |a| + 4u t together.
    - A square that underflows is off by 2**-150, and so each root by 2**-62 for d <= 2**26.

    The first is taken a quarter larger, and the others double. That and 8u more cover the terms of
    second order, and the rounding of the limit itself and of the reference's float64.
    """
    u = 2.0**-24
    factor = math.exp(1.25 * (columns + 2) * u + 16 * u)
    return DifferenceBound(factor, 0.0 if lossless else 8 * u * factor, 2.0**-60 * factor)


class CenterForms(NamedTuple):
    exact: Pointer[np.float64]  # (problems, k, d)
    centered: Pointer[np.float32]  # (problems, k, d), centred and scaled
    panels: Pointer[np.float32]  # (problems, chunks, d, CHUNK), centred; infinite past the k-th
    slacks: Pointer[np.float32]  # (problems, chunks, CHUNK)
    k: Int32
    chunks: Int32
    bound: DifferenceBound


@device_function
def centering_of(centerings: Any, problem: int, columns: int) -> tuple[Any, Any]:
    """The origin and the scale."""
    origin = pointer_to(centerings, problem * (columns + 1))
    return origin, origin[columns]


@device_function
def center_and_scale(centering: tuple[Any, Any], value: float, column: int) -> float:
    origin, scale = centering
    return f32((value - origin[column]) * scale)


@device_function
def panel_of(centers: CenterForms, problem: int, chunk: int, columns: int) -> Any:
    return pointer_to(centers.panels, (problem * centers.chunks + chunk) * columns * CHUNK)


@device_function
def score_limit(centers: CenterForms, problem: int, center: int, score: float) -> float:
    """The highest score of any centre as near as this one; infinite or NaN after an overflow."""
    slack = centers.slacks[problem * centers.chunks * CHUNK + center]
    reach = ptx.fma_f32(ptx.sqrt_f32(score), centers.bound.factor, slack)
    return reach * reach


@device_function
def fill_float32_forms(
    centers: CenterForms,
    centering: tuple[Any, Any],
    problem: int,
    center: int,
    rank: int,
    columns: int,
) -> None:
    """A team fills in one centre's float32 forms. The whole warp calls."""
    first = (problem * centers.k + min(center, centers.k - 1)) * columns
    stored = center < centers.chunks * CHUNK
    panel, squares = panel_of(centers, problem, center >> CHUNK_BITS, columns), f32(0)
    values = cuda.local.array(COLUMNS_IN_FLIGHT, np.float32)
    for start in strided(rank, columns if stored else 0, COLUMNS_IN_FLIGHT * TEAM):
        for i in unrolled(COLUMNS_IN_FLIGHT):
            column = min(start + i * TEAM, columns - 1)
            values[i] = center_and_scale(centering, centers.exact[first + column], column)
        for i in unrolled(COLUMNS_IN_FLIGHT):
            column, value = start + i * TEAM, values[i] if center < centers.k else f32(math.inf)
            if column < columns:
                if center < centers.k:
                    centers.centered[first + column] = value
                panel[column * CHUNK + (center & (CHUNK - 1))] = value
                squares = ptx.fma_f32(value, value, squares)
    norm, bound = ptx.sqrt_f32(warp.sum_f32(squares, TEAM)), centers.bound
    if stored and rank == 0:
        slack = ptx.fma_f32(norm, bound.per_norm, bound.floor) if bound.per_norm else bound.floor
        centers.slacks[problem * centers.chunks * CHUNK + center] = slack
