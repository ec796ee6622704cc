"""Every variant of every CUDA kernel. Run it with an architecture to compile those that are timed.

With `--all` it compiles the others too.
"""

import itertools
import multiprocessing
import sys
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from gpukmeans._backends.cuda.gpu import Properties
from gpukmeans._backends.cuda.plans import (
    NARROW,
    OLDER_NARROW,
    SQUARE,
    TALL,
    WIDE,
    Size,
    tensor_tiles,
)
from gpukmeans.kernels.cuda.assign import (
    bounds,
    cells,
    differences,
    direct,
    distances,
    grouping,
    halves,
    manhattan,
    ranking,
    tensor,
    verify,
)
from gpukmeans.kernels.cuda.assign.products import Tile
from gpukmeans.kernels.cuda.runtime import clear, lengths, maxima, rows, scatter, value_range
from gpukmeans.kernels.cuda.runtime.kernel import Kernel
from gpukmeans.kernels.cuda.runtime.rows import Kind
from gpukmeans.kernels.cuda.scores import silhouette
from gpukmeans.kernels.cuda.seeding import mini_batches, optimal_1d, plus_plus, potential, proposals
from gpukmeans.kernels.cuda.seeding.manhattan_gains import estimate_manhattan_gains
from gpukmeans.kernels.cuda.update import means, medians, summary, totals

TIMED_KINDS = [Kind.FLOAT32, Kind.FLOAT64, Kind.SMALL, Kind.NARROW_UNIT]
BY_KIND = [
    *(ranking.score_all, ranking.rank_scores, ranking.all_distances),
    *(
        value_range.value_range,
        rows.gather,
        halves.round_rows,
        direct.screen_directly,
        verify.verify,
    ),
    *(verify.recheck, distances.measure, plus_plus.estimate_gains),
    *(cells.count_cells, cells.sort_rows, proposals.measure_proposals),
]
SINGLE = [
    *(bounds.measure_drifts, bounds.list_violations, halves.prepare_centers, tensor.decide),
    *(means.take_means, means.finish_round, lengths.normalise_centers, summary.summarise),
    *(potential.add_seeds, potential.draw, potential.change_values, potential.sum_stretches),
    *(proposals.compare_proposals, mini_batches.pull_centers, mini_batches.rotate_rows),
    *(tensor.limit_nearest, maxima.take_maxima, scatter.scatter),
    *(grouping.halve_groups, cells.lay_out_cells, cells.screen_cells, clear.clear),
    optimal_1d.solve_columns,
    *(medians.count_members, medians.allot_members, medians.place_members),
]


class Entry(NamedTuple):
    name: str
    kernel: Kernel
    kind: Kind | None = None
    tile: Tile | None = None

    @property
    def title(self) -> str:
        variant = self.kind.name.lower() if self.kind else self.tile
        return f"{self.name} ({variant})" if variant else self.name

    def runs_on(self, architecture: str) -> bool:
        capability = divmod(int(architecture.removeprefix("sm_").removesuffix("a")), 10)
        card = Properties("", capability, 1, 0, 0)
        tiles = (tile for k in (2, 128, 256) for tile in tensor_tiles(Size(1, 64, k), card))
        return self.tile is None or self.tile in tiles


def _manhattan_kernels(kind: Kind) -> list[Entry]:
    """Rows that float32 holds are compared in float64 too, when they meet float64 centres."""
    kernels = [manhattan.measure_manhattan(kind), medians.take_medians(kind)]
    kernels += [manhattan.assign_manhattan(kind, kind.real)]
    kernels += [estimate_manhattan_gains(kind, kind.real)]
    if kind in (Kind.FLOAT32, Kind.FLOAT64):
        kernels.append(manhattan.transpose_points(kind.real))
    entries = [Entry(kernel.name, kernel, kind) for kernel in kernels]
    if kind.real is np.float32:
        wide = manhattan.assign_manhattan(kind, np.float64)
        entries.append(Entry("assign_manhattan, float64", wide, kind))
    return entries


def every_kernel() -> list[Entry]:
    entries = [Entry(kernel.name, kernel) for kernel in SINGLE]
    for tile in (NARROW, OLDER_NARROW, TALL, SQUARE, WIDE):
        entries += [
            Entry(make(tile).name, make(tile), tile=tile) for make in (tensor.rank, tensor.collect)
        ]
    for d in range(1, differences.FEW_COLUMNS + 1):
        kernel = direct.screen_directly(Kind.FLOAT32, d)
        entries.append(Entry(f"screen_directly, d = {d}", kernel, Kind.FLOAT32))
    for kind, absolute in itertools.product((Kind.FLOAT32, Kind.FLOAT64), (False, True)):
        kernel = silhouette.sum_distances(np.dtype(kind.real), absolute)
        entries.append(Entry(kernel.name + ", manhattan" * absolute, kernel, kind))
    for kind in Kind:
        entries += [Entry(make(kind).name, make(kind), kind) for make in BY_KIND]
        entries.append(Entry("move_rows, weighted", totals.move_rows(kind, False), kind))
        if not kind.is_unit:
            entries.append(Entry("scale_rows", lengths.scale_rows(kind), kind))
            entries += _manhattan_kernels(kind)
        entries.append(Entry("move_rows", totals.move_rows(kind, True), kind))
    return entries


def _compile(index: int, architecture: str) -> None:
    entry = every_kernel()[index]
    if entry.runs_on(architecture):
        entry.kernel.compile(architecture)


def compile_kernels(architecture: str, kinds: Collection[Kind]) -> int:
    """Fill the disk cache, on every core. Returns how many kernels that took."""
    chosen = [at for at, entry in enumerate(every_kernel()) if entry.kind in (None, *kinds)]
    # A process that has touched CUDA cannot be forked.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return len(list(pool.map(_compile, chosen, itertools.repeat(architecture))))


if __name__ == "__main__":
    print(compile_kernels(sys.argv[1], Kind if "--all" in sys.argv else TIMED_KINDS), "kernels")
