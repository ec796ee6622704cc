"""Where the centres of empty clusters go."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Dataset, Updater

# Rows are fetched at most this many values at a time, since few are usually needed.
FETCH_LIMIT = 1 << 18
# Up to this many problems search their distances on the GPU. More share one download, so that
# launches do not grow with their number.
FEW_PROBLEMS = 4


def refill_empty_clusters(dataset: Dataset, updater: Updater, wanting: np.ndarray) -> np.ndarray:
    """Move each empty centre of these problems onto the farthest row with no centre.

    Returns the problems whose rows ran out.
    """
    costs, centers = dataset.assigner.costs(), dataset.assigner.centers()
    if len(wanting) > FEW_PROBLEMS:
        costs, centers = to_host(costs), to_host(centers)
    searches = []
    for problem in wanting.tolist():
        clusters = updater.empty_clusters(problem)
        batches = _farthest_first(dataset, problem, costs, len(clusters))
        searches.append(_Refill(clusters, to_host(centers[problem]), batches))
    # One fetch serves the next batch of every search that is still going.
    while asked := [(search, rows) for search in searches for rows in search.next_batch()]:
        keys = iter(_as_keys(dataset.rows_at(np.concatenate([rows for _, rows in asked]))))
        for search, rows in asked:
            search.offer(list(islice(keys, len(rows))))

    counts = [len(search.taken) for search in searches]
    if any(counts):
        clusters = np.concatenate([search.clusters[: len(search.taken)] for search in searches])
        points = np.array([np.frombuffer(row) for search in searches for row in search.taken])
        dataset.assigner.move_centers(wanting.repeat(counts), clusters, points)
    return wanting[[not search.done for search in searches]]


class _Refill:
    """One problem's empty clusters, which take rows in order as those are offered."""

    def __init__(
        self, clusters: np.ndarray, centers: np.ndarray, batches: Iterator[np.ndarray]
    ) -> None:
        self.clusters, self._batches = clusters, batches
        self.taken: list[bytes] = []
        self._centers = _as_keys(centers)
        self._centers_on = Counter(self._centers)
        # A row that is passed over may be free later, once the empty centre on it has moved away.
        self._passed_over: dict[bytes, None] = {}

    @property
    def done(self) -> bool:
        return len(self.taken) == len(self.clusters)

    def next_batch(self) -> Iterator[np.ndarray]:
        """One batch of row numbers, or none."""
        return islice(self._batches, 0 if self.done else 1)

    def offer(self, rows: list[bytes]) -> None:
        for row in dict.fromkeys(rows):
            if self._centers_on[row]:
                self._passed_over[row] = None
                continue
            free: bytes | None = row
            while free is not None and not self.done:
                self._centers_on[self._centers[self.clusters[len(self.taken)]]] -= 1
                self._centers_on[free] += 1
                self.taken.append(free)
                free = next((key for key in self._passed_over if not self._centers_on[key]), None)
            if self.done:
                return


def _farthest_first(
    dataset: Dataset, problem: int, costs: Array, wanted: int
) -> Iterator[np.ndarray]:
    """Batches of the rows of positive weight that are off their centre, ties to the lowest."""
    problems = dataset.problems
    span, step = problems.span(problem), max(1, FETCH_LIMIT // problems.rows.shape[1])
    costs, cutoff, listed = costs[span], np.inf, 0
    while cutoff > 0 and listed < len(costs):
        # Sorting all the rows would cost more than the round, so take the top ones first.
        wanted = min(8 * max(wanted, listed), len(costs))
        rows, values = dataset.assigner.largest(costs, wanted)
        fresh = (values > 0) & (values < cutoff)
        if problems.weights is not None:
            fresh &= problems.weights[span][rows] > 0
        cutoff, listed = values.min(), len(rows)
        batch = span.start + rows[fresh][np.lexsort((rows[fresh], -values[fresh]))]
        for start in range(0, len(batch), step):
            yield batch[start : start + step]


def _as_keys(points: np.ndarray) -> list[bytes]:
    """Each point's float64 bytes. Adding zero turns -0 into the +0 that it equals."""
    points = np.ascontiguousarray(points, np.float64) + 0.0
    keys: np.ndarray = points.view(np.dtype((np.void, points.shape[1] * points.itemsize)))
    return keys.ravel().tolist()
