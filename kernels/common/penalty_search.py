"""The best k clusters of points on a line, as scalar code that the CPU and the GPU both compile.

Clusters are runs of points, so a clustering is a path through *cuts*; cut j lies before point j.
With a penalty for each cluster in place of a fixed k, the best path takes one pass (Wilber 1988).
A search then finds the penalty that gives k clusters (Grønlund and others 2017). Neither the time
nor the memory has a factor of k.

Prefix sums of squares would cancel where groups lie far apart or weights differ widely. Here a
cluster's cost is made only of its own points, from terms that are all positive.
"""

from typing import Any, NamedTuple

from numba.extending import register_jitable


class LinePoints(NamedTuple):
    """In rising order. Every array in this file has room for one item more than the points."""

    weights: Any  # float64, positive
    steps: Any  # float64: how far each lies from the one before; 0 before the first, and at the end


class BestPaths(NamedTuple):
    """For each cut, the best clustering of the points before it."""

    costs: Any  # float64, without the penalties, which could swamp them
    counts: Any  # int32: its clusters
    previous: Any  # int32: the cut at which its last cluster begins


class Sides(NamedTuple):
    """For each cut, the run of points between it and a pivot cut. All are float64."""

    weights: Any
    distances: Any  # from the run's mean to the pivot's point
    costs: Any  # the run's; before the pivot, with that of the best path up to the run


class CutSearch(NamedTuple):
    points: LinePoints
    paths: BestPaths
    sides: Sides
    too_few: Any  # int32: the cuts of the best clustering with the most clusters below k so far
    cuts: Any  # int32: those with the fewest from k up; at the end, the answer's k + 1


class PointRun(NamedTuple):
    weight: float
    cost: float
    from_start: float  # how far the mean lies from where the run began
    from_end: float  # and from the point that was added last


@register_jitable
def _extended(run: PointRun, weight: float, step: float) -> PointRun:
    """Welford's update, for a point that lies `step` beyond the last."""
    total = run.weight + weight
    apart = run.from_end + step
    inverse = 1 / total
    shift = apart * (weight * inverse)
    from_end = apart * (run.weight * inverse)
    return PointRun(total, run.cost + run.weight * shift * apart, run.from_start + shift, from_end)


@register_jitable
def cluster(points: LinePoints, first: int, stop: int) -> PointRun:
    run = PointRun(points.weights[first], 0.0, 0.0, 0.0)
    for at in range(first + 1, stop):
        run = _extended(run, points.weights[at], points.steps[at])
    return run


@register_jitable
def _look_ahead(search: CutSearch, pivot: int, last: int, penalty: float) -> int:
    """Fill the sides after the pivot, up to `last` or the cut that is returned.

    A run that costs more than a penalty for each of its points is in no cluster. Stopping there
    keeps the rounding of huge costs out of the choices for nearer cuts.
    """
    points, sides = search.points, search.sides
    run = PointRun(points.weights[pivot], 0.0, 0.0, 0.0)
    cut = pivot + 1
    while True:
        sides.weights[cut] = run.weight
        sides.distances[cut] = run.from_start
        sides.costs[cut] = run.cost
        if cut == last:
            return cut
        run = _extended(run, points.weights[cut], points.steps[cut])
        if run.cost > penalty * (cut - pivot):
            return cut
        cut += 1


@register_jitable
def _cost_across(sides: Sides, begin: int, end: int) -> float:
    """What the runs on both sides of the pivot cost more as one cluster (Ward's formula)."""
    left, right = sides.weights[begin], sides.weights[end]
    apart = sides.distances[begin] + sides.distances[end]
    return left * apart * apart * (right / (left + right))


@register_jitable
def _cross_the_pivot(search: CutSearch, pivot: int, last: int, penalty: float) -> None:
    """For the cuts up to `last`, the best paths whose last cluster begins at or before the pivot.

    That beginning never moves back as the cut moves on (the Monge property). So the cuts are taken
    at ever finer strides, and each searches only between its two neighbours' answers.
    """
    paths, sides = search.paths, search.sides
    stride = 1
    while pivot + 2 * stride <= last:
        stride *= 2
    while stride:
        cut = pivot + stride
        while cut <= last:
            best = paths.previous[cut - stride]
            latest = paths.previous[cut + stride] if cut + stride <= last else pivot
            least = sides.costs[best] + _cost_across(sides, best, cut)
            for begin in range(best + 1, latest + 1):
                cost = sides.costs[begin] + _cost_across(sides, begin, cut)
                if cost + penalty * (paths.counts[begin] - paths.counts[best]) < least:
                    best, least = begin, cost
            paths.costs[cut] = least + sides.costs[cut]
            paths.counts[cut] = paths.counts[best] + 1
            paths.previous[cut] = best
            cut += 2 * stride
        stride >>= 1


