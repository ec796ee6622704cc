"""Starting centres: random rows, and greedy k-means++.

Greedy k-means++ (Arthur and Vassilvitskii) draws a few candidates for each seed, in proportion to
their weight times D², the cost from the nearest seed so far. It keeps the one that lowers the
inertia most. Done literally, that is a pass over the rows for each seed. Two things save most:

- Seeds are proposed in batches, from a D² that ignores the batch's earlier members. Accepting a
  proposal with probability (new D²) / (stale D²) is rejection sampling, and undoes the staleness.
- On large data the work is done on a pool of rows, drawn by weighted D² and reweighted to undo
  the draw, until most of the pool's D² is gone. Only then are all the rows measured again.
"""

import math

import numpy as np

from gpukmeans._backends.common.host import draw_by_weight
from gpukmeans._core.problem import Problems
from gpukmeans._core.progress import tell
from gpukmeans._core.protocols import Dataset, Seeding
from .samples import spread_fractions

# A batch adds at most this share to the seeds, so that the gains it was chosen on stay fresh.
BATCH_SHARE = 16
LARGEST_BATCH = 64

POOL_ROWS_PER_SEED = 32
SMALLEST_POOL = 2048  # in all the problems together
# Setting up the pools costs as much as a pass over this many values for each seed.
POOL_COST = 40_000
# With less of its weighted D² left than this, a pool speaks for too few rows.
SPENT_POOL = 1 / 8
# Gains on a pool are noisy. This many more candidates make up for that.
POOL_TRIALS = 4


def random_rows(dataset: Dataset, rng: np.random.Generator, k: int | None = None) -> np.ndarray:
    """k different rows of each problem, drawn in proportion to their weight."""
    problems = dataset.problems
    picks = [_draw_rows(problems, p, k or problems.k, rng) for p in range(problems.count)]
    return dataset.rows_at(np.array(picks))


def _draw_rows(
    problems: Problems, problem: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Without replacement, unless fewer rows have any weight."""
    span = problems.span(problem)
    if problems.weights is None:
        return span.start + rng.choice(span.stop - span.start, count, replace=False)
    rows = np.flatnonzero(problems.weights[span])
    weights, distinct = problems.weights[span][rows], min(count, len(rows))
    if weights.min() == weights.max():
        picks = rng.choice(len(rows), distinct, replace=False)
    else:
        # The largest log weights, each with Gumbel noise added, are a weighted draw.
        keys = np.log(weights) + rng.gumbel(size=len(rows))
        picks = np.sort(np.argpartition(keys, -distinct)[-distinct:])
    return span.start + np.resize(rows[picks], count)


def _first_rows(problems: Problems, rng: np.random.Generator) -> np.ndarray:
    fractions = rng.random(problems.count)
    if problems.weights is None:
        return problems.edges[:-1] + (fractions * problems.weighted_rows()).astype(np.int64)
    rows = problems.edges[:-1].copy()
    for problem, fraction in enumerate(fractions):
        weights = problems.weights[problems.span(problem)]
        rows[problem] += draw_by_weight(weights / weights.max(), fraction)
    return rows


class _Seeds:
    """The seeds so far. Places not yet filled hold the first seed, which does no harm."""

    def __init__(self, first: np.ndarray, k: int) -> None:
        self.points = np.repeat(first[:, None], k, axis=1)
        self.counts = np.ones(len(first), np.int64)
        self.k = k

    def take(self, problems: np.ndarray, proposals: np.ndarray, accepted: np.ndarray) -> None:
        places = self.counts[problems, None] + accepted.cumsum(axis=1) - 1
        self.points[problems[accepted.nonzero()[0]], places[accepted]] = proposals[accepted]
        self.counts[problems] = places[:, -1] + 1

    def since(self, counts: np.ndarray) -> np.ndarray:
        """The seeds added after each problem had `counts`, repeating the last to fill out."""
        width = max(1, (self.counts - counts).max())
        places = np.minimum(counts[:, None] + np.arange(width), self.counts[:, None] - 1)
        return self.points[np.arange(len(counts))[:, None], places]


def kmeans_plus_plus(
    dataset: Dataset, rng: np.random.Generator, k: int | None = None
) -> np.ndarray:
    problems, k = dataset.problems, k or dataset.problems.k
    tell("start: k-means++")
    seeds = _Seeds(dataset.rows_at(_first_rows(problems, rng)), k)
    pool_size = max(SMALLEST_POOL // problems.count, POOL_ROWS_PER_SEED * k)
    if k == 1:
        return seeds.points
    set_up = POOL_COST // (problems.count * problems.rows.shape[1])
    if problems.weighted_rows().sum() <= (2 * pool_size + set_up) * problems.count:
        _add_seeds(dataset, seeds, rng, spent=0)
        return seeds.points

    seeding, measured = dataset.seeding(), np.zeros(problems.count, np.int64)
    while (seeds.counts < seeds.k).any():
        totals = seeding.add_seeds(seeds.since(measured))
        measured = seeds.counts.copy()
        if not ((totals > 0) & (measured < seeds.k)).any():
            break
        _add_seeds(_draw_pool(dataset, seeding, pool_size, rng), seeds, rng, spent=SPENT_POOL)
    return seeds.points


def _draw_pool(dataset: Dataset, seeding: Seeding, size: int, rng: np.random.Generator) -> Dataset:
    """One row from each of `size` equal slices of the weighted D², with a weight of 1 / D²."""
    rows, d2 = seeding.draw(spread_fractions(rng, dataset.problems.count, size))
    d2 = np.where(d2 > 0, d2, 1)  # These are 0 only if every row lies on a seed.
    return dataset.subset(rows, d2.min(axis=1, keepdims=True) / d2)


def _add_seeds(dataset: Dataset, seeds: _Seeds, rng: np.random.Generator, spent: float) -> None:
    """Add this dataset's rows as seeds, until there are k or only `spent` of its D² is left."""
    count = len(seeds.counts)
    trials = 2 + int(math.log(seeds.k)) + (POOL_TRIALS if spent else 0)
    seeding = dataset.seeding()
    totals = seeding.add_seeds(seeds.since(np.zeros(count, np.int64)))
    floors = totals * spent
    while len(wanting := ((seeds.counts < seeds.k) & (totals > floors)).nonzero()[0]):
        counts = seeds.counts[wanting].tolist()
        tell("start: k-means++", counts[0] / seeds.k)
        batch = max(1, min(min(counts) // BATCH_SHARE, LARGEST_BATCH, seeds.k - max(counts)))
        fractions, shares = rng.random((count, batch, trials)), np.zeros((count, batch))
        if batch > 1:
            shares[wanting] = rng.random((len(wanting), batch))
        proposals, accepted = seeding.propose(dataset, fractions, shares)

        if batch == 1:
            seeds.points[wanting, counts] = proposals[wanting, 0]
            seeds.counts[wanting] += 1
        else:
            before = seeds.counts.copy()
            seeds.take(wanting, proposals[wanting], accepted[wanting])
            proposals = seeds.since(before)
        if min(seeds.counts.tolist()) == seeds.k:
            break
        totals = seeding.add_accepted(proposals)
