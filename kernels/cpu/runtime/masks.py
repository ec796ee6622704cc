"""What kernels do with a comparison of vectors: select by it, or walk through its lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import as_vector


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen`, a vector or scalar, in the lanes where a comparison held."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = as_vector(context, builder, args[1], chosen, otherwise)
        return builder.select(args[0], value, args[2])

    return otherwise(mask, chosen, otherwise), codegen


@intrinsic
def mask_bits(_: Any, mask: Any) -> Any:
    """A comparison as an integer, with bit i for lane i."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), codegen


@intrinsic
def lowest_lane(_: Any, bits: Any) -> Any:
    """The first lane in `mask_bits` that are not all zero."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), codegen


@intrinsic
def count_lanes(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(*args)
