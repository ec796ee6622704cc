"""Iterated local search on a small problem, in one call, since Python would take most of the time.

A breath adds centres, merges as many away, and settles by Hartigan's rounds. It is kept if the
inertia fell. After several failures in a row the search starts afresh.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel, routine
from .hartigan import (
    CENTERS_AT_ONCE,
    EMPTY,
    SmallMeans,
    SmallPartition,
    SmallProblem,
    run_round,
    squared_distance,
    take_mean,
    take_means,
)

# A row this many times costlier than its cluster's mean gets a centre on itself. For any other,
# that centre would keep little else in high dimensions, so it goes only this share of the way.
FAR_ROW = 5
NUDGE = 0.04
# In shares of k, what a fresh start adds at a time, and what a breath adds: the least, and up to
# this much more, which fades as the rounds are spent. Either adds up to a few centres besides.
FIRST_SHARE = 0.75
LEAST_SHARE, MORE_SHARE = 0.2, 0.8
FEW_MORE = 3
# Ward's merges are greedy, so after a failure each cluster's prices rise by up to exp(this / k).
NOISE = 4

ROUNDS_IN, MOST_ROUNDS_OUT = 3, 12
# Rounds end when one gains less than this share of the inertia, or when this many such gains would
# not catch up with the clusters that were kept.
SETTLED = 2e-3
ROUNDS_TO_CATCH_UP = 3
# Shares of the inertia. A breath that gains less than the first has failed.
LEAST_GAIN, LARGE_GAIN = 1e-4, 0.01
PATIENCE = 3  # failures in a row, and more with many centres

# In a merge, in place of a cluster's cheapest partner.
STALE, GONE = -1, -2


class SearchScratch(NamedTuple):
    """All but the last have a place for each centre."""

    errors: np.ndarray  # float64; in a merge, the noise
    prices: np.ndarray  # float64; in a split, the error to go until the next draw
    partners: np.ndarray  # int64
    heirs: np.ndarray  # int64
    generator: np.ndarray  # (1,) int64


@inline
def _random(scratch: SearchScratch) -> float:
    """In [0, 1), from Knuth's linear congruential generator."""
    scratch.generator[0] = state = scratch.generator[0] * 6364136223846793005 + 1442695040888963407
    return (state >> 11) * 2.0**-53 + 0.5


@routine
def _split(
    problem: SmallProblem,
    partition: SmallPartition,
    count: int,
    extra: int,
    means: SmallMeans,
    scratch: SearchScratch,
) -> int:
    """Add up to `extra` centres, shared among the clusters by their errors. Returns the count."""
    labels, costs, sums = partition
    errors, countdowns, centers = scratch.errors, scratch.prices, means.centers
    for cluster in range(count):
        errors[cluster] = 0
    inertia = 0.0
    for row in range(len(problem.rows)):
        error = problem.weights[row] * costs[row]
        errors[np.uint32(labels[row])] += error
        inertia += error
    # Evenly spaced draws along the running error, with the rows in the order of their clusters.
    spacing = inertia / extra
    countdown = spacing * _random(scratch)
    for cluster in range(count):
        countdowns[cluster] = countdown
        countdown -= errors[cluster]
        countdown -= np.floor(countdown / spacing) * spacing
    most = min(count + extra, len(centers) - CENTERS_AT_ONCE)
    for row in range(len(problem.rows)):
        cluster = labels[row]
        countdowns[cluster] -= problem.weights[row] * costs[row]
        if countdowns[cluster] < 0 and count < most:
            countdowns[cluster] -= np.floor(countdowns[cluster] / spacing) * spacing
            is_far = costs[row] * sums[cluster, problem.tiles.shape[1]] > FAR_ROW * errors[cluster]
            share = 1.0 if is_far else NUDGE
            for j in range(sums.shape[1]):
                centers[count, j] = centers[cluster, j] * (1 - share) + problem.rows[row, j] * share
                sums[count, j] = 0
            count += 1
    return count


