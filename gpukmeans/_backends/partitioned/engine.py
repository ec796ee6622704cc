"""One problem whose rows are in parts. The parts assign and total; the centres move here."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._core.metric import unit_rows
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Change, Engine, Seeding, Summary, ValueRange
from gpukmeans._core.totals import TotalsChange

from ..common.host import draw_by_mass, mass_unit
from ..common.layouts import TotalsLayout, totals_layout
from ..cpu.means import GatheredMeans
from ..cpu.table import CpuTable, IterationState
from ..factory import Request, open_engine
from .devices import over
from .parts import Part, PerRow


class Column(NamedTuple):
    """One of the arrays of a `PerRow`."""

    dtype: type
    shape: tuple[int, ...] = ()  # for each row


LABELS, DISTANCES = Column(np.int32), Column(np.float64)


class Executor(ABC):
    """Where the parts live, and how calls reach them. A call is a method of `Part`."""

    name: str
    edges: np.ndarray  # part p has rows edges[p] to edges[p + 1]
    remote = False  # whether rows, and arrays as long as them, are costly to fetch

    @abstractmethod
    def ask_all(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """For a method that passes over the rows."""

    @abstractmethod
    def ask_some(self, method: Callable[..., Any], own: dict[int, Any], *shared: Any) -> list[Any]:
        """Put `method(own[p], *shared)` to each part p that is named, in that order."""

    @abstractmethod
    def per_row(
        self, columns: list[Column], method: Callable[..., PerRow], *arguments: Any
    ) -> tuple[list[Array], list[Any]]:
        """The answers' arrays, joined, and the rest of each answer."""

    @abstractmethod
    def totals(
        self, centers: np.ndarray, before: np.ndarray | None, layout: TotalsLayout
    ) -> TotalsChange | None:
        """Every part's moves in a `Round`, added up."""


