"""How the CPU kernels are compiled and kept on disk."""

import contextlib
import functools
import gc
import hashlib
import pickle
import signal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import ir
from numba import types
from numba.core import caching, codegen, compiler, event, serialize
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from ...common.cache import cache_directory, code_settings, count_compile_time, write_atomically

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        'The kernels cannot run with NUMBA_DISABLE_JIT set. Unset it, or pass backend="numpy".'
    )

# Without Numba's runtime, a kernel cannot allocate, and counts no references in its loops.
# There is no fast-math anywhere: each fused or reordered operation is written out.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

# Numba reads the environment again whenever it compiles, but its code generator and the callees
# that are already compiled keep the earlier settings. So both are part of the cache's key.
_SETTINGS_AT_IMPORT = code_settings()


def processor_has(feature: str) -> bool:
    """Whether Numba compiles for a processor with this LLVM feature, such as "avx512bw"."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


class _DiskCache(caching.NullCache):
    """One file for each compiled function.

    Numba's own cache misses changes to a callee in another file, and its shared index can pair a
    signature with the wrong code when two processes fill it at once.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, target: Any) -> Path:
        function = self._function
        constants = [cell.cell_contents for cell in function.__closure__ or ()]
        versions = sys.version, numba.__version__, llvmlite.__version__
        compiler_key = versions, _SETTINGS_AT_IMPORT, code_settings()
        key = repr((function.__module__, signature, constants, compiler_key, target.magic_tuple()))
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        return cache_directory("cpu") / f"{function.__name__}-{digest}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            content = zlib.decompress(self._path(sig, target_context.codegen()).read_bytes())
        except (OSError, zlib.error):  # zlib's checksum catches a damaged file
            self._missed_at = time.monotonic()
            return None
        # Numba's own cache first loads all its implementations, which takes half a second. Code
        # without its runtime needs none of them.
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))

    def save_overload(self, sig: Any, cres: Any) -> None:
        count_compile_time(time.monotonic() - self._missed_at)
        content = zlib.compress(serialize.dumps(cres._reduce()), level=1)
        with contextlib.suppress(OSError):
            write_atomically(self._path(sig, cres.codegen), content)


class _HeldInterrupt(event.Listener):
    """Ctrl-C, kept until the compiler's next pass begins.

    Raised inside llvmlite, it can leave a module with two owners, or be lost in a callback.
    """

    def __init__(self, handler: Callable[..., object]) -> None:
        self._handler = handler
        self.caught: list[tuple] = []

    def on_start(self, _: object = None) -> None:
        if self.caught and threading.current_thread() is threading.main_thread():
            caught, self.caught = self.caught[0], []
            self._handler(*caught)

    def on_end(self, _: object) -> None:
        pass


@contextlib.contextmanager
def _holding_interrupts() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held = _HeldInterrupt(handler)
    try:
        signal.signal(signal.SIGINT, lambda *caught: held.caught.append(caught))
        with event.install_listener("numba:run_pass", held):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        held.on_start()


def kernel(function: Callable[..., Any], known_as: Callable[..., Any] | None = None) -> Any:
    """A function that Python calls, and that runs without the GIL. It may wrap `known_as`."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = _DiskCache(known_as or function)
    dispatcher.compile = _holding_interrupts()(dispatcher.compile)
    return dispatcher


def _keep_loops_rolled(module: ir.Module) -> None:
    """Most loops here run once or twice, along a row. Unrolled, they would spend that on set-up."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.runtime.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, hint
    for function in module.functions:
        earlier = set()
        for block in function.blocks:
            earlier.add(block)
            if any(isinstance(to, ir.Block) and to in earlier for to in block.terminator.operands):
                block.terminator.set_metadata("llvm.loop", loop)


class _UnfinishedLibrary(codegen.JITCodeLibrary):
    """Code that is only ever linked into a kernel, which is then optimised as a whole.

    Numba would optimise and assemble it on its own as well, for a third of the compile time.
    """

    def add_ir_module(self, ir_module: ir.Module) -> None:
        _keep_loops_rolled(ir_module)
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_callee(function: Callable[..., Any], args: tuple[Any, ...], **options: bool) -> Any:
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), {**_OPTIONS, **options})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _UnfinishedLibrary(target.codegen(), function.__qualname__)
    # Numba's many small objects would have the collector take a tenth of the time. The compiler's
    # lock is held, so no other thread saves the raised threshold.
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 100_000))
    try:
        return compiler.compile_extra(typing, target, function, args, None, flags, {}, library)
    finally:
        gc.set_threshold(*thresholds)


def _callee(function: Callable[..., Any], attributes: tuple[str, ...] = (), **options: bool) -> Any:
    compiled = functools.cache(lambda args: compile_callee(function, args, **options))

    class Typing(templates.AbstractTemplate):
        key = function

        def generic(self, args: tuple[Any, ...], _: Any) -> Any:
            return compiled(tuple(map(types.unliteral, args))).signature

    templates.infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = compiled(tuple(signature.args))
        context.add_linking_libs([result.library])
        callee = context.declare_function(builder.module, result.fndesc)
        status, value = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, args, attrs=attributes
        )
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return value

    return function


def inline(function: Callable[..., Any]) -> Any:
    """A function that kernels call, and that becomes part of them."""
    return _callee(function, forceinline=True)


def routine(function: Callable[..., Any]) -> Any:
    """A function that kernels call, large or rare enough to stay a call."""
    return _callee(function)


def noinline(function: Callable[..., Any]) -> Any:
    """A function that is never inlined, because its loop needs every register."""
    return _callee(function, attributes=("noinline",))


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """A function that kernels call through its `address`, and so need not be compiled with."""
    compiled: Any = CFunc(function, (signature.args, signature.return_type), {}, _OPTIONS)
    compiled._cache = _DiskCache(function)
    with _holding_interrupts():
        compiled.compile()
    return compiled
