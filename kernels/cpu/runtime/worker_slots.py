"""Running one kernel on several threads, none of which touches the GIL.

A thread that waits for the GIL sleeps, and wakes a tenth of a millisecond late. With one wait for
each piece of work, sixteen threads would spend a round queueing. So the caller writes each thread's
kernel and arguments into a task, and posts it to a worker slot, on which a helper thread spins. A
task can be run again and again, which spares each round the unpacking of its arguments.

`slots` is (threads, SLOT_WORDS) int64, and slot 0 is the caller's. Each thread works through its
own share of the pieces, which its cache may still hold, and then steals from the others.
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
"""The first and stop of the items that one call of a parallel kernel works on."""

# The words of a task.
FUNCTION, ARGUMENTS, TASK_WORDS = 0, 1, 512
# The words of a slot. CLAIMED counts the pieces taken from its share; every thread writes it, so it
# has a cache line to itself.
STATE, TASK, NEEDS_THREAD, CLAIMED, SLOT_WORDS = 0, 1, 2, 16, 32
# These words of slot 0 describe the whole call.
FAILED, ITEMS, THREADS, PIECES_EACH = range(3, 7)
# A slot's states. A VACANT one has no thread.
VACANT, IDLE, POSTED, BUSY, DISMISSED = range(5)
# Why `work_and_wait` returned.
FINISHED, WORKING, WAITING = range(3)
UNLIMITED = 2**62
# In pauses: a millisecond or two, which outlasts the kernels of a round that need fewer threads.
SPIN_LIMIT = 60_000
PAUSES_A_YIELD = 256

_WORD = ir.IntType(64)
_PAUSES: dict[str, tuple] = {
    "x86_64": ("llvm.x86.sse2.pause",),
    **dict.fromkeys(["aarch64", "arm64"], ("llvm.aarch64.isb", ir.IntType(32)(15))),
}
_RUN_PIECE = ir.FunctionType(_WORD, [_WORD] * 3)


def parallel(function: Callable[..., None]) -> Any:
    """A kernel whose first parameter is a `Piece`, for `workers.Call`.

    Calling it only writes a task. It takes a (threads, TASK_WORDS) int64 array, the row to
    write, and the arguments after the piece, which the caller must keep alive.
    """
    # Numba tells the variants of a closure apart by a counter, which starts again in each process.
    # Two that come from the disk could then share a symbol, and one would run the other's code.
    function.__qualname__ += "".join(
        f"_{cell.cell_contents}" for cell in function.__closure__ or ()
    )
    compiled = functools.cache(functools.partial(compile_callee, function))

    @intrinsic
    def write_task(_: Any, task: Any, arguments: Any) -> Any:
        body = compiled((types.UniTuple(types.int64, 2), *arguments))

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
            task, packed = values
            assert context.get_abi_sizeof(packed.type) <= 8 * (TASK_WORDS - ARGUMENTS)
            context.add_linking_libs([body.library])
            run_piece = _define_run_piece(context, builder.module, body, packed.type)
            builder.store(packed, _field(builder, task, ARGUMENTS, packed.type))
            builder.store(builder.ptrtoint(run_piece, _WORD), _field(builder, task, FUNCTION))

        return types.void(types.int64, arguments), codegen

    def entry(tasks: np.ndarray, worker: int, *arguments: Any) -> None:
        write_task(_task_at(tasks, worker), arguments)

    # The symbol and the cache's file are named after these.
    entry.__qualname__ = f"share_{function.__qualname__}"
    return kernel(entry, known_as=function)


@inline
def _task_at(tasks: np.ndarray, worker: int) -> Any:
    return np.int64(tasks.ctypes.data) + 8 * TASK_WORDS * worker


def _field(builder: Any, task: Any, word: int, kind: Any = _WORD) -> Any:
    return builder.inttoptr(builder.add(task, _WORD(8 * word)), kind.as_pointer())


def _define_run_piece(context: Any, module: Any, body: Any, packed_type: Any) -> Any:
    """run_piece(task, first, stop) calls the kernel with a task's arguments. 1 means failure."""
    run_piece = ir.Function(module, _RUN_PIECE, module.get_unique_name("resume"))
    run_piece.linkage, builder = "internal", ir.IRBuilder(run_piece.append_basic_block())
    task, *piece = run_piece.args
    packed = builder.load(_field(builder, task, ARGUMENTS, packed_type))
    values = [cgutils.pack_array(builder, piece), *cgutils.unpack_tuple(builder, packed)]
    callee, kinds = context.declare_function(module, body.fndesc), body.signature.args
    call = context.call_conv.call_function
    status, _ = call(builder, callee, types.none, kinds, values, attrs=("noinline",))
    builder.ret(builder.zext(status.is_error, _WORD))
    return run_piece


