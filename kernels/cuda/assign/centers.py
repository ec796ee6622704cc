"""The centres in the forms that the float32 and float64 kernels read, and their error bound.

Float32 kernels work in a frame: (x - origin) * scale, with a power of two as the scale. A
problem's frame is d + 1 numbers, the origin and then the scale.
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

# The threads that share a point when it is brought into a frame.
TEAM_BITS = 3
TEAM = 1 << TEAM_BITS
COLUMNS_IN_FLIGHT = 8


class DifferenceBound(NamedTuple):
    """A centre that is as near as centre a scores at most (√(a's score) * factor + slack)².

    A score is a float32 sum of squared differences, and a's slack is per_norm * |a| + floor.
    """

    factor: Float32
    per_norm: Float32
    floor: Float32


def difference_bound(columns: int, lossless: bool) -> DifferenceBound:
    """With u = 2**-24, the root of a score differs from the true distance t for three reasons.

    - Each difference, square and sum is rounded. In any order of summation, that is a factor of
      at most (1 - u)**-((d + 2) / 2), once for a and once for its rival.
    - Unless the frame is `lossless`, row and centres were rounded on their way in, each by u
      times its norm. The row is within t of a, and the rival within 2t: 4u |a| + 4u t in all.
    - Squares underflow: under 2**-62 for any d, again once for each of the two.

    The first is taken a quarter larger and the others double. That covers the terms of second
    order, the rounding of the bound itself, and that of the reference's float64.
    """
    u = 2.0**-24
    factor = math.exp(1.25 * (columns + 2) * u + 16 * u)
    return DifferenceBound(factor, 0.0 if lossless else 8 * u * factor, 2.0**-60 * factor)


class CenterForms(NamedTuple):
    exact: Pointer[np.float64]  # (problems, k, d)
    centered: Pointer[np.float32]  # (problems, k, d)
    panels: Pointer[np.float32]  # (problems, chunks, d, CHUNK), framed; infinite past the k-th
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
    """No centre that scores above this is as near. It is infinite or NaN after an overflow."""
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
