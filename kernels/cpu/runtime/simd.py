"""Explicit vectors for Numba.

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
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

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
I16x2, I16x16, I16x32 = (Vector(types.int16, lanes) for lanes in (2, 16, 32))
I32x4, I32x8, I32x16, I32x32 = (Vector(types.int32, lanes) for lanes in (4, 8, 16, 32))
I64x8, I64x16 = Vector(types.int64, 8), Vector(types.int64, 16)
U16x8, U16x32 = Vector(types.uint16, 8), Vector(types.uint16, 32)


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
    for index, length in zip(
        indices[1:], cgutils.unpack_tuple(builder, array.shape)[1:], strict=True
    ):
        offset = builder.add(builder.mul(offset, length), index)
    if context.enable_boundscheck:
        count = context.get_abi_sizeof(kind) * 8 // array_type.dtype.bitwidth
        for end in (offset, builder.add(offset, offset.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def _indices(context: Any, builder: Any, index: Any, kind: Any) -> list[Any]:
    if not isinstance(kind, types.BaseTuple):
        return [context.cast(builder, index, kind, types.intp)]
    parts = zip(cgutils.unpack_tuple(builder, index), kind, strict=True)
    return [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]


def _by_kind(vector: Vector, floating: Any, signed: Any, unsigned: Any) -> Any:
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
        return emit(builder, vector, args[0], _as_vector(context, builder, args[1], right, vector))


def _arithmetic(name: str, *instructions: str | None) -> None:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        return getattr(builder, _by_kind(vector, *instructions))(left, right)

    _operator(getattr(operator, f"__{name}__"), emit)
    _operator(getattr(operator, f"__i{name}__"), emit)


def _compare(builder: Any, vector: Vector, symbol: str, left: Any, right: Any) -> Any:
    compare = _by_kind(vector, builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)
    return compare(symbol, left, right)


def _comparison(function: Any, symbol: str) -> None:
    _operator(function, lambda b, vector, x, y: _compare(b, vector, symbol, x, y), compares=True)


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


# Functions, for kernels.


def _lanewise(emit: Callable[..., Any]) -> Any:
    """A function of a vector and a second vector or scalar."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, left, args[0], _as_vector(context, builder, args[1], right, left))

        return left(left, right), codegen

    return function


# Where either operand is NaN, these two give the second.
minimum = _lanewise(lambda b, vector, x, y: b.select(_compare(b, vector, "<", x, y), x, y))
maximum = _lanewise(lambda b, vector, x, y: b.select(_compare(b, vector, ">", x, y), x, y))
add_saturating = _lanewise(lambda b, _, x, y: call_llvm(b, "uadd.sat", x, y))
subtract_saturating = _lanewise(lambda b, _, x, y: call_llvm(b, "usub.sat", x, y))


def _unary(name: str) -> Any:
    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, args: call_llvm(builder, name, *args)

    return function


sqrt, absolute = _unary("sqrt"), _unary("fabs")


def _multiply_add(name: str) -> Any:
    @intrinsic
    def function(_: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, b, c), lambda context, builder, _, args: call_llvm(builder, name, *args)

    return function


multiply_add = _multiply_add("fmuladd")  # fused where the processor can
fused_multiply_add = _multiply_add("fma")  # always, if need be in software


def _reduction(emit: Callable[..., Any]) -> Any:
    """Fold a vector's lanes by halves, which is the same order on every processor."""

    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                low = shuffle(builder, value, value, range(half))
                high = shuffle(builder, value, value, range(half, 2 * half))
                value = emit(builder, vector, low, high)
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), codegen

    return function


total = _reduction(lambda b, vector, x, y: _by_kind(vector, b.fadd, b.add, b.add)(x, y))
least = _reduction(lambda b, vector, x, y: b.select(_compare(b, vector, "<", x, y), x, y))
greatest = _reduction(lambda b, vector, x, y: b.select(_compare(b, vector, ">", x, y), x, y))


