"""The float16 copies that tensor cores multiply, and the error bound on their scores.

Rows and centres are centred and scaled so that most rows lie within RADIUS of the origin, and are
then rounded to float16. A point's residual is its measured distance from its float16 copy.
`HalfRows` and `HalfCenters` give the layouts, in which an int32 holds a pair of columns.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import global_address, pointer_to, strided, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix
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
# Residuals are bounded by ratio * (norm + NORM_FLOOR), since near 0 they do not shrink with norms.
NORM_FLOOR = 2.0**-4
MOST_COLUMNS = 1 << 16
# Tensor cores take the columns in slabs. A team rounds a slab at a time.
SLAB_BITS = 6
SLAB_COLUMNS = 1 << SLAB_BITS
SLAB_PAIRS = SLAB_COLUMNS // 2
OWN_VALUES, OWN_PAIRS = SLAB_COLUMNS // TEAM, SLAB_PAIRS // TEAM


class ProductBound(NamedTuple):
    """The constants of the error bound on a tensor-core score."""

    accumulation: Float32  # ε: a score is off by at most ε (|x|² + |c|² + |x - c|²)
    row_residual: Float32  # the true residual is at most this multiple of the measured one
    center_residual: Float32
    reach: Float32  # no far centre is this close to the origin


def product_bound(columns: int) -> ProductBound:
    """For float16 points x and c, a score starts as |x|² + |c|² and gains each exact -2 x_j c_j.

    No term or partial sum exceeds M = |x|² + |c|² + |x - c|². Let u = 2**-23 M. PTX leaves the
    tensor cores' rounding open, so this model is checked on each card by a trial: they add at least
    four products at a time to the running sum, and truncate those five terms and the result by at
    most u each. That is 6u for 4 columns, or 1.5 d u in all. The norms, summed in float32 by eight
    lanes, lose d u / 16. So 1.75 d u covers both, and terms of second order up to MOST_COLUMNS. A
    further 24u covers the norms' last sums and the limit's own rounding. Residuals are measured in
    float32 too, and are enlarged by more than that can lose.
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
    """A centre's place is its index here. A group is 2**group_bits places: whole tiles."""

    # (problems, tiles, slabs, centres of a tile, SLAB_COLUMNS) float16: -2 times the centre.
    # Each slab is swizzled already, and so is copied to shared memory as it lies.
    pairs: Pointer[np.int32]
    norms: Pointer[np.float32]  # (problems, padded) squared
    # (problems, 2), over the centres so far that were not far: the largest norm, and the largest
    # residual / (norm + NORM_FLOOR). Both are float32 bits, for an integer atomic maximum.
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
    """From a row's two best scores: a limit on scores, and an upper bound on its least distance.

    Let X be the true row, A the best-scoring centre, and B any centre at least as near to X as A.
    Their float16 copies x, a and b have residuals e, r_a and r_b. Let F = r_a + r_b, and
    ε = `accumulation`.

    1. a's score s gives |x - a|² <= T = (s + ε (|x|² + |a|²)) (1 + 2ε), so |X - a| <= p = √T + e.
    2. |X - B| <= |X - A| <= p + r_a, which is the upper bound. So |B| <= |x| + e + p + r_a, which
       bounds |b| and r_b. If B might thus be a far centre, with no score, both are infinite.
    3. |X - b| <= |X - a| + F, so |X - b|² - |X - a|² <= F (2p + F). With x for X, that gap grows by
       2 (x - X)·(a - b) <= 2e |a - b|, where |a - b| <= min(|a| + |b|, 2p + F).
    4. So |x - b|² <= U = T + F (2p + F) + 2e |a - b|, and b scores at most the limit,
       U + ε (|x|² + |b|² + U).

    `place` is a's index. It is read only if the two scores differ, since a tie can garble it.
    """
    one, two, eps = f32(1), f32(2), bound.accumulation
    (score, second), problem = scores, cuda.blockIdx.x
    named = second > score
    largest = ptx.f32_from_bits(centers.extremes[2 * problem])
    (x_squared, x, e, ratio), score = errors, ptx.max_f32(score, f32(0))

    # If it is not known which centre a is, |a|² <= 2|x|² + 2|x - a|² stands in for its norm.
    # Putting step 1's T for |x - a|², and solving for |a|², gives the factor 1 + 8ε.
    a_squared = two * (x_squared + score) * (one + f32(8) * eps)
    if named:
        a_squared = centers.norms[problem * centers.padded + place]
    a = ptx.min_f32(ptx.sqrt_f32(a_squared), largest)
    to_a_squared = (score + eps * (x_squared + a * a)) * (one + two * eps)
    p = ptx.sqrt_f32(to_a_squared) + e
    a_residual = ratio * (a + f32(NORM_FLOOR))

    # Rounding B to float16 lengthens it by at most 2**-11 of its length.
    longest_b = (x + e + p + a_residual) * (one + eps + f32(2.0**-10))
    b = ptx.min_f32(longest_b, largest)
    residuals = a_residual + ratio * (b + f32(NORM_FLOOR))
    around = two * p + residuals
    to_b_squared = to_a_squared + residuals * around + two * e * ptx.min_f32(a + b, around)
    limit = to_b_squared + eps * (x_squared + b * b + to_b_squared)
    upper = (p + a_residual) * (one + eps)
    return (limit, upper) if longest_b < bound.reach else (f32(np.inf), f32(np.inf))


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
        points: Matrix, point: int, centering: Any, rank: int, target: HalfTarget, factor: float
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
        # Centring moved the point by up to 2**-24 of its norm, and tiny losses square to 0.
        float32_error = ptx.fma_f32(ptx.sqrt_f32(squares), f32(2.0**-23), f32(2.0**-60))
        return squares, ptx.sqrt_f32(lost) + float32_error

    return round_point


@functools.cache
def round_rows(kind: Kind) -> Kernel:
    round_point = _point_rounder(READERS[kind])

    @kernel(threads=THREADS, Real=kind.real)
    def round_rows(
        rows: Matrix, every: Selection, centerings: Pointer[Real], halves: HalfRows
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
    exact: Matrix,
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
        centering = centering_of(centerings, problem, columns)
        fill_float32_forms(centers, centering, problem, center, rank, columns)
        if halves.padded:
            centering = centering_of(half_centerings, problem, columns)
            place = problem * halves.padded + center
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
