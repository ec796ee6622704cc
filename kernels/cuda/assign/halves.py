"""The float16 copies that tensor cores multiply, and how far their scores can be trusted.

Rows and centres are brought into a frame in which most rows lie within RADIUS of the origin, and
rounded to float16. What the rounding took from each is measured, and kept as its residual.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import global_address, pointer_to, strided, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, StridedRows
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Float32, Int32, Pointer
from .centers import (
    TEAM,
    TEAM_BITS,
    CenterForms,
    Real,
    center_and_scale,
    centering_of,
    fill_float32_forms,
)
from .minima import CHUNK

THREADS = 256
RADIUS = 2.0**5
# Elements are clamped to this, so that twice one is still finite. A point this far out is "far".
FAR = 2.0**14
# Tensor cores promise nothing of subnormal operands, so those are made zero beforehand.
SMALLEST_NORMAL = 2.0**-14
# Stands in for the squared norm of a far centre, or of the padding after the k-th.
ABSENT = 2.0**100
# Added to a centre's norm where its residual is set against it: near 0, that is not in proportion.
NORM_FLOOR = 2.0**-4
MOST_COLUMNS = 1 << 16
# Tensor cores take the columns in slabs. A team rounds a slab at a time.
SLAB_BITS = 6
SLAB_COLUMNS = 1 << SLAB_BITS
SLAB_PAIRS = SLAB_COLUMNS // 2
OWN_VALUES, OWN_PAIRS = SLAB_COLUMNS // TEAM, SLAB_PAIRS // TEAM


class ProductBound(NamedTuple):
    """What `limit_and_upper` allows for."""

    accumulation: Float32  # a score's error, as a share of |x|² + |c|² + |x - c|²
    row_residual: Float32  # the true residual is at most this multiple of the measured one
    center_residual: Float32
    reach: Float32  # no far centre is this close to the origin


def product_bound(columns: int) -> ProductBound:
    """A score starts from |x|² + |c|², and tensor cores add the exact products of -2c and x.

    No partial sum exceeds M = |x|² + |c|² + |x - c|². Tensor cores add a few products at a time,
    cutting each term and then the sum to no fewer bits than float32's. At four a time, the
    fewest of any card, that loses 1.5 d 2**-23 M; the float32 norms add d 2**-27 M. Taking 1.75
    leaves room for the terms of second order up to MOST_COLUMNS, and 24 more units cover
    the last sum of the norms and the rounding of the limit itself.
    """
    accumulation = (1.75 * columns + 24) * 2.0**-23
    residual = 1 + 2 * accumulation + 2.0**-9
    return ProductBound(accumulation, residual, residual, reach=FAR / 2)


class HalfRows(NamedTuple):
    pairs: Pointer[np.int32]  # (n, pitch) float16, zero past column d; then a slab of zeros
    norms: Pointer[np.float32]  # (n,) squared
    residuals: Pointer[np.float32]  # (n,)
    pitch: Int32


class HalfCenters(NamedTuple):
    """Centres lie here by place. A group is 2**group_bits places, and holds whole tiles."""

    # (problems, tiles, slabs, centres of a tile, SLAB_COLUMNS) float16: -2 times the centre.
    # Each slab is swizzled already, and so is copied to shared memory as it lies.
    pairs: Pointer[np.int32]
    norms: Pointer[np.float32]  # (problems, padded) squared
    # (problems, 2), over the centres so far that were not far: the largest norm, and the largest
    # ratio of residual to norm. They are raised as int32, which orders positive floats.
    extremes: Pointer[np.int32]
    order: Pointer[np.int32]  # (problems, k) the centre at each place
    places: Pointer[np.int32]  # (problems, k) the place of each centre
    ordered: Int32  # or 0, and then a centre's place is its number
    k: Int32
    padded: Int32  # k, rounded up to whole tiles
    pitch: Int32  # d, rounded up to whole slabs
    tile_bits: Int32
    group_bits: Int32
    groups: Int32


@device_function
def center_at(centers: HalfCenters, place: int) -> int:
    """A place in the padding gives the last centre."""
    place = ptx.min_i32(place, centers.k - 1)
    return centers.order[cuda.blockIdx.x * centers.k + place] if centers.ordered else place


@device_function
def group_of(centers: HalfCenters, center: int) -> int:
    place = centers.places[cuda.blockIdx.x * centers.k + center] if centers.ordered else center
    return i32(place >> centers.group_bits)


class RowErrors(NamedTuple):
    """What the errors of one row's scores depend on."""

    squared_norm: float
    norm: float
    residual: float
    center_ratio: float  # a centre's residual is at most this times (its norm + NORM_FLOOR)


