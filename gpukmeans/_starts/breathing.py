"""Search on a fixed sample: add centres where the error is large, then merge the cheapest away.

A breath is kept if it lowers E. The idea is Fritzke's breathing k-means; merging by Ward's cost
in place of removing centres lets a breath be deep, so that a few do the work of dozens.
"""

import math
from typing import NamedTuple

import numpy as np

from .._progress import tell
from .moves import Layout, cheapest_merges, merge, split
from .samples import Clusters, Population, Sample, spread_fractions

# The first breaths run on a small sample, and clear clusters need no more.
SMALL_ROWS, SMALL_ROWS_A_CENTER = 512, 24
LARGE_ROWS, LARGE_ROWS_A_CENTER = 2400, 128
LARGE_SHARE, MOST_ROWS_A_CENTER = 8, 512
CHEAP_VALUES = 1 << 18  # past this, a sample has only the rows that its centres need

# Shares of k: the random rows that come first, and what each growth adds to them.
FIRST_SEEDS, GROWTH, GROWTHS = 0.6, 0.5, 2
DEEPEST, SHALLOWEST = 0.5, 0.12
ROUNDS_IN, ROUNDS_OUT = 3, 2
BREATHS_A_DOUBLING = 1.2
# With so few centres, a breath that fails has tried most of what there is to try.
FEW_CENTERS = 32
# From this k, the merges on the host cost more than the rounds, unless the rows are many.
LARGE_K, ROWS_A_CENTER_A_BREATH, MOST_LARGE_BREATHS = 200, 64, 8

# Small problems search from several starts at once, for little more than the Python of one.
MOST_COPIES, MOST_TINY_COPIES, TINY_ROWS = 8, 32, 1024
NANOSECONDS_A_ROUND = 140_000
# Rows times centres. Below this, a problem's rounds take less time than the Python around them.
SMALL_PROBLEM = 1_000_000


class Plan(NamedTuple):
    """How hard to search. It depends on the shape of the problems, and never on a clock."""

    copies: int
    first_rows: int  # in the sample for the first breath
    later_rows: int
    depths: list[int]  # how many centres each breath adds
    polish: bool  # whether mini-batches should follow


import os
from .coreset import draw_coreset
E = lambda n, v: float(os.environ.get(n, v))
LARGE_GAIN, MOST_EXTRA = E("LG", 0.03), 12
FAILS = E("FAILS", 1)


