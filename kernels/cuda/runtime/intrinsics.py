"""What Python cannot say to the compiler: inline PTX, raw addresses and forced unrolling."""

import re
from collections.abc import Callable
from typing import Any, Literal

from llvmlite import ir

from .compiler import cgutils, imputils, intrinsic, lower_builtin, models, register_model, types

# LLVM's constraint letters for NVPTX. "n" is a compile-time integer.
_OPERAND_TYPES = {
    "h": types.uint16,
    "r": types.int32,
    "l": types.int64,
    "f": types.float32,
    "d": types.float64,
    "n": types.int32,
}
_GLOBAL_SPACE, _SHARED_SPACE = 1, 3

Effect = Literal["none", "load", "any"]


def instruction(
    text: str, outputs: str, inputs: str, *, effect: Effect = "any", accumulators: int = 0
) -> Callable[..., Any]:
    """A device function that runs the PTX `text`, in which $0, $1... are outputs, then inputs.

    Each letter of `outputs` and `inputs` is an operand's type. Several outputs come back as a
    tuple. Integers are cast to fit, but a float must have exactly the operand's type, so that a
    stray float64 is a compile error.

    Only an instruction with no `effect` may be moved, merged or dropped. So a "load" is issued
    where it is written, and not where its value is first used, which would expose its latency.
    With `accumulators`, the first argument is a float32 local array of that length, updated in
    place as operands $0 onwards.
    """
    input_types = [_OPERAND_TYPES[letter] for letter in inputs]
    output_types = [_OPERAND_TYPES[letter] for letter in "f" * accumulators + outputs]
    if not outputs:
        return_type = types.void
    elif len(outputs) == 1:
        return_type = output_types[0]
    else:
        return_type = types.BaseTuple.from_types(output_types)
    constraints = [f"={letter}" for letter in "f" * accumulators + outputs]
    constraints += [*map(str, range(accumulators)), *inputs, *["~{memory}"] * (effect == "any")]
    first_input = 1 if accumulators else 0

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        given = [(builder.extract_value(packed[0], i), t) for i, t in enumerate(signature.args[0])]
        cells = [
            _element(context, builder, *given[0], ir.IntType(32)(i)) for i in range(accumulators)
        ]
        operands = [builder.load(cell) for cell in cells]
        for (value, actual), wanted in zip(given[first_input:], input_types, strict=True):
            operands.append(context.cast(builder, value, actual, wanted))
        result_types = [context.get_value_type(output) for output in output_types]
        results = _call(builder, text, constraints, result_types, operands, effect)
        for cell, result in zip(cells, results, strict=False):
            builder.store(result, cell)
        if len(outputs) > 1:
            return context.make_tuple(builder, return_type, results)
        return results[0] if outputs else context.get_dummy_value()

    def resolve(typing_context: Any, *arguments: Any) -> Any:
        scalars = arguments[first_input:]
        if len(scalars) != len(inputs) or not all(map(_fits, scalars, input_types)):
            return None
        return return_type(types.StarArgTuple.from_types(arguments)), generate

    # The name appears in compile errors, and in the cache key of a kernel that closes over it.
    resolve.__name__ = text
    return intrinsic(resolve)


def _fits(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, types.Integer):
        return isinstance(actual, types.Integer | types.Boolean)
    return actual == wanted


def _call(
    builder: Any,
    text: str,
    constraints: list[str],
    result_types: list[Any],
    operands: list[Any],
    effect: Effect,
) -> list[Any]:
    several = len(result_types) > 1
    returned = ir.LiteralStructType(result_types) if several else [*result_types, ir.VoidType()][0]
    function_type = ir.FunctionType(returned, [operand.type for operand in operands])
    call = builder.asm(function_type, text, ",".join(constraints), operands, effect != "none")
    # "convergent" keeps a warp-wide instruction from being copied into the arms of a branch.
    if effect != "load":
        call.attributes.add("readnone" if effect == "none" else "convergent")
    call.attributes.add("nounwind")
    return [builder.extract_value(call, i) if several else call for i in range(len(result_types))]


def _element(context: Any, builder: Any, array: Any, array_type: Any, index: Any) -> Any:
    if isinstance(array_type, types.Array):
        array = context.make_array(array_type)(context, builder, array).data
    return builder.gep(array, [index])


