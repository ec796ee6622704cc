"""How a thread adds a stretch of entries to the exact totals. `totals.py` hands out the stretches.

Totals are fixed-point integers in limbs of LIMB_BITS bits, with bit 0 worth 2**base (`exact.py`).
A thread keeps a window of limbs in registers for each of a few columns, and adds them to global
memory only where the cluster changes. The weights are totalled as one more column, in which every
row has the same power of two.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...common.exact import LIMB_BITS, power_of_two, product_digits
from ..runtime import ptx
from ..runtime.compiler import cuda, device_function, f32, f64, i32, i64
from ..runtime.intrinsics import global_address, pointer_to, strided, unrolled
from ..runtime.rows import READERS, Kind, Matrix, prefetch_value
from ..runtime.signature import Float64, Int32, Pointer

PRODUCT_DIGITS = 5
ENTRIES_AHEAD = 4


class LimbTotals(NamedTuple):
    sums: Pointer[np.int64]  # (problems, k, limbs, d + 1)
    k: Int32
    limbs: Int32
    base: Int32
    unit: Float64  # the weight column's value


class LabelChanges(NamedTuple):
    labels: Pointer[np.int32]
    summed: Pointer[np.int32]  # the cluster that holds each row in its totals, or -1
    weights: Pointer[np.float64]
    weighted: Int32


class Stretch(NamedTuple):
    """An entry is twice its row's offset from `first`, plus one if the row leaves a cluster."""

    entries: Any
    size: int
    first: int


def columns_a_thread(by_value: bool) -> int:
    return 4 if by_value else 2


def window_limbs(real: type[np.floating]) -> int:
    """How many limbs `sum_by_value` holds: enough for all but the tiniest values."""
    return 2 if real is np.float32 else 3


@device_function
def _entry_at(moves: LabelChanges, stretch: Stretch, at: int) -> tuple[int, int, int]:
    """The row, the cluster, and -1 if it leaves or else 1. Past the end, the last entry."""
    entry = i32(stretch.entries[ptx.min_i32(at, stretch.size - 1)])
    row, leaves = i32(stretch.first + (entry >> 1)), entry & 1
    return row, (moves.summed if leaves else moves.labels)[row], i32(1 - 2 * leaves)


@device_function
def _limb_address(totals: LimbTotals, cluster: int, limb: int, limb_bytes: int) -> int:
    limbs = (cuda.blockIdx.x * totals.k + cluster) * totals.limbs + limb
    return global_address(totals.sums, 0) + limbs * limb_bytes


@device_function
def _float32_power_of_two(exponent: int) -> float:
    return ptx.f32_from_bits(exponent + 127 << 23)


def sum_by_value(kind: Kind) -> Callable[..., None]:
    """For rows with no weights. Scaled to the top limb's unit, a value's whole part is its digit
    there, and 2**30 times its fraction goes on to the next limb. Each of those steps is exact.
    """
    read, real, own_columns = READERS[kind], kind.real, columns_a_thread(True)
    cast, truncate = (f32, ptx.truncate_f32) if real is np.float32 else (f64, ptx.truncate_f64)
    power = _float32_power_of_two if real is np.float32 else power_of_two
    window, batch = window_limbs(real), 4 if real is np.float32 else 2
    cell_count, value_count = own_columns * window, own_columns * batch

    @device_function
    def flush(cells: Any, top: int, limb_bytes: int, column_bytes: int) -> None:
        """`top` is the address of the first column's top limb. A limb that is not there gets 0."""
        for i in unrolled(own_columns):
            for j in unrolled(window):
                ptx.add_unless_zero(top + i * column_bytes - j * limb_bytes, cells[i * window + j])
                cells[i * window + j] = 0

    @device_function
    def add(cells: Any, scaled: float) -> float:
        """Returns the fraction that is left below the window."""
        cells[0] += i64(scaled)
        for j in unrolled(window - 1):
            scaled = (scaled - truncate(scaled)) * cast(1 << LIMB_BITS)
            cells[j + 1] += i32(scaled)
        return scaled - truncate(scaled)

    @device_function
    def accumulate(
        rows: Matrix,
        moves: LabelChanges,
        totals: LimbTotals,
        stretch: Stretch,
        columns: tuple[int, int],
    ) -> None:
        """The thread's columns are columns[0] and on, columns[1] apart."""
        cells, values = cuda.local.array(cell_count, np.int64), cuda.local.array(value_count, real)
        clusters, scales = cuda.local.array(batch, np.int32), cuda.local.array(batch, real)
        for i in unrolled(cell_count):
            cells[i] = 0
        (column, step), limb_bytes = columns, i32(8 * (rows.columns + 1))
        to_top_limb = power(-(totals.base + LIMB_BITS * (totals.limbs - 1)))
        current, members, top = i32(-1), i32(0), 0
        # The entry after the last has no cluster, and so flushes what is left.
        for start in strided(0, stretch.size + 1, batch):
            for e in unrolled(batch):
                row, cluster, sign = _entry_at(moves, stretch, start + e)
                inside = start + e < stretch.size
                clusters[e] = cluster if inside else -1
                scales[e] = cast(sign if inside else 0) * to_top_limb
                for i in unrolled(own_columns):
                    own = ptx.min_i32(column + i * step, rows.columns - 1)
                    values[e * own_columns + i] = read(rows, row, own)
            for e in unrolled(batch):
                if clusters[e] != current:
                    flush(cells, top, limb_bytes, 8 * step)
                    if column == 0:
                        lowest = top - (totals.limbs - 1) * limb_bytes
                        ptx.add_unless_zero(lowest + 8 * rows.columns, members)
                    current, members = clusters[e], i32(0)
                    top = _limb_address(totals, current, totals.limbs - 1, limb_bytes) + 8 * column
                members = i32(members + (scales[e] > cast(0)) - (scales[e] < cast(0)))
                for i in unrolled(own_columns):
                    scale = scales[e] if column + i * step < rows.columns else cast(0)
                    left = add(pointer_to(cells, i * window), values[e * own_columns + i] * scale)
                    if left != cast(0):
                        address = top + 8 * i * step - window * limb_bytes
                        while left != cast(0):
                            left *= cast(1 << LIMB_BITS)
                            ptx.add_unless_zero(address, i32(left))
                            left, address = left - truncate(left), address - limb_bytes

    return accumulate


