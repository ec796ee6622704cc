"""The grid screen's memory, and how it groups the centres."""

from typing import NamedTuple

import numpy as np

from ...kernels.cpu import grid, quantize
from ...kernels.cpu.panels import LINE
from ...kernels.cpu.rows import padded
from ..frame import Frame
from .screens import assign_in_float64
from .table import Table, aligned_zeros
from .workers import PerWorker

# From this many columns, a narrow panel has enough work to pay for its bookkeeping.
NARROW_PANELS_FROM = 96
MOST_GROUPS = 1024


class Grouping(NamedTuple):
    width: int  # centres in a panel
    size: int  # centres in a group, which shares one lower bound
    count: int  # groups


def choose_grouping(k: int, d: int, width: int) -> Grouping:
    """The smallest groups whose bounds, with the int16 rows, take no more than X as float32."""
    most = min(d + 16, MOST_GROUPS)
    size = padded(-(-k // most), width)
    return Grouping(width, size, -(-k // size))


def order_by_nearness(centers: np.ndarray, size: int) -> np.ndarray:
    """An order in which each run of `size` centres lies close together: halve, and halve again."""
    # The order affects only speed, so a tame float32 copy will do.
    points = centers - np.median(centers[:: max(1, len(centers) // 16)], axis=0)
    norms = np.abs(points).max(axis=1, keepdims=True)
    points = (points / np.maximum(norms, 8 * np.median(norms) + 1e-300)).astype(np.float32)

    def split(members: np.ndarray) -> list[np.ndarray]:
        if len(members) <= size:
            return [members]
        spread = points[members]
        spread -= spread.mean(axis=0)
        heights = np.einsum(
            "cd,d->c", spread, spread[np.einsum("cd,cd->c", spread, spread).argmax()]
        )
        for _ in range(2):
            heights = np.einsum("cd,d->c", spread, np.einsum("c,cd->d", np.sign(heights), spread))
        members = members[heights.argsort()]
        half = -(-len(members) // size) // 2 * size
        return split(members[:half]) + split(members[half:])

    return np.concatenate(split(np.arange(len(centers))))


class GridScreen:
    def __init__(self, table: Table, frame: Frame) -> None:
        self._table = table
        self._width = 4 if table.d >= NARROW_PANELS_FROM else 16
        self._origins = np.zeros((len(frame.origins), table.pitch))
        self._origins[:, : table.d] = frame.origins
        self._scales = quantize.RADIUS / frame.radii
        self._columns = padded(table.d, 2 * LINE // self._width)
        self._rows = rows = quantize.GridRows(
            # The last row is read 16 values at a time, like the others, and needs room after it.
            aligned_zeros((table.n + 3, self._columns), np.int16),
            np.empty(table.n, np.int32),
            np.empty(table.n, np.float32),
        )
        table.for_blocks(
            lambda worker, blocks: quantize.quantize_rows(
                table.source, blocks, self._origins, self._scales, rows, table.batches[worker]
            ),
            2 * table.reading_time(),
        )
        outside = np.flatnonzero(rows.residuals == np.inf)
        self._outside = np.ones((len(outside), 4), np.int64)
        self._outside[:, 0] = table.problems.edges.searchsorted(outside, "right") - 1
        self._outside[:, 1] = outside
        self.share_left_to_float64 = 0.0

    def start(self, centers: np.ndarray, iterate: bool) -> None:
        table = self._table
        count, k, _ = centers.shape
        grouping = choose_grouping(k, table.d, self._width)
        self._centers, self._fresh = centers, np.ones(count, bool)
        self._grid = self._lay_out(centers, grouping, by_nearness=iterate)

        rows, groups = table.block_rows, grouping.count

        def new_bounds(blocks: int) -> tuple[np.ndarray, np.ndarray]:
            lower = aligned_zeros((blocks, groups, rows), np.uint16)
            return lower, aligned_zeros((blocks, rows), np.uint16)

        self._bounds = PerWorker(lambda: new_bounds(1))
        if iterate:
            kept = new_bounds(len(table.blocks))
            self._bounds = PerWorker(lambda: kept)
        self._scratch = PerWorker(
            lambda: grid.Scratch(
                listed=np.zeros(rows + 8, np.uint16),
                own=np.empty(rows, np.int32),
                closest=aligned_zeros((3, rows), np.uint16),
                scores=np.empty(groups * grouping.size, np.int32),
                visited=np.empty(groups + 1, np.int32),
            )
        )

    def _lay_out(
        self, centers: np.ndarray, grouping: Grouping, by_nearness: bool
    ) -> quantize.GridCenters:
        (count, k, pitch), width = centers.shape, grouping.width
        in_slots = np.full((count, grouping.count * grouping.size), -1, np.int32)
        for problem, points in enumerate(centers):
            order = order_by_nearness(points, grouping.size) if by_nearness else np.arange(k)
            in_slots[problem, :k] = problem * k + order
        in_slots = in_slots.ravel()
        slots, filled = np.empty(count * k, np.int32), np.flatnonzero(in_slots >= 0)
        slots[in_slots[filled]] = filled
        panels = (len(in_slots) // width, self._columns * width // LINE, LINE)
        return quantize.GridCenters(
            lanes=tuple(range(width)),
            centers=in_slots,
            slots=slots,
            values=aligned_zeros((len(in_slots), padded(self._columns, 16)), np.int16),
            panels=aligned_zeros(panels, np.int16),
            half_norms=np.full(len(in_slots), quantize.LARGEST_SCORE, np.int32),
            residuals=np.zeros(len(in_slots), np.float32),
            blur=np.zeros(count, np.float32),
            seen=np.zeros((count * k, pitch)),
            drifts=np.zeros(count * k, np.uint16),
            group_drifts=np.zeros((count, grouping.count), np.uint16),
        )

    def assign(self, active: np.ndarray, labels: np.ndarray) -> None:
        table, k = self._table, self._centers.shape[1]
        flat = self._centers.reshape(-1, table.pitch)
        quantize.quantize_centers(flat, self._origins, self._scales, active, self._grid)
        in_float64 = [len(self._outside) * k]
        table.for_blocks(
            lambda worker, blocks: in_float64.append(
                grid.assign_on_grid(
                    table.source,
                    blocks,
                    self._rows,
                    self._grid,
                    flat,
                    active,
                    self._fresh,
                    *self._bounds[worker],
                    labels,
                    self._scratch[worker],
                    table.referees[worker],
                )
            ),
            10 + k * table.d / 200,
        )
        self._fresh &= ~active
        if len(self._outside):
            assign_in_float64(table, self._outside, self._centers, active, labels)
        self.share_left_to_float64 = sum(in_float64) / (table.n * k)
