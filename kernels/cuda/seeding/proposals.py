"""A batch of greedy k-means++, from the candidates' gains to the rows' new D².

A proposal is the best of its own run of candidates. It is accepted unless an earlier one that was
accepted lies within its limit. A batch has at most 64, so a set of them is the bits of an int64.
"""

import functools
from typing import NamedTuple

import numpy as np

from ..assign.centers import CenterForms
from ..assign.distances import squared_distance
from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f64, i32, i64
from ..runtime.intrinsics import global_address, pointer_to, strided, strided_i64
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import Kind, Matrix
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Float64, Int32, Pointer
from .plus_plus import Gains, gain_of, may_be_nearer
from .potential import Potential

THREADS = 128
PROPOSAL_BITS = 6
MOST_PROPOSALS, MOST_TRIALS = 1 << PROPOSAL_BITS, warp.LANES


class Proposals(NamedTuple):
    """Each array starts with the axes (problems, size)."""

    shares: Pointer[np.float64]  # a proposal's limit is this share of its D²
    chosen: Pointer[np.int32]  # which candidate it is
    rivals: Pointer[np.int64]  # the earlier proposals within its limit; zeros beforehand
    report: Pointer[np.float64]  # its d values, and then 1 if it is accepted or else 0
    size: Int32
    trials: Int32
    good_share: Float64  # the first candidate with this share of the best gain is chosen


@device_function
def _best_candidate(proposal: int, proposals: Proposals, gains: Gains, chunks: int) -> int:
    """The whole warp calls."""
    first = i32(proposal * proposals.trials)
    gain = gain_of(gains, chunks, first + min(warp.lane(), proposals.trials - 1))
    good = f64(gain) >= f64(warp.max_i64(gain, warp.LANES)) * proposals.good_share
    return i32(first + warp.lowest_bit(ptx.ballot(good)))


@kernel(threads=THREADS)
def compare_proposals(
    candidates: CenterForms,
    costs: Pointer[np.float64],  # the candidates' D²
    columns: Int32,
    gains: Gains,
    proposals: Proposals,
) -> None:
    """A warp takes a pair. That of a proposal with itself reports it."""
    problem, count = cuda.blockIdx.x, proposals.size
    points = pointer_to(candidates.exact, problem * candidates.k * columns)
    own_warp, lane, warps = own_team(warp.LANE_BITS)
    for pair in strided(own_warp, count << PROPOSAL_BITS, warps):
        later, earlier = pair >> PROPOSAL_BITS, pair & (MOST_PROPOSALS - 1)
        if earlier <= later:
            own = _best_candidate(later, proposals, gains, candidates.chunks)
            other = _best_candidate(earlier, proposals, gains, candidates.chunks)
            place, squared = problem * count + later, 0.0
            for column in strided(lane, columns, warp.LANES):
                value = points[own * columns + column]
                difference = value - points[other * columns + column]
                squared += difference * difference
                if earlier == later:
                    proposals.report[place * (columns + 1) + column] = value
            squared = warp.sum_f64(squared, warp.LANES)
            limit = costs[problem * candidates.k + own] * proposals.shares[place]
            if lane == 0 and earlier == later:
                proposals.chosen[place] = own
            elif lane == 0 and not squared > limit:
                ptx.atomic_add_i64(global_address(proposals.rivals, place), i64(1) << earlier)


@functools.cache
def measure_proposals(kind: Kind) -> Kernel:
    """Leave each row's D² to the accepted proposals in `potential.of_rows`, as `add_seeds` wants.

    Only the few pairs that `estimate_gains` marked are measured. The others cannot lower D².
    """
    exact = squared_distance(kind)

    @kernel(threads=THREADS)
    def measure_proposals(
        rows: Matrix,
        every: Selection,
        candidates: CenterForms,
        gains: Gains,
        proposals: Proposals,
        potential: Potential,
    ) -> None:
        span, (thread, _, threads) = own_span(every), own_team(0)
        first, accepted = span.problem * proposals.size, i64(0)
        for proposal in strided(0, proposals.size, 1):
            accepted |= i64(proposals.rivals[first + proposal] & accepted == 0) << proposal
        for proposal in strided_i64(thread, proposals.size, threads):
            place = (first + proposal) * (rows.columns + 1) + rows.columns
            proposals.report[place] = f64(accepted >> proposal & 1)

        points = pointer_to(candidates.exact, span.problem * candidates.k * rows.columns)
        for position in strided_i64(thread, span.size, threads):
            row, wanted = span.first + position, i64(0)
            least = potential.costs[row]
            for proposal in strided(0, proposals.size if least > 0 else 0, 1):
                own = proposals.chosen[first + proposal]
                marked = may_be_nearer(gains, span, position, candidates.chunks, own)
                wanted |= i64(marked) << proposal
            # A loop of its own, so that the lanes measure their different pairs together.
            wanted &= accepted
            while wanted:
                own = proposals.chosen[first + ptx.highest_bit_i64(wanted & -wanted)]
                least = min(least, exact(rows, row, pointer_to(points, own * rows.columns)))
                wanted &= wanted - 1
            potential.of_rows[row] = least

    return measure_proposals
