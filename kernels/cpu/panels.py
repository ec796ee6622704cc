"""Int16 dot products of a few rows with a panel of centres: the grid screen's inner loop.

A panel holds `width` centres as lines of 32 int16 values. A line gives each centre 32 / width
neighbouring columns, so one multiply-add of pairs against the same columns of a row, repeated,
serves the whole panel. Rows are read from memory one line's worth at a time, so a gathered list
of rows runs as fast as a dense one.

The width must be known when a kernel is compiled. It travels as the length of a tuple, `lanes`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import processor_has
from .simd import I32, Vector, broadcast, shuffle, vector_pointer

LINE = 32
I16 = ir.IntType(16)


def _join(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def _lanes(builder: Any, vector: Any, *lanes: int) -> Any:
    return shuffle(builder, vector, vector, range(*lanes))


def _add_pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums[i] + a[2i] b[2i] + a[2i + 1] b[2i + 1], in int32."""
    count = a.type.count
    x86 = [
        ("avx512bw", 32, "llvm.x86.avx512.pmaddw.d.512"),
        ("avx2", 16, "llvm.x86.avx2.pmadd.wd"),
        ("sse2", 8, "llvm.x86.sse2.pmadd.wd"),
    ]
    for feature, size, name in x86:
        if processor_has(feature) and size <= count:
            kind = ir.FunctionType(ir.VectorType(I32, size // 2), [ir.VectorType(I16, size)] * 2)
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            parts = [
                builder.call(function, [_lanes(builder, v, at, at + size) for v in (a, b)])
                for at in range(0, count, size)
            ]
            return builder.add(sums, _join(builder, parts))
    # On NEON this form becomes a deinterleaving load and widening multiply-adds.
    for parity in (0, 1):
        wide = [builder.sext(_lanes(builder, v, parity, count, 2), sums.type) for v in (a, b)]
        sums = builder.add(sums, builder.mul(*wide))
    return sums


@intrinsic
def add_pair_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    return sums(sums, a, b), lambda context, builder, _, args: _add_pair_products(builder, *args)


@intrinsic
def panel_scores(
    _: Any, values: Any, rows: Any, panels: Any, half_norms: Any, panel: Any, lanes: Any
) -> Any:
    """|c|² / 2 - x·c for each of a tuple of rows and each centre of a panel, row by row."""
    width, step = lanes.count, LINE // lanes.count
    # One 512-bit register a row would leave each multiply-add waiting for the one before.
    chains = 2 if processor_has("avx512bw") else 1

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = context.get_value_type(types.intp)
        row_indices = [
            context.cast(builder, row, kind, types.intp)
            for row, kind in zip(cgutils.unpack_tuple(builder, args[1]), rows, strict=True)
        ]

        def load(array: int, indices: list[Any], element: Any, count: int) -> Any:
            kind = ir.VectorType(element, count)
            array_type = signature.args[array]
            pointer = vector_pointer(context, builder, array_type, args[array], indices, kind)
            return builder.load(pointer, align=2)

        zeros = ir.VectorType(I32, LINE // 2)(None)
        sums = [[cgutils.alloca_once_value(builder, zeros) for _ in range(chains)] for _ in rows]
        lines = builder.extract_value(
            context.make_array(panels)(context, builder, args[2]).shape, 1
        )
        with cgutils.for_range_slice(builder, index(0), lines, index(2)) as (pair, _):
            for half in (0, 1):
                line = builder.add(pair, index(half))
                centers = load(2, [args[4], line, index(0)], I16, LINE)
                for row, row_sums in zip(row_indices, sums, strict=True):
                    part = load(0, [row, builder.mul(line, index(step))], I32, step // 2)
                    repeated = shuffle(builder, part, part, list(range(step // 2)) * width)
                    repeated = builder.bitcast(repeated, centers.type)
                    slot = row_sums[half % chains]
                    added = _add_pair_products(builder, builder.load(slot), centers, repeated)
                    builder.store(added, slot)

        totals = [builder.load(row_sums[0]) for row_sums in sums]
        if chains == 2:
            totals = [builder.add(t, builder.load(s[1])) for t, s in zip(totals, sums, strict=True)]
        dots = _join(builder, totals)
        while (count := dots.type.count) > len(rows) * width:
            dots = builder.add(
                _lanes(builder, dots, 0, count, 2), _lanes(builder, dots, 1, count, 2)
            )
        norms = load(3, [builder.mul(args[4], index(width))], I32, width)
        return builder.sub(_join(builder, [norms] * len(rows)), dots)

    result = Vector(types.int32, rows.count * width)
    return result(values, rows, panels, half_norms, types.intp, lanes), codegen


@intrinsic
def hide(_: Any, scores: Any, places: Any) -> Any:
    """`panel_scores`, with the largest int32 at each row's place, if that is within the panel."""
    width = scores.lanes // places.lanes

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spread = shuffle(builder, args[1], args[1], [at // width for at in range(scores.lanes)])
        hidden = builder.icmp_signed("==", spread, spread.type(list(range(width)) * places.lanes))
        return builder.select(hidden, broadcast(builder, I32(2**31 - 1), scores.lanes), args[0])

    return scores(scores, places), codegen


@intrinsic
def row_minima(_: Any, scores: Any) -> Any:
    """The least of each of four rows' `panel_scores`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        least = args[0]
        while (half := least.type.count // 8) > 0:
            low = [2 * half * row + at for row in range(4) for at in range(half)]
            a = shuffle(builder, least, least, low)
            b = shuffle(builder, least, least, [at + half for at in low])
            least = builder.select(builder.icmp_signed("<", a, b), a, b)
        return least

    return Vector(types.int32, 4)(scores), codegen
