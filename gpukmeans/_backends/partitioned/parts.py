"""A part is a stretch of the rows on one device.

Each answer of a part follows from its rows and from the centres that the call names. Whatever it
remembers only saves work. So a call may be repeated, or put to a new part over the same rows.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._core.metric import EUCLIDEAN, unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset, Ranking, Summary, ValueRange
from gpukmeans._core.shards import ArrayShard, Shards
from gpukmeans._core.totals import Accumulator, TotalsChange
from ..common.centering import Centering, choose_centering
from ..common.device import Device
from ..common.host import draw_by_weight
from ..common.layouts import TotalsLayout

EVERY = np.ones(1, bool)
CENTERING_ROWS = 256
# A float64 distance over d <= 2**24 columns has a relative error under d * 2**-53, which is 2e-9.
# Below the least distance, squares underflow and that no longer holds.
RELATIVE_ERROR, LEAST_DISTANCE = 1e-7, 1e-150
# Finding each row's second centre makes a pass slower. So margins are found only if most of a few
# probed rows would keep theirs for some more rounds like the last. They are dropped once more than
# this share of the rows must be read anyway.
PROBE_ROWS, ROUNDS_TO_REPAY, MOST_REREAD = 16, 3, 0.6


class PerRow(NamedTuple):
    """An answer with arrays as long as the part, which stay where the part is, and the rest."""

    arrays: tuple[np.ndarray, ...]
    rest: Any = None


class PartsRound:
    """One round on one device. Its parts add their moves to it."""

    def __init__(
        self, centers: np.ndarray, before: np.ndarray | None, layout: TotalsLayout
    ) -> None:
        self.centers = centers  # (k, d)
        self.before = before  # the centres whose labels the totals hold, if any
        self._layout = layout
        self._accumulator: Accumulator | None = None

    @cached_property
    def losses(self) -> np.ndarray:
        """The most that the centres' move takes from the margin of a row in each cluster."""
        assert self.before is not None
        shifts = np.sqrt(EUCLIDEAN.costs(self.centers, self.before))
        return (shifts + shifts.max()) * (1 + RELATIVE_ERROR) + LEAST_DISTANCE

    def add(self, device: Device, dataset: Dataset, labels: Array, before: Array | None) -> None:
        self._accumulator = self._accumulator or device.accumulator(
            self._layout, len(self.centers), dataset
        )
        self._accumulator.add(dataset, labels, before)

    def totals(self) -> TotalsChange | None:
        return None if self._accumulator is None else self._accumulator.totals()


