"""Each row's nearest few centres, and all its distances.

`score_all` writes float32 scores, (batch rows, k in whole chunks). In `rank_scores`, a warp bisects
for a score that the wanted number of centres do not exceed. It measures in float64 every centre
within their `score_limit`, and ranks each by counting those that are nearer. It can also take the
candidates that the tensor cores have left, in place of scores.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f64, i32
from ..runtime.intrinsics import (
    global_address,
    pointer_to,
    strided,
    strided_i64,
    strided_in_fours,
    unrolled,
)
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix
from ..runtime.selection import (
    Selection,
    append,
    own_span,
    own_team,
    row_at,
    slices_to_fill_grid,
    tile_and_slice,
    tiles_of,
)
from ..runtime.signature import Float64, Int32, Pointer
from .centers import CenterForms, Real, centering_of, score_limit
from .differences import LANE_ROWS, MOST_THREADS, TILE_ROWS, difference_sweep
from .minima import CHUNK, INFINITE_KEY
from .verify import Candidates

THREADS = 128


class ExactCenters(NamedTuple):
    """The centres and the metric."""

    centers: Pointer[np.float64]  # centre c has column j at c * center_step + j * column_step
    center_step: Int32
    column_step: Int32
    k: Int32
    manhattan: Int32
    factor: Float64  # a distance is its cost times this; 0 means the cost's root


class Nearest(NamedTuple):
    indices: Pointer[np.int32]  # (n, wanted)
    distances: Pointer[np.float64]  # (n, wanted)
    wanted: Int32


@device_function
def _as_distance(cost: float, exact: ExactCenters) -> float:
    return cost * exact.factor if exact.factor else math.sqrt(cost)


@device_function
def _term(difference: float, exact: ExactCenters) -> float:
    return abs(difference) if exact.manhattan else difference * difference


@functools.cache
def _cost_of(kind: Kind) -> Callable[[Matrix, int, ExactCenters, int], float]:
    read = READERS[kind]

    @device_function
    def cost_of(rows: Matrix, row: int, exact: ExactCenters, center: int) -> float:
        total, address = 0.0, global_address(exact.centers, center * exact.center_step)
        # Lanes with centres of their own take a cache line each, so they load two values at once.
        # The centres' array is aligned, and so with an even step is every pair.
        paired = rows.columns if (exact.column_step == 1) & (exact.center_step & 1 == 0) else 0
        for column in strided_in_fours(0, paired, 2):
            first, second = ptx.load_f64x2(address)
            total += _term(f64(read(rows, row, column)) - first, exact)
            total += _term(f64(read(rows, row, column + 1)) - second, exact)
            address += 16
        for column in strided_in_fours(paired, rows.columns, 1):
            total += _term(f64(read(rows, row, column)) - ptx.load_f64(address), exact)
            address += 8 * exact.column_step
        return total

    return cost_of


@functools.cache
def all_distances(kind: Kind) -> Kernel:
    """Fill `wide` if `to_float64`, and otherwise `narrow`: `pitch` values for each selected row."""
    cost_of = _cost_of(kind)

    @kernel(threads=THREADS)
    def all_distances(
        rows: Matrix,
        batch: Selection,
        exact: ExactCenters,
        team_bits: Int32,
        pitch: Int32,
        to_float64: Int32,
        wide: Pointer[np.float64],
        narrow: Pointer[np.float32],
    ) -> None:
        span = own_span(batch)
        team, rank, teams = own_team(team_bits)
        for position in strided_i64(team, span.size, teams):
            for center in strided(rank, exact.k, 1 << team_bits):
                distance = _as_distance(cost_of(rows, span.first + position, exact, center), exact)
                if to_float64:
                    wide[position * pitch + center] = distance
                else:
                    narrow[position * pitch + center] = distance

    return all_distances


@device_function
def _store_scores(sums: Any, chunk: int, target: tuple[Any, int]) -> None:
    scores, pitch = target
    for i in unrolled(LANE_ROWS):
        place = global_address(scores, (i * warp.LANES + warp.lane()) * pitch + chunk * CHUNK)
        for part in unrolled(CHUNK // 4):
            four = pointer_to(sums, i * CHUNK + 4 * part)
            ptx.store_f32x4(place + 16 * part, four[0], four[1], four[2], four[3])


@functools.cache
def score_all(kind: Kind) -> Kernel:
    """`scores` has a line of whole chunks for each row of the batch, and room for whole tiles."""
    sweep = difference_sweep(kind, _store_scores)

    @kernel(threads=MOST_THREADS, blocks_per_sm=2, Real=kind.real)
    def score_all(
        rows: Matrix,
        batch: Selection,
        centerings: Pointer[Real],
        centers: CenterForms,
        team_bits: Int32,
        most_slices: Int32,
        scores: Pointer[np.float32],
    ) -> None:
        span, pitch = own_span(batch), i32(centers.chunks * CHUNK)
        centering = centering_of(centerings, span.problem, rows.columns)
        tiles = tiles_of(span, TILE_ROWS)
        slices = slices_to_fill_grid(tiles, most_slices)
        for item in strided(cuda.blockIdx.y, tiles * slices, cuda.gridDim.y):
            tile, part = tile_and_slice(item, slices)
            start = i32(tile * TILE_ROWS)
            target = pointer_to(scores, start * pitch), pitch
            sweep(rows, centering, centers, span, start, (part, slices), team_bits, target)

    return score_all


@device_function
def _key_reached_by(count: int, keys: Any, k: int) -> int:
    """A key that at least `count` are at or under, and not many more if they differ."""
    low, high = i32(INFINITE_KEY), i32(INFINITE_KEY)
    for center in strided_in_fours(warp.lane(), k, warp.LANES):
        low = ptx.min_u32(low, keys[center])
    if count <= warp.LANES:
        high = warp.max_i32(low, warp.LANES)
    low = i32(warp.min_i32(low, warp.LANES) - 1)
    while high - low > 1:
        middle, own = i32(low + ((high - low) >> 1)), i32(0)
        for center in strided_in_fours(warp.lane(), k, warp.LANES):
            own = i32(own + (keys[center] & 0x7FFFFFFF <= middle))
        reached = warp.sum_i32(own, warp.LANES)
        if reached < count:
            low = middle
        else:
            high = middle
            if reached <= count + (count >> 2):
                break
    return high


@device_function
def _highest_key(reached: int, keys: Any, centers: CenterForms) -> int:
    """A centre with a higher key is farther than all those at or under `reached`."""
    highest = reached
    for center in strided(warp.lane(), centers.k, warp.LANES):
        if keys[center] & 0x7FFFFFFF <= reached:
            limit = score_limit(centers, 0, center, ptx.f32_from_bits(keys[center]))
            highest = ptx.max_i32(highest, ptx.min_u32(ptx.f32_bits(limit), INFINITE_KEY))
    return warp.max_i32(highest, warp.LANES)


@device_function
def _list_candidates(highest: int, keys: Any, k: int) -> int:
    """Replace the first keys by the centres that remain, in rising order. Returns how many."""
    length = i32(0)
    for center in strided(warp.lane(), k + warp.lane(), warp.LANES):
        kept = center < k and not ptx.f32_from_bits(keys[center]) > ptx.f32_from_bits(highest)
        keepers = ptx.ballot(kept)
        cuda.syncwarp()
        if kept:
            keys[length + ptx.count_bits(keepers & ((1 << warp.lane()) - 1))] = center
        length = i32(length + ptx.count_bits(keepers))
    cuda.syncwarp()
    return length


class TensorShortlists(NamedTuple):
    """Unless `candidates.room` is 0, these stand in for the scores."""

    candidates: Candidates
    crowded: Selection  # gets the rows that have too few candidates, or too many


@functools.cache
def rank_scores(kind: Kind) -> Kernel:
    """`scores` holds the bits of float32s, and is used up. `costs` has `room` places a warp.

    Under "manhattan" the scores are true costs, rounded, which keeps their order: no bound applies.
    """
    cost_of = _cost_of(kind)

    @kernel(threads=THREADS)
    def rank_scores(
        rows: Matrix,
        batch: Selection,
        exact: ExactCenters,
        centers: CenterForms,
        scores: Pointer[np.int32],
        shortlists: TensorShortlists,
        costs: Pointer[np.float64],
        room: Int32,
        nearest: Nearest,
    ) -> None:
        span, k = own_span(batch), exact.k
        team, lane, teams = own_team(warp.LANE_BITS)
        own_costs = pointer_to(costs, team * room)
        for position in strided_i64(team, span.size, teams):
            row, candidates = row_at(span, position), shortlists.candidates
            if candidates.room:
                keys = pointer_to(candidates.centers, row * candidates.room)
                length = candidates.counts[row]
                if not nearest.wanted <= length <= candidates.room:
                    append(shortlists.crowded, span, position, 0, i32(lane == 0))
                    length = i32(0)
            else:
                keys = pointer_to(scores, position * centers.chunks * CHUNK)
                highest = _key_reached_by(nearest.wanted, keys, k)
                if not exact.manhattan:
                    highest = _highest_key(highest, keys, centers)
                length = _list_candidates(highest, keys, k)
            for at in strided(lane, length, warp.LANES):
                own_costs[at] = cost_of(rows, row, exact, keys[at])
            cuda.syncwarp()
            for at in strided(lane, length, warp.LANES):
                # Costs are not negative, so their bits compare alike, and faster on most cards.
                bits, place = ptx.f64_bits(own_costs[at]), i32(0)
                for other in strided_in_fours(0, length, 1):
                    lower = keys[other] < keys[at]
                    place = i32(place + (ptx.f64_bits(own_costs[other]) < bits + lower))
                if place < nearest.wanted:
                    nearest.indices[row * nearest.wanted + place] = keys[at]
                    distance = _as_distance(own_costs[at], exact)
                    nearest.distances[row * nearest.wanted + place] = distance
            cuda.syncwarp()

    return rank_scores
