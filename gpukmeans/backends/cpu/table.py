"""The rows as the CPU kernels see them: in blocks, shared out among threads."""

from collections.abc import Callable

import numpy as np

from ...kernels.cpu.distances import Referee
from ...kernels.cpu.grid import BOUND_LANES
from ...kernels.cpu.rows import CACHE_LINE, padded, source_of
from ..engine import Problems
from .workers import PerWorker, Workers

# A block's int16 rows should fill half of a small L2 cache, and a float64 batch half of L1.
BLOCK_BYTES = 1 << 17
MOST_BLOCK_ROWS = 1024
BATCH_BYTES = 1 << 14


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """A vector load that straddles two cache lines costs double."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def cut_into_blocks(edges: np.ndarray, block_rows: int) -> np.ndarray:
    """(problem, first row, row count, own index) for blocks that never span two problems."""
    counts = -(-np.diff(edges) // block_rows)
    blocks = np.empty((counts.sum(), 4), np.int64)
    blocks[:, 0] = problem = np.repeat(np.arange(len(counts)), counts)
    blocks[:, 3] = index = np.arange(len(blocks))
    blocks[:, 1] = first = (
        edges[problem] + (index - (counts.cumsum() - counts)[problem]) * block_rows
    )
    blocks[:, 2] = np.minimum(edges[problem + 1] - first, block_rows)
    return blocks


class Table:
    def __init__(self, problems: Problems, workers: Workers) -> None:
        self.problems, self.workers = problems, workers
        self.source = source_of(problems.rows)
        self.n, self.d = problems.rows.shape
        self.pitch = pitch = padded(self.d)
        self.weights = np.empty(0) if problems.weights is None else problems.weights

        most = min(MOST_BLOCK_ROWS, BLOCK_BYTES // (2 * pitch), -(-self.n // problems.count))
        self.block_rows = padded(max(1, most), BOUND_LANES)
        self.blocks = cut_into_blocks(problems.edges, self.block_rows)
        self.batch_rows = batch_rows = padded(min(max(1, BATCH_BYTES // (8 * pitch)), 128), 8)
        self.batches = PerWorker(lambda: np.zeros((batch_rows, pitch)))
        room = problems.k + 16
        self.referees = PerWorker(
            lambda: Referee(np.zeros((1, pitch)), np.empty(room, np.int32), np.empty(room))
        )

    def for_blocks(self, task: Callable[[int, np.ndarray], object], row_nanoseconds: float) -> None:
        """Cover the blocks with calls of task(worker, some blocks)."""
        blocks = self.blocks
        self.workers.run(
            lambda worker, start, stop: task(worker, blocks[start:stop]),
            len(blocks),
            self.n * row_nanoseconds,
        )

    def reading_time(self) -> float:
        """Roughly how many nanoseconds a pass that reads X takes for one row."""
        return 2 + self.d / 2
