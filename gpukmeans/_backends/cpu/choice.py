"""Which screen suits a problem. The figures come from timings on AVX2 and AVX-512."""

from gpukmeans.kernels.cpu.assign.cells import MOST_COLUMNS
from gpukmeans.kernels.cpu.runtime.rows import ROW_LANES
from .cell_screen import CellScreen
from .elkan_screen import ElkanScreen
from .hamerly_screen import HamerlyScreen, StreamedScreen
from .screens import DirectScreen
from .yinyang_screen import NARROW_PANELS_FROM, YinyangScreen, choose_grouping

ScreenKind = type[DirectScreen | CellScreen | HamerlyScreen | ElkanScreen | YinyangScreen]

# The screens' error bounds hold up to this many columns, and the float32 ones this many centres.
MOST_SCREENED = 1 << 20
# What a screen costs in Python, in nanoseconds: once, and in each round.
SET_UP = 65_000
EACH_PASS = 1_500
# The most centres for the Hamerly screen, with few columns and with many. Past that, more
# bounds save more arithmetic than their upkeep costs. Wider vectors favour the arithmetic.
MOST_HAMERLY = (100, 40) if ROW_LANES == 8 else (64, 24)
# Grouping a problem's centres takes as long as a Hamerly pass of about this many products.
GROUPING_PRODUCTS = 4e7
# Over the passes after the first, it takes this many rows to repay ordering many centres.
FEWEST_YINYANG_ROWS = 5000
# Sorting the rows into tiles takes this many rounds to repay.
FEWEST_ELKAN_PASSES = 4
# With few columns and centres, float32 differences cost less than keeping margins.
MOST_DIRECT_COLUMNS = 6
# In nanoseconds for each problem: what it costs to look for far groups.
GROUP_SEARCH = 300_000


def choose_screen(n: int, d: int, k: int, problems: int, passes: int) -> ScreenKind | None:
    """For `passes` over problems of n rows. None means float64 throughout."""
    # In nanoseconds: what each pass saves, less the conversion of the centres and of the rows.
    saved = passes * (n * (1 + k * (d + 2) / 25) - k * d / 2) - n * (13 + d / 12)
    if problems * saved < SET_UP + passes * EACH_PASS or n <= 8 or k == 1 or d > MOST_SCREENED:
        return None
    if d <= MOST_COLUMNS and k < MOST_SCREENED:
        # Sorting a row costs as much as 300 distances.
        return CellScreen if n >= 5000 and passes * (k + 2) >= 300 else DirectScreen
    if passes == 1:
        return StreamedScreen
    if d <= MOST_DIRECT_COLUMNS and 5 * k <= 2 * MOST_HAMERLY[0]:
        return DirectScreen
    is_wide = d >= NARROW_PANELS_FROM
    most_hamerly = MOST_HAMERLY[1] if is_wide else MOST_HAMERLY[0] * min(1, 32 / (d + 8))
    if k <= most_hamerly or n * k * (d + 10) < GROUPING_PRODUCTS:
        return HamerlyScreen
    # A tile's margins take k / 8 bytes a row, which with the int16 rows must not outgrow X.
    if is_wide or k > 16 * (d + 32):
        return YinyangScreen if n * (passes - 1) >= FEWEST_YINYANG_ROWS else HamerlyScreen
    return ElkanScreen if passes >= FEWEST_ELKAN_PASSES else HamerlyScreen


def screen_bytes(kind: ScreenKind | None, n: int, d: int, k: int) -> int:
    """About what a screen keeps for n rows in all: its copy of them, and their bounds."""
    if kind in (DirectScreen, CellScreen):
        return n * (4 * d + (12 if kind is CellScreen else 4))
    if kind is ElkanScreen:
        return n * (2 * d + 24 + max(d, k // 8))
    if kind is YinyangScreen:
        return n * (2 * d + 14 + 2 * choose_grouping(k, d).groups)
    return n * (2 * d + 12) if kind is HamerlyScreen else 0


def int16_is_too_coarse(d: int, k: int, left_to_float64: float) -> bool:
    """Whether the direct screen would be faster, if a row leaves this many distances to float64."""
    # In nanoseconds a row. Past some hundreds of centres, group bounds spare the others.
    spared = ((k + 4) * (d + 4) / 55 - min(k, 200) * (d + 30) / 250) * 8 / ROW_LANES
    return k < MOST_SCREENED and left_to_float64 * _recheck_time(d) > max(spared, 3)


def tolerable_rechecks(n: int, d: int, k: int, problems: int) -> float:
    """For a pass over n rows in all. Past this many, it pays to look for far groups."""
    half_a_pass = n * max(10, (min(k, 200) + 4) * (d + 6) / 160)
    return max(half_a_pass, problems * GROUP_SEARCH) / _recheck_time(d)


def pass_is_worth_repeating(n: int, d: int, rechecks_to_come: float) -> bool:
    """Whether finding far groups and labelling every row anew is faster than going on."""
    # In nanoseconds. A row with many candidates takes less time for each than `_recheck_time`.
    return rechecks_to_come * (3 + d / 14) > n * (50 + 2.5 * d)


def _recheck_time(d: int) -> float:
    """In nanoseconds, for a float64 distance from a row that has few candidates."""
    return 25 + d / 5
