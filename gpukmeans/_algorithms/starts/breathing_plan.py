"""How hard the breaths search. It depends on the shape of the problems, and never on a clock."""

import math
from typing import NamedTuple

from .samples import Population

# A small sample gives rough centres, and the breaths then run on a large one.
SMALL_ROWS, SMALL_ROWS_A_CENTER = 512, 24
LARGE_ROWS, LARGE_ROWS_A_CENTER = 2400, 128
LARGE_SHARE, MOST_ROWS_A_CENTER = 8, 512
CHEAP_VALUES = 1 << 18  # past this, a sample has only the rows that its centres need

# The centres that the first and the last breath add, in shares of k.
DEEPEST, SHALLOWEST = 0.5, 0.12
BREATHS_A_DOUBLING, FEWEST_BREATHS = 1, 2
# From this k, the merges on the host cost more than the rounds, unless the rows are many.
LARGE_K, ROWS_A_CENTER_A_BREATH, MOST_LARGE_BREATHS = 200, 64, 8
# So they do in a batch of more problems than this, which therefore plans fewer breaths.
LARGE_BATCH, BATCH_BREATHS = 8, 3

# Small problems search from several starts at once, for little more than the Python of one.
MOST_COPIES, MOST_TINY_COPIES, TINY_ROWS = 8, 32, 1024
# With very few centres a breath has few moves to try, so the copies have at least this many
# between them, if they fit in this many values.
FEWEST_CENTERS, MOST_COPIED_VALUES = 12, 1 << 23
NANOSECONDS_A_ROUND = 140_000
# Rows times centres. Below this, a problem's rounds take less time than the Python around them.
SMALL_PROBLEM = 1_000_000


class BreathingPlan(NamedTuple):
    copies: int  # of each problem, searched side by side
    rough_rows: int  # in the sample that gives rough centres; 0 if the search needs none
    search_rows: int  # in the sample that the breaths run on
    depths: list[int]  # how many centres each breath adds
    polish: bool  # whether mini-batches should follow


def plan_breaths(population: Population, k: int) -> BreathingPlan:
    count, n, d = population.count, population.longest, population.row_values
    small = max(min(SMALL_ROWS, CHEAP_VALUES // d), SMALL_ROWS_A_CENTER * k)
    large = max(min(LARGE_ROWS, CHEAP_VALUES // d), LARGE_ROWS_A_CENTER * k)
    large = max(large, min(n // LARGE_SHARE, MOST_ROWS_A_CENTER * k))
    large = n if n <= 1.5 * large else large

    round_time = large * (8 + k * (d + 4) / 40)
    if population.dataset.problems.sparse:
        round_time += 10 * k * population.dataset.problems.rows.shape[1]  # the centres are dense
    # A batch may take longer than one problem, but less for each. A sample gets half the time,
    # because drawing it takes some too.
    budget = NANOSECONDS_A_ROUND / math.sqrt(count) / (1 if large == n else 2)
    most = max(MOST_COPIES, min(TINY_ROWS // n, MOST_TINY_COPIES))
    fewest = min(FEWEST_CENTERS // k, MOST_COPIED_VALUES // (count * large * (d + 8)))
    copies = max(1, fewest, min(int(budget / round_time), most))

    breaths = max(round(BREATHS_A_DOUBLING * math.log2(k)), FEWEST_BREATHS)
    if k >= LARGE_K:
        breaths = min(1 + n // (ROWS_A_CENTER_A_BREATH * k), MOST_LARGE_BREATHS)
    if count > LARGE_BATCH:
        breaths = min(breaths, BATCH_BREATHS)
    fall = (SHALLOWEST / DEEPEST) ** (1 / max(1, breaths - 1))
    depths = [max(math.ceil(k * DEEPEST * fall**number), 2) for number in range(breaths)]

    rough = 0 if large == n and (copies > 1 or n <= 2 * small) else small
    polish = n * k >= SMALL_PROBLEM and n >= SMALL_ROWS_A_CENTER * k
    return BreathingPlan(copies, rough, large, depths, polish)