def plan_breaths(count: int, n: int, d: int, k: int) -> Plan:
    """For `count` problems of up to n rows."""
    small = max(min(SMALL_ROWS, CHEAP_VALUES // d), SMALL_ROWS_A_CENTER * k)
    large = max(min(LARGE_ROWS, CHEAP_VALUES // d), LARGE_ROWS_A_CENTER * k)
    large = max(large, min(n // LARGE_SHARE, MOST_ROWS_A_CENTER * k))
    large = n if n <= 1.5 * large else large
    most = max(MOST_COPIES, min(TINY_ROWS // n, MOST_TINY_COPIES))
    round_time = count ** E("CP", 0.5) * large * (8 + k * (d + 4) / 40)
    round_time *= E('SB', 2) if large < n else 1
    copies = max(1, min(int(NANOSECONDS_A_ROUND / round_time), most))
    breaths = round(BREATHS_A_DOUBLING * math.log2(k))
    if k >= LARGE_K:
        breaths = min(1 + n // (ROWS_A_CENTER_A_BREATH * k), MOST_LARGE_BREATHS)
    fall = (SHALLOWEST / DEEPEST) ** (1 / max(1, breaths - 1))
    depths = [math.ceil(k * DEEPEST * fall**number) for number in range(breaths)]
    first = large if large == n and (copies > 1 or large <= 2 * small) else min(small, large)
    polish = n * k >= SMALL_PROBLEM and n >= SMALL_ROWS_A_CENTER * k
    return Plan(copies, first, large, depths, polish)


def breathe(
    population: Population, k: int, plan: Plan, rng: np.random.Generator, centers=None
) -> tuple[Layout, bool]:
    """The best centres found, and whether they are so clear that no move could improve them."""
    copies, room, passes = plan.copies, 2 * k + GROWTHS, 30
    if plan.first_rows == population.longest:
        clusters = _grow(population.whole(room, passes, copies), k, rng)
        return _search(clusters, plan, rng)[:2]
    if centers is None:
        rough = population.drawn(spread_fractions(rng, population.count, plan.first_rows), room, passes)
        clusters = _grow(rough, k, rng)
        centers = clusters.centers
    for _ in range(4):
        if plan.later_rows == population.longest:
            sample, unsure = population.whole(room, passes), 0
        else:
            rows, weights, unsure = draw_coreset(population, centers, plan.later_rows, rng)
            rows, weights = rows.repeat(copies, axis=0), weights.repeat(copies, axis=0)
            sample = Sample.weighted(population.engine, rows, weights, room, passes)
        clusters = sample.settle(centers, ROUNDS_OUT) if copies == 1 else _grow(sample, k, rng)
        layout, clear, errors = _search(clusters, plan, rng)
        centers = layout.centers
        if (errors >= unsure / 4).all():
            break
    return layout, clear


def _grow(sample: Sample, k: int, rng: np.random.Generator) -> Clusters:
    clusters = sample.settle(Population.of(sample.engine).points(math.ceil(FIRST_SEEDS * k), rng), 1)
    for _ in range(GROWTHS):
        clusters = _inhale(clusters, math.ceil(GROWTH * k), ROUNDS_OUT, rng)
    return _exhale(clusters, k, rng)


def _search(clusters: Clusters, plan: Plan, rng: np.random.Generator):
    copies, k = plan.copies, clusters.centers.shape[1]
    clear, number, extra, fails = False, 0, 0, 0
    while number < len(plan.depths):
        tell("start: moving centres", number / len(plan.depths))
        if clear := number <= 2 and _is_clear(clusters, copies, rng):
            break
        before = clusters.errors.sum(axis=1)
        means = (clusters.errors / np.maximum(clusters.weights, 1e-300)).ravel()[clusters.labels]
        far = (clusters.sample.weights * clusters.costs * (clusters.costs > 5 * means)).sum(axis=1)
        rough = (far > E("FS", .2) * before).any() and extra < MOST_EXTRA
        tried = _exhale(_inhale(clusters, k if rough else plan.depths[number], ROUNDS_IN, rng), k, rng)
        clusters = _fittest(clusters, tried, copies)
        after = clusters.errors.sum(axis=1)
        fails = fails + 1 if (after >= before).all() else 0
        if number and k <= FEW_CENTERS and fails >= FAILS + rough:
            break
        before, after = (e.reshape(-1, copies).min(axis=1) for e in (before, after))
        if extra < MOST_EXTRA and (after < (1 - (E('SG', .002) if rough else LARGE_GAIN)) * before).any():
            extra += 1
        else:
            number += 1
    best = _ranking(clusters, copies)[:, 0]
    return Layout(clusters.centers[best], clusters.weights[best]), clear, clusters.errors[best].sum(axis=1)


def _inhale(clusters: Clusters, extra: int, rounds: int, rng: np.random.Generator) -> Clusters:
    added = split(clusters, extra, rng)
    return clusters.sample.settle(np.concatenate([clusters.centers, added], axis=1), rounds)


def _exhale(clusters: Clusters, k: int, rng: np.random.Generator) -> Clusters:
    metric = clusters.sample.engine.problems.metric
    merged, _ = merge(Layout(clusters.centers, clusters.weights), k, metric, rng)
    return clusters.sample.settle(merged.centers, ROUNDS_OUT)


def _is_clear(clusters: Clusters, copies: int, rng: np.random.Generator) -> bool:
    """Whether in every problem any merge would cost more than any cluster's whole error."""
    metric = clusters.sample.engine.problems.metric
    cheapest = cheapest_merges(Layout(clusters.centers, clusters.weights), metric, rng)
    return bool((clusters.errors.max(axis=1) <= cheapest).reshape(-1, copies).any(axis=1).all())


def _ranking(clusters: Clusters, copies: int) -> np.ndarray:
    """(problems, copies) numbers of each problem's copies, lowest E first."""
    errors = clusters.errors.sum(axis=1).reshape(-1, copies)
    return errors.argsort(axis=1, kind="stable") + copies * np.arange(len(errors))[:, None]


def _fittest(old: Clusters, new: Clusters, copies: int) -> Clusters:
    """Each copy's better state. Then the better half of the copies replaces the worse."""
    (failed,) = (old.errors.sum(axis=1) < new.errors.sum(axis=1)).nonzero()
    new.replace(failed, old, failed)
    if half := copies // 2:
        ranking = _ranking(new, copies)
        new.replace(ranking[:, -half:].ravel(), new, ranking[:, :half].ravel())
    return new
