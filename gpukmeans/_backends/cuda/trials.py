"""Small inputs that take each fast kernel across every edge of its loops.

A trial runs as if the card took only a block or a few for each launch. So a block gets many tiles
of rows, its rings wrap, and whatever it keeps from one tile to the next is used again.
"""

from typing import NamedTuple, cast

import numpy as np

from gpukmeans._core.metric import COSINE, EUCLIDEAN, unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype
from gpukmeans.kernels.cuda.assign import cells, halves
from gpukmeans.kernels.cuda.assign.products import Tile
from gpukmeans.kernels.cuda.runtime.rows import Kind

from .. import reference
from ..common.centering import Centering
from . import plans
from .assigner import FEW_PASSES, CudaScreenedAssigner
from .dataset import CudaDataset
from .first_use import KernelTrial
from .gpu import Gpu, Properties
from .plans import Method, Size
from .routines import Running
from .rows import Choices
from .table import CudaTable
from .update import CudaMeans

DTYPES = {
    **dict.fromkeys([Kind.FLOAT32, Kind.NARROW_UNIT], "f4"),
    **dict.fromkeys([Kind.FLOAT64, Kind.FLOAT64_UNIT], "f8"),
    **dict.fromkeys([Kind.LARGE_INTEGER, Kind.ANY_UNIT], "i4"),
    Kind.SMALL: "i2",
}
# What each size has beyond a whole number of tiles.
ODD = 9
# More than one block of any kernel takes at a time.
MANY_ROWS = 1024 + ODD


def of_screen(kind: Kind, size: Size, card: Properties, method: Method) -> list[KernelTrial]:
    """For the method's own kernels, and for those that it passes rows on to."""
    # The third pass is replayed as a graph.
    trials: list[KernelTrial] = [LabelsTrial(plans.RECHECK_ALONE, kind, (45, 70, 70), passes=3)]
    if method == plans.CELLS:
        trials += [
            LabelsTrial(method, kind, (MANY_ROWS, d, 70), passes=3) for d in (2, cells.COLUMNS)
        ]
    elif method != plans.RECHECK_ALONE:
        few = plans.plan_direct(size, card).few_columns
        trials += [
            # Two blocks share the centres for one tile of wide rows, and meet over it.
            LabelsTrial(plans.DIRECT, kind, (100, 70, 140), blocks=2),
            LabelsTrial(plans.DIRECT, kind, (2 * MANY_ROWS, few or 9, 19)),
            LabelsTrial(plans.DIRECT, kind, (300, 20, 70)),
        ]
    return trials + (_of_tile(method, kind) if isinstance(method, Tile) else [])


def _of_tile(tile: Tile, kind: Kind) -> list[KernelTrial]:
    """The products read only float16 copies, so their larger trials serve every kind of row."""
    n, two_tiles, three_tiles = tile.rows + ODD, tile.centers + ODD, 2 * tile.centers + ODD
    return [
        # Each block passes over the groups that the others take.
        LabelsTrial(tile, kind, (45, 140, three_tiles), blocks=3),
        LabelsTrial(tile, Kind.FLOAT32, (45, 20, three_tiles), passes=2, blocks=3),
        # A group's centres stay in shared memory. Bounds spare part of the later passes.
        LabelsTrial(tile, Kind.FLOAT32, (MANY_ROWS, 20, three_tiles), passes=3),
        LabelsTrial(tile, Kind.FLOAT32, (2 * tile.rows + ODD, 100, two_tiles)),
        # One group of two tiles. Narrow rows stay in shared memory for both, and wide ones cannot.
        LabelsTrial(tile, Kind.FLOAT32, (n, 200, two_tiles), group_tiles=2),
        LabelsTrial(tile, Kind.FLOAT32, (n, 520, two_tiles), passes=2, group_tiles=2),
        LongSumsTrial(tile),
    ]


def of_summation(kind: Kind, summation: str) -> list[KernelTrial]:
    return [MeansTrial(summation, kind)]


class _Fixed(Choices):
    def __init__(
        self, screen: Method, summation: str = plans.BY_PRODUCT, group_tiles: int = 1
    ) -> None:
        self._screen, self._summation, self._group_tiles = screen, summation, group_tiles

    def screen(self, table: CudaTable, k: int, passes: float) -> Method:
        return self._screen

    def summation(self, table: CudaTable, summations: list[str]) -> str:
        return self._summation

    def group_bits(self, tile: Tile, size: Size) -> int:
        return plans.bits_to_count(self._group_tiles * tile.centers)


def _open(
    device: Gpu,
    rows: np.ndarray,
    weights: np.ndarray | None,
    k: int,
    kind: Kind,
    choices: Choices,
    blocks: int = 1,
) -> CudaDataset:
    device = device.shrunk(blocks)
    metric = COSINE if kind.is_unit else EUCLIDEAN
    problems = Problems(rows, weights, np.array([0, len(rows)]), k, center_dtype(rows), metric)
    return CudaDataset(problems, device, device.upload(rows), choices, FEW_PASSES + 1)


