"""Where compiled kernels are kept between processes."""

import functools
import hashlib
import logging
import os
import uuid
from pathlib import Path

import numba

# The settings in `numba.config` that change the compiled code, apart from the choice of processor.
_CODE_SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML"),
    *("LLVM_REFPRUNE_PASS", "LLVM_REFPRUNE_FLAGS", "EXTEND_VARIABLE_LIFETIMES"),
    *("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "DEBUG_JIT", "DEBUG_NRT", "ENABLE_PROFILING"),
    "CUDA_DEBUGINFO_DEFAULT",
)


# Once a process has compiled for this long, it says why it is slow.
SILENT_SECONDS = 2.0
_seconds_compiled = 0.0


def count_compile_time(seconds: float) -> None:
    global _seconds_compiled
    before, _seconds_compiled = _seconds_compiled, _seconds_compiled + seconds
    if before < SILENT_SECONDS <= _seconds_compiled:
        logging.getLogger("gpukmeans").warning(
            "gpukmeans: compiling kernels for this machine; later runs load them from %s",
            _cache_root(),
        )


def code_settings() -> list[object]:
    """They are part of every kernel's key, so that a slow debugging build serves no other run."""
    return [getattr(numba.config, name, None) for name in _CODE_SETTINGS]


@functools.cache
def source_digest(target: str) -> str:
    """A hash of every source for "cpu" or "cuda", since a kernel inlines code from other files."""
    digest, kernels = hashlib.sha256(), Path(__file__).resolve().parents[1]
    for path in sorted([*(kernels / "common").rglob("*.py"), *(kernels / target).rglob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cache_root() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("GPUKMEANS_CACHE_DIR") or Path(user_cache, "gpukmeans"))


def cache_directory(target: str) -> Path:
    """The folder for this version of the kernels. It may not exist, or be writable."""
    return _cache_root() / f"{target}-{source_digest(target)}"


def write_atomically(path: Path, content: bytes) -> None:
    """Other processes see the whole file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
