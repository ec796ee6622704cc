"""How much of the rows a station keeps, and the size of the blocks in which it streams the rest."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gpukmeans._core.problem import Problems

from ..common.memory import free_bytes

# One block is worked on and the next is read, perhaps to be copied.
BLOCKS_AT_ONCE = 3
# A block costs a millisecond of Python, which no thread shares. So blocks are as large as they can
# be without taking much from the rows that are kept, or leaving too few to read ahead.
CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 1 << 27, 1 << 29
FEWEST_BLOCKS, SMALL_BLOCK_BYTES = 16, 1 << 24
FEWEST_BLOCK_ROWS = 64
# What the host holds for each streamed row, in a fit: its label and margin, and its results.
STATE_BYTES_A_ROW = 24


class Prices(NamedTuple):
    """In bytes, on one station."""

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


class Plan(NamedTuple):
    kept_rows: int
    block_rows: int


def plan(prices: Prices, n: int, budget: int, keeping: bool) -> Plan:
    """For n rows. A single pass gains nothing by `keeping` rows, and much by reading ahead."""
    room = budget - prices.fixed
    share = max(SMALL_BLOCK_BYTES, n * prices.streamed_row // FEWEST_BLOCKS)
    block_bytes = min(prices.largest_block, share, room // (BLOCKS_AT_ONCE + 1))
    block_rows = max(FEWEST_BLOCK_ROWS, block_bytes // prices.streamed_row)
    if keeping and prices.whole(n) <= budget:
        return Plan(n, block_rows)
    # An engine that is kept has centres of its own, beside those of the block's engine.
    room -= prices.fixed + n * prices.state_row + BLOCKS_AT_ONCE * block_rows * prices.streamed_row
    kept_rows = room // prices.kept_row if keeping else 0
    return Plan(kept_rows if kept_rows >= FEWEST_BLOCK_ROWS else 0, block_rows)


def cpu_prices(problems: Problems) -> Prices:
    """An engine's cache is under the rows' size as float32, and 128 bytes a row."""
    d = problems.rows.shape[1]
    row = d * problems.rows.dtype.itemsize
    kept = 4 * d + 128 + (0 if getattr(problems.rows, "in_memory", True) else row)
    return Prices(120 * problems.k * (d + 1), kept, row + 64, CPU_BLOCK_BYTES, STATE_BYTES_A_ROW)


def gpu_prices(problems: Problems) -> Prices:
    from ..cuda.plans import needed_bytes

    def needed(n: int) -> int:
        rows = np.broadcast_to(np.zeros((), problems.rows.dtype), (n, problems.rows.shape[1]))
        return needed_bytes(dataclasses.replace(problems, rows=rows))

    row = needed(1) - needed(0)
    return Prices(needed(0), row, row, GPU_BLOCK_BYTES)


def default_memory_limit() -> int:
    """Half of what is free. The page cache, which streaming reads from, needs the rest."""
    return free_bytes() // 2
