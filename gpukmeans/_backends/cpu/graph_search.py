"""The search for many centres: grow them by splits, breathe, and settle by Hartigan's rounds.

Every round is on an int16 copy of the rows, and on a graph of neighbouring centres.
"""

import math

import numpy as np

from gpukmeans._core.progress import tell
from gpukmeans.kernels.cpu.assign import quantize
from gpukmeans.kernels.cpu.runtime.rows import padded
from gpukmeans.kernels.cpu.seeding.graph import Int16Points
from gpukmeans.kernels.cpu.seeding.picked_dots import COLUMNS_AT_ONCE
from ..common.centering import FRACTIONS, centering_of
from ..common.memory import check_room
from .graph_clusters import GraphClusters
from .hamerly_screen import Int16Centering, allocate_int16_rows
from .table import CpuTable, cut_into_blocks

# The int16 ball is this much wider than a screen's, since a row outside it is left out.
WIDER_BALL = 2
# Rounding adds about d / 12 to a cost. The search fails if the mean cost is not far above that.
LEAST_MEAN_COST, LEAST_COST_A_COLUMN = 5000, 20
BYTES_A_ROW = 64  # beside the int16 values

FIRST_CENTERS, GROWTH = 16, 4
# While the centres grow and breathe, the rounds are on a sample of this many rows for each.
GROWING_ROWS, BREATHING_ROWS = 32, 256
# A breath adds this share of k. It is repeated, past the fewest, while it gains this share.
SURPLUS = 0.5
FEWEST_BREATHS, MOST_BREATHS, LARGE_GAIN = 2, 10, 0.01
# Each pass finds about half of the merges that are still wanted.
MERGE_PASSES = 2
FINAL_ROUNDS = 7
# Early rounds treat a row's own centre as this much more biased towards it than it is, and carry
# the centres past their means. Both shake them out of shallow minima.
HEAT, OVERSHOOT = 2, 0.6


def search_graph(
    table: CpuTable, rows: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """`Dataset.search_graph`."""
    points, inside, centering = _quantized(table, rows.astype(np.int32))
    least_cost = LEAST_MEAN_COST + LEAST_COST_A_COLUMN * table.d
    if len(inside) < 2 * k:  # The breaths need rows for their surplus.
        return None
    clusters, most = GraphClusters(points, table.workers, rng), k + int(SURPLUS * k)
    sample = _some_of(inside, BREATHING_ROWS * k, rng)
    _grow(clusters, most, inside, sample, rng)
    for number in range(MOST_BREATHS):
        tell("start: moving centres", min(number / FEWEST_BREATHS, 1))
        before = clusters.mean_cost()
        if before < least_cost:
            return None
        clusters.merge_down_to(k, MERGE_PASSES)
        clusters.split_up_to(most)
        clusters.run_lloyd(OVERSHOOT)
        clusters.run_hartigan(HEAT)
        if number + 1 >= FEWEST_BREATHS and clusters.mean_cost() > (1 - LARGE_GAIN) * before:
            break

    tell("start: settling")
    clusters.merge_down_to(k + (most - k) // 3, MERGE_PASSES)
    clusters.run_hartigan(HEAT)
    clusters.merge_down_to(k, passes=most)
    if len(sample) < len(inside):
        clusters.use(inside)
        clusters.run_lloyd()
        for _ in range(FINAL_ROUNDS // 2):
            clusters.run_hartigan(HEAT, OVERSHOOT)
        clusters.link()
    for left in reversed(range(FINAL_ROUNDS)):
        clusters.run_hartigan(HEAT * left / FINAL_ROUNDS, OVERSHOOT if left else 0)
    centers = centering.origins + clusters.centers.values[:, : table.pitch] / centering.scales
    return centers[:, : table.d], clusters.sizes.astype(np.int64)


def _quantized(table: CpuTable, rows: np.ndarray) -> tuple[Int16Points, np.ndarray, Int16Centering]:
    """The int16 rows, and the places of those that lie inside the ball."""
    n, columns = len(rows), padded(table.d, COLUMNS_AT_ONCE)
    check_room(n * (2 * columns + BYTES_A_ROW), table.problems)
    bulk = centering_of(table.source, rows[None, (FRACTIONS[: n // 4] * n).astype(np.int64)])
    centering = Int16Centering.of(table, bulk._replace(radii=WIDER_BALL * bulk.radii))
    quantized = allocate_int16_rows(n, columns)
    blocks = cut_into_blocks(np.array([0, n]), table.block_rows)
    given = table.source._replace(order=rows.ctypes.data), blocks, *centering, quantized
    table.workers.share(
        quantize.quantize_rows,
        len(blocks),
        2 * n * table.reading_time(),
        lambda worker: (*given, table.batches[worker]),
    )
    inside = np.flatnonzero(quantized.residuals < np.inf).astype(np.int32)
    return Int16Points(quantized.values, quantized.half_norms), inside, centering


def _some_of(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """One from each of `count` equal slices, or all if they are not many more."""
    if len(rows) < 1.5 * count:
        return rows
    return rows[((np.arange(count) + rng.random(count)) * ((len(rows) - 1) / count)).astype(int)]


def _grow(
    clusters: GraphClusters, k: int, rows: np.ndarray, sample: np.ndarray, rng: np.random.Generator
) -> None:
    """From one cluster to k. The first few centres are all neighbours of each other."""
    levels = max(0, math.ceil(math.log(k / FIRST_CENTERS, GROWTH)))
    clusters.use(sample)
    for level in reversed(range(levels + 1)):
        count = round(k / GROWTH**level)
        tell("start: growing centres", count / k)
        clusters.split_up_to(count)
        some = _some_of(sample, GROWING_ROWS * count, rng) if level else sample
        clusters.use(some)
        clusters.run_lloyd()
        for _ in range(2):
            clusters.link()
            clusters.run_hartigan(HEAT)
        # A row takes one step in the graph a round, so the others must not fall far behind.
        following = rows if level == 1 else sample
        if len(following) > len(some):
            clusters.use(following)
            clusters.run_lloyd()
        clusters.use(sample)
