"""Run a test on a real card if there is one, and otherwise on the emulator."""

import contextlib
import functools
import importlib.util
import os

import pytest

CUDA_ROUTES = ["cuda", "cuda-direct", "cuda-tensor"]
HOPPER = (9, 0)


def require(present, what):
    """A missing tool skips the test, except in CI, where nothing may go untested."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def require_compiler():
    require(importlib.util.find_spec("numba_cuda"), "numba-cuda")


@functools.cache
def has_card():
    from gpukmeans._backends.cuda.gpu import GpuUnavailableError, open_gpu

    try:
        open_gpu()
    except GpuUnavailableError:
        return False
    return True


def emulated(capability=HOPPER, **machine):
    require_compiler()
    has_card()  # Asked before the stand-in hides the real CuPy.
    from tests.support.emulator import emulated_gpus, native

    require(native.can_build(), "a C compiler with _Float16")
    return emulated_gpus(capability, **machine)


@contextlib.contextmanager
def any_gpu():
    """Yields CuPy or its stand-in."""
    if has_card():
        yield importlib.import_module("cupy")
    else:
        with emulated() as cupy:
            yield cupy


def screen_of(method):
    """Tests name a tensor-core screen by its tile."""
    from gpukmeans._backends.cuda.tensor_screen import TensorScreen
    from gpukmeans.kernels.cuda.assign.products import Tile

    return TensorScreen(method) if isinstance(method, Tile) else method


@contextlib.contextmanager
def forcing(method):
    """Every assignment takes `method`, or what it returns for the size and the card.

    A group of centres is one tile, if there is room for that many.
    """
    from gpukmeans._backends.cuda import choice, plans

    def choose(size, item_bytes, passes, card):
        return [screen_of(method(size, card) if callable(method) else method)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "choose_screens", choose)
        patch.setattr(plans, "FEWEST_GROUP_CENTERS", {"mma": 1, "wgmma": 1})
        yield


def tiles_of(card):
    from gpukmeans._backends.cuda import plans

    if card.capability < (8, 0):
        pytest.skip("the card is too old for the tensor-core kernels")
    return [plans.NARROW, plans.TALL, *[plans.SQUARE, plans.WIDE] * (card.capability == HOPPER)]


def require_tensor_cores(method):
    from gpukmeans._backends.cuda.gpu import open_gpu

    if hasattr(method, "instruction") and method not in tiles_of(open_gpu().properties):
        pytest.skip(f"the card has no {method.instruction}")


def some_tile(size, card):
    """The larger tiles take turns, which the library would keep for far larger problems."""
    narrow, *larger = tiles_of(card)
    return narrow if size.k < 17 else larger[(size.d + size.k) % len(larger)]


def without_tensor_cores(size, card):
    """Few columns take the cell screen or the direct one in turn."""
    from gpukmeans._backends.cuda.cell_screen import CELLS
    from gpukmeans._backends.cuda.direct_screen import DIRECT

    return CELLS if size.d <= 4 and size.k % 2 else DIRECT


@contextlib.contextmanager
def take_cuda_route(screen):
    with any_gpu():
        method = {"direct": without_tensor_cores, "tensor": some_tile}.get(screen)
        with forcing(method) if method else contextlib.nullcontext():
            yield
