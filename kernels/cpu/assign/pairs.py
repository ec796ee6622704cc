"""Arithmetic on pairs of int16 values, which runs at twice the rate of float32.

Two neighbouring columns share one int32 lane, as x86's multiply-add `pmaddwd` takes them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.jit import inline, processor_has
from ..runtime.reductions import total
from ..runtime.simd import load, pack, splat
from ..runtime.vectors import I32, I16x16, I32x4, I32x8, join, lanes_of, shuffle, vector_pointer

I16 = ir.IntType(16)


def emit_pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums[i] + a[2i] b[2i] + a[2i + 1] b[2i + 1], in int32. A shorter b repeats."""
    count, period = a.type.count, b.type.count
    x86 = [
        ("avx512bw", 32, "llvm.x86.avx512.pmaddw.d.512"),
        ("avx2", 16, "llvm.x86.avx2.pmadd.wd"),
        ("sse2", 8, "llvm.x86.sse2.pmadd.wd"),
    ]
    for feature, size, name in x86:
        if processor_has(feature) and size <= count:
            pairs = builder.bitcast(b, ir.VectorType(I32, period // 2))
            pairs = shuffle(builder, pairs, pairs, [at % (period // 2) for at in range(count // 2)])
            b = builder.bitcast(pairs, a.type)
            kind = ir.FunctionType(ir.VectorType(I32, size // 2), [ir.VectorType(I16, size)] * 2)
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            parts = [
                builder.call(function, [lanes_of(builder, v, at, at + size) for v in (a, b)])
                for at in range(0, count, size)
            ]
            return builder.add(sums, join(builder, parts))
    # On NEON this form becomes a deinterleaving load and widening multiply-adds.
    for parity in (0, 1):
        places = range(parity, count, 2)
        sides = shuffle(builder, a, a, places), shuffle(builder, b, b, [p % period for p in places])
        sums = builder.add(sums, builder.mul(*(builder.sext(side, sums.type) for side in sides)))
    return sums


@intrinsic
def add_pair_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    return sums(sums, a, b), lambda context, builder, _, args: emit_pair_products(builder, *args)


@inline
def gather(kind: Any, array: np.ndarray, at: tuple[Any, ...]) -> Any:
    return pack(kind, (array[at[0]], array[at[1]], array[at[2]], array[at[3]]))


@inline
def _add_products(sums: Any, a: np.ndarray, row: int, b: np.ndarray, center: int, j: int) -> Any:
    return add_pair_products(sums, load(I16x16, a, (row, j)), load(I16x16, b, (center, j)))


@inline
def four_pair_dots(
    rows: np.ndarray, r: tuple[Any, ...], centers: np.ndarray, c: tuple[Any, ...]
) -> Any:
    """rows[r[i]] · centers[c[i]]. The centres are padded with zeros to a multiple of 16 columns.

    A row may end before its centre does; what follows it is multiplied by those zeros.
    """
    s0 = s1 = s2 = s3 = splat(I32x8, 0)
    for j in range(0, centers.shape[1], 16):
        s0 = _add_products(s0, rows, r[0], centers, c[0], j)
        s1 = _add_products(s1, rows, r[1], centers, c[1], j)
        s2 = _add_products(s2, rows, r[2], centers, c[2], j)
        s3 = _add_products(s3, rows, r[3], centers, c[3], j)
    return pack(I32x4, (total(s0), total(s1), total(s2), total(s3)))


@intrinsic
def transpose_rows(_: Any, values: Any, listed: Any, at: Any, tile: Any) -> Any:
    """tile[j, r] = pair j of row listed[at + r], for 16 rows whose length is a multiple of 8."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = context.get_value_type(types.intp)

        def pointer(array: int, indices: list[Any], kind: Any) -> Any:
            array_type = signature.args[array]
            return vector_pointer(context, builder, array_type, args[array], indices, kind)

        def interleave(a: Any, b: Any, order: tuple[int, ...]) -> Any:
            return shuffle(builder, a, b, [half + lane for half in (0, 4) for lane in order])

        pairs = builder.extract_value(context.make_array(tile)(context, builder, args[3]).shape, 0)
        # Eight rows at a time, so that their addresses stay in registers.
        for first in (0, 8):
            places = [builder.add(args[2], index(first + r)) for r in range(8)]
            rows = [builder.zext(builder.load(pointer(1, [p], I16)), index) for p in places]
            with cgutils.for_range_slice(builder, index(0), pairs, index(4)) as (j, _):
                starts = [[row, builder.add(j, j)] for row in rows]
                quads = [
                    builder.load(pointer(0, s, ir.VectorType(I32, 4)), align=2) for s in starts
                ]
                r0, r1, r2, r3 = (join(builder, [quads[r], quads[r + 4]]) for r in range(4))
                for low, order in ((0, (0, 8, 1, 9)), (2, (2, 10, 3, 11))):
                    a, b = interleave(r0, r1, order), interleave(r2, r3, order)
                    for line, halves in ((low, (0, 1, 8, 9)), (low + 1, (2, 3, 10, 11))):
                        target = [builder.add(j, index(line)), index(first)]
                        builder.store(interleave(a, b, halves), pointer(3, target, a.type), align=4)

    return types.void(values, listed, types.intp, tile), codegen
