"""Where the centres of empty clusters go."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from .backends.engine import Engine
from .backends.placement import to_host

# Rows are fetched at most this many values at a time, since few are usually needed.
FETCH_LIMIT = 1 << 18


def refill_empty_clusters(engine: Engine, problem: int) -> bool:
    """Move each empty centre onto the farthest row with no centre. False if the rows ran out."""
    clusters = engine.empty_clusters(problem)
    keys = _as_keys(to_host(engine.centers()[problem]))
    centers_on = Counter(keys)
    unseen = _distinct_rows(engine, problem, len(clusters))
    # A row that is passed over may be free later, once the empty centre on it has moved away.
    passed_over: list[bytes] = []
    points = []
    for cluster in clusters:
        row = next((key for key in passed_over if not centers_on[key]), None) or next(unseen, None)
        while row is not None and centers_on[row]:
            passed_over.append(row)
            row = next(unseen, None)
        if row is None:
            break
        centers_on[keys[cluster]] -= 1
        centers_on[row] += 1
        points.append(np.frombuffer(row))
    if points:
        engine.move_centers(problem, clusters[: len(points)], np.array(points))
    return len(points) == len(clusters)


def _distinct_rows(engine: Engine, problem: int, wanted: int) -> Iterator[bytes]:
    """Each different row once, farthest from its own centre first."""
    seen: set[bytes] = set()
    for indices in _farthest_first(engine, problem, wanted):
        for key in dict.fromkeys(_as_keys(engine.rows_at(indices))):
            if key not in seen:
                seen.add(key)
                yield key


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


def _as_keys(points: np.ndarray) -> list[bytes]:
    """Each point's float64 bytes. Adding zero turns -0 into the +0 that it equals."""
    points = np.ascontiguousarray(points, np.float64) + 0.0
    keys: np.ndarray = points.view(np.dtype((np.void, points.shape[1] * points.itemsize)))
    return keys.ravel().tolist()
