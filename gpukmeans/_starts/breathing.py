"""Search on a fixed sample: add centres where the error is large, then merge the cheapest away.

A breath is kept if it lowers E. The idea is Fritzke's breathing k-means; merging by Ward's cost
in place of removing centres lets a breath be deep, so that a few do the work of dozens.
"""

import math

import numpy as np

from .._progress import tell
from .coreset import draw_coreset
from .moves import Layout, cheapest_merges, far_costs, merge, split
from .plan import Plan
from .samples import Clusters, Population, Sample, spread_fractions

# Shares of k: the random rows that come first, and what each growth adds to them.
FIRST_SEEDS, GROWTH, GROWTHS = 0.6, 0.5, 2
ROUNDS_IN, ROUNDS_OUT, SAMPLE_PASSES = 3, 3, 30
# With so few centres, a breath that fails has tried most of what there is to try.
FEW_CENTERS = 32
# A breath is repeated if it lowers E by this share; the last one, by the smaller share. Skewed
# sizes and outliers at several scales need many breaths, since each sees only the largest errors.
LARGE_GAIN, LAST_GAIN, MOST_REPEATS = 0.03, 0.01, 12
# If far rows hold this share of E, the search must find which of them best deserve a centre. So
# it tries k at a time, and goes on for even a small gain.
FAR_SHARE, FAR_GAIN = 0.2, 0.002
# Ward's merges are greedy, and would take every copy and every retry to the same minimum. So the
# weights get log-normal noise, with this over k as its deviation.
NOISE = 2
# A coreset is drawn anew if E falls to this share of the part that the coreset had to estimate.
STALE_CORESET, MOST_CORESETS = 1 / 4, 4


def breathe(
    population: Population,
    k: int,
    plan: Plan,
    rng: np.random.Generator,
    rough: np.ndarray | None = None,
) -> tuple[Layout, bool]:
    """The best centres found, and whether their clusters are so clear that the search can end.

    `rough` centres, if any are known, spare the search from finding its own.
    """
    room, copies = 2 * k + GROWTHS, plan.copies
    if rough is None and plan.rough_rows:
        fractions = spread_fractions(rng, population.count, plan.rough_rows)
        rough = _grow(population.drawn(fractions, room, SAMPLE_PASSES), k, False, rng).centers

    for _ in range(MOST_CORESETS):
        if rough is None or plan.search_rows == population.longest:
            sample, estimated = population.whole(room, SAMPLE_PASSES, copies), np.zeros(1)
        else:
            *drawn, estimated = draw_coreset(population, rough, plan.search_rows, rng)
            rows, weights = (part.repeat(copies, axis=0) for part in drawn)
            sample = Sample.weighted(population.engine, rows, weights, room, SAMPLE_PASSES)
        if rough is None or copies > 1:
            clusters = _grow(sample, k, copies > 1, rng)
        else:
            clusters = sample.settle(rough, ROUNDS_OUT)
        clusters, clear = _take_breaths(clusters, plan, rng)
        best = _ranking(clusters, copies)[:, 0]
        rough = clusters.centers[best]
        if (clusters.errors[best].sum(axis=1) >= STALE_CORESET * estimated).all():
            break
    return Layout(clusters.centers[best], clusters.weights[best]), clear


def _grow(sample: Sample, k: int, noisy: bool, rng: np.random.Generator) -> Clusters:
    """k clusters from nothing: random rows, split to well over k and merged back."""
    seeds = Population.of(sample.engine).points(math.ceil(FIRST_SEEDS * k), rng)
    clusters = sample.settle(seeds, 1)
    for _ in range(GROWTHS):
        clusters = _inhale(clusters, math.ceil(GROWTH * k), ROUNDS_IN - 1, rng)
    return _exhale(clusters, k, noisy, rng)


def _take_breaths(
    clusters: Clusters, plan: Plan, rng: np.random.Generator
) -> tuple[Clusters, bool]:
    """The planned breaths, each repeated while it gains much in any problem."""
    copies, k = plan.copies, clusters.centers.shape[1]
    number = repeats = failures = 0
    while number < len(plan.depths):
        tell("start: moving centres", number / len(plan.depths))
        if number <= 2 and _is_clear(clusters, copies, rng):
            return clusters, True
        before = clusters.errors.sum(axis=1)
        has_far_rows = bool((_far_errors(clusters) > FAR_SHARE * before).any())
        grown = _inhale(clusters, k if has_far_rows else plan.depths[number], ROUNDS_IN, rng)
        clusters = _fittest(clusters, _exhale(grown, k, copies > 1 or failures > 0, rng), copies)
        after = clusters.errors.sum(axis=1)

        failures = 0 if (after < before).any() else failures + 1
        if number and k <= FEW_CENTERS and failures > has_far_rows:
            break
        gain = LAST_GAIN if number == len(plan.depths) - 1 else LARGE_GAIN
        gain = FAR_GAIN if has_far_rows else gain
        before, after = (errors.reshape(-1, copies).min(axis=1) for errors in (before, after))
        if repeats < MOST_REPEATS and (after < (1 - gain) * before).any():
            repeats += 1
        else:
            number += 1
    return clusters, False


def _inhale(clusters: Clusters, extra: int, rounds: int, rng: np.random.Generator) -> Clusters:
    added = split(clusters, extra, rng)
    return clusters.sample.settle(np.concatenate([clusters.centers, added], axis=1), rounds)


def _exhale(clusters: Clusters, k: int, noisy: bool, rng: np.random.Generator) -> Clusters:
    metric, weights = clusters.sample.engine.problems.metric, clusters.weights
    if noisy:
        weights = weights * rng.lognormal(0, NOISE / k, weights.shape)
    merged, _ = merge(Layout(clusters.centers, weights), k, metric, rng)
    return clusters.sample.settle(merged.centers, ROUNDS_OUT)


def _far_errors(clusters: Clusters) -> np.ndarray:
    """Each problem's part of E that is in far rows."""
    far = clusters.costs > far_costs(clusters)[clusters.labels]
    return (clusters.sample.weights * clusters.costs * far).sum(axis=1)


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