@register_jitable
def _look_back(search: CutSearch, pivot: int, settled: int, penalty: float) -> bool:
    """Fill the sides before a new pivot. False if its last cluster had better begin after
    `settled`, which is where `_cross_the_pivot` stopped looking.
    """
    points, paths, sides = search.points, search.paths, search.sides
    run = PointRun(0.0, 0.0, 0.0, 0.0)
    cut = pivot
    while True:
        cost, extra = paths.costs[cut] + run.cost, paths.counts[cut] + 1 - paths.counts[pivot]
        if settled < cut < pivot and cost + penalty * extra < paths.costs[pivot]:
            return False
        sides.weights[cut] = run.weight
        sides.distances[cut] = run.from_start
        sides.costs[cut] = cost
        if cut == paths.previous[pivot]:
            return True
        cut -= 1
        run = _extended(run, points.weights[cut], points.steps[cut + 1])


@register_jitable
def find_best_paths(search: CutSearch, size: int, penalty: float) -> None:
    """Fill `search.paths` for `size` points, about one cluster's length at a time.

    By the Monge property, if the last cut of such a stretch has its best path, so have the others.
    """
    paths = search.paths
    paths.costs[0], paths.counts[0], paths.previous[0] = 0.0, 0, 0
    settled = last = 0
    while True:
        while not _look_back(search, last, settled, penalty):
            last = (settled + last) >> 1
        if last == size:
            return
        settled = last
        # The next cluster is probably about as long as the last.
        length = 1 + 3 * (settled - paths.previous[settled]) // 4
        last = _look_ahead(search, settled, min(settled + length, size), penalty)
        _cross_the_pivot(search, settled, last, penalty)


@register_jitable
def _trace(paths: BestPaths, size: int, cuts: Any) -> None:
    cuts[paths.counts[size]] = size
    for at in range(paths.counts[size], 0, -1):
        cuts[at - 1] = paths.previous[cuts[at]]


@register_jitable
def _splice(search: CutSearch, few: int, k: int) -> None:
    """No penalty gives k clusters, but this one ties fewer with more. Where a cluster of the
    second path lies inside one of the first, they can trade their ends at no cost.
    """
    at = 1
    while search.cuts[at + k - few] > search.too_few[at]:
        at += 1
    for rest in range(at, few + 1):
        search.cuts[rest + k - few] = search.too_few[rest]


@register_jitable
def find_best_cuts(search: CutSearch, size: int, k: int, penalty: float) -> tuple[float, float]:
    """Fill `search.cuts`. Returns their cost, and the penalty at which they are the best path.

    The search begins at `penalty`, unless that is 0. There are at least k points.
    """
    few, few_cost = 1, cluster(search.points, 0, size).cost
    many, many_cost = size, 0.0
    search.too_few[0], search.too_few[1] = 0, size
    for cut in range(size + 1):
        search.cuts[cut] = cut
    # For a smooth density the cost falls as 1 / k², and so the penalty as 1 / k³.
    penalty = penalty if penalty > 0 else 2 * few_cost / k / k / k
    is_chord = False
    while few < k < many:
        find_best_paths(search, size, penalty)
        count, cost = search.paths.counts[size], search.paths.costs[size]
        if few < count < many:
            _trace(search.paths, size, search.too_few if count < k else search.cuts)
            if count < k:
                few, few_cost = count, cost
            else:
                many, many_cost = count, cost
            ratio = count / k
            penalty, is_chord = penalty * ratio * ratio * ratio, False
        elif is_chord:
            break
        else:
            # At this penalty the two tie. Any better path has a count between theirs.
            penalty, is_chord = max(few_cost - many_cost, 0.0) / (many - few), True
    if many > k:
        _splice(search, few, k)
    return many_cost + penalty * (many - k), penalty
