"""Which screen assigns the rows: a pure function of the problem and the card."""

from .cell_screen import CELLS
from .direct_screen import DIRECT, RECHECK_ALONE
from .gpu import Properties
from .labelling import CudaScreen
from .plans import Size, tensor_tiles
from .tensor_screen import TensorScreen


def choose_screens(
    size: Size, item_bytes: int, passes: float, card: Properties
) -> list[CudaScreen]:
    """The cheapest screen, then each simpler one to fall back on if it fails its trials."""
    chains: list[list[CudaScreen]] = [
        [DIRECT],
        [CELLS, DIRECT],
        [*map(TensorScreen, tensor_tiles(size, card)), DIRECT],
    ]
    return [*min(chains, key=lambda chain: chain[0].cost(size, item_bytes, passes)), RECHECK_ALONE]