def _as_read(points: np.ndarray, dataset: CudaDataset) -> np.ndarray:
    dtype = dataset.problems.center_dtype
    return unit_rows(points, dtype) if dataset.rows.table.kind.is_unit else points.astype(dtype)


def _wrong_labels(dataset: CudaDataset, passes: list[np.ndarray]) -> str | None:
    """`passes` has the centres of each, which are whole numbers, as the rows are."""
    rows = _as_read(dataset.problems.rows, dataset).astype(np.float64)
    assigner = cast(CudaScreenedAssigner, dataset.assigner)
    for number, given in enumerate(passes):
        centers = _as_read(given, dataset).astype(np.float64)
        if number == 0 and len(passes) > 1:
            assigner.start(centers[None])
            assigner.assign(np.ones(1, bool))
        else:
            assigner.label(centers[None])
        if dataset.rows.table.kind.is_unit:
            expected = reference.nearest(rows, centers)
        else:  # Whole numbers multiply exactly, and far faster than the reference subtracts.
            expected = (np.square(centers).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        if wrong := np.count_nonzero(to_host(assigner.labels()) != expected):
            return f"got {wrong} of {len(rows)} labels wrong"
        # The kernels that follow can put right what a broken one leaves, but slowly.
        if assigner.screen and (left := assigner.screen.rows_listed()["crowded"]) > len(rows) / 2:
            return f"found no candidates for {left} of {len(rows)} rows"
    return None


class LabelsTrial(NamedTuple):
    """Clear rows, close calls and ties. Between passes, a few centres jump and the rest stay."""

    method: Method
    kind: Kind
    shape: tuple[int, int, int]  # n, d and k
    passes: int = 1
    group_tiles: int = 1
    blocks: int = 1

    def fault(self, device: Gpu) -> str | None:
        (n, d, k), rng = self.shape, np.random.default_rng(0)
        centers = 2 * rng.integers(-4000, 4000, (k, d))
        # Every fourth row lies near a centre. The others are midway between two.
        ends = rng.integers(k, size=(2, n))
        ends[1, ::4] = ends[0, ::4]
        rows = centers[ends].sum(axis=0) // 2
        rows[np.arange(n), rng.integers(d, size=n)] += rng.choice([0, 1, 8, 64, 512, 20000], n)
        # Equal centres tie. Six are more candidates than a narrow row has room for.
        centers[-6:-1], centers[-1] = centers[0], centers[1]
        passes = [centers]
        for number in range(1, self.passes):
            passes.append(passes[-1].copy())
            passes[-1][number] = rows[4 * number] + 1
        choices = _Fixed(self.method, group_tiles=self.group_tiles)
        rows = rows.astype(DTYPES[self.kind])
        dataset = _open(device, rows, None, k, self.kind, choices, self.blocks)
        return _wrong_labels(dataset, passes)


class LongSumsTrial(NamedTuple):
    """Near-ties far from the origin, all exact in float16, so that only the sums can round.

    A card whose sums keep fewer bits than the bound assumes rules the nearest centre out.
    """

    tile: Tile

    def fault(self, device: Gpu) -> str | None:
        (n, d, k), rng, most = (100, 16, 4), np.random.default_rng(0), 1000
        far_point = rng.integers(-most, most, d)
        rows, centers = (far_point + rng.integers(-8, 9, (count, d)) for count in (n, k))
        dataset = _open(device, rows.astype(np.float32), None, k, Kind.FLOAT32, _Fixed(self.tile))
        # This frame leaves the numbers as they are.
        dataset.rows.centering = Centering(np.zeros((1, d)), np.array([0.9 * halves.RADIUS]))
        return _wrong_labels(dataset, [centers])


class MeansTrial(NamedTuple):
    """Two updates, so that rows leave clusters too, over more than one run of rows."""

    summation: str
    kind: Kind

    def fault(self, device: Gpu) -> str | None:
        rng, k = np.random.default_rng(0), 7
        # The wide rows need a second pass of each thread over the columns.
        for n, d in ((1000, 3), (70, 270)):
            # Some values are so small that their last bits lie below a thread's window.
            scales = np.where(rng.random((n, d)) < 0.9, 1000, 1e-15)
            rows = (rng.standard_normal((n, d)) * scales).astype(DTYPES[self.kind])
            weights = rng.random(n) if self.summation == plans.BY_PRODUCT else None
            dataset = _open(
                device, rows, weights, k, self.kind, _Fixed(plans.DIRECT, self.summation)
            )
            points, labels = _as_read(rows, dataset), device.empty(n, np.int32)
            centers = device.zeros((1, k, d), np.float64)
            updater = CudaMeans(dataset.rows, Running(dataset.rows.table), labels, centers)
            for _ in range(2):
                given = rng.permutation(np.arange(n, dtype=np.int32) % k)
                device.upload(given, labels)
                updater.update(np.ones(1, bool))
            weights, metric = np.ones(n) if weights is None else weights, dataset.problems.metric
            expected = reference.updated(points, weights, given, points[:k], metric)
            if wrong := np.count_nonzero(device.download(centers)[0] != expected):
                return f"got {wrong} of {expected.size} means wrong"
        return None
