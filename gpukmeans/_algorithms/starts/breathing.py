"""Breathing k-means (Fritzke), on a fixed sample of the rows.

A breath adds centres where the inertia is large, runs Lloyd's rounds, and takes as many away again.
It is kept if it lowers the inertia. Fritzke removes centres; here they merge by Ward's cost, which
lets a breath add many, so that a few breaths do the work of dozens.
"""

import math

import numpy as np

from gpukmeans._core.progress import tell
from .breathing_plan import BreathingPlan
from .coreset import draw_coreset
from .moves import WeightedCenters, cheapest_merges, far_costs, merge, split
from .samples import Clusters, Population, Sample, spread_fractions

# Shares of k: the random rows that come first, and what each growth adds to them.
FIRST_SEEDS, GROWTH, GROWTHS = 0.6, 0.5, 2
ROUNDS_IN, ROUNDS_OUT, SAMPLE_PASSES = 3, 3, 30
# With so few centres, a breath that fails has tried most of what there is to try.
FEW_CENTERS = 32
# A breath is repeated if it lowers the inertia by this share; the last one, by the smaller share.
# Skewed sizes and outliers at several scales need many, since each sees only the largest costs.
LARGE_GAIN, LAST_GAIN, MOST_REPEATS = 0.03, 0.01, 12
# If far rows hold this share of the inertia, the search must find which of them best deserve a
# centre. So it adds k centres at a time, and goes on for even a small gain.
FAR_SHARE, FAR_GAIN = 0.2, 0.002
# Ward's merges are greedy, and would take every copy and every retry to the same minimum. So the
# weights get log-normal noise, with this over k as its deviation.
NOISE = 2
# Clusters are clear if any merge costs more than any cluster's inertia. But even in uniform data a
# merge costs 6 / d times that, so during the first breaths it must cost 12 / d times.
CLEAR_MARGIN, CLEAR_BREATHS = 12, 2
# A coreset is drawn anew if the inertia falls to this share of the part that it had to estimate.
STALE_CORESET, MOST_CORESETS = 1 / 4, 4


def breathe(
    population: Population,
    k: int,
    plan: BreathingPlan,
    rng: np.random.Generator,
    rough: np.ndarray | None = None,
) -> tuple[WeightedCenters, bool]:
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
            sample = Sample.weighted(population.dataset, rows, weights, room, SAMPLE_PASSES)
        if rough is None or copies > 1:
            clusters = _grow(sample, k, copies > 1, rng)
        else:
            clusters = sample.run_lloyd(rough, ROUNDS_OUT)
        weighted, inertias, clear = _take_breaths(clusters, plan, rng)
        if (inertias >= STALE_CORESET * estimated).all():
            break
        rough = weighted.centers
    return weighted, clear


def _grow(sample: Sample, k: int, noisy: bool, rng: np.random.Generator) -> Clusters:
    """k clusters from nothing: random rows, split to well over k and merged back."""
    seeds = Population.of(sample.dataset).points(math.ceil(FIRST_SEEDS * k), rng)
    clusters = sample.run_lloyd(seeds, 1)
    for _ in range(GROWTHS):
        clusters = _breathe_in(clusters, math.ceil(GROWTH * k), ROUNDS_IN - 1, rng)
    return _breathe_out(clusters, k, noisy, rng)


class _Schedule:
    """How far each problem has come through the planned breaths."""

    def __init__(self, count: int, plan: BreathingPlan, k: int) -> None:
        self.numbers, self.repeats, self.failures = np.zeros((3, count), np.int64)
        self._breaths, self._k = len(plan.depths), k
        # A lone copy has had no noise in its merges until its first failure.
        self._retry = plan.copies == 1

    def record(
        self, problems: np.ndarray, before: np.ndarray, after: np.ndarray, has_far_rows: np.ndarray
    ) -> None:
        """Move on after a breath, unless it gained enough. Inertias are (problems, copies)."""
        numbers, repeats = self.numbers[problems], self.repeats[problems]
        failures = np.where((after < before).any(axis=1), 0, self.failures[problems] + 1)
        gain = np.where(numbers >= self._breaths - 1, LAST_GAIN, LARGE_GAIN)
        gain[has_far_rows] = FAR_GAIN
        again = (after.min(axis=1) < (1 - gain) * before.min(axis=1)) & (repeats < MOST_REPEATS)
        if self._k <= FEW_CENTERS:
            numbers[(numbers > 0) & (failures > (has_far_rows | self._retry))] = self._breaths
        self.numbers[problems], self.repeats[problems] = numbers + ~again, repeats + again
        self.failures[problems] = failures


