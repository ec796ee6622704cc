"""Runs the compiled PTX of CUDA kernels on the CPU, beneath unchanged host code.

    with emulated_gpus((9, 0)):
        device = open_gpu()
        device.launch(kernel, blocks, device.upload(X), len(X))

It shows that kernels are right, never that they are fast. Where a GPU forgives by luck, it raises
KernelFault: on access out of bounds or misaligned, races in shared memory, divergent barriers and
missing waits or fences. Races in global memory show only as results that depend on the order.

parser.py reads the PTX; semantics.py and arithmetic.py turn each form of instruction into C that
runs it for a warp, and native.py builds that; program.py lays out a kernel for scheduler.c to run,
and traffic.c can count its bank conflicts, sectors and atomics.
cupy_stand_in.py, arrays.py and streams.py put CuPy's face on it. It needs GCC 12 or later as `cc`.
"""

from tests.support.emulator.cupy_stand_in import emulated_gpus
from tests.support.emulator.program import KernelFault

__all__ = ["KernelFault", "emulated_gpus"]
