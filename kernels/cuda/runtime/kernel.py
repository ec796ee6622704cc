"""Kernels: declared once, compiled for an architecture on demand, and kept on disk."""

import contextlib
import hashlib
import inspect
import io
import re
import sys
import threading
import time
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from ...common.cache import cache_directory, code_settings, count_compile_time, write_atomically
from . import assembler, compiler
from .compiler import types
from .signature import Group, Parameter, read_signature


class Binary(NamedTuple):
    """A kernel compiled for one architecture."""

    ptx: str
    cubin: bytes
    log: str

    @property
    def entry(self) -> str:
        """The kernel's symbol in the cubin."""
        (name,) = re.findall(r"\.entry\s+([\w$]+)", self.ptx)
        return name


class Kernel:
    """A function with its signature and launch bounds. Make one with `kernel`."""

    def __init__(
        self,
        function: Callable[..., None],
        threads: int,
        blocks_per_sm: int | None,
        dtypes: Mapping[str, DTypeLike],
    ) -> None:
        self.name = function.__name__
        self.threads = threads
        self.signature = read_signature(function, dtypes)
        self._function = function
        self._launch_bounds = (threads,) if blocks_per_sm is None else (threads, blocks_per_sm)
        self._binaries: dict[str, Binary] = {}
        self._lock = threading.Lock()

    def compile(self, architecture: str) -> Binary:
        """The binary for an architecture such as "sm_80" or "sm_90a", from the cache if there."""
        with self._lock:
            if architecture not in self._binaries:
                path = self._cache_path(architecture)
                self._binaries[architecture] = _read(path) or self._build(architecture, path)
            return self._binaries[architecture]

    def _build(self, architecture: str, path: Path) -> Binary:
        started = time.monotonic()
        if self._binaries:
            ptx = next(iter(self._binaries.values())).ptx
        else:
            argument_types = [_numba_type(parameter) for parameter in self.signature]
            ptx = compiler.compile_to_ptx(self._function, argument_types, self._launch_bounds)
        ptx = re.sub(r"(?m)^\.target .*", f".target {architecture}", ptx)
        binary = Binary(ptx, *assembler.assemble(ptx, architecture))
        count_compile_time(time.monotonic() - started)
        with contextlib.suppress(OSError):  # A read-only cache costs time, and nothing else.
            write_atomically(path, _archive(binary))
        return binary

    def _cache_path(self, architecture: str) -> Path:
        content = (_fingerprint(self._function), self.signature, self._launch_bounds)
        digest = hashlib.sha256(repr((content, tool_versions())).encode()).hexdigest()[:24]
        return cache_directory("cuda") / f"{self.name}-{architecture}-{digest}.zip"


def kernel(
    *, threads: int, blocks_per_sm: int | None = None, **dtypes: DTypeLike
) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel whose blocks have `threads` threads, all along x, or fewer if launched so.

    `blocks_per_sm` limits its registers so that this many blocks fit on a multiprocessor. Other
    keywords bind the type variables in its annotations. For variants, declare it inside a cached
    function: whatever it closes over is a compile-time constant, and part of its cache key.

        @functools.cache
        def scale_rows(dtype: np.dtype, width: int) -> Kernel:
            @kernel(threads=128, Element=dtype)
            def scale_rows(X: Pointer[Element], factor: Float32) -> None:
                for column in unrolled(width):
                    X[cuda.grid(1) * width + column] *= factor

            return scale_rows
    """
    return lambda function: Kernel(function, threads, blocks_per_sm, dtypes)


def tool_versions() -> tuple[object, ...]:
    """Of everything between Python source and a cubin, with the compiler's settings."""
    return sys.version_info[:2], compiler.version(), assembler.version(), code_settings()


def _numba_type(parameter: Parameter | Group) -> Any:
    if isinstance(parameter, Group):
        fields = [_numba_type(field) for field in parameter.fields]
        return types.BaseTuple.from_types(fields, parameter.tuple_class)
    scalar = getattr(types, parameter.dtype.name)
    return types.CPointer(scalar) if parameter.is_pointer else scalar


def _fingerprint(value: Any) -> str:
    """A digest of a function's code, and of the constants and callees that Numba freezes in it."""
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        captured = inspect.getclosurevars(value)
        parts = (value.__code__, value.__defaults__, *sorted(captured.nonlocals.items()))
        return _fingerprint((*parts, *sorted(captured.globals.items())))
    if isinstance(value, CodeType):
        return _fingerprint((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, tuple):
        return hashlib.sha256(repr([_fingerprint(item) for item in value]).encode()).hexdigest()
    return value.__name__ if inspect.ismodule(value) else repr(value)


def _read(path: Path) -> Binary | None:
    """An entry that is absent or damaged is a miss. The archive's checksums reveal damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            ptx, cubin, log = map(archive.read, Binary._fields)
    except (OSError, KeyError, zipfile.BadZipFile):
        return None
    return Binary(ptx.decode(), cubin, log.decode())


def _archive(binary: Binary) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in binary._asdict().items():
            archive.writestr(name, content)
    return buffer.getvalue()
