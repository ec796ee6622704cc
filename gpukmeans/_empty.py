"""Where the centres of empty clusters go."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from .backends.engine import Engine
from .backends.placement import to_host

# Rows are fetched at most this many values at a time, since few are usually needed.
FETCH_LIMIT = 1 << 18


def refill_empty_clusters(engine: Engine, problem: int) -> bool:
    """Move each empty centre onto the farthest free row. False if the rows ran out."""
    clusters = engine.empty_clusters(problem)
    points = list(islice(_free_rows(engine, problem, len(clusters)), len(clusters)))
    if points:
        engine.move_centers(problem, clusters[: len(points)], np.array(points))
    return len(points) == len(clusters)


def _free_rows(engine: Engine, problem: int, wanted: int) -> Iterator[np.ndarray]:
    """Rows equal to no centre and no earlier row, farthest from their own centre first."""
    taken = set(_as_keys(to_host(engine.centers()[problem])).tolist())
    for indices in _farthest_first(engine, problem, wanted):
        rows = engine.rows_at(indices)
        keys, firsts = np.unique(_as_keys(rows), return_index=True)
        for first, key in sorted(zip(firsts.tolist(), keys.tolist(), strict=True)):
            if key not in taken:
                taken.add(key)
                yield rows[first]


def _farthest_first(engine: Engine, problem: int, wanted: int) -> Iterator[np.ndarray]:
    """Batches of the rows of positive weight that are off their centre, ties to the lowest."""
    problems = engine.problems
    span = problems.span(problem)
    squared = to_host(engine.squared_distances()[span])
    if problems.weights is not None:
        squared[problems.weights[span] == 0] = 0
    step = max(1, FETCH_LIMIT // problems.rows.shape[1])
    while squared.any():
        # Sorting all the rows would cost more than the round, so take the top ones first.
        wanted = min(8 * wanted, len(squared))
        cutoff = np.partition(squared, -wanted)[-wanted]
        batch = np.flatnonzero((squared >= cutoff) & (squared > 0))
        batch = batch[np.argsort(-squared[batch], kind="stable")]
        squared[batch] = 0
        for start in range(0, len(batch), step):
            yield span.start + batch[start : start + step]


def _as_keys(points: np.ndarray) -> np.ndarray:
    """Each point's bytes as one value. Adding zero turns -0 into the +0 that it equals."""
    points = np.ascontiguousarray(points, np.float64) + 0.0
    return points.view(np.dtype((np.void, points.shape[1] * points.itemsize))).ravel()
