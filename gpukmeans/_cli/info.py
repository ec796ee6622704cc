"""`gpukmeans info`."""

import platform
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from gpukmeans._backends.cuda.gpu import GpuUnavailableError, open_gpu, spell_bytes
from gpukmeans._core.text import counted
from gpukmeans.plot import new_figure


def run(options: Namespace) -> None:
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    parts = [("numpy", f"works: NumPy {np.__version__}, the slow reference"), ("cpu", _cpu())]
    for name, state in [*parts, *_gpus(), ("pictures", _pictures())]:
        print(f"{name:9} {' '.join(state.split())}")


def _cpu() -> str:
    try:
        import numba

        from gpukmeans._backends.cpu.workers import Workers
    except ImportError as error:
        return f"does not work: Numba cannot be imported ({error}). Run `pip install -U numba`."
    return f"works: Numba {numba.__version__}, {counted(Workers(None).limit, 'thread')}"


def _gpus() -> Iterator[tuple[str, str]]:
    try:
        import cupy

        cards = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):
        cards = 0  # `open_device` has the words for the cause.
    for index in range(max(1, cards)):
        name = f"cuda:{index}" if cards else "cuda"
        try:
            device = open_gpu(index)
        except GpuUnavailableError as error:
            yield name, f"does not work: {error}"
        else:
            card, free = device.properties, spell_bytes(device.free_bytes())
            yield name, f"works: {card.name} ({card.architecture}), {free} free"


def _pictures() -> str:
    try:
        new_figure(1, 1)
    except ImportError as error:
        return f"do not work: {error}"
    return "work"