def _address_in(space: int, address_type: Any, name: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        generic = _element(context, builder, arguments[0], signature.args[0], arguments[1])
        specific = builder.addrspacecast(generic, ir.PointerType(ir.IntType(8), space))
        return builder.ptrtoint(specific, context.get_value_type(address_type))

    def resolve(typing_context: Any, array: Any, index: Any) -> Any:
        return address_type(array, types.int64), generate

    resolve.__name__ = name
    return intrinsic(resolve)


global_address = _address_in(_GLOBAL_SPACE, types.int64, "global_address")
"""`global_address(pointer, i)` is the byte address of `pointer[i]`, for an "l" operand."""

shared_address = _address_in(_SHARED_SPACE, types.int32, "shared_address")
"""`shared_address(array, i)` is that of a shared array's flat element i, for an "r" operand."""


@intrinsic
def pointer_to(typing_context: Any, array: Any, index: Any) -> Any:
    """`pointer_to(array, i)` points at flat element i of an array, or i past another pointer.

    Indexing a pointer is cheaper than indexing an array, which allows for negative indices.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _element(context, builder, arguments[0], array, arguments[1])

    return types.CPointer(array.dtype)(array, types.int64), generate


class _Counter(types.SimpleIteratorType):
    """A loop that only compares and adds.

    Numba's `range` divides to count its trips, and hides the count from LLVM's unroller.
    """

    def __init__(self, integer: Any) -> None:
        super().__init__(f"counter({integer})", integer)


@register_model(_Counter)
class _CounterModel(models.StructModel):
    def __init__(self, manager: Any, counter: _Counter) -> None:
        integer = counter.yield_type
        members = [("next", types.EphemeralPointer(integer)), ("stop", integer), ("step", integer)]
        super().__init__(manager, counter, members)


@lower_builtin("getiter", _Counter)
def _iterate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return arguments[0]


@lower_builtin("iternext", _Counter)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    counter = context.make_helper(builder, signature.args[0], arguments[0])
    value = builder.load(counter.next)
    builder.store(builder.add(value, counter.step), counter.next)
    result.set_valid(builder.icmp_signed("<", value, counter.stop))
    result.yield_(value)


def _count(context: Any, builder: Any, kind: _Counter, start: Any, stop: Any, step: Any) -> Any:
    counter = context.make_helper(builder, kind)
    counter.next, counter.stop, counter.step = cgutils.alloca_once_value(builder, start), stop, step
    return counter._getvalue()


def _strided(integer: Any, name: str, *hint: Any) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _hint_next_loop(builder, *hint)
        return _count(context, builder, signature.return_type, *arguments)

    def resolve(typing_context: Any, start: Any, stop: Any, step: Any) -> Any:
        return _Counter(integer)(integer, integer, integer), generate

    resolve.__name__ = name
    return intrinsic(resolve)


strided = _strided(types.int32, "strided", "llvm.loop.unroll.disable")
"""`strided(start, stop, step)` is `range` for a positive step, with stop + step in int32.

It is never unrolled: left to themselves, the compilers spend registers on loops of one trip.
"""

strided_i64 = _strided(types.int64, "strided_i64", "llvm.loop.unroll.disable")
"""The same in int64, which a loop over rows needs."""

strided_in_fours = _strided(
    types.int32, "strided_in_fours", "llvm.loop.unroll.count", ir.IntType(32)(4)
)
"""`strided`, unrolled so that the loads of four trips are in flight together."""


@intrinsic
def unrolled(typing_context: Any, count: Any) -> Any:
    """`for i in unrolled(n)` is `range(n)` under `#pragma unroll`; n must be a constant.

    A local array stays in registers only if every loop that indexes it is unrolled.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero, one = (context.get_constant(types.int64, value) for value in (0, 1))
        counter = _count(context, builder, signature.return_type, zero, arguments[0], one)
        _hint_next_loop(builder, "llvm.loop.unroll.full")
        return counter

    return _Counter(types.int64)(types.int64), generate


def _hint_next_loop(builder: Any, *words: Any) -> None:
    """LLVM reads the hint from a loop's backward branches, which are yet to be built.

    The next bytecode block to be entered (Numba names them B0, B1...) is the loop's header, so
    every later branch that goes there is a backward one.
    """
    module = builder.module
    hint = module.add_metadata(words)
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    set_terminator = builder._set_terminator
    header = None

    def mark_backward_branch(branch: Any) -> Any:
        nonlocal header
        if header is None:
            if isinstance(branch, ir.Branch) and re.fullmatch(r"B\d+", branch.operands[0].name):
                header = branch.operands[0]
        elif any(operand is header for operand in branch.operands):
            branch.set_metadata("llvm.loop", loop)
        return set_terminator(branch)

    builder._set_terminator = mark_backward_branch
