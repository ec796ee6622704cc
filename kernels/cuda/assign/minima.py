"""The best and second best of a row's scores, for under three instructions a score.

A thread's scores for a row form a table: a line for each chunk of 8, and a column for each slot
in a chunk. Only the minimum of each line and column is kept. The best score lies where the least
of each meet. The second best differs from it in line or in column, so it is the lesser of the two
runners-up. If it equals the best, the centre that is named may be neither's.

Scores are compared as the int32 of their bits, for which Hopper has a three-way minimum.
"""

from typing import Any, NamedTuple

from ..runtime import ptx
from ..runtime.compiler import device_function, i32
from ..runtime.intrinsics import pointer_to, strided, unrolled

CHUNK_BITS = 3
CHUNK = 1 << CHUNK_BITS
# A row's minima are this many int32: one for each slot, then these three for the chunks.
BEST, SECOND, BEST_CHUNK, MINIMA = range(CHUNK, CHUNK + 4)
# The bits of an infinite float32. A NaN's are higher.
INFINITE_KEY = 0x7F800000


class TopTwo(NamedTuple):
    """The keys, or float32 bits, of the two least scores, and the centre with the least."""

    best: int
    second: int
    center: int


@device_function
def clear(minima: Any) -> None:
    for field in unrolled(MINIMA):
        minima[field] = 0 if field == BEST_CHUNK else INFINITE_KEY


@device_function
def merge(one: TopTwo, other: TopTwo) -> TopTwo:
    runner_up = ptx.min_i32(one.second, other.second)
    return TopTwo(
        ptx.min_i32(one.best, other.best),
        ptx.min_i32(runner_up, ptx.max_i32(one.best, other.best)),
        other.center if other.best < one.best else one.center,
    )


@device_function
def merge_stored(words: Any, step: int, count: int) -> TopTwo:
    """Merge `count` of them, whose fields follow each other `step` words apart."""
    top_two = TopTwo(words[0], words[step], words[2 * step])
    for _ in strided(1, count, 1):
        words = pointer_to(words, 3 * step)
        top_two = merge(top_two, TopTwo(words[0], words[step], words[2 * step]))
    return top_two


@device_function
def push(top_two: TopTwo, key: int, place: int) -> TopTwo:
    return TopTwo(
        ptx.min_i32(top_two.best, key),
        ptx.min_i32(top_two.second, ptx.max_i32(top_two.best, key)),
        i32(place) if key < top_two.best else top_two.center,
    )


@device_function
def _key(scores: Any, pair_step: int, place: int) -> int:
    return ptx.f32_bits(scores[(place >> 1) * pair_step + (place & 1)])


@device_function
def take_chunks(minima: Any, scores: Any, pair_step: int, first: int, count: int) -> None:
    """`count` chunks, numbered from `first`. Scores 2i and 2i + 1 start at scores[i * pair_step].

    Two minima in a row become one three-way instruction, so each line and column is one chain.
    """
    for slot in unrolled(CHUNK):
        for chunk in unrolled(count):
            minima[slot] = ptx.min_i32(minima[slot], _key(scores, pair_step, chunk * CHUNK + slot))
    for chunk in unrolled(count):
        least = _key(scores, pair_step, chunk * CHUNK)
        for slot in unrolled(CHUNK - 1):
            least = ptx.min_i32(least, _key(scores, pair_step, chunk * CHUNK + slot + 1))
        chunks = TopTwo(minima[BEST], minima[SECOND], minima[BEST_CHUNK])
        minima[BEST], minima[SECOND], minima[BEST_CHUNK] = push(chunks, least, first + chunk)


@device_function
def top_two_of(minima: Any) -> TopTwo:
    """The best score's place is given as chunk * CHUNK + slot."""
    slots = TopTwo(minima[0], minima[SECOND], i32(0))
    for slot in unrolled(CHUNK - 1):
        slots = push(slots, minima[slot + 1], slot + 1)
    return TopTwo(slots.best, slots.second, i32(minima[BEST_CHUNK] * CHUNK + slots.center))
