"""`choose_k`: a short fit for every candidate, and a full one for the best."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpukmeans._algorithms.lloyd import Run
from gpukmeans._algorithms.scores.scorer import Scorer
from gpukmeans._algorithms.scores.table import Row, Scores
from gpukmeans._algorithms.starts import STARTS
from gpukmeans._algorithms.starts.auto import searched_centers
from gpukmeans._algorithms.starts.moves import WeightedCenters, merge
from gpukmeans._algorithms.starts.samples import for_engine
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.progress import showing
from gpukmeans._io.arrays import Data
from gpukmeans._io.conversion import as_weights
from gpukmeans._io.sources import as_source

from .choice import Choice
from .job import Job, Options, Outcome
from .options import Backend, as_count
from .results import Step

FEWEST_CANDIDATES, MOST_CANDIDATES = 8, 64
# The default range doubles while the best k lies past this share of it, within these limits.
EDGE, MOST_GROWN_CANDIDATES, FEWEST_ROWS_A_CLUSTER = 0.75, 256, 3
# From a warm start, later rounds change the inertia too little to change the choice.
SCORING_ROUNDS = 10
# Up to this k, one merge moves so much of the data that a start of its own does clearly better.
MOST_STARTED_AFRESH = 6
# A larger candidate starts from the merged clusters of its parent: the next multiple of this.
PARENT_SPACING = 16

_brief_search = functools.partial(searched_centers, briefly=True)


def choose_k(
    X: object,
    ks: Iterable[int] | None = None,
    init: str = "auto",
    *,
    metric: str = "euclidean",
    sample_weight: object = None,
    max_iter: int = 300,
    tol: float = 0.0,
    n_init: int = 1,
    random_state: int | np.random.Generator | None = None,
    backend: Backend = "auto",
    n_threads: int | None = None,
    memory_limit: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
) -> Choice:
    """Choose the number of clusters, and cluster X with it. The other options are as for `fit`.

    Args:
        X: As for `fit`.
        ks: The candidates. By default 1 to √n or 64, whichever is less, and further if the best
            lies near that end. If 1 is among them, it is the answer for data with no clusters.
        init: The name of a start, for the chosen k and for the fits that candidates above 6
            are merged from.
        callback: Sees every candidate's rounds. If it stops one, the choice is among those so far.
            Each range of them comes largest first.

    Raises:
        ValueError: An argument has a bad value or shape.
        RuntimeError: A GPU was asked for and cannot be used.
    """
    data = as_source(X)
    n = data.rows.shape[0]
    weights = as_weights(sample_weight, n)
    counted = n if weights is None else int(np.count_nonzero(weights))
    candidates = _default_candidates(counted) if ks is None else _as_candidates(ks, n)
    if not isinstance(init, str) or init not in STARTS:
        raise ValueError(f"init must be one of {list(STARTS)}, but is {init!r:.60}")
    options = Options(
        metric=metric,
        max_iter=max_iter,
        tol=tol,
        n_init=n_init,
        random_state=random_state,
        backend=backend,
        n_threads=n_threads,
        memory_limit=memory_limit,
        callback=callback,
    )
    limit = min(counted // FEWEST_ROWS_A_CLUSTER, MOST_GROWN_CANDIDATES) if ks is None else 0
    with showing(progress):
        return _choose(data, weights, options, init, candidates, limit)


def _default_candidates(n: int) -> list[int]:
    most = min(max(math.isqrt(n), min(FEWEST_CANDIDATES, n // 2), 1), MOST_CANDIDATES)
    return list(range(1, most + 1))


def _as_candidates(ks: object, n: int) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must list the candidates, as range(2, 11) does, but is {ks!r}")
    candidates = set()
    for value in ks:
        if (k := as_count(value, "each of ks")) > n:
            raise ValueError(f"ks holds {k}, which is more than the {n} rows of X")
        candidates.add(k)
    if not candidates:
        raise ValueError("ks is empty")
    return sorted(candidates)


class Trial(NamedTuple):
    """What is kept of a candidate's fit."""

    row: Row
    run: Run
    centers: np.ndarray


