"""The nearest centres of a few rows, one row at a time, in a single call from Python.

Rows and centres are centred, and each is then scaled to the length RADIUS and rounded to int16.
Their dot products estimate the scores |c|² / 2 - x·c. Only the centres that may be among the
nearest are measured in float64. The arguments are plain arrays, which Numba unpacks soonest.
"""

from typing import Any

import numpy as np

from ..runtime.jit import inline, kernel
from ..runtime.lengths import row_scale
from ..runtime.simd import lane
from .costs import PAIRS_AT_ONCE, SAFE_MAGNITUDE
from .direct import CENTERS_AT_ONCE
from .distances import as_distance, distance_to, eight_in_order
from .pairs import four_pair_dots
from .quantize import RADIUS, quantize_point

# A shorter point counts as this long, and its square is added to each error.
SHORTEST = 1e-140
PER_UNIT = RADIUS**-2
# The places in `settings`. Unless the tolerance is 0, rows are scaled to unit length; and unless
# the next is 0, then rounded to float32.
DOT_ERROR, ROUNDING_ERROR, DISTANCE_FACTOR, UNIT_TOLERANCE, SINGLE = range(5)


def error_bound(columns: int) -> tuple[float, float]:
    """A score is off by at most DOT_ERROR |x| |c| + ROUNDING_ERROR (|x| + |c|)².

    Rounding to int16 moves a point by at most a share s = √d / (2 RADIUS) of its length, and so a
    dot product by (2s + s²) |x| |c|. Float64 loses under (d + 8) 2**-53 (|x| + |c|)² in each of
    the centring, the lengths, the score and the reference's distance.
    """
    share = columns**0.5 / (2 * RADIUS)
    return 2 * share + share**2, 4 * (columns + 8) * 2.0**-53


@inline
def _quantize(points: np.ndarray, at: int, origin: np.ndarray, out: np.ndarray) -> float:
    """Into out[at]. Returns the length."""
    length = max(distance_to(points, at, origin), SHORTEST)
    quantize_point(points, at, origin, RADIUS / length, out, at)
    return length


@kernel
def quantize_by_length(
    centers: np.ndarray, origin: np.ndarray, quantized: np.ndarray, lengths: np.ndarray
) -> None:
    for c in range(len(centers)):
        lengths[c] = _quantize(centers, c, origin, quantized)


@inline
def _insert(values: np.ndarray, indices: np.ndarray, value: float, index: int) -> None:
    """Into a rising list, after its equals. The last entry drops out."""
    at = len(values) - 1
    if value < values[at]:
        while at > 0 and value < values[at - 1]:
            values[at], indices[at] = values[at - 1], indices[at - 1]
            at -= 1
        values[at], indices[at] = value, index


@inline
def _four_pairs(candidates: np.ndarray, at: int, last: int, pitch: int) -> Any:
    a, b = candidates[min(at, last)], candidates[min(at + 1, last)]
    c, d = candidates[min(at + 2, last)], candidates[min(at + 3, last)]
    return (0, a * pitch), (0, b * pitch), (0, c * pitch), (0, d * pitch)


@kernel
def rank_few_rows(
    rows: np.ndarray,
    centers: np.ndarray,
    origin: np.ndarray,
    quantized: np.ndarray,
    lengths: np.ndarray,
    settings: np.ndarray,
    row: np.ndarray,
    quantized_row: np.ndarray,
    lower: np.ndarray,
    candidates: np.ndarray,
    indices: np.ndarray,
    distances: np.ndarray,
) -> bool:
    """Fill (n, count) `indices` and `distances`. Returns False at a value that may be bad.

    `quantized` is (k padded to 4, d padded to 16). `row` and `quantized_row` are zeros as wide as
    `centers` and `quantized`. `lower` and `candidates` are scratch for each centre.
    """
    (k, pitch), columns = centers.shape, rows.shape[1]
    zero = np.uint64(0)
    for r in range(len(rows)):
        tolerance, single, in_range = settings[UNIT_TOLERANCE], settings[SINGLE], True
        scale = row_scale(rows[r], 0, columns, tolerance) if tolerance else 1.0
        for j in range(np.uint64(columns)):
            value = rows[r, j] * scale
            row[0, j] = np.float64(np.float32(value)) if single else value
            in_range &= abs(value) < SAFE_MAGNITUDE
        if not in_range:
            return False
        length = _quantize(row, 0, origin, quantized_row)

        # At first, the list of the nearest holds the least upper bounds on the scores.
        nearest, least = indices[r], distances[r]
        for at in range(len(least)):
            least[at] = np.inf
        for first in range(0, k, CENTERS_AT_ONCE):
            four = first, first + 1, first + 2, first + 3
            dots = four_pair_dots(quantized_row, (zero, zero, zero, zero), quantized, four)
            for i in range(CENTERS_AT_ONCE):
                c = np.uint64(first + i)
                if first + i < k:
                    product, span = length * lengths[c], length + lengths[c]
                    score = lengths[c] * lengths[c] / 2 - lane(dots, i) * PER_UNIT * product
                    error = settings[DOT_ERROR] * product + settings[ROUNDING_ERROR] * span * span
                    error += SHORTEST * SHORTEST
                    lower[c] = score - error
                    _insert(least, nearest, score + error, 0)
        count, highest = 0, least[len(least) - 1]
        for center in range(np.uint64(k)):
            if lower[center] <= highest:
                candidates[np.uint64(count)] = center
                count += 1

        for at in range(len(least)):
            least[at] = np.inf
        for at in range(0, count, PAIRS_AT_ONCE):
            some = _four_pairs(candidates, at, count - 1, pitch)
            more = _four_pairs(candidates, at + 4, count - 1, pitch)
            low, high = eight_in_order(row, centers, some, more, columns)
            for i in range(min(count - at, PAIRS_AT_ONCE)):
                _insert(least, nearest, lane(low if i < 4 else high, i & 3), candidates[at + i])
        for at in range(len(least)):
            least[at] = as_distance(least[at], settings[DISTANCE_FACTOR])
    return True