@device_function
def errors_of(rows: HalfRows, row: int, centers: HalfCenters, bound: ProductBound) -> RowErrors:
    ratio = ptx.f32_from_bits(centers.extremes[2 * cuda.blockIdx.x + 1]) * bound.center_residual
    squared, residual = rows.norms[row], rows.residuals[row] * bound.row_residual
    return RowErrors(squared, ptx.sqrt_f32(squared), residual, ratio)


@device_function
def limit_and_upper(
    errors: RowErrors,
    centers: HalfCenters,
    place: int,
    scores: tuple[float, float],
    bound: ProductBound,
) -> tuple[float, float]:
    """From a row's two best scores: a limit, and an upper bound on its distance to the best.

    No centre that is as near as the best scores above the limit. Both are infinite if a far centre
    might be as near. The best's `place` is read only if the scores differ, since otherwise it may
    be neither's.

    Let x, a and its rival b be the float16 points, e the row's residual, F the sum of the two
    centres' residuals, and p the distance from the true row to a. Then b is at most p + F from
    the true row, so its square exceeds a's by at most F (2p + F). Moving from the true row to x
    changes that difference by twice the product of the move with b - a, at most 2e |b - a|.
    """
    one, two, share = f32(1), f32(2), bound.accumulation
    (score, second), problem = scores, cuda.blockIdx.x
    named = second > score
    largest = ptx.f32_from_bits(centers.extremes[2 * problem])
    (x_squared, x, e, ratio), score = errors, ptx.max_f32(score, f32(0))

    # |a|² <= 2|x|² + 2|x - a|², whichever centre a is.
    a_squared = two * (x_squared + score) * (one + f32(8) * share)
    if named:
        a_squared = centers.norms[problem * centers.padded + place]
    a = ptx.min_f32(ptx.sqrt_f32(a_squared), largest)
    to_a_squared = (score + share * (x_squared + a * a)) * (one + two * share)
    p = ptx.sqrt_f32(to_a_squared) + e
    a_residual = ratio * (a + f32(NORM_FLOOR))

    reach = (x + e + p + a_residual) * (one + share + f32(2.0**-10))
    b = ptx.min_f32(reach, largest)
    residuals = a_residual + ratio * (b + f32(NORM_FLOOR))
    around = two * p + residuals
    to_b_squared = to_a_squared + residuals * around + two * e * ptx.min_f32(a + b, around)
    limit = to_b_squared + share * (x_squared + b * b + to_b_squared)
    upper = (p + a_residual) * (one + share)
    return (limit, upper) if reach < bound.reach else (f32(np.inf), f32(np.inf))


@device_function
def lower_bound(errors: RowErrors, score: float, bound: ProductBound) -> float:
    """On the distance from the true row to any true centre that has this score or a higher one.

    Let t be the distance between the float16 points x and c. Then |c| <= |x| + t, so the score
    exceeds t² by at most 3 × accumulation × (|x|² + t²), and c's residual is bounded too. The true
    distance is at least t less both residuals. A far centre has no score, but lies beyond `reach`.
    """
    (x_squared, x, e, ratio), one, share = errors, f32(1), bound.accumulation
    spread = f32(3) * share
    t = ptx.sqrt_f32(ptx.max_f32(score - spread * x_squared, f32(0)) * (one - spread))
    t = ptx.min_f32(t, bound.reach - x * (one + share))
    return t * (one - share) - e - ratio * (x + t + f32(NORM_FLOOR))


@device_function
def _round_to_half(value: float) -> float:
    clamped = ptx.max_f32(ptx.min_f32(value, f32(FAR)), f32(-FAR))
    return ptx.f16_to_f32(ptx.f32_to_f16(clamped)) if abs(value) >= f32(SMALLEST_NORMAL) else f32(0)


class HalfTarget(NamedTuple):
    """Where a point's float16 pairs go."""

    pairs: Pointer[np.int32]
    slab_step: int
    swizzle: int
    columns: int  # with the padding; 0 for a team that has no point


