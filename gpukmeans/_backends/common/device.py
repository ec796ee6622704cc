"""A device is where rows go to be worked on: the CPU, or one GPU."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset, ValueRange
from gpukmeans._core.shards import Shards
from gpukmeans._core.totals import Accumulator

if TYPE_CHECKING:  # These import Numba.
    from .centering import Centering
    from .layouts import TotalsLayout

# One block is worked on and the next is read, perhaps to be copied.
BLOCKS_AT_ONCE = 3
FEWEST_BLOCK_ROWS = 64


class Prices(NamedTuple):
    """In bytes, on one device."""

    fixed: int  # for the centres and totals
    kept_row: int
    streamed_row: int  # while it is in a block
    largest_block: int
    state_row: int = 0  # for every row, once some are streamed

    def whole(self, n: int) -> int:
        return self.fixed + n * self.kept_row

    def least(self, n: int) -> int:
        """The smallest budget for n rows."""
        streaming = BLOCKS_AT_ONCE * FEWEST_BLOCK_ROWS * self.streamed_row
        return min(self.whole(n), self.fixed + streaming)


class Device(Protocol):
    name: str

    def takes_whole(self, problems: Problems) -> bool:
        """Whether the rows can go straight to `open`, with no memory budget drawn up."""

    def open(self, problems: Problems, passes: int) -> Dataset:
        """Over rows that are in one array, on any device."""

    def prices(self, problems: Problems) -> Prices: ...

    def budget(self) -> int:
        """The bytes that parts may take here."""

    def bring(self, rows: Shards, span: slice, keep: bool) -> Array:
        """The rows, ready on the device. It may run in one thread while another computes."""

    def open_part(
        self,
        problems: Problems,
        passes: int,
        values: ValueRange | None,
        centering: "Centering | None",
    ) -> Dataset:
        """Over rows that were brought. It is spared finding what is given here."""

    def accumulator(self, layout: "TotalsLayout", k: int, dataset: Dataset) -> Accumulator:
        """For datasets like this one."""

    def adopt_thread(self) -> None:
        """Called first in each new thread that works for this device."""
        return None

    def finish(self) -> None:
        """Wait until the rows that were brought are no longer being read."""
        return None