def sum_by_product(kind: Kind) -> Callable[..., None]:
    """For any values and weights. A window is one limb more than a product has digits."""
    read, real, own_columns = READERS[kind], kind.real, columns_a_thread(False)
    window, sum_count = PRODUCT_DIGITS + 1, own_columns + 1
    cell_count = sum_count * window

    @device_function
    def flush(cells: Any, cluster: int, limb: int, column: int, limb_bytes: int) -> None:
        """`cluster` is the address of its sums. A cell outside the layout is always zero."""
        address = ptx.multiply_add_wide(limb, limb_bytes, ptx.multiply_add_wide(column, 8, cluster))
        for j in unrolled(window):
            ptx.add_unless_zero(ptx.multiply_add_wide(j, limb_bytes, address), cells[j])
            cells[j] = 0

    @device_function
    def add(cells: Any, digits: Any, raised: bool, sign: int) -> None:
        for j in unrolled(window):
            level = i32(digits[min(j, PRODUCT_DIGITS - 1)] if j < PRODUCT_DIGITS else 0)
            below = i32(digits[max(j - 1, 0)] if j > 0 else 0)
            cells[j] = ptx.multiply_add_wide(sign, below if raised else level, cells[j])

    @device_function
    def accumulate(
        rows: Matrix,
        moves: LabelChanges,
        totals: LimbTotals,
        stretch: Stretch,
        columns: tuple[int, int],
    ) -> None:
        """The thread's columns are columns[0] and on, columns[1] apart.

        Its last sum is the weight, which only the owner of column 0 counts.
        """
        cells, values = cuda.local.array(cell_count, np.int64), cuda.local.array(own_columns, real)
        lowest = cuda.local.array(sum_count, np.int32)
        places = cuda.local.array(sum_count, np.int32)
        for i in unrolled(cell_count):
            cells[i] = 0
        for i in unrolled(sum_count):
            lowest[i] = 0
            places[i] = columns[0] + i * columns[1] if i < own_columns else rows.columns

        limb_bytes, current, target = i32(8 * (rows.columns + 1)), i32(-1), 0
        rank = columns[0] & (columns[1] - 1)
        ahead = ptx.min_i32(columns[0] + rank * (own_columns - 1), rows.columns - 1)
        for at in strided(0, stretch.size + 1, 1):
            row, cluster, sign = _entry_at(moves, stretch, at)
            # Entries are taken one at a time, so a later one's columns are sent for now.
            prefetch_value(rows, _entry_at(moves, stretch, at + ENTRIES_AHEAD)[0], ahead)
            for i in unrolled(own_columns):
                values[i] = read(rows, row, ptx.min_i32(places[i], rows.columns - 1))
            weight = moves.weights[row] if moves.weighted else 1.0
            # One trip past the last entry flushes what is left.
            if cluster != current or at == stretch.size:
                for i in unrolled(sum_count):
                    flush(pointer_to(cells, i * window), target, lowest[i], places[i], limb_bytes)
                if at == stretch.size:
                    break
                current, target = cluster, _limb_address(totals, cluster, 0, limb_bytes)

            for i in unrolled(sum_count):
                if i < own_columns:
                    value = f64(values[i]) if places[i] < rows.columns else 0.0
                else:
                    value = totals.unit if columns[0] == 0 else 0.0
                limb, digits = product_digits(value, weight, totals.base)
                own_cells = pointer_to(cells, i * window)
                if i32(limb - lowest[i]) >> 1 != 0 and value != 0:
                    flush(own_cells, target, lowest[i], places[i], limb_bytes)
                    lowest[i] = limb - (limb > lowest[i])
                add(own_cells, digits, i32(limb) != lowest[i], sign)

    return accumulate