@intrinsic
def splat(_: Any, kind: Any, scalar: Any) -> Any:
    vector = kind.instance_type

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[1], scalar, vector)

    return vector(kind, scalar), codegen


@intrinsic
def load(_: Any, kind: Any, array: Any, index: Any) -> Any:
    """The vector that starts at array[index]."""
    vector = kind.instance_type

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = _indices(context, builder, args[2], index)
        target = context.get_value_type(vector)
        return builder.load(
            vector_pointer(context, builder, array, args[1], indices, target), "", 1
        )

    return (vector(kind, array, index), codegen) if vector.dtype == array.dtype else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = _indices(context, builder, args[1], index)
        pointer = vector_pointer(context, builder, array, args[0], indices, args[2].type)
        builder.store(args[2], pointer, align=1)

    return (types.void(array, index, vector), codegen) if vector.dtype == array.dtype else None


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda c, builder, s, a: builder.extract_element(*a)


@intrinsic
def pack(_: Any, kind: Any, scalars: Any) -> Any:
    """A vector of a tuple's values."""
    vector = kind.instance_type

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(vector)(ir.Undefined)
        for at, value in enumerate(cgutils.unpack_tuple(builder, args[1])):
            value = context.cast(builder, value, scalars[at], vector.dtype)
            result = builder.insert_element(result, value, I32(at))
        return result

    return vector(kind, scalars), codegen


@intrinsic
def view(_: Any, kind: Any, vector: Any) -> Any:
    """The same bits as another type."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[1], context.get_value_type(kind.instance_type))

    return kind.instance_type(kind, vector), codegen


@intrinsic
def as_type(_: Any, array: Any, kind: Any) -> Any:
    """An array's memory as another type of the same size. Numba's `view` checks at each call."""
    result = array.copy(dtype=kind.instance_type)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given, made = (
            context.make_array(array)(context, builder, args[0]),
            context.make_array(result),
        )
        other = made(context, builder)
        for field in ("meminfo", "parent", "nitems", "itemsize", "shape", "strides"):
            setattr(other, field, getattr(given, field))
        other.data = builder.bitcast(given.data, other.data.type)
        return other._getvalue()

    return result(array, kind), codegen


@intrinsic
def convert(_: Any, kind: Any, vector: Any) -> Any:
    """The same values as another type. Floats are cut toward zero, and must fit."""
    result = kind.instance_type

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if result.dtype.bitwidth < vector.dtype.bitwidth:
            resize = _by_kind(vector, builder.fptrunc, builder.trunc, builder.trunc)
        else:
            resize = _by_kind(vector, builder.fpext, builder.sext, builder.zext)
        to_float = _by_kind(vector, resize, builder.sitofp, builder.uitofp)
        to_integer = _by_kind(vector, builder.fptosi, resize, resize)
        instruction = _by_kind(result, to_float, to_integer, to_integer)
        return instruction(args[1], context.get_value_type(result))

    return result(kind, vector), codegen


@intrinsic
def transposed(_: Any, lines: Any) -> Any:
    """Four vectors of four. Left to find the shuffles itself, LLVM takes twice as many."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        woven = [
            (shuffle(builder, a, b, order), shuffle(builder, c, d, order))
            for order in ((0, 4, 2, 6), (1, 5, 3, 7))
        ]
        halves = (0, 1, 4, 5), (2, 3, 6, 7)
        turned = [shuffle(builder, *two, half) for half in halves for two in woven]
        return context.make_tuple(builder, lines, turned)

    return lines(lines), codegen


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen`, a vector or scalar, in the lanes where a comparison held."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _as_vector(context, builder, args[1], chosen, otherwise)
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


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading the cache line at an address, which need not be valid."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep, data = I32(0), I32(3), I32(1)
        builder.call(function, [pointer, for_reading, keep, data])

    return types.void(types.int64), codegen
