"""The screens that read the rows in place, and that every other one falls back on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gpukmeans.kernels.cuda.assign.minima import CHUNK
from gpukmeans.kernels.cuda.runtime.rows import Kind
from .arguments import Launch
from .first_use import KernelTrial
from .gpu import Properties
from .labelling import CudaScreen, Labelling
from .plans import INSTRUCTIONS_A_BYTE, Size, plan_direct, round_up
from .trials import MANY_ROWS, LabelsTrial


@dataclass(frozen=True)
class RecheckAlone(CudaScreen):
    """Rules nothing out, and so is only a last resort."""

    def __str__(self) -> str:
        return "recheck"

    def cost(self, size: Size, item_bytes: int, passes: float) -> float:
        return math.inf

    def trials(self, kind: Kind, size: Size, card: Properties) -> list[KernelTrial]:
        # The third pass is replayed as a graph.
        return [LabelsTrial(self, kind, (45, 70, 70), passes=3)]

    def launches(self, labelling: Labelling, copy: None) -> Iterator[Launch]:
        yield labelling.preparing()
        yield labelling.rechecking(labelling.running)


@dataclass(frozen=True)
class CudaDirectScreen(CudaScreen):
    def __str__(self) -> str:
        return "direct"

    def cost(self, size: Size, item_bytes: int, passes: float) -> float:
        arithmetic = round_up(size.k, CHUNK) * (2.2 * size.d + 3) + 8 * size.d + 150
        return max(arithmetic, INSTRUCTIONS_A_BYTE * item_bytes * size.d)

    def trials(self, kind: Kind, size: Size, card: Properties) -> list[KernelTrial]:
        return [
            *RECHECK_ALONE.trials(kind, size, card),
            # Two blocks share the centres for one tile of wide rows, and merge their results.
            LabelsTrial(self, kind, (100, 70, 140), blocks=2),
            LabelsTrial(self, kind, (2 * MANY_ROWS, plan_direct(size, card).few_columns or 9, 19)),
            LabelsTrial(self, kind, (300, 20, 70)),
        ]

    def launches(self, labelling: Labelling, copy: None) -> Iterator[Launch]:
        yield labelling.preparing()
        close_calls = labelling.row_list("close")
        yield labelling.screening_directly(labelling.running, close_calls)
        yield labelling.rechecking(close_calls)


DIRECT, RECHECK_ALONE = CudaDirectScreen(), RecheckAlone()