class Part(ABC):
    """Centres are (k, d) host arrays, which nobody changes."""

    def __init__(self, problems: Problems, span: slice, device: Device) -> None:
        self.span, self.device, self._problems = span, device, problems
        self._rows: Shards = problems.rows
        self._weights = None if problems.weights is None else problems.weights[span]
        self._value_range: ValueRange | None = None
        self._centering: Centering | None = None
        self._labelled_by: np.ndarray | None = None
        self._seeds: np.ndarray | None = None
        self._d2 = np.empty(0)  # from those seeds

    def read_ahead(self, round_: PartsRound | None) -> None:  # noqa: B027
        """Fetch what the next call will read. This may run beside another part's call."""

    def release(self) -> None:
        """After a call, once the device has finished: let go of what was fetched for it."""
        self._held: Array = None

    @abstractmethod
    def _dataset(self) -> Dataset:
        """Over all the part's rows."""

    @abstractmethod
    def _labelled(self, centers: np.ndarray) -> Dataset:
        """The same, with its rows assigned."""

    @abstractmethod
    def add_moves(self, round_: PartsRound) -> None: ...

    def _open(self, rows: Array, weights: np.ndarray | None, passes: int) -> Dataset:
        """If every weight in this part is 0, give it dummy weights, and leave its sums out."""
        problems = self._problems.with_rows(rows, weights if _has_weight(weights) else None)
        return self.device.open_part(problems, passes, self._value_range, self._centering)

    def value_range(self) -> ValueRange:
        self._value_range = self._value_range or self._dataset().value_range()
        return self._value_range

    def first_beyond(self, limit: float) -> int | None:
        """The first row in which the metric sees a value that is not within the limit."""
        for _, window in self._rows.windows(self.span, 1 << 20):
            rows = to_host(self._rows.read(window))
            if self._problems.metric.unit_length:
                rows = unit_rows(rows, self._problems.center_dtype)
            if not (within := (np.abs(rows.astype(np.float64)) <= limit).all(axis=1)).all():
                return window.start - self.span.start + int(within.argmin())
        return None

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._rows.take(self.span.start + indices)

    def labels(self, centers: np.ndarray) -> PerRow:
        return PerRow((to_host(self._labelled(centers).assigner.labels()),))

    def labels_if_within(self, centers: np.ndarray, limit: float) -> PerRow:
        dataset, self._labelled_by = self._dataset(), None
        if dataset.assigner.label_if_within(centers[None], limit):
            return PerRow((to_host(dataset.assigner.labels()),), True)
        return PerRow((np.zeros(self.span.stop - self.span.start, np.int32),), False)

    @contextlib.contextmanager
    def _standing(self, labelled_by: np.ndarray, centers: np.ndarray) -> Iterator[Dataset]:
        """A dataset whose centres have moved on since it assigned its rows."""
        dataset = self._labelled(labelled_by)
        if _same(labelled_by, centers):
            yield dataset
        else:
            _put(dataset, centers)
            yield dataset
            _put(dataset, labelled_by)

    def costs(self, labelled_by: np.ndarray, centers: np.ndarray) -> PerRow:
        with self._standing(labelled_by, centers) as dataset:
            return PerRow((to_host(dataset.assigner.costs()),))

    def summary(self, labelled_by: np.ndarray, centers: np.ndarray) -> PerRow:
        with self._standing(labelled_by, centers) as dataset:
            labels, distances, sizes, (inertia,) = dataset.assigner.summary()
        inertia = inertia if _has_weight(self._weights) else Fraction(0)
        return PerRow((to_host(labels), to_host(distances)), (to_host(sizes), inertia))

    def nearest(self, centers: np.ndarray, count: int) -> PerRow:
        return PerRow(_nearest(self._dataset(), centers, count))

    def all_distances(self, centers: np.ndarray, dtype: np.dtype) -> PerRow:
        return PerRow((to_host(_ranking(self._dataset(), centers).all_distances(dtype)),))

    def priced_labels(self, centers: np.ndarray, prices: np.ndarray) -> PerRow:
        return PerRow((self._dataset().priced_labels(centers, prices),))

    def costs_at(self, pairs: tuple[np.ndarray, np.ndarray], centers: np.ndarray) -> np.ndarray:
        dataset, rows = self._holding(pairs[0])
        return dataset.costs_at(rows, pairs[1], centers)

    def cheapest(
        self, own: tuple[np.ndarray], centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        dataset, rows = self._holding(own[0])
        return dataset.cheapest(rows, centers, prices, count)

    def _holding(self, rows: np.ndarray) -> tuple[Dataset, np.ndarray]:
        """A dataset with these rows of the part, and their numbers there."""
        return self._dataset(), rows

    def _picked(self, rows: np.ndarray) -> Dataset:
        """Over some rising rows of the part."""
        picked = Shards([ArrayShard(self.take(rows))])
        self._held = self.device.bring(picked, slice(0, len(rows)), False)
        return self._open(self._held, None if self._weights is None else self._weights[rows], 1)

    def given_moves(
        self, moves: tuple[np.ndarray, ...], centers: np.ndarray, layout: TotalsLayout
    ) -> TotalsChange | None:
        """For rows of positive weight, with their labels now and before; -1 stands for none."""
        (rows, labels, before), round_ = moves, PartsRound(centers, None, layout)
        self._forget_seeds()
        is_all = len(rows) == self.span.stop - self.span.start
        dataset = self._dataset() if is_all else self._picked(rows)
        round_.add(self.device, dataset, labels, before.copy())
        return round_.totals()

    def given_summary(self, own: tuple[np.ndarray, np.ndarray], centers: np.ndarray) -> Summary:
        """For all the part's rows, with the labels that are given."""
        assigner, self._labelled_by = self._dataset().assigner, None
        assigner.start(centers[None])
        assigner.take_labels(own[1])
        _, distances, sizes, inertia = assigner.summary()
        inertia = inertia if _has_weight(self._weights) else [Fraction(0)]
        return Summary(None, to_host(distances), to_host(sizes), inertia)

    def total_d2(self, seeds: np.ndarray, heaviest: float, unit: float) -> float:
        """The sum of D² from the seeds, each times its weight in `unit`s of the `heaviest`."""
        return float(self._weighted_d2(seeds, heaviest, unit).sum())

    def draw(
        self, fractions: np.ndarray, seeds: np.ndarray, heaviest: float, unit: float
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = draw_by_weight(self._weighted_d2(seeds, heaviest, unit), fractions)
        return rows, self._d2[rows]

    def _weighted_d2(self, seeds: np.ndarray, heaviest: float, unit: float) -> np.ndarray:
        known = 0 if self._seeds is None else len(self._seeds)
        known *= _same(self._seeds, seeds[:known])
        if len(new := seeds[known:]):
            dataset, self._labelled_by = self._dataset(), None
            dataset.assigner.label(new[None])
            d2 = to_host(dataset.assigner.costs())
            self._seeds, self._d2 = seeds, np.minimum(self._d2, d2) if known else d2
        return self._d2 * (unit if self._weights is None else self._weights / heaviest * unit)

    def _forget_seeds(self) -> None:
        self._seeds, self._d2 = None, np.empty(0)


class KeptPart(Part):
    """Its dataset stays open, with its copies and its bounds."""

    def __init__(self, problems: Problems, span: slice, device: Device, passes: int) -> None:
        super().__init__(problems, span, device)
        self._passes = passes
        self._kept: Dataset | None = None

    def _dataset(self) -> Dataset:
        if self._kept is None:
            rows = self.device.bring(self._rows, self.span, keep=True)
            self._kept = self._open(rows, self._weights, self._passes)
        return self._kept

    def _labelled(self, centers: np.ndarray, afresh: bool = False) -> Dataset:
        dataset, last = self._dataset(), self._labelled_by
        if not _same(last, centers):
            self._labelled_by = None
            if afresh or last is None or last.shape != centers.shape:
                dataset.assigner.start(centers[None])
            else:
                _put(dataset, centers)
            dataset.assigner.assign(EVERY)
            self._labelled_by = centers
        return dataset

    def add_moves(self, round_: PartsRound) -> None:
        self._forget_seeds()
        if _has_weight(self._weights):
            before = (
                None if round_.before is None else self._labelled(round_.before).assigner.labels()
            )
            dataset = self._labelled(round_.centers, afresh=before is None)
            round_.add(self.device, dataset, dataset.assigner.labels(), before)


class _Block(NamedTuple):
    rows: Array  # on the device; None if every label stands
    reread: (
        np.ndarray | None
    )  # which of the part's rows these are: those with no margin left, or all
    margins: np.ndarray | None  # of all the rows, after the centres' move


class StreamedPart(Part):
    """Its rows are read for each call. Between rounds it keeps their labels, and perhaps margins.

    This is Hamerly's bound. A row's margin m is a lower bound on d₂ - d₁, where d₁ is its distance
    from its own centre and d₂ from the nearest other. When the centres move, d₁ grows by at most
    the own centre's shift, and d₂ falls by at most the largest shift. So both are subtracted from
    m. While m > 0, the label stands and the row is not read.
    """

    _labels: np.ndarray
    _margins: np.ndarray | None = None
    _block: _Block | None = None

    def read_ahead(self, round_: PartsRound | None) -> None:
        if round_ is None or _has_weight(self._weights):
            self._block = self._fetch(round_)

    def _fetch(self, round_: PartsRound | None) -> _Block:
        if round_ and self._margins is not None and _same(self._labelled_by, round_.before):
            margins = self._margins - round_.losses[self._labels]
            if len(reread := np.flatnonzero(margins <= 0)) == 0:
                return _Block(None, reread, margins)
            if len(reread) <= MOST_REREAD * len(margins):
                picked = Shards([ArrayShard(self.take(reread))])
                return _Block(
                    self.device.bring(picked, slice(0, len(reread)), False), reread, margins
                )
        return _Block(self.device.bring(self._rows, self.span, keep=False), None, None)

    def _take_block(self, round_: PartsRound | None) -> _Block:
        block, self._block = self._block, None
        return block or self._fetch(round_)

    def _dataset(self) -> Dataset:
        # The dataset may have work queued on the rows when it is dropped.
        self._held = self._take_block(None).rows
        return self._open(self._held, self._weights, 1)

    def _labelled(self, centers: np.ndarray) -> Dataset:
        dataset = self._dataset()
        dataset.assigner.label(centers[None])
        return dataset

    def release(self) -> None:
        self._held = self._block = None

    def _holding(self, rows: np.ndarray) -> tuple[Dataset, np.ndarray]:
        is_new = np.diff(rows, prepend=-1) > 0
        if np.count_nonzero(is_new) > MOST_REREAD * (self.span.stop - self.span.start):
            return self._dataset(), rows
        return self._picked(rows[is_new]), is_new.cumsum() - 1

    def add_moves(self, round_: PartsRound) -> None:
        self._forget_seeds()
        if not _has_weight(self._weights):
            return
        self._held, reread, margins = self._take_block(round_)
        if self._held is not None:
            chosen = slice(None) if reread is None else reread
            weights = None if self._weights is None else self._weights[chosen]
            dataset = self._open(self._held, weights, 1)
            self._centering = self._centering or choose_centering(
                dataset.problems, dataset.rows_at, CENTERING_ROWS
            )
            before = None if round_.before is None else self._before(dataset, round_.before)[chosen]
            labels, found = _assign(dataset, round_, with_margins=reread is not None)
            if _has_weight(weights):
                round_.add(self.device, dataset, labels, before)
            if margins is None:
                self._labels, margins = to_host(labels), found
            else:
                self._labels[chosen], margins[chosen] = labels, found
        self._labelled_by, self._margins = round_.centers, margins

    def _before(self, dataset: Dataset, centers: np.ndarray) -> np.ndarray:
        if not _same(self._labelled_by, centers):
            dataset.assigner.label(centers[None])
            self._labels = to_host(dataset.assigner.labels())
        return self._labels


def _assign(dataset: Dataset, round_: PartsRound, with_margins: bool) -> tuple[Array, Any]:
    """The labels, and margins if they are asked for or would last."""
    if not (with_margins or _margins_would_last(dataset, round_)):
        dataset.assigner.label(round_.centers[None])
        return dataset.assigner.labels(), None
    indices, distances = _nearest(dataset, round_.centers, 2)
    if not (metric := dataset.problems.metric).takes_root:
        distances = np.sqrt(distances / float(metric.inertia_share))
    own, second = distances.T
    return indices[:, 0].copy(), second * (1 - RELATIVE_ERROR) - own * (
        1 + RELATIVE_ERROR
    ) - LEAST_DISTANCE


def _margins_would_last(dataset: Dataset, round_: PartsRound) -> bool:
    if round_.before is None or len(round_.centers) < 2:
        return False
    rows = dataset.rows_at(np.arange(PROBE_ROWS) * dataset.problems.rows.shape[0] // PROBE_ROWS)
    centers, rows = round_.centers - rows[0], rows - rows[0]
    # Not `@`: BLAS's threads would go on spinning beside those of the kernels.
    squared = np.einsum("kd,kd->k", centers, centers) - 2 * np.einsum("nd,kd->nk", rows, centers)
    squared += np.einsum("nd,nd->n", rows, rows)[:, None]
    own, second = np.sqrt(np.abs(np.partition(squared, 1)[:, :2])).T
    lost = ROUNDS_TO_REPAY * round_.losses[squared.argmin(axis=1)]
    return bool(np.mean(second - own <= lost) < MOST_REREAD / 2)


def _ranking(dataset: Dataset, centers: np.ndarray) -> Ranking:
    """The rows were checked already."""
    return dataset.ranking(centers, check=lambda: None)


def _nearest(dataset: Dataset, centers: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    return tuple(map(to_host, _ranking(dataset, centers).nearest(count)))


def _put(dataset: Dataset, centers: np.ndarray) -> None:
    """The assigner's bounds follow the centres' move, as they do after an update."""
    dataset.assigner.move_centers(0, np.arange(len(centers)), centers)


def _has_weight(weights: np.ndarray | None) -> bool:
    return weights is None or bool(weights.any())


def _same(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    return a is not None and b is not None and (a is b or np.array_equal(a, b))
