"""Which screen suits a problem. The figures come from timings on AVX2."""

from ...kernels.cpu.cells import MOST_COLUMNS
from .cell_screen import CellScreen
from .flat_screen import FlatScreen, StreamedScreen
from .grid_screen import NARROW_PANELS_FROM, GridScreen
from .screens import DirectScreen

ScreenKind = type[DirectScreen | CellScreen | FlatScreen | GridScreen]

# The screens' error bounds are derived for at most this many columns, and float32's for centres.
MOST_SCREENED = 1 << 20
# What a screen costs in Python, in nanoseconds: once, and in each round.
SET_UP = 250_000
EACH_PASS = 8_000


def choose_screen(n: int, d: int, k: int, problems: int, passes: int) -> ScreenKind | None:
    """For `passes` over problems of n rows. None means float64 throughout."""
    saved = problems * n * k * (d + 2) / 16 - EACH_PASS
    if n <= 8 or passes * k <= 4 or passes * saved < SET_UP or d > MOST_SCREENED:
        return None
    if d <= MOST_COLUMNS and k < MOST_SCREENED:
        # Sorting a row costs as much as 170 distances.
        return CellScreen if n >= 5000 and passes * (k + 2) >= 170 else DirectScreen
    if passes == 1:
        return StreamedScreen
    # Group bounds pay once they spare more arithmetic than their upkeep costs.
    return FlatScreen if k <= (24 if d >= NARROW_PANELS_FROM else 96) else GridScreen
