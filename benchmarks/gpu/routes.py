"""Force each choice that the GPU backend makes, so that one run on a card can set its threshold."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from gpukmeans._backends.cuda import assigner, choice, device, plans, routines, update
from gpukmeans._backends.cuda.cell_screen import CELLS
from gpukmeans._backends.cuda.direct_screen import DIRECT
from gpukmeans._backends.cuda.gpu import open_gpu
from gpukmeans._backends.cuda.tensor_screen import TensorScreen
from gpukmeans.kernels.cuda.assign import cells
from .shapes import Shape

# With more values in the centres, the direct screen would take seconds, and surely lose.
MOST_DIRECT_VALUES = 1 << 17

Route = tuple[str, AbstractContextManager[Any]]


def _screen(screen: Any) -> Route:
    return str(screen), mock.patch.object(choice, "choose_screens", return_value=[screen])


def of_rounds(shape: Shape) -> Iterator[Route]:
    size = plans.Size(shape.problems * shape.n, shape.d, shape.k, shape.problems)
    tiles = plans.tensor_tiles(size, open_gpu().properties)
    yield from (_screen(TensorScreen(tile)) for tile in tiles)
    if shape.d <= cells.COLUMNS:
        yield _screen(CELLS)
    if shape.k * shape.d <= MOST_DIRECT_VALUES:
        yield _screen(DIRECT)
    if tiles:
        one_group = dict.fromkeys(plans.FEWEST_GROUP_CENTERS, shape.k)
        yield "one group", mock.patch.dict(plans.FEWEST_GROUP_CENTERS, one_group)
        yield "no bounds", mock.patch.object(assigner, "FEW_PASSES", float("inf"))
    yield plans.BY_PRODUCT, mock.patch.object(update, "scales_exactly", return_value=False)
    yield "no graphs", mock.patch.object(routines, "RUNS_BEFORE_GRAPH", -1)
    yield "no rounds ahead", mock.patch.object(assigner, "MOST_ROUNDS_AHEAD", 1)


def without(step: str) -> AbstractContextManager[Any]:
    """One of `plans.STEPS` takes the simpler way."""
    tried = device.TRIED
    choices = tried._replace(takes=lambda table, own: own != step and tried.takes(table, own))
    return mock.patch.object(device, "TRIED", choices)
