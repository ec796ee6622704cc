"""Builds the emulator's C with the system compiler, and keeps the libraries on disk.

Each form of instruction is a library of its own. Kernels have most of their forms in common, so
a new or edited kernel seldom costs a compile.
"""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import uuid
from pathlib import Path

from gpukmeans.kernels.common.cache import cache_directory

SOURCES = Path(__file__).parent
COMPILER = [
    *("cc", "-O3", "-march=native", "-fPIC", "-fwrapv", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-semantic-interposition", "-fno-plt"),
]


@functools.cache
def can_build():
    """It takes `_Float16`, which GCC has on x86 from version 12."""
    return bool(shutil.which("cc")) and b"__FLT16_MAX__" in _run_compiler("", "-dM", "-E")


@functools.cache
def runtime():
    """The scheduler, the memory system and the tensor cores."""
    library = ctypes.CDLL(_build("runtime", "", sorted(SOURCES.glob("*.c"))))
    library.run_grid.restype = ctypes.c_char_p
    return library


@functools.cache
def handler(body):
    """The address of an `Instruction.execute` function with these C statements as its body."""
    # Without `restrict`, each lane would look its registers up again, and no loop be vectorised.
    parameters = "Warp *restrict warp, const s32 *restrict operands, u32 mask"
    source = f'#include "operations.h"\nvoid execute({parameters}) {{\n{body}\n}}\n'
    name = hashlib.sha256(source.encode()).hexdigest()[:24]
    library = ctypes.CDLL(_build(name, source, [runtime()._name]))
    return ctypes.cast(library.execute, ctypes.c_void_p).value


@functools.cache
def _directory():
    # The predefined macros tell both the compiler's version and the processor's features.
    digest = hashlib.sha256(_run_compiler("", "-dM", "-E") + repr(COMPILER).encode())
    for path in sorted(SOURCES.glob("*.[ch]")):
        digest.update(path.read_bytes())
    # Beside the kernels' folder rather than in it, to outlive edits of the kernels.
    directory = cache_directory("cuda").parent / f"emulator-{digest.hexdigest()[:16]}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _build(name, source, other_inputs):
    path = _directory() / f"{name}.so"
    if not path.exists():
        partial = path.with_suffix(f".{uuid.uuid4().hex}")  # Another process may be building too.
        _run_compiler(source, "-xnone", *other_inputs, "-shared", "-lm", "-o", partial)
        os.replace(partial, path)
    return str(path)


def _run_compiler(source, *arguments):
    command = [*COMPILER, "-I", SOURCES, "-xc", "-", *arguments]
    result = subprocess.run(command, input=source.encode(), capture_output=True)
    if result.returncode:
        raise RuntimeError(f"cannot compile the emulator:\n{source}\n{result.stderr.decode()}")
    return result.stdout
