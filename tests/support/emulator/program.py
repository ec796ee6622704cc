"""A kernel's PTX, decoded for the runtime, and its launch."""

import contextlib
import ctypes
import math
import re
import threading
from typing import NamedTuple

import numpy as np

from tests.support.emulator import native, parser, semantics
from tests.support.emulator.semantics import Flow

POISON = 2**64 - 1
SHARED_GAP = 1024  # Unmapped bytes before each shared variable, so that an overrun is seen.

# The registers that the scheduler sets, in machine.h's order.
_PER_THREAD = ["%tid.x", "%laneid", "%warpid", "%lanemask_lt", "%ctaid.x", "%ctaid.y", "%ctaid.z"]
_PER_LAUNCH = ["%ntid.x", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%dynamic_smem_size"]
_FIXED = {"%tid.y": 0, "%tid.z": 0, "%ntid.y": 1, "%ntid.z": 1, "WARP_SZ": 32, "_": POISON}

_INSTRUCTION = np.dtype(
    [(name, np.uint64) for name in ("execute", "operands")]
    + [(name, np.int32) for name in ("flow", "guard", "guard_negated", "target")]
)
_runtime_lock = threading.Lock()


class KernelFault(RuntimeError):
    """A kernel did what a GPU would refuse, or would get wrong at least some of the time."""


class Traffic(NamedTuple):
    """What a launch asked of the machine. A sector is 32 bytes of global memory."""

    shared_passes: int  # over the banks of shared memory
    ideal_shared_passes: int  # if no access had a bank conflict
    atomic_sectors: int  # once for each instruction that touches them
    lines: int  # of 128 bytes, likewise, for any access
    distinct_sectors: int  # once for the whole launch
    instructions: int  # of PTX, once for a warp
    tensor_tiles: int  # products of 16 × 8 × 16


class Program:
    def __init__(self, ptx):
        self.entry = parser.parse(ptx)
        self._symbols = dict(_FIXED)
        self._lay_out_variables()
        given = [*_PER_THREAD, *_PER_LAUNCH, *self.entry.parameter_sizes]
        self._indices = {name: index for index, name in enumerate(given)}
        self._initial_values = [POISON] * len(given)
        self._operand_arrays = []  # The decoded instructions point into these.
        self._code = np.array(list(map(self._decode, self.entry.statements)), _INSTRUCTION)
        self._initial_registers = np.array(self._initial_values, np.uint64)
        self.reached = np.zeros(len(self._code), bool)

    def loops_repeated(self):
        """The places of the backward branches that some lane has taken."""
        code = self._code
        backward = (code["flow"] == Flow.BRANCH) & (code["target"] <= np.arange(len(code)))
        ending = code["flow"][code["target"] * backward] == Flow.EXIT
        return set(np.flatnonzero(backward & ~ending & self.reached).tolist())

    def length_of(self, loop):
        return loop - self._code["target"][loop]

    @contextlib.contextmanager
    def cutting(self, loop):
        """Plant a fault: a thread that would go round this loop again ends instead."""
        self._code["flow"][loop] = Flow.EXIT
        try:
            yield
        finally:
            self._code["flow"][loop] = Flow.BRANCH

    def run(self, grid, threads, arguments, shared_bytes, allocations, order, count=False):
        """Run on NumPy scalars, with access to `allocations`: (start, end) host addresses.

        `order` is "forward", "reverse", or a Generator that shuffles the blocks and the warps.
        If it is to `count`, it returns the Traffic.
        """
        sizes = [argument.itemsize for argument in arguments]
        if sizes != list(self.entry.parameter_sizes.values()):
            raise KernelFault(f"argument sizes {sizes} do not match {self.entry.parameter_sizes}")
        if threads > self.entry.max_threads:
            raise KernelFault(f"{threads} threads exceed the bound of {self.entry.max_threads}")
        grid = (*grid, 1, 1)[:3]
        words = [int.from_bytes(argument.tobytes(), "little") for argument in arguments]
        given = [threads, *grid, shared_bytes, *words]
        registers = self._initial_registers.copy()
        registers[len(_PER_THREAD) :][: len(given)] = np.array(given, np.uint64)
        shared = [*self._static_regions, (self._dynamic_start, self._dynamic_start + shared_bytes)]
        tables = [
            self._code,
            registers,
            np.array(sorted(allocations), np.uint64),
            np.array(shared, np.uint64),
            _ordered(math.prod(grid), order),
            _ordered(math.ceil(threads / 32), order),
        ]
        counts = [len(registers), len(allocations), len(shared), self._local_bytes]
        lane_flip = _ordered(32, order)[0]
        # machine.h's Launch, in which every field is 64 bits wide.
        launch = [*(table.ctypes.data for table in tables), *counts, *grid, threads, lane_flip]
        tallies = np.zeros(len(Traffic._fields), np.uint64)
        launch += [tallies.ctypes.data if count else 0, self.reached.ctypes.data]
        runtime = native.runtime()
        with _runtime_lock:
            if message := runtime.run_grid(np.array(launch, np.uint64).ctypes):
                index = ctypes.c_int.in_dll(runtime, "faulting_instruction").value
                statement = self.entry.statements[index].text
                raise KernelFault(f"{message.decode()}\n  at {statement}\n  in {self.entry.name}")
        return Traffic(*tallies.tolist()) if count else None

    def _lay_out_variables(self):
        """A shared variable gets the alignment that it asks for, and no more."""
        self._static_regions, self._local_bytes, end = [], 0, 0
        dynamic = [variable for variable in self.entry.variables if variable.size is None]
        for variable in self.entry.variables:
            if variable.space == "local":
                self._symbols[variable.name] = self._local_bytes
                self._local_bytes += _round_up(variable.size, 16)
            elif variable.size is not None:
                start = _round_up(end, SHARED_GAP) + SHARED_GAP + variable.alignment
                end = start + variable.size
                self._symbols[variable.name] = start
                self._static_regions.append((start, end))
        alignment = max((variable.alignment for variable in dynamic), default=16)
        self._dynamic_start = _round_up(end, SHARED_GAP) + SHARED_GAP + alignment
        self._symbols |= {variable.name: self._dynamic_start for variable in dynamic}
        self.static_shared_bytes = sum(end - start for start, end in self._static_regions)

    def _decode(self, statement):
        shape = tuple(map(len, statement.operands))
        body, flow, whole_warp = semantics.translate(statement.opcode, shape)
        parts = [part for operand in statement.operands for part in operand]
        guard = self._register(statement.guard) if statement.guard else -1
        execute = operands = target = 0
        if flow is Flow.BRANCH:
            target = self.entry.labels[parts[0]]
        if flow is Flow.COLLECTIVE:
            target = self._register("-1" if whole_warp else parts[-1])
        if body is not None:
            self._operand_arrays.append(np.array(list(map(self._register, parts)), np.int32))
            execute, operands = native.handler(body), self._operand_arrays[-1].ctypes.data
        return execute, operands, flow, guard, statement.guard_negated, target

    def _register(self, name):
        if name not in self._indices:
            self._indices[name] = len(self._initial_values)
            self._initial_values.append(self._initial_value(name))
        return self._indices[name]

    def _initial_value(self, name):
        if name in self.entry.registers:
            return POISON
        if name in self._symbols:
            return self._symbols[name]
        if re.fullmatch(r"0[fd][0-9A-F]+", name):
            return int(name[2:], 16)
        if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", name):
            return int(name.removesuffix("U"), 0) % 2**64
        raise NotImplementedError(f"the emulator does not know the operand {name}")


def _round_up(value, multiple):
    return -(-value // multiple) * multiple


def _ordered(count, order):
    indices = np.arange(count, dtype=np.uint64)
    if order == "forward":
        return indices
    return indices[::-1].copy() if order == "reverse" else order.permutation(indices)
