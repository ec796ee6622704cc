"""Ctrl-C is seen within a second in every phase, and leaves nothing running."""

import contextlib
import gc
import signal
import time

import numpy as np
import pytest
from llvmlite.binding import ModuleRef
from numba.core.compiler_lock import global_compiler_lock
from scipy import sparse

from gpukmeans import choose_k, fit, fit_batch
from gpukmeans._backends.cpu import workers
from gpukmeans.kernels.cpu.runtime import jit, worker_slots

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")

OPTIONS = {"backend": "cpu", "n_threads": 1, "max_iter": 2, "random_state": 0}


@contextlib.contextmanager
def every_few_milliseconds(handler):
    """Of this process's CPU time, so a busy machine changes nothing."""
    before = signal.signal(signal.SIGPROF, lambda *_: handler())
    gc.disable()  # A full collection would be the longest wait.
    signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        gc.enable()


def as_sparse(X):
    return sparse.csr_array(np.where(X > 1, X, 0))


# Each takes about a second. Among equal centres no screen helps.
CALLS = {
    "auto, diffuse": lambda X: fit(X, 1000, **OPTIONS),
    "auto, few columns": lambda X: fit(X.reshape(-1, 4)[::4], 1500, **OPTIONS),
    "k-means++": lambda X: fit(X, 500, "k-means++", **OPTIONS),
    "equal centres": lambda X: fit(X, 1000, np.full((1000, 64), 1e3), **OPTIONS),
    "manhattan": lambda X: fit(X, 1000, X[::60], metric="manhattan", **OPTIONS),
    "sparse": lambda X: fit(as_sparse(X), 500, **OPTIONS),
    "batch": lambda X: fit_batch(X.reshape(-1, 600, 16), 64, **OPTIONS),
    "choose_k": lambda X: choose_k(X, range(1, 40), **OPTIONS),
    "nearest": lambda X: fit(X[::20], 3000, X[::20], **OPTIONS).nearest(X, 100),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_signals_are_seen_throughout(call):
    X = np.random.default_rng(0).standard_normal((60_000, 64), np.float32)
    seen = [(time.thread_time(), False)]

    def note():
        seen.append((time.thread_time(), global_compiler_lock.is_locked()))

    with every_few_milliseconds(note):
        call(X)
        note()
    times, compiling = np.transpose(seen)
    waits = np.diff(times)[compiling[1:] == 0]
    assert waits.max() < min(1, waits.sum() / 3)


def test_an_interrupt_inside_llvm_waits_for_it_to_return(monkeypatch, tmp_path):
    """Linking frees a module. Cut off before it notes that, llvmlite would free it again."""
    monkeypatch.setenv("GPUKMEANS_CACHE_DIR", str(tmp_path))
    link, finished = ModuleRef.link_in, []

    def interrupted_link(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        finished.append(link(*arguments, **options))

    double, handler = jit.kernel(lambda value: 2 * value), signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch:
        patch.setattr(ModuleRef, "link_in", interrupted_link)
        with pytest.raises(KeyboardInterrupt):
            double(4)
    assert finished
    assert signal.getsignal(signal.SIGINT) is handler
    assert double(4) == 8


@worker_slots.parallel
def take_long(piece, entered, left, churn):
    for item in range(piece[0], piece[1]):
        entered[item] = True
        for step in range(20_000_000):
            churn[step % len(churn)] += churn[0] + 1
        left[item] = True


def test_an_interrupt_leaves_no_helper_inside_a_kernel(monkeypatch):
    """It would write to arrays that have been freed."""
    entered, left, work, calls = (
        np.zeros(50, bool),
        np.zeros(50, bool),
        worker_slots.work_and_wait,
        [],
    )

    def interrupted_once(slots, most):
        calls.append(most)
        if len(calls) > 1:
            return work(slots, most)
        while entered.sum() <= left.sum():
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(worker_slots, "work_and_wait", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        workers.Workers(2).share(take_long, 50, 1e9, lambda _: (entered, left, np.zeros(8)))
    assert 0 < entered.sum() == left.sum() < 50