def _point_rounder(read: Callable[..., float]) -> Callable[..., tuple[float, float]]:
    @device_function
    def round_point(
        points: StridedRows,
        point: int,
        centering: Any,
        rank: int,
        target: HalfTarget,
        factor: float,
    ) -> tuple[float, float]:
        """A team stores `factor` times a point. Returns its squared norm and its residual."""
        values = cuda.local.array(OWN_VALUES, np.float32)
        pairs, pitch, squares, lost = target.pairs, target.columns, f32(0), f32(0)
        for start in strided(2 * rank, pitch, SLAB_COLUMNS):
            for i in unrolled(OWN_VALUES):
                column = start + (i >> 1) * 2 * TEAM + (i & 1)
                inside = min(column, points.columns - 1)
                value = center_and_scale(centering, read(points, point, inside), inside)
                values[i] = value if column == inside else f32(0)
            for i in unrolled(OWN_VALUES):
                half = _round_to_half(values[i])
                squares = ptx.fma_f32(half, half, squares)
                lost = ptx.fma_f32(values[i] - half, values[i] - half, lost)
                values[i] = half * factor
            for i in unrolled(OWN_PAIRS):
                if start + i * 2 * TEAM < pitch:
                    low, high = ptx.f32_to_f16(values[2 * i]), ptx.f32_to_f16(values[2 * i + 1])
                    pairs[(rank + i * TEAM) ^ target.swizzle] = ptx.pack_pair(low, high)
            pairs = pointer_to(pairs, target.slab_step)
        squares, lost = warp.sum_f32(squares, TEAM), warp.sum_f32(lost, TEAM)
        # The frame rounded the point to float32 first, and the squares of tiny losses vanish.
        float32_error = ptx.fma_f32(ptx.sqrt_f32(squares), f32(2.0**-23), f32(2.0**-60))
        return squares, ptx.sqrt_f32(lost) + float32_error

    return round_point


@functools.cache
def round_rows(kind: Kind) -> Kernel:
    round_point = _point_rounder(READERS[kind])

    @kernel(threads=THREADS, Real=kind.real)
    def round_rows(
        rows: StridedRows, every: Selection, centerings: Pointer[Real], halves: HalfRows
    ) -> None:
        span = own_span(every)
        centering = centering_of(centerings, span.problem, rows.columns)
        position, rank, teams = own_team(TEAM_BITS)
        while ptx.ballot(position < span.size):
            row, pitch = span.first + position, halves.pitch if position < span.size else 0
            target = HalfTarget(pointer_to(halves.pairs, row * (pitch >> 1)), SLAB_PAIRS, 0, pitch)
            squares, residual = round_point(rows, row, centering, rank, target, f32(1))
            if pitch and rank == 0:
                halves.norms[row], halves.residuals[row] = squares, residual
            position += teams

    return round_rows


_round_center = _point_rounder(READERS[Kind.FLOAT64])


@device_function
def _center_target(halves: HalfCenters, place: int, columns: int) -> HalfTarget:
    line = place & ((1 << halves.tile_bits) - 1)
    first = (place - line) * (halves.pitch >> 1) + line * SLAB_PAIRS
    slab_step, swizzle = SLAB_PAIRS << halves.tile_bits, 4 * (line & 7)
    return HalfTarget(pointer_to(halves.pairs, first), slab_step, swizzle, columns)


# Small blocks spread a few centres over many multiprocessors.
@kernel(threads=64)
def prepare_centers(
    exact: StridedRows,
    centers: CenterForms,
    centerings: Pointer[np.float64],
    halves: HalfCenters,
    half_centerings: Pointer[np.float64],
    counters: Pointer[np.int32],
    counter_count: Int32,
) -> None:
    """Derive every other form from the exact centres; the float16 one if `halves.padded`.

    `halves.pairs` and `halves.extremes` start as zeros. As the first kernel of an assignment,
    this also clears the `counters` of the later ones, which spares a launch.
    """
    problem, columns = cuda.blockIdx.x, exact.columns
    thread = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    for at in strided(thread, counter_count if cuda.blockIdx.y == 0 else 0, cuda.gridsize(1)):
        counters[at] = 0
    center, rank, teams = own_team(TEAM_BITS)
    largest, ratio = f32(0), f32(0)
    while ptx.ballot(center < max(centers.chunks * CHUNK, halves.padded)):
        fill_float32_forms(
            centers, centering_of(centerings, problem, columns), problem, center, rank, columns
        )
        if halves.padded:
            centering, place = (
                centering_of(half_centerings, problem, columns),
                problem * halves.padded + center,
            )
            target = _center_target(halves, place, halves.pitch if center < centers.k else 0)
            point = problem * centers.k + center_at(halves, center)
            squares, residual = _round_center(exact, point, centering, rank, target, f32(-2))
            present = center < centers.k and squares < f32(FAR * FAR)
            if rank == 0:
                halves.norms[place] = squares if present else f32(ABSENT)
            if present:
                norm = ptx.sqrt_f32(squares)
                largest = ptx.max_f32(largest, norm)
                ratio = ptx.max_f32(ratio, ptx.divide_f32(residual, norm + f32(NORM_FLOOR)))
        center += teams

    for i, extreme in enumerate((largest, ratio)):
        bits = warp.max_i32(ptx.f32_bits(extreme), warp.LANES)
        if bits and warp.lane() == 0:
            ptx.atomic_max_i32(global_address(halves.extremes, 2 * problem + i), bits)
