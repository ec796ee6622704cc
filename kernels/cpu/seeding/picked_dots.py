"""Int16 dot products of one row with eight centres, which may lie anywhere in their array."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..assign.pairs import I16, emit_pair_products
from ..runtime.jit import processor_has
from ..runtime.vectors import I32, I32x8, lanes_of, shuffle, vector_pointer

PICKS = 8
# Rows and centres are padded with zeros to a multiple of this many columns.
COLUMNS_AT_ONCE = 32 if processor_has("avx512bw") else 16


def _emit_totals(builder: Any, sums: list[Any]) -> Any:
    """The total of each of eight vectors. Only the last step moves lanes across 128 bits."""
    if sums[0].type.count > 8:
        sums = [builder.add(lanes_of(builder, v, 8), lanes_of(builder, v, 8, 16)) for v in sums]
    evens, low_halves = (0, 2, 8, 10, 4, 6, 12, 14), (0, 1, 2, 3, 8, 9, 10, 11)
    for lanes, apart in ((evens, 1), (evens, 1), (low_halves, 4)):
        partners = [at + apart for at in lanes]
        sums = [
            builder.add(shuffle(builder, a, b, lanes), shuffle(builder, a, b, partners))
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]


@intrinsic
def picked_dots(_: Any, rows: Any, row: Any, centers: Any, picks: Any, first: Any) -> Any:
    """rows[row] · centers[picks[first + i]] in lane i, for int32 picks."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = context.get_value_type(types.intp)
        part = ir.VectorType(I16, COLUMNS_AT_ONCE)

        def load(array: int, indices: list[Any], kind: Any) -> Any:
            place = signature.args[array], args[array], indices, kind
            return builder.load(vector_pointer(context, builder, *place), align=2)

        places = [builder.add(args[4], index(at)) for at in range(PICKS)]
        picked = [builder.zext(load(3, [place], I32), index) for place in places]
        zeros = ir.VectorType(I32, COLUMNS_AT_ONCE // 2)(None)
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in picked]
        width = builder.extract_value(context.make_array(rows)(context, builder, args[0]).shape, 1)
        with cgutils.for_range_slice(builder, index(0), width, index(COLUMNS_AT_ONCE)) as (j, _):
            values = load(0, [args[1], j], part)
            for center, slot in zip(picked, sums, strict=True):
                other = load(2, [center, j], part)
                builder.store(emit_pair_products(builder, builder.load(slot), values, other), slot)
        return _emit_totals(builder, [builder.load(slot) for slot in sums])

    return I32x8(rows, types.intp, centers, picks, types.intp), codegen
