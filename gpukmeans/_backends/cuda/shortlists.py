"""Tensor cores narrow each row's centres down to a shortlist that holds its nearest few."""

import math

import numpy as np

from gpukmeans.kernels.cuda.assign import halves, tensor
from gpukmeans.kernels.cuda.assign.centers import CenterForms
from gpukmeans.kernels.cuda.assign.pairs import MOST_GROUPS, Pairs
from gpukmeans.kernels.cuda.assign.verify import Candidates
from . import copies, plans
from .assigner import Choices
from .rows import CudaRows
from .tensor_screen import TensorScreen

ROOM = MOST_GROUPS
# With more, many rows' lists would overflow.
MOST_WANTED = ROOM // 2
# With fewer columns, the shortlists would take more memory than float32 rows do.
FEWEST_COLUMNS = ROOM
# In multiples of the centres wanted. The m-th best of g groups' bests is about the
# g ln(g / (g - m))-th best of all, but each group reads the rows again.
FEWEST_GROUPS, ENOUGH_GROUPS = 1.5, 4


def find_shortlists(
    rows: CudaRows, centers: CenterForms, wanted: int, choices: Choices
) -> Candidates | None:
    """None where tensor cores would not pay."""
    table, gpu, k = rows.table, rows.table.gpu, centers.k
    if table.d < FEWEST_COLUMNS or wanted > MOST_WANTED:
        return None
    group_bits = plans.bits_to_count(plans.ceil_div(k, min(ENOUGH_GROUPS * wanted, MOST_GROUPS)))
    # The copy of the rows is charged to the second pass alone.
    ranker, collector = (
        choices.screen(table, 1 << group_bits, math.inf),
        choices.screen(table, k, 1),
    )
    if not (isinstance(ranker, TensorScreen) and isinstance(collector, TensorScreen)):
        return None
    group_bits = max(group_bits, plans.bits_to_count(ranker.tile.centers))
    if k >> group_bits < FEWEST_GROUPS * wanted or not choices.takes(table, plans.SHORTLISTING):
        return None

    half_rows, centerings = ranker.copy_rows(rows).arrays
    # Neighbours in one group would count as one, so the centres are shuffled.
    order = np.random.default_rng(0).permutation(k)
    grouped = copies.half_centers(table, k, ranker.tile, group_bits, order)
    bits = plans.choose_group_bits(collector.tile, table.size(k), table.card, bounded=False)
    in_order = copies.half_centers(table, k, collector.tile, bits, None)
    gpu.run(
        copies.preparing(table, centers, rows.single_centerings, (half, centerings))
        for half in (grouped, in_order)
    )

    limits, counts = gpu.empty(table.n, np.float32), gpu.empty(table.n, np.int32)
    lists = gpu.empty((table.n, ROOM), np.int32)
    found = Candidates(limits, counts, lists, ROOM)
    # Only the groups' bests are read, and before the candidates take their room.
    ranked = tensor.BestScores(gpu.empty(table.n, np.int64), counts, lists.view(np.float32))
    by_group, in_all = (Pairs(table.every, half.groups, table.n) for half in (grouped, in_order))
    gpu.run([ranker.ranking(table, half_rows, by_group, grouped, ranked)])
    gpu.launch(
        tensor.limit_nearest,
        table.team_grid(tensor.limit_nearest.threads, 0),
        *(half_rows, table.n, grouped, ranked.of_groups, halves.product_bound(table.d)),
        *(wanted, found),
    )
    gpu.run([collector.collecting(table, half_rows, in_all, in_order, found)])
    return found
