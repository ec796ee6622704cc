"""Keeps a fork from copying a lock that another thread's fit holds.

The child has only the thread that forked, so it would wait for such a lock for ever. A first fit
imports Numba and compiles, and holds the locks of both for seconds. Neither can be left half done,
so a fork waits until the import, or the kernel that is being compiled, is finished.
"""

import _imp
import concurrent.futures.thread  # noqa: F401  See the end of this file.
import contextlib
import functools
import logging  # noqa: F401
import os
import sys
import threading
import time
import traceback
from itertools import dropwhile
from types import FrameType
from typing import Any

POLL_SECONDS = 0.005
# In seconds. The other thread may itself be waiting for the one that forks, which must then go on.
LONGEST_WAIT = 120


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks = contextlib.ExitStack()


_held = _Held()


def _is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "gpukmeans"


def _is_importing_for_us(innermost: FrameType) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(innermost)]
    called_by_us = dropwhile(lambda name: not _is_ours(name), reversed(modules))
    return "importlib._bootstrap" in called_by_us


def _another_thread_is_importing() -> bool:
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return any(map(_is_importing_for_us, stacks.values()))


def _compiler_lock() -> Any:
    """The `RLock` that Numba holds while it compiles, or None if Numba is not imported yet."""
    wrapper = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    return wrapper and wrapper._lock


def _take_locks() -> None:
    locks, deadline = _held.locks, time.monotonic() + LONGEST_WAIT
    while True:
        # The compiler imports as it works, so its lock comes first.
        if (compiler_lock := _compiler_lock()) and compiler_lock.acquire(timeout=LONGEST_WAIT):
            locks.callback(compiler_lock.release)
        # No new import can begin while this is held.
        _imp.acquire_lock()
        locks.callback(_imp.release_lock)
        settled = _compiler_lock() is compiler_lock and not _another_thread_is_importing()
        if settled or time.monotonic() > deadline:
            break
        locks.close()
        time.sleep(POLL_SECONDS)
    # Numba also calls LLVM outside the compiler's lock, as when it frees a module.
    if llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        locks.enter_context(llvm._lock)


def _release_locks() -> None:
    _held.locks.close()


def _renew_property_locks() -> None:
    """Before Python 3.12, all the objects of a class share a lock for each `cached_property`."""
    modules = [module for name, module in sys.modules.copy().items() if _is_ours(name) and module]
    classes = {
        kind for module in modules for kind in vars(module).values() if isinstance(kind, type)
    }
    for kind in classes:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


# `logging` and `concurrent.futures` also take locks before a fork, and the other thread needs those
# to finish. The hook that is registered last runs first, so both are imported above.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
