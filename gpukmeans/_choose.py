"""`choose_k`: fit every candidate from the one above it, and keep the one that stands out."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from . import _checks, _progress
from ._checks import allowing_underflow
from ._job import Job, Options, Outcome
from ._result import Clustering, Step
from ._scores import Scorer, Scores
from ._sources import as_source
from ._starts import STARTS
from ._starts.moves import Layout, merge
from ._starts.samples import for_engine
from .backends.placement import to_host

FEWEST_CANDIDATES, MOST_CANDIDATES = 8, 64
# From a warm start, later rounds change E too little to change the choice.
SCORING_ROUNDS = 10
# Up to this k, one merge moves so much of the data that a start of its own does clearly better.
MOST_STARTED_AFRESH = 6


@dataclass(frozen=True, eq=False)
class Choice:
    """What `choose_k` found.

    Attributes:
        k: The number of clusters chosen.
        scores: A row for each candidate. It prints as a table.
        clustering: The fit at `k`.
    """

    k: int
    scores: Scores
    clustering: Clustering

    def __repr__(self) -> str:
        return f"Choice(k={self.k}, clustering={self.clustering!r}, scores=\n{self.scores})"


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
    backend: _checks.Backend = "auto",
    n_threads: int | None = None,
    memory_limit: int | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
) -> Choice:
    """Choose the number of clusters, and cluster X with it. The other options are as for `fit`.

    Args:
        X: As for `fit`.
        ks: The candidates. By default 1 to √n, and to 64 at most. If 1 is among them, it is the
            answer for data with no clusters.
        init: The name of a start, for the largest candidate and for the chosen one.
        callback: Sees every candidate's rounds. If it stops one, the choice is among those so far,
            which come largest first.

    Raises:
        ValueError: An argument has a bad value or shape.
        RuntimeError: A GPU was asked for and cannot be used.
    """
    data = as_source(X)
    n = data.rows.shape[0]
    weights = _checks.as_weights(sample_weight, n)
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
    passes = options.passes_from(init) + len(candidates) * min(SCORING_ROUNDS, options.max_iter)
    with _progress.showing(progress):
        return _choose(Job(data, weights, candidates[-1], options, passes), candidates, init)


def _default_candidates(n: int) -> list[int]:
    most = min(max(math.isqrt(n), min(FEWEST_CANDIDATES, n // 2), 1), MOST_CANDIDATES)
    return list(range(1, most + 1))


def _as_candidates(ks: object, n: int) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must list the candidates, as range(2, 11) does, but is {ks!r}")
    candidates = set()
    for value in ks:
        if (k := _checks.as_count(value, "each of ks")) > n:
            raise ValueError(f"ks holds {k}, which is more than the {n} rows of X")
        candidates.add(k)
    if not candidates:
        raise ValueError("ks is empty")
    return sorted(candidates)


@allowing_underflow
def _choose(job: Job, candidates: list[int], init: str) -> Choice:
    scorer, rows, runs = Scorer(job.engine, job.options.rng), {}, {}
    for k, outcome in _descend(job, scorer, candidates, init):
        rows[k], runs[k] = scorer.score(outcome), (outcome.run, to_host(outcome.centers))
    k = Scores.of(rows.values()).best_k
    run, centers = runs[k]
    if outcome.run.interrupted:
        job.engine.label(centers)
        outcome = Outcome(run, job.engine.summary(), job.engine.centers())
    else:
        outcome = _finish(job, centers, init)
    rows[k] = scorer.score(outcome)
    return Choice(k, Scores.of(rows.values()), job.clustering(outcome))


def _descend(
    job: Job, scorer: Scorer, candidates: list[int], init: str
) -> Iterator[tuple[int, Outcome]]:
    """A short run at each k, largest first. Merging the clusters of each gives the next's start."""
    problems, rng = job.engine.problems, job.options.rng
    centers = STARTS[init](job.engine, rng)
    for k, smaller in zip(candidates[::-1], [*candidates[-2::-1], None], strict=True):
        outcome = job.run(centers, min(SCORING_ROUNDS, job.options.max_iter))
        yield k, outcome
        if smaller is None or outcome.run.interrupted:
            return
        if smaller <= MOST_STARTED_AFRESH:
            centers = STARTS["auto"](job.engine, rng, smaller)
            continue
        layout = Layout(to_host(outcome.centers), scorer.cluster_weights(outcome)[None])
        centers = for_engine(merge(layout, smaller, problems.metric, rng)[0].centers, problems)


def _finish(job: Job, warm: np.ndarray, init: str) -> Outcome:
    """The better of the warm run taken to its end, and of `n_init` runs as `fit` makes them."""
    best = latest = job.run(warm)
    for _ in range(job.options.n_init):
        if latest.run.interrupted:
            break
        latest = job.run(STARTS[init](job.engine, job.options.rng, warm.shape[1]))
        best = min(best, latest, key=lambda outcome: outcome.summary.inertia)
    return best