def _take_breaths(
    clusters: Clusters, plan: BreathingPlan, rng: np.random.Generator
) -> tuple[WeightedCenters, np.ndarray, bool]:
    """Each problem's best centres, their inertia, and whether all the problems are clear."""
    copies, breaths, (lines, k, d) = plan.copies, len(plan.depths), clusters.centers.shape
    problems = np.arange(count := lines // copies)
    found = WeightedCenters(np.empty((count, k, d), clusters.centers.dtype), np.empty((count, k)))
    schedule, inertias, clear = _Schedule(count, plan, k), np.empty(count), np.zeros(count, bool)
    while True:
        numbers = schedule.numbers[problems]
        going = numbers < breaths
        if (going & (numbers <= CLEAR_BREATHS)).any():
            margins = np.where(numbers < CLEAR_BREATHS, max(1, CLEAR_MARGIN / d), 1)
            clear[problems] = _are_clear(clusters, margins, rng)
        going &= ~clear[problems]
        # The problems of a batch breathe together, until half of them are done and leave.
        if 2 * np.count_nonzero(going) <= len(going):
            best = _ranking(clusters, copies)[:, 0]
            found.centers[problems] = clusters.centers[best]
            found.weights[problems] = clusters.weights[best]
            inertias[problems] = clusters.inertias[best].sum(axis=1)
            if not going.any():
                return found, inertias, bool(clear.all())
            kept = np.flatnonzero(going.repeat(copies))
            clusters = clusters.sample.part(kept, SAMPLE_PASSES).run_lloyd(
                clusters.centers[kept], 1
            )
            problems, going = problems[going], going[going]

        number = schedule.numbers[problems][going].min()
        tell("start: moving centres", number / breaths)
        before = clusters.inertias.sum(axis=1).reshape(-1, copies)
        far_inertias = _far_inertias(clusters).reshape(-1, copies)
        has_far_rows = going & (far_inertias > FAR_SHARE * before).any(axis=1)
        grown = _breathe_in(
            clusters, k if has_far_rows.any() else plan.depths[number], ROUNDS_IN, rng
        )
        noisy = True if copies > 1 else schedule.failures[problems, None] > 0
        clusters = _fittest(clusters, _breathe_out(grown, k, noisy, rng), copies)
        after = clusters.inertias.sum(axis=1).reshape(-1, copies)
        schedule.record(problems, before, after, has_far_rows)


def _breathe_in(clusters: Clusters, extra: int, rounds: int, rng: np.random.Generator) -> Clusters:
    added = split(clusters, extra, rng)
    return clusters.sample.run_lloyd(np.concatenate([clusters.centers, added], axis=1), rounds)


def _breathe_out(
    clusters: Clusters, k: int, noisy: bool | np.ndarray, rng: np.random.Generator
) -> Clusters:
    metric, weights = clusters.sample.dataset.problems.metric, clusters.weights
    if np.any(noisy):
        weights = weights * rng.lognormal(0, noisy * NOISE / k, weights.shape)
    merged, _ = merge(WeightedCenters(clusters.centers, weights), k, metric, rng)
    return clusters.sample.run_lloyd(merged.centers, ROUNDS_OUT)


def _far_inertias(clusters: Clusters) -> np.ndarray:
    """Each problem's part of the inertia that is in far rows."""
    far = clusters.costs > far_costs(clusters)[clusters.labels]
    return (clusters.sample.weights * clusters.costs * far).sum(axis=1)


def _are_clear(clusters: Clusters, margins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each problem, whether any merge would cost its margin times any cluster's inertia."""
    metric = clusters.sample.dataset.problems.metric
    cheapest = cheapest_merges(WeightedCenters(clusters.centers, clusters.weights), metric, rng)
    largest, cheapest = (
        v.reshape(len(margins), -1) for v in (clusters.inertias.max(axis=1), cheapest)
    )
    return (margins[:, None] * largest <= cheapest).any(axis=1)


def _ranking(clusters: Clusters, copies: int) -> np.ndarray:
    """(problems, copies) numbers of each problem's copies, lowest inertia first."""
    inertias = clusters.inertias.sum(axis=1).reshape(-1, copies)
    return inertias.argsort(axis=1, kind="stable") + copies * np.arange(len(inertias))[:, None]


def _fittest(old: Clusters, new: Clusters, copies: int) -> Clusters:
    """Each copy's better state. Then the better half of the copies replaces the worse."""
    (failed,) = (old.inertias.sum(axis=1) < new.inertias.sum(axis=1)).nonzero()
    new.replace(failed, old, failed)
    if half := copies // 2:
        ranking = _ranking(new, copies)
        new.replace(ranking[:, -half:].ravel(), new, ranking[:, :half].ravel())
    return new