@intrinsic
def _run_piece(_: Any, task: Any, first: Any, stop: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.load(_field(builder, args[0], FUNCTION))
        return builder.call(builder.inttoptr(function, _RUN_PIECE.as_pointer()), args)

    return types.int64(types.int64, types.int64, types.int64), codegen


def _on_word(operation: Callable[..., Any]) -> Any:
    """An intrinsic that gives `operation` a pointer to slots[slot, word], and the other values."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slots, slot, word, *values = cgutils.unpack_tuple(builder, args[0])
        start = context.make_array(signature.args[0][0])(context, builder, slots).data
        place = builder.add(builder.mul(slot, _WORD(SLOT_WORDS)), word)
        return operation(builder, builder.gep(start, [place]), *values)

    def typing(_: Any, *arguments: Any) -> Any:
        return types.int64(types.StarArgTuple.from_types(arguments)), codegen

    return intrinsic(typing)


_load = _on_word(lambda builder, at: builder.load_atomic(at, "acquire", 8))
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
def _work(slots: np.ndarray, slot: int, most: int) -> bool:
    """Run up to `most` pieces. Returns whether all have been claimed."""
    items, threads, each = slots[0, ITEMS], slots[0, THREADS], slots[0, PIECES_EACH]
    task = slots[slot, TASK]
    for turn in range(threads):
        owner, pieces = (slot + turn) % threads, threads * each
        while _load(slots, owner, CLAIMED) < each:
            if most == 0:
                return False
            most -= 1
            piece = owner * each + _add(slots, owner, CLAIMED, 1)
            start, stop = items * piece // pieces, items * (piece + 1) // pieces
            if piece < (owner + 1) * each and start < stop and _run_piece(task, start, stop):
                slots[0, FAILED] = 1
    return True


@kernel
def serve(slots: np.ndarray, slot: int) -> None:
    """Run the tasks posted to a slot, until none has come for a while."""
    waited = 0
    while True:
        state = _load(slots, slot, STATE)
        if state == POSTED and _swap_if(slots, slot, STATE, POSTED, BUSY) == POSTED:
            _work(slots, slot, UNLIMITED)
            _swap(slots, slot, STATE, IDLE)
            waited = 0
        elif state == DISMISSED or (state == IDLE and waited > SPIN_LIMIT):
            if _swap_if(slots, slot, STATE, state, VACANT) == state:
                return
        else:
            waited = _wait(waited)


@kernel
def run_alone(tasks: np.ndarray, items: int) -> int:
    """Run the first task on all the items. Returns 1 on failure."""
    return _run_piece(_task_at(tasks, 0), 0, items)


@kernel
def post(slots: np.ndarray, tasks: np.ndarray, threads: int, items: int, pieces_each: int) -> int:
    """Hand out the tasks. Returns how many slots were vacant, and are now marked NEEDS_THREAD."""
    slots[0, ITEMS], slots[0, THREADS], slots[0, PIECES_EACH] = items, threads, pieces_each
    for slot in range(threads):
        slots[slot, TASK], slots[slot, CLAIMED] = _task_at(tasks, slot), 0
    vacant = 0
    for slot in range(1, threads):
        if _swap(slots, slot, STATE, POSTED) == VACANT:
            slots[slot, NEEDS_THREAD] = 1
            vacant += 1
    return vacant


@kernel
def work_and_wait(slots: np.ndarray, most: int) -> int:
    """Work in slot 0 on up to `most` pieces. Once none is left, wait a while for the helpers."""
    if not _work(slots, 0, most):
        return WORKING
    for slot in range(1, slots[0, THREADS]):
        # A helper that has not come yet finds its task withdrawn.
        _swap_if(slots, slot, STATE, POSTED, IDLE)
    waited = 0
    for slot in range(1, slots[0, THREADS]):
        while _load(slots, slot, STATE) == BUSY:
            waited = _wait(waited)
            if waited > SPIN_LIMIT:
                return WAITING
    return FINISHED


@kernel
def dismiss(slots: np.ndarray) -> None:
    """Send the idle helpers away, because the pool's threads are wanted for other work."""
    for slot in range(1, len(slots)):
        _swap_if(slots, slot, STATE, IDLE, DISMISSED)
