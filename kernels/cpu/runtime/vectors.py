"""Explicit vectors for Numba: their types and operators. `simd` has the functions.

A `Vector` is an LLVM vector of any width, which LLVM maps onto the registers that the processor
has: 16 floats are one AVX-512 register, two of AVX2, or four of NEON. Arithmetic, bit and
comparison operators work lane by lane, and take a scalar as their right operand. Nothing here
names an instruction set.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


F32x4, F32x8, F32x16, F32x32 = (Vector(types.float32, lanes) for lanes in (4, 8, 16, 32))
F64x4, F64x8, F64x16 = (Vector(types.float64, lanes) for lanes in (4, 8, 16))
I16x2, I16x8, I16x16, I16x32 = (Vector(types.int16, lanes) for lanes in (2, 8, 16, 32))
I32x4, I32x8, I32x16, I32x32 = (Vector(types.int32, lanes) for lanes in (4, 8, 16, 32))
I64x8, I64x16 = Vector(types.int64, 8), Vector(types.int64, 16)
U16x8, U16x16, U16x32 = (Vector(types.uint16, lanes) for lanes in (8, 16, 32))


# Builders of LLVM code, for intrinsics here and elsewhere.


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """The chosen lanes of two vectors laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def join(builder: Any, vectors: list[Any]) -> Any:
    """A power of two of vectors, end to end."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def lanes_of(builder: Any, vector: Any, *lanes: int) -> Any:
    """The lanes in range(*lanes)."""
    return shuffle(builder, vector, vector, range(*lanes))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def call_llvm(builder: Any, name: str, *args: Any, returns: Any = None) -> Any:
    """Call a target-independent LLVM intrinsic, overloaded on the first argument's type."""
    kind = args[0].type
    element = kind.element if isinstance(kind, ir.VectorType) else kind
    suffix = (f"v{kind.count}" if element is not kind else "") + element.intrinsic_name
    signature = ir.FunctionType(returns or kind, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, indices: Any, kind: Any
) -> Any:
    """A pointer to a `kind` that starts at a C-ordered array's element.

    It may run on past the end of the last axis, but not of the array, which Numba's bounds
    checking, when it is on, makes sure of.
    """
    array = context.make_array(array_type)(context, builder, array)
    offset = indices[0]
    shape = cgutils.unpack_tuple(builder, array.shape)
    for index, length in zip(indices[1:], shape[1:], strict=True):
        offset = builder.add(builder.mul(offset, length), index)
    if context.enable_boundscheck:
        count = context.get_abi_sizeof(kind) * 8 // array_type.dtype.bitwidth
        for end in (offset, builder.add(offset, offset.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def by_kind(vector: Vector, floating: Any, signed: Any, unsigned: Any) -> Any:
    if isinstance(vector.dtype, types.Float):
        return floating
    return signed if getattr(vector.dtype, "signed", False) else unsigned


# Operators.


def _operator(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(function)
    def infer(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            if isinstance(left, Vector) and (left == right or isinstance(right, types.Number)):
                return Vector(types.boolean, left.lanes) if compares else left
            return None

        return typer

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, right = signature.args
        return emit(builder, vector, args[0], as_vector(context, builder, args[1], right, vector))


def _arithmetic(name: str, *instructions: str | None) -> None:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        return getattr(builder, by_kind(vector, *instructions))(left, right)

    _operator(getattr(operator, f"__{name}__"), emit)
    _operator(getattr(operator, f"__i{name}__"), emit)


def compare_lanes(builder: Any, vector: Vector, symbol: str, left: Any, right: Any) -> Any:
    compare = by_kind(vector, builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)
    return compare(symbol, left, right)


def emit_minimum(builder: Any, vector: Vector, x: Any, y: Any) -> Any:
    return builder.select(compare_lanes(builder, vector, "<", x, y), x, y)


def emit_maximum(builder: Any, vector: Vector, x: Any, y: Any) -> Any:
    return builder.select(compare_lanes(builder, vector, ">", x, y), x, y)


def _comparison(function: Any, symbol: str) -> None:
    _operator(
        function, lambda b, vector, x, y: compare_lanes(b, vector, symbol, x, y), compares=True
    )


_arithmetic("add", "fadd", "add", "add")
_arithmetic("sub", "fsub", "sub", "sub")
_arithmetic("mul", "fmul", "mul", "mul")
_arithmetic("truediv", "fdiv", None, None)
_arithmetic("and", None, "and_", "and_")
_arithmetic("or", None, "or_", "or_")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.gt, ">")
_comparison(operator.eq, "==")