@allowing_underflow
def _choose(
    data: Data,
    weights: np.ndarray | None,
    options: Options,
    init: str,
    candidates: list[int],
    limit: int,
) -> Choice:
    """Try the candidates, and further ones up to `limit` while the best is near the largest."""
    seed = int(options.rng.integers(1 << 63))
    trials: dict[int, Trial] = {}
    while True:
        search = Search(data, weights, options, init, candidates, seed)
        trials |= {trial.row.k: trial for trial in search.trials()}
        largest = candidates[-1]
        if search.stopped or largest >= limit or _scores_of(trials).best_k <= EDGE * largest:
            return search.choice(trials)
        candidates = list(range(largest + 1, min(2 * largest, limit) + 1))
        del search  # More centres take a new engine, which may need this one's memory.


def _scores_of(trials: dict[int, Trial]) -> Scores:
    return Scores.of(trial.row for trial in trials.values())


def _parent(k: int, rows: int) -> int:
    """The number of clusters that are merged to start candidate k. It is k itself for no merge."""
    if k <= MOST_STARTED_AFRESH:
        return k
    spacing = max(PARENT_SPACING, 1 << k.bit_length() >> 3)  # at most a quarter of a large k
    return max(min(math.ceil(k / spacing) * spacing, rows), k)


class Search:
    """Fits candidates on one engine.

    A candidate's fit and scores depend on the data, its k and the seed, and never on which others
    are tried. So a candidate that loses cannot change the winner.
    """

    def __init__(
        self,
        data: Data,
        weights: np.ndarray | None,
        options: Options,
        init: str,
        candidates: list[int],
        seed: int,
    ) -> None:
        rows = data.rows.shape[0] if weights is None else int(np.count_nonzero(weights))
        self._parents = {k: _parent(k, rows) for k in reversed(candidates)}
        self._init, self._seed, self._rounds = init, seed, min(SCORING_ROUNDS, options.max_iter)
        passes = options.passes_from(init) + len(candidates) * self._rounds
        self._job = Job(data, weights, max(self._parents.values()), options, passes)
        self._scorer = Scorer(self._job.engine, self._rng("sample", 0))
        self.stopped = False  # by the callback

    def _rng(self, purpose: str, k: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, k, *purpose.encode()])

    def _run(self, centers: np.ndarray, rounds: int | None = None) -> Outcome:
        outcome = self._job.run(centers, rounds)
        self.stopped = outcome.run.interrupted
        return outcome

    def _trial(self, outcome: Outcome) -> Trial:
        return Trial(self._scorer.score(outcome), outcome.run, to_host(outcome.centers))

    def trials(self) -> Iterator[Trial]:
        """A short run for each candidate, largest first."""
        for start in self._starts():
            yield self._trial(self._run(start, self._rounds))
            if self.stopped:
                return

    def _starts(self) -> Iterator[np.ndarray]:
        engine = self._job.engine
        for parent, ks in groupby(self._parents, self._parents.__getitem__):
            begin = _brief_search if parent <= MOST_STARTED_AFRESH else STARTS[self._init]
            start, layout = begin(engine, self._rng("start", parent), parent), None
            for k in ks:
                if k == parent:
                    yield start
                    continue
                layout = layout or self._settled(start)
                merged, _ = merge(layout, k, engine.problems.metric, self._rng("merge", k))
                yield for_engine(merged.centers, engine.problems)

    def _settled(self, start: np.ndarray) -> WeightedCenters:
        outcome = self._job.iterate(start, None, self._rounds)
        return WeightedCenters(
            to_host(outcome.centers), self._scorer.cluster_weights(outcome)[None]
        )

    def choice(self, trials: dict[int, Trial]) -> Choice:
        """Finish the leader's fit. If that costs it the lead, finish the new leader's."""
        finished: set[int] = set()
        best: dict[int, Outcome] = {}  # only the best finished one, since each holds all the labels
        while (k := _scores_of(trials).best_k) not in finished:
            best[k] = self._finish(trials[k])
            trials[k] = self._trial(best[k])
            finished.add(k)
            leader = _scores_of({one: trials[one] for one in best}).best_k
            best = {leader: best[leader]}
        return Choice(k, _scores_of(trials), self._job.clustering(best[k]))

    def _finish(self, trial: Trial) -> Outcome:
        """The best of the short run taken to its end, and of `n_init` runs as `fit` makes them."""
        engine, k = self._job.engine, trial.row.k
        if self.stopped:
            engine.label(trial.centers)
            return Outcome(trial.run, engine.summary(), engine.centers())
        best, rng = self._run(trial.centers), self._rng("finish", k)
        for _ in range(self._job.options.n_init):
            if self.stopped:
                break
            latest = self._run(STARTS[self._init](engine, rng, k))
            best = min(best, latest, key=lambda outcome: outcome.summary.inertia)
        return best
