"""The search for k: a short fit for every candidate, and a full one for the best."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, allowing_underflow
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.steps import as_valid_centers
from .lloyd import Run
from .scores.scorer import Scorer
from .scores.table import Row, Scores
from .solve import Config, Observer, Solution, Start, better_of, solve
from .starts import STARTS
from .starts.auto import searched_centers
from .starts.moves import WeightedCenters, merge

# The range doubles while the best k lies past this share of it.
EDGE = 0.75
# From a warm start, later rounds change the inertia too little to change the choice.
SCORING_ROUNDS = 10
# Up to this k, one merge moves so much of the data that a start of its own does clearly better.
MOST_STARTED_AFRESH = 6
# A larger candidate starts from the merged clusters of its parent: the next multiple of this.
PARENT_SPACING = 16
_brief_search = functools.partial(searched_centers, briefly=True)


def _parent(k: int, rows: int) -> int:
    """The number of clusters that are merged to start candidate k. It is k itself for no merge."""
    if k <= MOST_STARTED_AFRESH:
        return k
    spacing = max(PARENT_SPACING, 1 << k.bit_length() >> 3)  # at most a quarter of a large k
    return max(min(math.ceil(k / spacing) * spacing, rows), k)


class Candidate(NamedTuple):
    """What is kept of a candidate's fit."""

    scores: Row
    run: Run
    centers: np.ndarray


def _scores_of(candidates: dict[int, Candidate]) -> Scores:
    return Scores.of(candidate.scores for candidate in candidates.values())


@allowing_underflow
def search_k(
    open_for: Callable[[int, int], Dataset],
    config: Config,
    init: str,
    observers: Sequence[Observer],
    ks: list[int],
    limit: int,
    problems: Problems,
) -> tuple[Dataset, Scores, Solution]:
    """Try `ks`, and further ones up to `limit` while the best is near the largest.

    `open_for(k, passes)` gives a dataset of the `problems`.
    """
    seed = int(np.random.default_rng(config.rng).integers(1 << 63))
    rows = int(problems.weighted_rows()[0])
    is_exact = init == "auto" and problems.has_exact_start
    tried: dict[int, Candidate] = {}
    while True:
        parents = {k: k if is_exact else _parent(k, rows) for k in reversed(ks)}
        passes = config.passes_from(init, problems) + len(ks) * min(SCORING_ROUNDS, config.max_iter)
        search = _RangeSearch(
            open_for(max(parents.values()), passes), config, init, observers, seed
        )
        tried |= search.try_briefly(parents)
        if search.stopped or ks[-1] >= limit or _scores_of(tried).best_k <= EDGE * ks[-1]:
            best = search.finish_the_best(tried)
            return search.dataset, _scores_of(tried), best
        ks = list(range(ks[-1] + 1, min(2 * ks[-1], limit) + 1))
        del search  # More centres take a new dataset, which may need this one's memory.


class _RangeSearch:
    """Fits a range of candidates on one dataset.

    A candidate's fit and scores depend on the data, its k and the seed, and never on which others
    are tried. So a candidate that loses cannot change the winner.
    """

    def __init__(
        self, dataset: Dataset, config: Config, init: str, observers: Sequence[Observer], seed: int
    ) -> None:
        self.dataset, self._init, self._observers, self._seed = dataset, init, observers, seed
        self._config = config
        self._brief = config._replace(max_iter=min(SCORING_ROUNDS, config.max_iter))
        self._scorer = Scorer(dataset, self._rng("sample", 0))
        self.stopped = False  # by an observer

    def _rng(self, purpose: str, k: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, k, *purpose.encode()])

    def _solve(self, config: Config, start: Start) -> Solution:
        solution = solve(self.dataset, config, start, self._observers)
        self.stopped = solution.run.interrupted
        return solution

    def _scored(self, solution: Solution) -> Candidate:
        return Candidate(self._scorer.score(solution), solution.run, to_host(solution.centers))

    def try_briefly(self, parents: dict[int, int]) -> dict[int, Candidate]:
        """A short run for each k, from the merged clusters of its parent."""
        tried = {}
        for k, start in zip(parents, self._starts(parents), strict=True):
            tried[k] = self._scored(self._solve(self._brief, start))
            if self.stopped:
                break
        return tried

    def _starts(self, parents: dict[int, int]) -> Iterator[np.ndarray]:
        problems = self.dataset.problems
        for parent, ks in groupby(parents, parents.__getitem__):
            begin = _brief_search if parent <= MOST_STARTED_AFRESH else STARTS[self._init]
            start, settled = begin(self.dataset, self._rng("start", parent), parent), None
            for k in ks:
                if k == parent:
                    yield start
                    continue
                settled = settled or self._settled(start)
                merged, _ = merge(settled, k, problems.metric, self._rng("merge", k))
                yield as_valid_centers(merged.centers, problems)

    def _settled(self, start: np.ndarray) -> WeightedCenters:
        solution = solve(self.dataset, self._brief, start)
        weights = self._scorer.cluster_weights(solution)
        return WeightedCenters(to_host(solution.centers), weights[None])

    def finish_the_best(self, tried: dict[int, Candidate]) -> Solution:
        """Finish the leader's fit. If that costs it the lead, finish the new leader's."""
        finished: set[int] = set()
        best: dict[int, Solution] = {}  # only the best finished one, since each has all the labels
        while (k := _scores_of(tried).best_k) not in finished:
            best[k] = self._finish(k, tried[k])
            tried[k] = self._scored(best[k])
            finished.add(k)
            leader = _scores_of({one: tried[one] for one in best}).best_k
            best = {leader: best[leader]}
        return best[k]

    def _finish(self, k: int, candidate: Candidate) -> Solution:
        """The best of the short run taken to its end, and of `n_init` runs as `fit` makes them."""
        assigner = self.dataset.assigner
        if self.stopped:
            assigner.label(candidate.centers)
            return Solution.of(candidate.run, assigner)
        continued = self._solve(self._config, candidate.centers)
        if self.stopped:
            return continued
        afresh = self._solve(self._config._replace(k=k, rng=self._rng("finish", k)), self._init)
        return better_of(continued, afresh, self.dataset)