class PartitionedEngine(Engine):
    """`assign` only notes the centres, so that it and the next step read the rows just once."""

    in_parts = True
    _centers: np.ndarray  # (k, d); replaced, and never changed, since the parts remember it
    _labelled_by: np.ndarray

    def __init__(self, problems: Problems, executor: Executor, for_samples: Request) -> None:
        self.problems, self.executor, self._request = problems, executor, for_samples
        self.name, self.remote = executor.name, executor.remote
        self._ranges: list[ValueRange] = []
        self._labels: Array = None

    def value_range(self) -> ValueRange:
        self._ranges = self._ranges or self.executor.ask_all(Part.value_range)
        # A part that is all zeros says nothing of the lowest bit.
        lowest_bits = [
            value_range.lowest_bit for value_range in self._ranges if value_range.largest != 0
        ]
        largest = np.max([value_range.largest for value_range in self._ranges])
        return ValueRange(float(largest), min(lowest_bits, default=0))

    def first_beyond(self, limit: float) -> int:
        """After a survey that found some value beyond the limit: the first row with one."""
        part = next(
            at for at, value_range in enumerate(self._ranges) if not value_range.largest <= limit
        )
        return (
            int(self.executor.edges[part])
            + self.executor.ask_some(Part.first_beyond, {part: limit})[0]
        )

    def given_rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows at flat indices, as X holds them."""
        edges, order = self.executor.edges, indices.argsort()
        cuts = (rising := indices[order]).searchsorted(edges)
        parts = np.flatnonzero(np.diff(cuts)).tolist()
        own = {part: rising[cuts[part] : cuts[part + 1]] - edges[part] for part in parts}
        rows = np.empty((len(indices), self.problems.rows.shape[1]), self.problems.rows.dtype)
        pieces = self.executor.ask_some(Part.take, own)
        for part in reversed(parts):
            rows[order[cuts[part] : cuts[part + 1]]] = pieces.pop()
        return rows

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        rows = self.given_rows(indices.ravel())
        if self.problems.metric.unit_length:
            rows = unit_rows(rows, self.problems.center_dtype)
        return rows.astype(np.float64, copy=False).reshape(*indices.shape, rows.shape[1])

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        *,
        k: int | None = None,
        passes: int = 1,
    ) -> Engine:
        chosen = self.problems.sampled(self.given_rows(indices.ravel()), indices.shape, weights, k)
        return open_engine(chosen, self._request, passes)

    def seeding(self) -> Seeding:
        return PartitionedSeeding(self)

    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        self._centers = centers[0].astype(self.problems.center_dtype)
        self._summed_by: np.ndarray | None = None
        if iterate:
            (k, d), self._layout = self._centers.shape, totals_layout(self)
            table = CpuTable(over(self.problems, self._centers, None), self._request.n_threads)
            self._padded = np.zeros((1, k, table.pitch))
            self._padded[0, :, :d] = self._centers
            state = IterationState(self._padded, np.ones(1, bool), np.empty(0, np.int32))
            self._means = GatheredMeans(table, self._layout, state)

    def assign(self, active: np.ndarray) -> None:
        if active[0]:
            self._labelled_by, self._labels = self._centers, None

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        self.label(centers)
        (self._labels,), within = self.executor.per_row(
            [LABELS], Part.labels_if_within, self._centers, limit
        )
        return all(within)

    def update(self, active: np.ndarray) -> Change:
        totals = self.executor.totals(self._labelled_by, self._summed_by, self._layout)
        self._summed_by, change = self._labelled_by, self._means.take(totals)
        self._publish()
        return change

    def _publish(self) -> None:
        self._centers = self._padded[0, :, : self._centers.shape[1]].astype(self._centers.dtype)

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self._means.empty[0])

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        self._padded[0, clusters, : points.shape[1]] = points
        self._publish()

    def shifts(self) -> np.ndarray:
        return self._means.shifts()

    def centers(self) -> np.ndarray:
        return self._centers[None].copy()

    def labels(self) -> Array:
        labels, self._labels = self._labels, None
        if labels is None:
            (labels,), _ = self.executor.per_row([LABELS], Part.labels, self._labelled_by)
        return labels

    def squared_distances(self) -> Array:
        arguments = self._labelled_by, self._centers
        return self.executor.per_row([DISTANCES], Part.squared_distances, *arguments)[0][0]

    def summary(self) -> Summary:
        arguments = self._labelled_by, self._centers
        (labels, distances), rest = self.executor.per_row(
            [LABELS, DISTANCES], Part.summary, *arguments
        )
        sizes, inertias = zip(*rest, strict=True)
        return Summary(labels, distances, sum(sizes), [sum(inertias, Fraction())])


class PartitionedRanking:
    def __init__(self, engine: PartitionedEngine, centers: np.ndarray) -> None:
        self._executor, self._centers = engine.executor, centers

    def nearest(self, count: int) -> tuple[Array, Array]:
        columns = [Column(np.int32, (count,)), Column(np.float64, (count,))]
        (indices, distances), _ = self._executor.per_row(
            columns, Part.nearest, self._centers, count
        )
        return indices, distances

    def all_distances(self, dtype: np.dtype) -> Array:
        columns = [Column(dtype.type, (len(self._centers),))]
        return self._executor.per_row(columns, Part.all_distances, self._centers, dtype)[0][0]


class PartitionedSeeding(Seeding):
    """A draw picks a part by its total mass, and that part picks the row."""

    def __init__(self, engine: PartitionedEngine) -> None:
        self._engine, problems = engine, engine.problems
        self._seeds = np.empty((0, problems.rows.shape[1]))
        heaviest = 1.0 if problems.weights is None else float(problems.weights.max())
        self._scale = heaviest, mass_unit(problems, engine.value_range())
        self._gathered: Seeding | None = None
        self._conversion = np.ones(1)  # from its unit of mass

    def approach(self, seeds: np.ndarray) -> np.ndarray:
        if self._gathered is not None:
            return self._gathered.approach(seeds) * self._conversion
        self._seeds = np.concatenate([self._seeds, seeds[0]])
        self._masses = np.array(self._engine.executor.ask_all(Part.mass, self._seeds, *self._scale))
        return self._masses.sum(keepdims=True)

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._gathered is not None:
            places, gaps = self._gathered.draw(fractions)
            return self._rows[places], gaps
        executor, masses, running = self._engine.executor, self._masses, self._masses.cumsum()
        parts = draw_by_mass(masses, fractions[0])
        into = np.maximum(fractions[0] * running[-1] - (running - masses)[parts], 0)
        into /= np.where(masses > 0, masses, 1)[parts]
        own = {part: into[parts == part] for part in np.unique(parts).tolist()}
        answers = executor.ask_some(Part.draw, own, self._seeds, *self._scale)
        rows, gaps = executor.edges[parts], np.empty(len(parts))
        for part, (places, gaps[parts == part]) in zip(own, answers, strict=True):
            rows[parts == part] += places
        return rows[None], gaps[None]

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        """This is asked for each seed, and so only where few rows have weight: gather those."""
        if self._gathered is None:
            weights, n = self._engine.problems.weights, self._engine.problems.rows.shape[0]
            self._rows = np.arange(n) if weights is None else np.flatnonzero(weights)
            own = None if weights is None else weights[self._rows]
            self._gathered = self._engine.subset(self._rows[None], own).seeding()
            self._conversion = self._masses.sum() / self._gathered.approach(self._seeds[None])
        return self._gathered.gains(self._rows.searchsorted(candidates)) * self._conversion
