"""Functions of vectors, for kernels: loads and stores, arithmetic, reductions and conversions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import (
    I32,
    as_vector,
    by_kind,
    call_llvm,
    emit_maximum,
    emit_minimum,
    shuffle,
    vector_pointer,
)


def _lanewise(emit: Callable[..., Any]) -> Any:
    """A function of a vector and a second vector or scalar."""

    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, left, args[0], as_vector(context, builder, args[1], right, left))

        return left(left, right), codegen

    return function


# Where either operand is NaN, these two give the second.
minimum = _lanewise(emit_minimum)
maximum = _lanewise(emit_maximum)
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


@intrinsic
def splat(_: Any, kind: Any, scalar: Any) -> Any:
    vector = kind.instance_type

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_vector(context, builder, args[1], scalar, vector)

    return vector(kind, scalar), codegen


def _indices(context: Any, builder: Any, index: Any, kind: Any) -> list[Any]:
    if not isinstance(kind, types.BaseTuple):
        return [context.cast(builder, index, kind, types.intp)]
    parts = zip(cgutils.unpack_tuple(builder, index), kind, strict=True)
    return [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]


@intrinsic
def load(_: Any, kind: Any, array: Any, index: Any) -> Any:
    """The vector that starts at array[index]."""
    vector = kind.instance_type

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = _indices(context, builder, args[2], index)
        target = context.get_value_type(vector)
        pointer = vector_pointer(context, builder, array, args[1], indices, target)
        return builder.load(pointer, align=1)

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
        given = context.make_array(array)(context, builder, args[0])
        other = context.make_array(result)(context, builder)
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
            resize = by_kind(vector, builder.fptrunc, builder.trunc, builder.trunc)
        else:
            resize = by_kind(vector, builder.fpext, builder.sext, builder.zext)
        to_float = by_kind(vector, resize, builder.sitofp, builder.uitofp)
        to_integer = by_kind(vector, builder.fptosi, resize, resize)
        instruction = by_kind(result, to_float, to_integer, to_integer)
        return instruction(args[1], context.get_value_type(result))

    return result(kind, vector), codegen


@intrinsic
def transposed(_: Any, lines: Any) -> Any:
    """Four vectors of four. Left to find the shuffles itself, LLVM takes twice as many."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        interleaved = [
            (shuffle(builder, a, b, order), shuffle(builder, c, d, order))
            for order in ((0, 4, 2, 6), (1, 5, 3, 7))
        ]
        halves = (0, 1, 4, 5), (2, 3, 6, 7)
        columns = [shuffle(builder, *two, half) for half in halves for two in interleaved]
        return context.make_tuple(builder, lines, columns)

    return lines(lines), codegen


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
