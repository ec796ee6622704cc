"""Int16 dot products of a few rows with a panel of centres: the Yinyang screen's inner loop.

A panel holds `width` centres as lines of 32 int16 values. A line gives each centre 32 / width
neighbouring columns, so one multiply-add of pairs against the same columns of a row, repeated,
serves the whole panel. Rows are read from memory one line's worth at a time, so a gathered list
of rows runs as fast as a dense one.

The width must be known when a kernel is compiled. It travels as the length of a tuple, `lanes`.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.jit import processor_has
from ..runtime.vectors import I32, Vector, broadcast, lanes_of, shuffle, vector_pointer
from .pairs import I16, emit_pair_products

LINE = 32


class _Panel:
    """Emits the code for one panel against some rows.

    Partial results are pairs of a vector and, for each of its lanes, the (row, centre) it is for.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.kinds, self.args = signature.args, args
        self.width = signature.args[5].count
        self.index = context.get_value_type(types.intp)

    def _load(self, array: int, indices: list[Any], kind: Any) -> Any:
        place = (self.kinds[array], self.args[array], indices, kind)
        return self.builder.load(vector_pointer(self.context, self.builder, *place), align=2)

    def partial_dots(self) -> list[tuple[Any, list[tuple[int, int]]]]:
        """For each row, 16 sums; neighbouring lanes add up to one centre's dot product."""
        context, builder, index = self.context, self.builder, self.index
        rows = zip(cgutils.unpack_tuple(builder, self.args[1]), self.kinds[1], strict=True)
        row_indices = [context.cast(builder, row, kind, types.intp) for row, kind in rows]
        pairs = LINE // 2 // self.width
        # One 512-bit register a row would leave each multiply-add waiting for the one before.
        chains = 2 if processor_has("avx512bw") else 1
        zeros = ir.VectorType(I32, LINE // 2)(None)
        sums = [
            [cgutils.alloca_once_value(builder, zeros) for _ in range(chains)] for _ in row_indices
        ]
        panels = context.make_array(self.kinds[2])(context, builder, self.args[2])
        lines = builder.extract_value(panels.shape, 1)
        with cgutils.for_range_slice(builder, index(0), lines, index(2)) as (even_line, _):
            for half in (0, 1):
                line = builder.add(even_line, index(half))
                centers = self._load(2, [self.args[4], line, index(0)], ir.VectorType(I16, LINE))
                column = builder.mul(line, index(2 * pairs))
                for row, row_sums in zip(row_indices, sums, strict=True):
                    part = self._load(0, [row, column], ir.VectorType(I16, 2 * pairs))
                    slot = row_sums[half % chains]
                    added = emit_pair_products(builder, builder.load(slot), centers, part)
                    builder.store(added, slot)
        dots = [functools.reduce(builder.add, map(builder.load, row_sums)) for row_sums in sums]
        centers = [at // pairs for at in range(LINE // 2)]
        return [(vector, [(row, c) for c in centers]) for row, vector in enumerate(dots)]

    def scores(self, dots: Any, owners: list[tuple[int, int]]) -> Any:
        first = self.builder.mul(self.args[4], self.index(self.width))
        norms = self._load(3, [first], ir.VectorType(I32, self.width))
        return self.builder.sub(shuffle(self.builder, norms, norms, [c for _, c in owners]), dots)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _merge_rows(builder: Any, parts: list[Any], combine: Any) -> list[Any]:
    """Combine neighbouring lanes, and pack two vectors into one. No lane leaves its 128 bits."""
    merged = []
    for (a, a_owners), (b, b_owners) in zip(parts[::2], parts[1::2], strict=True):
        count = a.type.count
        evens = [quad + at for quad in range(0, count, 4) for at in (0, 2, count, count + 2)]
        halves = [shuffle(builder, a, b, [at + odd for at in evens]) for odd in (0, 1)]
        merged.append((combine(*halves), [(a_owners + b_owners)[at] for at in evens]))
    return merged


def _fold_halves(builder: Any, vector: Any, lanes: int) -> Any:
    while (count := vector.type.count) > lanes:
        halves = lanes_of(builder, vector, count // 2), lanes_of(builder, vector, count // 2, count)
        vector = _least(builder, *halves)
    return vector


@intrinsic
def panel_scores(
    _: Any, values: Any, row: Any, panels: Any, half_norms: Any, panel: Any, lanes: Any
) -> Any:
    """|c|² / 2 - x·c for a tuple of one row, and each centre of a panel."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _Panel(context, builder, signature, args)
        ((dots, owners),) = emitter.partial_dots()
        while (count := dots.type.count) > lanes.count:
            dots = builder.add(*(lanes_of(builder, dots, odd, count, 2) for odd in (0, 1)))
            owners = owners[::2]
        return emitter.scores(dots, owners)

    result = Vector(types.int32, lanes.count)
    return result(values, row, panels, half_norms, types.intp, lanes), codegen


@intrinsic
def least_scores(
    _: Any, values: Any, rows: Any, panels: Any, half_norms: Any, panel: Any, lanes: Any, own: Any
) -> Any:
    """The least score in a panel for each of four rows, leaving out the slot that is its `own`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _Panel(context, builder, signature, args)
        parts = emitter.partial_dots()
        while len(parts) * (LINE // 2) > rows.count * lanes.count:
            parts = _merge_rows(builder, parts, builder.add)

        first_slot = builder.mul(builder.trunc(args[4], I32), I32(lanes.count))
        places = builder.sub(args[6], broadcast(builder, first_slot, rows.count))
        others = []
        for dots, owners in parts:
            own_places = shuffle(builder, places, places, [row for row, _ in owners])
            is_own = builder.icmp_signed("==", own_places, dots.type([c for _, c in owners]))
            scores = builder.select(is_own, dots.type(2**31 - 1), emitter.scores(dots, owners))
            others.append((_fold_halves(builder, scores, 8), owners[:8]))
        while len(others) > 1:
            others = _merge_rows(builder, others, functools.partial(_least, builder))
        return _fold_halves(builder, others[0][0], rows.count)

    return own(values, rows, panels, half_norms, types.intp, lanes, own), codegen
