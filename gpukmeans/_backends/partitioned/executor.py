"""An executor knows where the parts live, and how calls reach them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import ValueRange
from gpukmeans._core.totals import TotalsChange
from ..common.layouts import TotalsLayout
from .parts import Part, PerRow


class Column(NamedTuple):
    """One of the arrays of a `PerRow`."""

    dtype: type
    shape: tuple[int, ...] = ()  # for each row


LABELS, DISTANCES = Column(np.int32), Column(np.float64)


class Executor(ABC):
    """A call is a method of `Part`."""

    name: str
    problems: Problems
    edges: np.ndarray  # part p has rows edges[p] to edges[p + 1]
    ranges: Sequence[ValueRange] = ()  # each part's, once `value_range` has been called
    remote = False  # whether rows, and arrays as long as them, are costly to fetch

    def value_range(self) -> ValueRange:
        self.ranges = self.ranges or self.ask_all(Part.value_range)
        # A part that is all zeros says nothing of the lowest bit.
        lowest_bits = [own.lowest_bit for own in self.ranges if own.largest != 0]
        largest = np.max([own.largest for own in self.ranges])
        return ValueRange(float(largest), min(lowest_bits, default=0))

    @abstractmethod
    def ask_all(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """For a method that passes over the rows."""

    @abstractmethod
    def ask_some(self, method: Callable[..., Any], own: dict[int, Any], *shared: Any) -> list[Any]:
        """Put `method(own[p], *shared)` to each part p that is named, in that order."""

    def ask_about(
        self, method: Callable[..., Any], rows: np.ndarray, beside: list[np.ndarray], *shared: Any
    ) -> list[Any]:
        """Put `method((its rows, *their values), *shared)` to the parts with any of these rows.

        The rows never fall, and `beside` has arrays as long as they are.
        """
        cuts, own = rows.searchsorted(self.edges), {}
        for part in np.flatnonzero(np.diff(cuts)).tolist():
            span = slice(cuts[part], cuts[part + 1])
            own[part] = rows[span] - self.edges[part], *(values[span] for values in beside)
        return self.ask_some(method, own, *shared)

    @abstractmethod
    def per_row(
        self, columns: list[Column], method: Callable[..., PerRow], *arguments: Any
    ) -> tuple[list[Array], list[Any]]:
        """The answers' arrays, joined, and the rest of each answer."""

    @abstractmethod
    def totals(
        self, centers: np.ndarray, before: np.ndarray | None, layout: TotalsLayout
    ) -> TotalsChange | None:
        """Every part's moves in a `PartsRound`, added up."""
