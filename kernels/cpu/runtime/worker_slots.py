"""Running one kernel on several threads, none of which touches the GIL.

A thread that waits for the GIL sleeps, and wakes a tenth of a millisecond late. With one wait for
each piece of work, sixteen threads would spend a round queueing. So the caller writes down each
thread's kernel and arguments as an *order*, and helpers that spin at their *seats* take them up.
An order can be run again and again, which spares each round the unpacking of its arguments.

A team is a (seats, SEAT_WORDS) int64 array, in which seat 0 is the caller's. Each thread works
through its own share of the pieces, which its cache may still hold, and then helps with the others.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import compile_callee, inline, kernel

Piece = tuple[int, int]
"""The first and stop of the items that one call of a shared kernel works on."""

# The words of an order.
FUNCTION, ARGUMENTS, ORDER_WORDS = 0, 1, 512
# The words of a seat. Every thread writes CLAIMED, so it has a cache line to itself.
STATE, ORDER, UNATTENDED, CLAIMED, SEAT_WORDS = 0, 1, 2, 16, 32
# The job is described in seat 0.
FAILED, ITEMS, THREADS, PIECES_EACH = range(3, 7)
AWAY, IDLE, POSTED, BUSY, DISMISSED = range(5)
# Why `lead` returned.
FINISHED, WORKING, WAITING = range(3)
UNLIMITED = 2**62
# A millisecond or two, which outlasts the kernels of a round that need fewer threads.
PATIENCE = 60_000
PAUSES_A_YIELD = 256

_WORD = ir.IntType(64)
_PAUSES: dict[str, tuple] = {
    "x86_64": ("llvm.x86.sse2.pause",),
    **dict.fromkeys(["aarch64", "arm64"], ("llvm.aarch64.isb", ir.IntType(32)(15))),
}
_RESUME = ir.FunctionType(_WORD, [_WORD] * 3)


def shared(function: Callable[..., None]) -> Any:
    """A kernel whose first parameter is a `Piece`, for `workers.Call`.

    Calling it only writes an order. It takes a (threads, ORDER_WORDS) int64 array, the row to
    write, and the arguments after the piece, which the caller must keep alive.
    """

    compiled = functools.cache(functools.partial(compile_callee, function))

    @intrinsic
    def write_order(_: Any, order: Any, arguments: Any) -> Any:
        body = compiled((types.UniTuple(types.int64, 2), *arguments))

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
            order, packed = values
            assert context.get_abi_sizeof(packed.type) <= 8 * (ORDER_WORDS - ARGUMENTS)
            context.add_linking_libs([body.library])
            resume = _define_resume(context, builder.module, body, packed.type)
            builder.store(packed, _field(builder, order, ARGUMENTS, packed.type))
            builder.store(builder.ptrtoint(resume, _WORD), _field(builder, order, FUNCTION))

        return types.void(types.int64, arguments), codegen

    def entry(orders: np.ndarray, worker: int, *arguments: Any) -> None:
        write_order(_order_at(orders, worker), arguments)

    # The symbol and the cache's file are named after these.
    entry.__qualname__ = f"share_{function.__qualname__}"
    return kernel(entry, known_as=function)


@inline
def _order_at(orders: np.ndarray, worker: int) -> Any:
    return np.int64(orders.ctypes.data) + 8 * ORDER_WORDS * worker


def _field(builder: Any, order: Any, word: int, kind: Any = _WORD) -> Any:
    return builder.inttoptr(builder.add(order, _WORD(8 * word)), kind.as_pointer())


def _define_resume(context: Any, module: Any, body: Any, packed_type: Any) -> Any:
    """resume(order, first, stop) runs a piece with an order's arguments, and gives 1 on failure."""
    resume = ir.Function(module, _RESUME, module.get_unique_name("resume"))
    resume.linkage, builder = "internal", ir.IRBuilder(resume.append_basic_block())
    order, *piece = resume.args
    packed = builder.load(_field(builder, order, ARGUMENTS, packed_type))
    values = [cgutils.pack_array(builder, piece), *cgutils.unpack_tuple(builder, packed)]
    callee, kinds = context.declare_function(module, body.fndesc), body.signature.args
    call = context.call_conv.call_function
    status, _ = call(builder, callee, types.none, kinds, values, attrs=("noinline",))
    builder.ret(builder.zext(status.is_error, _WORD))
    return resume


