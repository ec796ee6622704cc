"""Send small inputs down the paths that large ones take."""

import contextlib
import math

import pytest

from tests.support.cuda_routes import CUDA_ROUTES, take_cuda_route

CPU_ROUTES = ["cpu", "cpu-direct", "cpu-cells", "cpu-hamerly", "cpu-yinyang", "cpu-narrow-yinyang"]
FAST_ROUTES = [*CPU_ROUTES, *CUDA_ROUTES]


@contextlib.contextmanager
def take_route(route):
    """Yields the `backend` argument. A bare backend name leaves every choice to the library."""
    backend, _, screen = route.partition("-")
    on_gpu = take_cuda_route(screen) if backend == "cuda" else contextlib.nullcontext()
    with on_gpu, pytest.MonkeyPatch.context() as patch:
        if backend == "cpu" and screen:
            force_cpu_screen(patch, screen)
        yield backend


def force_cpu_screen(patch, screen):
    """Blocks are tiny and threads eager, so that a few rows cross every edge."""
    from gpukmeans._backends.cpu import choice, means, screened, table, workers, yinyang_screen

    def choose(n, d, k, problems, passes):
        if screen == "cells" and d <= 4:
            return choice.CellScreen
        if screen == "direct" or (screen == "cells" and passes == 1):
            return choice.DirectScreen
        if passes == 1:
            return choice.StreamedScreen
        if screen in ("cells", "elkan"):  # Rows too wide for cells serve to test this one.
            return choice.ElkanScreen
        return choice.HamerlyScreen if screen == "hamerly" else choice.YinyangScreen

    patch.setattr(screened, "choose_screen", choose)
    patch.setattr(screened, "int16_is_too_coarse", lambda *_: False)
    patch.setattr(screened, "tolerable_rechecks", lambda *_: math.inf)
    patch.setattr(yinyang_screen, "NARROW_PANELS_FROM", 0 if screen == "narrow-yinyang" else 10**9)
    patch.setattr(table, "MOST_BLOCK_ROWS", 64)
    patch.setattr(table, "BATCH_BYTES", 1)
    patch.setattr(table, "MANY_LABELS", 100)
    patch.setattr(workers, "WORTH_A_THREAD", 500)
    patch.setattr(workers, "WORTH_A_PIECE", 200)
    patch.setattr(workers, "WORTH_A_PYTHON_TASK", 2000)
    if screen == "yinyang":
        force_principal_axes(patch)
    if screen == "narrow-yinyang":
        patch.setattr(yinyang_screen, "MOST_GROUPS", 5)
        patch.setattr(means, "COPIES_BYTES", 0)
        patch.setattr(means, "COPIES_BYTES_A_ROW", 0)
        force_far_groups(patch)


def force_principal_axes(patch):
    """However little they rule out. A single pass still gives them up, if they leave over half."""
    from gpukmeans._backends.cpu import projected_screen, screened, yinyang_screen

    for module in (screened, yinyang_screen):
        patch.setattr(module, "axes_may_pay", lambda *_, **__: True)
    patch.setattr(projected_screen, "most_pairs", lambda k, *_: k / 2)
    patch.setattr(yinyang_screen, "MOST_LEFT_BY_PROBE", math.inf)
    patch.setattr(yinyang_screen, "MOST_LEFT_BY_ROUND", 2)


def force_far_groups(patch):
    """Any recheck starts a search, and any small gap makes a group, however useless."""
    from gpukmeans._backends.cpu import far_groups, screened

    patch.setattr(screened, "tolerable_rechecks", lambda *_: 0)
    patch.setattr(screened, "pass_is_worth_repeating", lambda *_: True)
    patch.setattr(far_groups, "GAP_RATIO", 1.5)
