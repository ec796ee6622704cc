"""Small inputs that take each fast kernel across every edge of its loops.

A trial runs as if the card took only a block or a few for each launch. So a block gets many tiles
of rows, its rings wrap, and whatever it keeps from one tile to the next is used again.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.metric import COSINE, EUCLIDEAN, unit_rows
from gpukmeans._core.problem import Problems, center_dtype
from gpukmeans.kernels.cuda.assign import halves
from gpukmeans.kernels.cuda.runtime.rows import Kind

from .. import reference
from ..common.centering import Centering
from . import plans
from .engine import FEW_PASSES, Choices, CudaEngine
from .gpu import Gpu
from .labelling import CudaScreen
from .table import CudaTable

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


class _Fixed(NamedTuple):
    """The `Choices` of a trial."""

    way_to_assign: CudaScreen | None
    way_to_sum: str = plans.BY_PRODUCT

    def screen(self, table: CudaTable, k: int, passes: float) -> CudaScreen:
        assert self.way_to_assign is not None
        return self.way_to_assign

    def summation(self, table: CudaTable, summations: list[str]) -> str:
        return self.way_to_sum


def _open(
    device: Gpu,
    rows: np.ndarray,
    weights: np.ndarray | None,
    k: int,
    kind: Kind,
    choices: Choices,
    blocks: int = 1,
) -> CudaEngine:
    device = device.shrunk(blocks)
    metric = COSINE if kind.is_unit else EUCLIDEAN
    problems = Problems(rows, weights, np.array([0, len(rows)]), k, center_dtype(rows), metric)
    table = CudaTable.of(device, device.upload(rows), problems)
    return CudaEngine(problems, table, choices, FEW_PASSES + 1)


def _as_read(points: np.ndarray, engine: CudaEngine) -> np.ndarray:
    dtype = engine.problems.center_dtype
    return unit_rows(points, dtype) if engine.table.kind.is_unit else points.astype(dtype)


def _wrong_labels(engine: CudaEngine, passes: list[np.ndarray]) -> str | None:
    """`passes` has the centres of each, which are whole numbers, as the rows are."""
    rows = _as_read(engine.problems.rows, engine).astype(np.float64)
    for number, given in enumerate(passes):
        centers = _as_read(given, engine).astype(np.float64)
        engine.start(centers[None], iterate=number == 0 and len(passes) > 1)
        engine.assign(np.ones(1, bool))
        if engine.table.kind.is_unit:
            expected = reference.nearest(rows, centers)
        else:  # Whole numbers multiply exactly, and far faster than the reference subtracts.
            expected = (np.square(centers).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        if wrong := np.count_nonzero(engine.table.device.download(engine.labels()) != expected):
            return f"got {wrong} of {len(rows)} labels wrong"
        # The kernels that follow can put right what a broken one leaves, but slowly.
        if engine.labelling and (left := engine.labelling.rows_listed()["crowded"]) > len(rows) / 2:
            return f"found no candidates for {left} of {len(rows)} rows"
    return None


class LabelsTrial(NamedTuple):
    """Clear rows, close calls and ties. Between passes, a few centres jump and the rest stay."""

    screen: CudaScreen
    kind: Kind
    shape: tuple[int, int, int]  # n, d and k
    passes: int = 1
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
        rows = rows.astype(DTYPES[self.kind])
        engine = _open(device, rows, None, k, self.kind, _Fixed(self.screen), self.blocks)
        return _wrong_labels(engine, passes)


class LongSumsTrial(NamedTuple):
    """Near-ties far from the origin, all exact in float16, so that only the sums can round.

    A card whose sums keep fewer bits than the bound assumes rules the nearest centre out.
    """

    screen: CudaScreen

    def fault(self, device: Gpu) -> str | None:
        (n, d, k), rng, most = (100, 16, 4), np.random.default_rng(0), 1000
        far_point = rng.integers(-most, most, d)
        rows, centers = (far_point + rng.integers(-8, 9, (count, d)) for count in (n, k))
        engine = _open(device, rows.astype(np.float32), None, k, Kind.FLOAT32, _Fixed(self.screen))
        # This centring leaves the numbers as they are.
        engine.centering = Centering(np.zeros((1, d)), np.array([0.9 * halves.RADIUS]))
        return _wrong_labels(engine, [centers])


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
            engine = _open(device, rows, weights, k, self.kind, _Fixed(None, self.summation))
            points, labels = _as_read(rows, engine), device.empty(n, np.int32)
            centers = device.zeros((1, k, d), np.float64)
            update = engine.plan_update(engine.table.every, labels, centers)
            for _ in range(2):
                given = rng.permutation(np.arange(n, dtype=np.int32) % k)
                device.upload(given, labels)
                update.run()
            weights, metric = np.ones(n) if weights is None else weights, engine.problems.metric
            expected = reference.updated(points, weights, given, points[:k], metric)
            if wrong := np.count_nonzero(device.download(centers)[0] != expected):
                return f"got {wrong} of {expected.size} means wrong"
        return None
