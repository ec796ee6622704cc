"""Mini-batch passes: each batch pulls the centres towards its own means, less and less hard.

Lloyd's rounds stall in many dimensions, because each row has pulled its own centre towards it.
Fresh batches have no such hold, and their noise shakes the centres out of poor minima.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.progress import tell
from gpukmeans._core.steps import Pull, as_valid_centers
from .moves import WeightedCenters, merge, split
from .neighbours import search_by
from .samples import Population, Sample, spread_fractions

# Fewer rows a centre need more passes: one and a bit, and enough to bring each this many rows more.
BASE_PASSES, MORE_ROWS_A_CENTER = 1.2, 750
FEWEST_PASSES, MOST_PASSES = 2, 3.6
# From this k, each doubling may take one more pass, up to two.
VERY_LARGE_K = 1024
POLISH_PASSES = 2.5
# A step has a fixed cost, which about this many products of a row's and a centre's values repay.
PRODUCTS_A_STEP = 2e7
STEPS, POLISH_STEPS = (14, 40), (7, 24)  # the fewest and the most
FEWEST_ROWS_A_CENTER, MOST_ROWS_A_CENTER = 4, 1024

# A centre with m rows in a batch moves m / (m + damping) of the way to their mean. The damping
# grows with time. It is the same for all, or small clusters would jitter most and lose their rows.
FIRST_DAMPING, LAST_DAMPING, DAMPING_POWER = 6, 80, 4
FULL_DAMPING_ROWS = 35  # with fewer rows a centre than this, the damping is less in proportion
# Early steps go beyond the mean by up to this share, since the centres keep their course.
OVERSHOOT = 0.7
WEIGHT_MEMORY = 0.85

# Seeds start near their mean. One left on its row would keep little else in many dimensions.
SEED_SPREAD = 0.1
# In shares of k: the centres too many at first. Then, at even intervals, the surplus to merge down
# to and the centres to add. Merging to below k would lose small clusters.
SURPLUS = 0.3
MOVES = ((0.1, 0.25), (0.1, 0.25), (0.1, 0.2), (0.18, 0), (0.08, 0), (0, 0))

# Short of these, or where seeds leave less than this share of the variance, breaths do better.
FEWEST_COLUMNS, FEWEST_CENTERS, FEWEST_ROWS = 24, 16, 4096
DIFFUSE = 0.2
PROBE_ROWS = 128


def is_diffuse(population: Population, k: int, rng: np.random.Generator) -> bool:
    """Whether the data is large, and k random rows leave much of its variance unexplained."""
    problems, count = population.dataset.problems, population.count
    if problems.rows.shape[1] < FEWEST_COLUMNS or k < FEWEST_CENTERS:
        return False
    if population.longest < max(FEWEST_ROWS, 4 * FEWEST_ROWS_A_CENTER * k):
        return False
    probe = population.drawn(spread_fractions(rng, count, PROBE_ROWS), k, passes=1).dataset
    seeds = population.points(k, rng)
    probe.assigner.label(as_valid_centers(seeds, problems))
    # Not the median: among over k clear clusters, most rows have no seed in their own.
    costs = np.quantile(to_host(probe.assigner.costs()).reshape(count, -1), 0.25, axis=1)
    some = seeds[:, :: -(-k // PROBE_ROWS)]
    pairs = problems.metric.costs(some, np.roll(some, some.shape[1] // 2, axis=1))
    return bool(np.mean(costs > DIFFUSE * np.median(pairs, axis=1) / 2) > 0.5)


def anneal(population: Population, k: int, rng: np.random.Generator) -> WeightedCenters:
    """Start with centres to spare, move some now and then, and merge the surplus away."""
    problems, surplus = population.dataset.problems, math.ceil(SURPLUS * k)
    passes = BASE_PASSES + MORE_ROWS_A_CENTER * k / population.longest
    most = MOST_PASSES + min(max(math.log2(k / VERY_LARGE_K), 0), 2)
    passes = min(max(passes, FEWEST_PASSES), most)
    seeds = population.points(k + surplus, rng)
    middle = seeds.mean(axis=1, keepdims=True)
    seeds = as_valid_centers(middle + SEED_SPREAD * (seeds - middle), problems)
    weighted = WeightedCenters(seeds, np.zeros(seeds.shape[:2]))

    passes /= 1 + SURPLUS * 2 / 3  # about the mean number of centres, over k
    steps = _steps(population, k, passes, *STEPS)
    batches = _batches(population, k, passes, steps, rng)
    moves = {steps * at // (len(MOVES) + 1): move for at, move in enumerate(MOVES, 1)}
    batch = None
    for number, (progress, rows) in enumerate(batches, 1):
        weighted, batch = _step(population, rows, weighted, progress, batch)
        if number in moves:
            weighted = _on_host(weighted)
            spare, extra = (math.ceil(share * k) for share in moves[number])
            search = search_by(population.dataset, *weighted)
            weighted, _ = merge(weighted, k + spare, problems.metric, rng, search)
            if extra:
                added = split(batch.clusters(), extra, rng)
                weighted = weighted.joined(WeightedCenters(added, np.zeros(added.shape[:2])))
    return _on_host(weighted)


def polish(
    population: Population, weighted: WeightedCenters, rng: np.random.Generator
) -> WeightedCenters:
    """Fit centres that have seen only a sample to all the rows."""
    k = weighted.weights.shape[1]
    steps, batch = _steps(population, k, POLISH_PASSES, *POLISH_STEPS), None
    for progress, rows in _batches(population, k, POLISH_PASSES, steps, rng):
        weighted, batch = _step(population, rows, weighted, progress, batch)
    return _on_host(weighted)


def _on_host(weighted: WeightedCenters) -> WeightedCenters:
    return WeightedCenters(*map(to_host, weighted))


def _steps(population: Population, k: int, passes: float, fewest: int, most: int) -> int:
    """Reading and summing a row costs about as much as comparing it with 100 centres."""
    d = population.dataset.problems.rows.shape[1]
    products = population.count * population.longest * (k + 100) * (d + 8)
    filled = math.ceil(passes * population.longest / (FEWEST_ROWS_A_CENTER * k))
    return max(min(int(products / PRODUCTS_A_STEP), filled, most), fewest)


def _batches(
    population: Population, k: int, passes: float, steps: int, rng: np.random.Generator
) -> Iterator[tuple[float, Array]]:
    """How far along each step is, and its rows.

    A batch has a row from each of some equal slices of the rows, and the next has the row after.
    So no row returns before all have been seen, and nothing of size n is shuffled.
    """
    n = population.longest
    size = min(max(int(passes * n / steps), FEWEST_ROWS_A_CENTER * k), MOST_ROWS_A_CENTER * k, n)
    batches = population.rotating_rows(rng.random((population.count, size)), size / n)
    return ((number / (steps - 1), next(batches)) for number in range(steps))


def _step(
    population: Population,
    rows: Array,
    weighted: WeightedCenters,
    progress: float,
    last: Sample | None,
) -> tuple[WeightedCenters, Sample]:
    """The centres may come and go on the dataset's device, so that no step waits for another."""
    tell("start: mini-batches", progress)
    k = weighted.weights.shape[1]
    if last and last.dataset.problems.k >= k:
        batch = Sample(population.dataset.resample(last.dataset, rows), last.weights)
    else:
        batch = population.sample_of(rows, k, passes=1)
    damping = FIRST_DAMPING * (LAST_DAMPING / FIRST_DAMPING) ** progress**DAMPING_POWER
    damping *= min(1, population.longest / (FULL_DAMPING_ROWS * k))
    pull = Pull(1 + OVERSHOOT * (1 - progress), damping, WEIGHT_MEMORY, batch.weights)
    return WeightedCenters(*batch.dataset.pull_centers(*weighted, pull)), batch
