"""Centres, (problems, k, d), from the `LimbTotals`: each true mean, rounded once."""

import numpy as np

from ...common.exact import approximate, rounded_mean
from ..runtime import ptx
from ..runtime.compiler import cuda
from ..runtime.intrinsics import global_address, strided, strided_i64
from ..runtime.kernel import kernel
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Int32, Pointer
from .sums import LimbTotals

THREADS = 128


@kernel(threads=THREADS)
def take_means(
    running: Selection,
    totals: LimbTotals,
    columns: Int32,
    team_bits: Int32,
    unit_bit: Int32,
    precision: Int32,
    centers: Pointer[np.float64],
    before: Pointer[np.float64],
    empty: Pointer[np.uint8],
    empty_counts: Pointer[np.int32],
) -> None:
    """A team takes a cluster. The weight column holds 2**unit_bit for each unit of weight."""
    span, sums, step, limbs = own_span(running), totals.sums, columns + 1, totals.limbs
    team, rank, teams = own_team(team_bits)
    for own in strided_i64(team, totals.k, teams):
        cluster = span.problem * totals.k + own
        weight_place = cluster * limbs * step + columns, step, limbs
        weight = approximate(sums, weight_place)
        if span.size and rank == 0:
            empty[cluster] = weight[0] == 0
            if weight[0] == 0:
                ptx.atomic_add_i32(global_address(empty_counts, span.problem), 1)
        for column in strided(rank, columns, 1 << team_bits):
            at, place = cluster * columns + column, (cluster * limbs * step + column, step, limbs)
            before[at] = centers[at]
            if span.size and weight[0] != 0:
                centers[at] = rounded_mean(
                    sums, place, sums, weight_place, weight, unit_bit, precision
                )


@kernel(threads=THREADS)
def finish_round(
    running: Selection, problems: Int32, counts: Pointer[np.int32], report: Pointer[np.int32]
) -> None:
    """Pause each problem that has settled or has an empty cluster, so later rounds can be queued.

    `counts` is (2, problems): the rows that moved and the empty clusters. They go to `report`,
    whose third line counts each problem's rounds, and start again from zero.
    """
    problem = cuda.grid(1)
    if problem < problems and running.counts[problem]:
        moved, empty = counts[problem], counts[problems + problem]
        counts[problem], counts[problems + problem] = 0, 0
        report[problem], report[problems + problem] = moved, empty
        report[2 * problems + problem] += 1
        if moved == 0 or empty != 0:
            running.counts[problem] = 0
