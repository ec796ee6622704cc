"""Int16 quantisation of rows and centres, for the Hamerly and Yinyang screens.

A point x becomes q = round((x - origin) * scale). Its residual is the quantisation error,
|q - (x - origin) * scale|. Within the ball of RADIUS, norms and dot products are exact in int32.
For a quantised row q, a quantised centre c has the score |c|² // 2 - q·c, which is
(|q - c|² - |q|²) / 2 rounded down. By the triangle inequality, the true scaled distance is within
the two residuals of |q - c|.

A row outside the ball is not screened. A centre outside is first projected onto the ball, which
brings it no farther from any row inside. So its lower bounds hold, but it has no upper bound.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.masks import where
from ..runtime.reductions import total
from ..runtime.rows import (
    RANGE_BYTES,
    ROW_LANES,
    Doubles,
    Longs,
    Shorts,
    Source,
    prefetch_row,
    read_range,
    singles_at,
)
from ..runtime.simd import convert, load, multiply_add, prefetch, splat, store, view
from ..runtime.vectors import F32x8, F64x8, I16x8, I32x8
from ..runtime.worker_slots import Piece, parallel
from .distances import distance_to

# Rounding adds at most √d / 2 = 512 to a norm, since no screen is chosen past d = 2**20. Half a
# squared distance is then at most (2 * 32512)² / 2, which is under 2**31.
RADIUS = 32000.0
LARGEST_SCORE = 2**31 - 1
# Added to each row's residual. Distances are under 2**16, so a float32 step of the screens (a root,
# a sum, a difference) rounds by at most 2**-8. This covers 15 such steps, and the float64 centring.
ROUNDING = 1 / 16
# Adding this to a float64 rounds it to a whole number, which its low bits then hold.
TO_INTEGER = 1.5 * 2.0**52
SINGLE_TO_INTEGER = np.float32(1.5 * 2.0**23)
# With fewer columns float32 is no quicker. With more, its sums could lose a share of over 2**-11.
SINGLES_COLUMNS = range(24, 1 << 15)
# In bytes: how far ahead of their use they are fetched.
SINGLES_AHEAD = 2048
SINGLES_ROUNDING = np.float32(ROUNDING + 2.0**-7)
LANE_NUMBERS = np.arange(8, dtype=np.int32)


class QuantizedRows(NamedTuple):
    values: np.ndarray  # (n and a few to spare, padded d) int16
    half_norms: np.ndarray  # (n,) int32: |q|² // 2
    residuals: np.ndarray  # (n,) float32, infinite for a row outside the ball


@inline
def quantize_point(
    points: np.ndarray, at: int, origin: np.ndarray, scale: float, out: np.ndarray, to: int
) -> tuple[float, float]:
    """Quantise points[at] into out[to]. Returns |q|² and the residual."""
    norm = residual = splat(Doubles, 0)
    for j in range(0, points.shape[1], ROW_LANES):
        scaled = (load(Doubles, points, (at, j)) - load(Doubles, origin, j)) * scale
        shifted = scaled + TO_INTEGER
        whole = shifted - TO_INTEGER
        store(out, (to, j), convert(Shorts, view(Longs, shifted)))
        norm = multiply_add(whole, whole, norm)
        residual = multiply_add(scaled - whole, scaled - whole, residual)
    return total(norm), np.sqrt(np.float32(total(residual)))


@inline
def _add_singles(sums: Any, scaled: Any, counted: Any) -> tuple[Any, Any]:
    """Eight rounded values; and the sums of |q|², exact and in float32, and of the residual."""
    shifted = scaled + SINGLE_TO_INTEGER
    whole = view(I32x8, shifted) - view(I32x8, splat(F32x8, SINGLE_TO_INTEGER))
    own = where(counted, scaled, splat(F32x8, 0))
    lost = where(counted, scaled - (shifted - SINGLE_TO_INTEGER), splat(F32x8, 0))
    norm = sums[0] + where(counted, whole * whole, splat(I32x8, 0))
    return convert(I16x8, whole), (
        norm,
        multiply_add(own, own, sums[1]),
        multiply_add(lost, lost, sums[2]),
    )


@inline
def _quantize_singles(
    source: Source,
    span: tuple[int, int],
    origin: np.ndarray,
    scale: float,
    quantized: QuantizedRows,
    to: int,
) -> bool:
    """For `Source.as_singles`, in about half the time. Returns whether all the rows were inside.

    The origin is a float32. The difference, the scale and their product are each rounded once,
    which moves a row by under 3 * 2**-24 RADIUS < 2**-7. That and the sum's own error are added.
    """
    values, half_norms, residuals = quantized
    last, lanes, inside = source.columns - 8, load(I32x8, LANE_NUMBERS, 0), True
    for r in range(span[1]):
        row, at = source.address + (span[0] + r) * source.row_stride, np.uint64(to + r)
        sums, done = (splat(I32x8, 0), splat(F32x8, 0), splat(F32x8, 0)), 0
        while done < last:
            prefetch(row + 4 * done + SINGLES_AHEAD)
            offsets = singles_at(row + 4 * done) - convert(F32x8, load(F64x8, origin, done))
            whole, sums = _add_singles(sums, offsets * scale, lanes < 8)
            store(values, (at, done), whole)
            done += 8
        # The last vector overlaps the one before.
        offsets = singles_at(row + 4 * last) - convert(F32x8, load(F64x8, origin, last))
        whole, sums = _add_singles(sums, offsets * scale, lanes > done - last - 1)
        store(values, (at, last), whole)
        inside &= total(sums[1]) <= RADIUS * RADIUS * (1 - 2.0**-10)
        half_norms[at] = total(sums[0]) >> 1
        residuals[at] = total(sums[2])
    # In a loop of its own, the long wait for a square root holds up no other row.
    for own in range(np.uint64(to), np.uint64(to + span[1])):
        residuals[own] = np.sqrt(residuals[own]) * np.float32(1 + 2.0**-11) + SINGLES_ROUNDING
    return inside


@inline
def quantize_block(
    source: Source,
    span: tuple[int, int],
    origin: np.ndarray,
    scale: float,
    quantized: QuantizedRows,
    to: int,
    batch: np.ndarray,
) -> float:
    """Quantise the rows in `span`, which is (first, count), into the places from `to` on.

    Returns the largest magnitude in the rows outside the ball, or infinity if one is not finite.
    """
    first, length = span
    values, half_norms, residuals = quantized
    # Rounding moves a row by at most √d / 2, so one with a norm within this was in the ball.
    largest, highest_norm = 0.0, (RADIUS - np.sqrt(source.columns) / 2) ** 2
    for start in range(0, length, len(batch)):
        count = min(len(batch), length - start)
        if source.as_singles and _quantize_singles(
            source, (first + start, count), origin, scale, quantized, to + start
        ):
            continue
        read_range(source, first + start, count, batch)
        for r in range(count):
            prefetch_row(source, first + start + len(batch) + r, RANGE_BYTES)
            place = np.uint64(to + start + r)
            norm, residual = quantize_point(batch, r, origin, scale, values, to + start + r)
            inside = norm <= highest_norm
            half_norms[place] = int(norm) >> 1 if inside else 0
            residuals[place] = residual + ROUNDING if inside else np.inf
            for j in range(0 if inside else source.columns):
                largest = max(largest, abs(batch[r, j])) if np.isfinite(batch[r, j]) else np.inf
    return largest


@parallel
def quantize_rows(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    quantized: QuantizedRows,
    batch: np.ndarray,
) -> None:
    for b in range(piece[0], piece[1]):
        problem, span = blocks[b, 0], (blocks[b, 1], blocks[b, 2])
        quantize_block(source, span, origins[problem], scales[problem], quantized, span[0], batch)


@inline
def drift_since(centers: np.ndarray, center: int, previous: np.ndarray) -> float:
    """How far a centre is from its `previous` position, which is then brought up to date."""
    moved = distance_to(centers, center, previous[center])
    for j in range(0, centers.shape[1], ROW_LANES):
        store(previous, (center, j), load(Doubles, centers, (center, j)))
    return moved