@intrinsic
def _resume(_: Any, order: Any, first: Any, stop: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.load(_field(builder, args[0], FUNCTION))
        return builder.call(builder.inttoptr(function, _RESUME.as_pointer()), args)

    return types.int64(types.int64, types.int64, types.int64), codegen


def _on_word(operation: Callable[..., Any]) -> Any:
    """An intrinsic that gives `operation` the address of team[seat, word], and its other values."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        team, seat, word, *values = cgutils.unpack_tuple(builder, args[0])
        start = context.make_array(signature.args[0][0])(context, builder, team).data
        place = builder.add(builder.mul(seat, _WORD(SEAT_WORDS)), word)
        return operation(builder, builder.gep(start, [place]), *values)

    def typing(_: Any, *arguments: Any) -> Any:
        return types.int64(types.StarArgTuple.from_types(arguments)), codegen

    return intrinsic(typing)


_peek = _on_word(lambda builder, at: builder.load_atomic(at, "acquire", 8))
_add = _on_word(lambda builder, at, value: builder.atomic_rmw("add", at, value, "monotonic"))
_swap = _on_word(lambda builder, at, value: builder.atomic_rmw("xchg", at, value, "acq_rel"))
_swap_if = _on_word(
    lambda builder, at, old, new: builder.extract_value(
        builder.cmpxchg(at, old, new, "acq_rel", "acquire"), 0
    )
)


@intrinsic
def _pause(_: Any) -> Any:
    """Lets the core's other thread run, and takes some tens of nanoseconds."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # Ask LLVM what it compiles for. Under emulation, as for x64 Python on Windows for ARM,
        # `platform.machine()` names the hardware instead.
        if pause := _PAUSES.get(builder.module.triple.partition("-")[0]):
            name, *values = pause
            kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return types.void(), codegen


@intrinsic
def _yield_core(_: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if hasattr(os, "sched_yield"):
            kind = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), codegen


@inline
def _wait(waited: int) -> int:
    """With more threads than cores, the one that is waited for may need this very core."""
    _pause()
    if (waited + 1) % PAUSES_A_YIELD == 0:
        _yield_core()
    return waited + 1


@inline
def _work(team: np.ndarray, seat: int, most: int) -> bool:
    """Run up to `most` pieces. Returns whether all have been claimed."""
    items, threads, each = team[0, ITEMS], team[0, THREADS], team[0, PIECES_EACH]
    order = team[seat, ORDER]
    for turn in range(threads):
        owner, pieces = (seat + turn) % threads, threads * each
        while _peek(team, owner, CLAIMED) < each:
            if most == 0:
                return False
            most -= 1
            piece = owner * each + _add(team, owner, CLAIMED, 1)
            start, stop = items * piece // pieces, items * (piece + 1) // pieces
            if piece < (owner + 1) * each and start < stop and _resume(order, start, stop):
                team[0, FAILED] = 1
    return True


@kernel
def serve(team: np.ndarray, seat: int) -> None:
    """Take up what is posted at a seat, until nothing has been for a while."""
    waited = 0
    while True:
        state = _peek(team, seat, STATE)
        if state == POSTED and _swap_if(team, seat, STATE, POSTED, BUSY) == POSTED:
            _work(team, seat, UNLIMITED)
            _swap(team, seat, STATE, IDLE)
            waited = 0
        elif state == DISMISSED or (state == IDLE and waited > PATIENCE):
            if _swap_if(team, seat, STATE, state, AWAY) == state:
                return
        else:
            waited = _wait(waited)


@kernel
def run_alone(orders: np.ndarray, items: int) -> int:
    """Run the first order on all the items. Returns 1 on failure."""
    return _resume(_order_at(orders, 0), 0, items)


@kernel
def post(team: np.ndarray, orders: np.ndarray, threads: int, items: int, pieces_each: int) -> int:
    """Hand out the orders. Returns how many seats it marked UNATTENDED, for a helper to be sent."""
    team[0, ITEMS], team[0, THREADS], team[0, PIECES_EACH] = items, threads, pieces_each
    for seat in range(threads):
        team[seat, ORDER], team[seat, CLAIMED] = _order_at(orders, seat), 0
    unattended = 0
    for seat in range(1, threads):
        if _swap(team, seat, STATE, POSTED) == AWAY:
            team[seat, UNATTENDED] = 1
            unattended += 1
    return unattended


@kernel
def lead(team: np.ndarray, most: int) -> int:
    """Work at seat 0 on up to `most` pieces. Once none is left, wait a while for the helpers."""
    if not _work(team, 0, most):
        return WORKING
    for seat in range(1, team[0, THREADS]):
        # A helper that has not come yet finds its order withdrawn.
        _swap_if(team, seat, STATE, POSTED, IDLE)
    waited = 0
    for seat in range(1, team[0, THREADS]):
        while _peek(team, seat, STATE) == BUSY:
            waited = _wait(waited)
            if waited > PATIENCE:
                return WAITING
    return FINISHED


@kernel
def dismiss(team: np.ndarray) -> None:
    """Send the idle helpers away, because the pool's threads are wanted for other work."""
    for seat in range(1, len(team)):
        _swap_if(team, seat, STATE, IDLE, DISMISSED)
