"""How much of the rows a device keeps, and the size of the blocks in which it streams the rest."""

from typing import NamedTuple

from gpukmeans._core.problem import Problems
from ..common.device import BLOCKS_AT_ONCE, FEWEST_BLOCK_ROWS, Device, Prices

# Blocks are as large as they can be without taking much from the rows that are kept, or leaving
# too few to read ahead.
FEWEST_BLOCKS, SMALL_BLOCK_BYTES = 16, 1 << 24


class Partition(NamedTuple):
    kept_rows: int
    block_rows: int


def partition(prices: Prices, n: int, budget: int, keeping: bool) -> Partition:
    """For n rows. A single pass gains nothing by `keeping` rows, and much by reading ahead."""
    room = budget - prices.fixed
    share = max(SMALL_BLOCK_BYTES, n * prices.streamed_row // FEWEST_BLOCKS)
    block_bytes = min(prices.largest_block, share, room // (BLOCKS_AT_ONCE + 1))
    block_rows = max(FEWEST_BLOCK_ROWS, block_bytes // prices.streamed_row)
    if keeping and prices.whole(n) <= budget:
        return Partition(n, block_rows)
    # The kept rows' assigner has centres of its own, beside those of the block's.
    room -= prices.fixed + n * prices.state_row + BLOCKS_AT_ONCE * block_rows * prices.streamed_row
    kept_rows = room // prices.kept_row if keeping else 0
    return Partition(kept_rows if kept_rows >= FEWEST_BLOCK_ROWS else 0, block_rows)


def affordable_prices(device: Device, problems: Problems, limit: int | None) -> Prices:
    """Raises ValueError if the memory limit has no room for the centres and a block of rows."""
    prices = device.prices(problems)
    if limit is not None and limit < (least := prices.least(problems.rows.shape[0])):
        raise ValueError(
            f"memory_limit is {limit} bytes, but {problems.k} centres and a block of rows "
            f"need {least}"
        )
    return prices