@routine
def _merge(
    problem: SmallProblem,
    partition: SmallPartition,
    count: int,
    wanted: int,
    noise: float,
    means: SmallMeans,
    scratch: SearchScratch,
) -> None:
    """Ward's linkage, from `count` clusters down to `wanted`."""
    sums, d = partition.sums, problem.tiles.shape[1]
    noises, prices, partners, heirs, _ = scratch
    for cluster in range(count):
        prices[cluster] = 0
        noises[cluster] = np.exp(noise * _random(scratch))
        partners[cluster] = STALE
        heirs[cluster] = cluster
    left = count
    while left > wanted:
        cheapest, least = 0, np.inf
        for cluster in range(count):
            if prices[cluster] < least:
                cheapest, least = cluster, prices[cluster]
        # No merge makes another cheaper, so a stale price is too low, and can wait until now.
        if partners[cheapest] == STALE:
            least, weight = np.inf, sums[cheapest, d]
            for other in range(count):
                if other != cheapest and partners[other] != GONE:
                    price = squared_distance(means.centers, cheapest, means.centers, other)
                    price *= weight * sums[other, d] / max(weight + sums[other, d], EMPTY)
                    price *= noises[cheapest] * noises[other]
                    if price < least:
                        partners[cheapest], least = other, price
            prices[cheapest] = least
            continue
        heir = partners[cheapest]
        for j in range(sums.shape[1]):
            sums[heir, j] += sums[cheapest, j]
        take_mean(problem, sums, heir, means)
        for cluster in range(count):
            if partners[cluster] == heir or partners[cluster] == cheapest:
                partners[cluster] = STALE
            if heirs[cluster] == cheapest:
                heirs[cluster] = heir
        partners[heir] = STALE
        partners[cheapest] = GONE
        prices[cheapest] = np.inf
        left -= 1

    numbers, left = partners, 0
    for cluster in range(count):
        if heirs[cluster] == cluster:
            for j in range(sums.shape[1]):
                sums[left, j] = sums[cluster, j]
                means.centers[left, j] = means.centers[cluster, j]
            numbers[cluster] = left
            left += 1
    for row in range(len(problem.rows)):
        partition.labels[row] = numbers[np.uint64(heirs[np.uint32(partition.labels[row])])]


@routine
def _copy(source: SmallPartition, target: SmallPartition, count: int) -> None:
    for row in range(len(source.labels)):
        target.labels[row] = source.labels[row]
        target.costs[row] = source.costs[row]
    for cluster in range(count):
        for j in range(source.sums.shape[1]):
            target.sums[cluster, j] = source.sums[cluster, j]


@inline
def _breathe(
    problem: SmallProblem,
    partition: SmallPartition,
    count: int,
    k: int,
    extra: int,
    noise: float,
    rival: float,
    means: SmallMeans,
    scratch: SearchScratch,
) -> tuple[float, int]:
    """From `count` clusters to over k, and back to k. Returns the inertia and the rounds spent.

    The inertia is 0 if the rows run out. The rounds stop once they are unlikely to beat `rival`.
    """
    spent = 0
    while count <= k:
        grown = _split(problem, partition, count, extra, means, scratch)
        if grown == count:
            return 0.0, spent
        count = grown
        # New clusters are empty, and Hartigan's round would give each the first row that it meets.
        for number in range(ROUNDS_IN):
            run_round(problem, partition, count, means, number > 0)
        spent += ROUNDS_IN + 1
    _merge(problem, partition, count, k, noise, means, scratch)

    inertia = take_means(problem, partition.sums, k, means)
    for _ in range(MOST_ROUNDS_OUT):
        before = inertia
        inertia = run_round(problem, partition, k, means, True)
        spent += 1
        if before - inertia <= max((inertia - rival) / ROUNDS_TO_CATCH_UP, SETTLED * inertia):
            break
    return inertia, spent


@kernel
def search(
    problem: SmallProblem,
    partitions: tuple[SmallPartition, SmallPartition, SmallPartition],
    k: int,
    rounds: tuple[int, int],
    means: SmallMeans,
    scratch: SearchScratch,
) -> float:
    """Leave the best k clusters found in the last partition, and return their inertia.

    The first comes with every row in cluster 0. Between the fewest and the most `rounds`, the
    search ends if it has stopped gaining. While it gains much, it may take twice the most.
    """
    trial, kept, best = partitions
    fewest, most = rounds
    best_inertia = kept_inertia = np.inf
    count, spent, failures, since_best, gaining = 1, 0, 0, 0, False
    while spent < (2 * most if gaining else most if since_best < PATIENCE + k // 16 else fewest):
        if kept_inertia == np.inf:
            _merge(problem, trial, count, 1, 0.0, means, scratch)
            take_means(problem, trial.sums, 1, means)
            run_round(problem, trial, 1, means, False)
            count, share = 1, FIRST_SHARE
        else:
            share = LEAST_SHARE + MORE_SHARE * _random(scratch) * max(1 - spent / most, 0.2)
        extra = int(share * k + 1 + FEW_MORE * _random(scratch))
        noise = NOISE / k if failures else 0.0
        inertia, used = _breathe(
            problem, trial, count, k, extra, noise, kept_inertia, means, scratch
        )
        if inertia <= 0:
            return 0.0
        count = k
        spent += used

        gaining = inertia < (1 - LARGE_GAIN) * best_inertia
        since_best = 0 if inertia < (1 - LEAST_GAIN) * best_inertia else since_best + 1
        failures = 0 if inertia < (1 - LEAST_GAIN) * kept_inertia else failures + 1
        if inertia < best_inertia:
            best_inertia = inertia
            _copy(trial, best, k)
        if inertia < kept_inertia:
            kept_inertia = inertia
            _copy(trial, kept, k)
        else:
            _copy(kept, trial, k)
            take_means(problem, trial.sums, k, means)
        if failures >= PATIENCE + k // 4:
            kept_inertia = np.inf
    return best_inertia
