"""A mini-batch's rows, and its move of the centres, as `_core/steps.py` defines them."""

import math
from typing import NamedTuple

import numpy as np

from ..runtime.compiler import cuda, device_function, f32, f64, i64
from ..runtime.intrinsics import strided, strided_i64
from ..runtime.kernel import kernel
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Float64, Int32, Pointer
from ..update.sums import LimbTotals

# The places in a step's array of rates. Each problem's row weight comes last.
REACH, DAMPING, MEMORY, FIRST_ROW_WEIGHT = range(4)


@kernel(threads=256)
def rotate_rows(
    every: Selection,
    size: Int32,
    step: Float64,
    offsets: Pointer[np.float64],
    rows: Pointer[np.int64],
) -> None:
    """Find the rows at (problems, size) offsets into their slices, and move the offsets on."""
    span, (thread, _, threads) = own_span(every), own_team(0)
    for own in strided_i64(thread, size, threads):
        at = span.problem * size + own
        offset = offsets[at]
        rows[at] = span.first + min(i64((own + offset) / size * span.size), span.size - 1)
        offsets[at] = offset + step - f64(offset + step >= 1)


class CenterState(NamedTuple):
    centers: Pointer[np.float64]  # (problems, k, d)
    weights: Pointer[np.float64]  # (problems, k)


@device_function
def _rounded(value: float, narrow: int) -> float:
    return f64(f32(value)) if narrow else value


@kernel(threads=128)
def pull_centers(
    totals: LimbTotals,
    before: Pointer[np.float64],
    means: Pointer[np.float64],
    columns: Int32,
    team_bits: Int32,
    narrow: Int32,
    rates: Pointer[np.float64],
    pulled: CenterState,
) -> None:
    """A team takes a cluster. Centres that are `narrow` are worked out as float32 would."""
    problem, (team, rank, teams) = cuda.blockIdx.x, own_team(team_bits)
    for own in strided_i64(team, totals.k, teams):
        cluster = problem * totals.k + own
        # With no weights, the lowest limb of the weight column counts the rows.
        rows = f64(totals.sums[cluster * totals.limbs * (columns + 1) + columns])
        rate = _rounded(rows / (rows / rates[REACH] + rates[DAMPING]), narrow)
        if rank == 0:
            won = (1 - rates[MEMORY]) * (rows * rates[FIRST_ROW_WEIGHT + problem])
            pulled.weights[cluster] = rates[MEMORY] * pulled.weights[cluster] + won
        for column in strided(rank, columns, 1 << team_bits):
            at = cluster * columns + column
            step = _rounded(_rounded(means[at] - before[at], narrow) * rate, narrow)
            moved = _rounded(step + before[at], narrow)
            pulled.centers[at] = moved if abs(moved) < math.inf else means[at]
