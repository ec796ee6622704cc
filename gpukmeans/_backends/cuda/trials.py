"""Small inputs that take each fast kernel across every edge of its loops.

A trial runs as if the card took only a block or a few for each launch. So a block gets many tiles
of rows, its rings wrap, and whatever it keeps from one tile to the next is used again.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.metric import COSINE, EUCLIDEAN, unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype
from gpukmeans.kernels.cuda.assign import halves
from gpukmeans.kernels.cuda.runtime.rows import Kind
from .. import reference
from ..common.centering import Centering
from . import plans
from .assigner import FEW_PASSES, Choices, CudaScreenedAssigner
from .gpu import Gpu
from .labelling import CudaScreen
from .routines import Running
from .rows import CudaRows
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


def _on_card(gpu: Gpu, X: np.ndarray, weights: np.ndarray | None, k: int, kind: Kind) -> CudaRows:
    metric = COSINE if kind.is_unit else EUCLIDEAN
    problems = Problems(X, weights, np.array([0, len(X)]), k, center_dtype(X), metric)
    return CudaRows(problems, CudaTable.of(gpu, gpu.upload(X), problems))


def _as_read(points: np.ndarray, on_card: CudaRows) -> np.ndarray:
    dtype = on_card.problems.center_dtype
    return unit_rows(points, dtype) if on_card.table.kind.is_unit else points.astype(dtype)


def _wrong_labels(screen: CudaScreen, on_card: CudaRows, passes: list[np.ndarray]) -> str | None:
    """`passes` has the centres of each, which are whole numbers, as the rows are."""
    rows = _as_read(on_card.problems.rows, on_card).astype(np.float64)
    choices = Choices(lambda *_: screen, lambda *_: plans.BY_PRODUCT)
    assigner = CudaScreenedAssigner(on_card, choices, FEW_PASSES + 1)
    for number, given in enumerate(passes):
        centers = _as_read(given, on_card).astype(np.float64)
        if number == 0 and len(passes) > 1:
            assigner.start(centers[None])
            assigner.assign(np.ones(1, bool))
        else:
            assigner.label(centers[None])
        if on_card.table.kind.is_unit:
            expected = reference.nearest(rows, centers)
        else:  # Whole numbers multiply exactly, and far faster than the reference subtracts.
            expected = (np.square(centers).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        if wrong := np.count_nonzero(to_host(assigner.labels()) != expected):
            return f"got {wrong} of {len(rows)} labels wrong"
        # The kernels that follow can put right what a broken one leaves, but slowly.
        left = assigner.labelling.rows_listed()["crowded"] if assigner.labelling else 0
        if left > len(rows) / 2:
            return f"found no candidates for {left} of {len(rows)} rows"
    return None


class LabelsTrial(NamedTuple):
    """Clear rows, close calls and ties. Between passes, a few centres jump and the rest stay."""

    screen: CudaScreen
    kind: Kind
    shape: tuple[int, int, int]  # n, d and k
    passes: int = 1
    blocks: int = 1

    def fault(self, gpu: Gpu) -> str | None:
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
        on_card = _on_card(gpu.shrunk(self.blocks), rows, None, k, self.kind)
        return _wrong_labels(self.screen, on_card, passes)


class LongSumsTrial(NamedTuple):
    """Near-ties far from the origin, all exact in float16, so that only the sums can round.

    A card whose sums keep fewer bits than the bound assumes rules the nearest centre out.
    """

    screen: CudaScreen

    def fault(self, gpu: Gpu) -> str | None:
        (n, d, k), rng, most = (100, 16, 4), np.random.default_rng(0), 1000
        far_point = rng.integers(-most, most, d)
        rows, centers = (far_point + rng.integers(-8, 9, (count, d)) for count in (n, k))
        on_card = _on_card(gpu.shrunk(1), rows.astype(np.float32), None, k, Kind.FLOAT32)
        # This centring leaves the numbers as they are.
        on_card.centering = Centering(np.zeros((1, d)), np.array([0.9 * halves.RADIUS]))
        return _wrong_labels(self.screen, on_card, [centers])


class MeansTrial(NamedTuple):
    """Two updates, so that rows leave clusters too, over more than one run of rows."""

    summation: str
    kind: Kind

    def fault(self, gpu: Gpu) -> str | None:
        rng, k = np.random.default_rng(0), 7
        # The wide rows need a second pass of each thread over the columns.
        for n, d in ((1000, 3), (70, 270)):
            # Some values are so small that their last bits lie below a thread's window.
            scales = np.where(rng.random((n, d)) < 0.9, 1000, 1e-15)
            rows = (rng.standard_normal((n, d)) * scales).astype(DTYPES[self.kind])
            weights = rng.random(n) if self.summation == plans.BY_PRODUCT else None
            on_card = _on_card(gpu.shrunk(1), rows, weights, k, self.kind)
            points, labels = _as_read(rows, on_card), gpu.empty(n, np.int32)
            centers = gpu.zeros((1, k, d), np.float64)
            running = Running(on_card.table)
            updater = CudaMeans(on_card, running, labels, centers, lambda *_: self.summation)
            for _ in range(2):
                given = rng.permutation(np.arange(n, dtype=np.int32) % k)
                gpu.upload(given, labels)
                updater.update(np.ones(1, bool))
            weights, metric = np.ones(n) if weights is None else weights, on_card.problems.metric
            expected = reference.updated(points, weights, given, points[:k], metric)
            if wrong := np.count_nonzero(gpu.download(centers)[0] != expected):
                return f"got {wrong} of {expected.size} means wrong"
        return None
