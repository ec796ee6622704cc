"""Valleys between neighbouring clusters: how deep they are, and whether chance explains them.

Gaussian and uniform noise are log-concave, however their columns are mixed: the density halfway
between two points is at least the geometric mean of the densities at those points. That stays so
after projecting, and after smoothing with a Gaussian kernel. A valley is the shortfall halfway
between two centres.
"""

import math
from typing import NamedTuple

import numpy as np

from ..starts.samples import Population
from .sample import MOST_ROWS, Points, affordable_rows, draw

# The kernel's standard deviation along the line between two centres, as a share of its length.
# So the middle lies three standard deviations from either end.
BANDWIDTH = 1 / 6
END_MIDDLE_END = np.array([0, 0.5, 1], np.float32)[:, None]
# A row this many lengths from a line is as good as infinitely far, and cannot overflow float32.
FAR = 1000
# A cluster's neighbours are those that are second nearest to this share of its rows.
NEIGHBOUR_SHARE = 0.2
# k-means moves its borders to where the rows happen to be thin. Among many clusters, that gives
# noise valleys of about this many standard errors. It was measured on uniform noise.
BORDER_BIAS = 0.5
# Heavy tails are not log-concave. So that a tail does not pass for a cluster, the middle is never
# expected to be more than this many times as dense as the thinner end.
MOST_EXPECTED = 3
# Between a handful of rows there is always some empty space. So a depth is taken as if each end and
# the middle had this many rows more.
PRIOR_ROWS = 2


class Valleys(NamedTuple):
    depth: float  # from 0 to 1: the mean, over the rows, of the valley towards the next cluster
    p_value: float  # about the chance that noise shows as much, at this k or any other


class Lines(NamedTuple):
    """The sample, seen from the lines between pairs of centres. The unit is each line's length."""

    along: np.ndarray  # (pairs, 3, rows): the kernel at one end, in the middle and at the other
    across: np.ndarray  # (pairs, rows): the squared distance from the line
    members: np.ndarray  # (pairs, rows): the weights of the two clusters' rows; 0 for the others
    width: np.ndarray  # (pairs, 1): the kernel's variance across the line


class ValleyFinder:
    """Measures clusterings on one sample."""

    def __init__(
        self, population: Population, steps: np.ndarray, spread: float, rng: np.random.Generator
    ) -> None:
        """`steps` are what the columns are rounded to, and `spread` is from `angular_spread`."""
        problems, d = population.dataset.problems, len(steps)
        size = MOST_ROWS if problems.sparse else affordable_rows(d)
        weights = np.broadcast_to(population.weights, population.longest)
        if size >= population.longest:
            places, shares = np.arange(population.longest), weights
        else:
            # A row that is drawn twice is still one observation.
            places, shares = np.unique(draw(population, size, rng), return_counts=True)
        # Directions lie on a sphere, whose hollow would pass for a valley. With these lengths,
        # directions that are all equally likely become Gaussian noise.
        lengths = 1 + spread * (np.sqrt(rng.chisquare(d, len(places)) / d) - 1)
        self._points, self._steps = Points(population, places, lengths), steps
        self._shares, self._weights = (shares / shares.max()).astype(np.float32), weights[places]
        self._prior = PRIOR_ROWS * np.average(self._shares, weights=self._shares)

    # Centres that coincide, or have no rows in the sample, give NaN. That counts as no valley.
    @np.errstate(all="ignore")
    def measure(self, centers: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Valleys:
        """Takes the (k, d) centres, their clusters' weights, and the labels of all the rows."""
        k, labels = len(centers), labels[self._points.indices]
        apart = self._points.squared_distances_from(centers)
        pairs, borders = self._neighbours(apart, labels)
        # Each row pulls its own centre towards itself, which opens a valley in any noise. So it is
        # placed as if that centre had been fitted without it.
        pulls = self._weights / np.maximum(weights[labels] - self._weights, self._weights)
        apart = _projected(apart, centers, labels, pulls)
        lines = self._lines(centers, apart, pairs, labels, pulls)

        first, middle, last = np.einsum("psr,pr->sp", lines.along, lines.members)
        expected = np.sqrt(first * last)
        depths = ((expected - middle) / (expected + self._prior)).clip(-1)
        depths[~np.isfinite(depths)] = 0
        depth = max(np.average(depths, weights=borders), 0)

        # Stouffer's method pools the pairs, so that many faint valleys count as one clear one.
        z_scores = self._z_scores(lines) - BORDER_BIAS * (1 - 2 / k)
        z = z_scores @ borders / np.linalg.norm(borders)
        if k == 3:
            z = max(z, self._z_inside_bend(centers, apart, labels, pulls))
        # Bonferroni's correction for trying every k: 1 / (k (k - 1)) sums to 1.
        return Valleys(depth, min(math.erfc(z / math.sqrt(2)) / 2 * k * (k - 1), 1))

    def _neighbours(self, apart: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(2, pairs) clusters, and the weight of the rows that have those two nearest."""
        k, others = len(apart), apart.copy()
        others[labels, np.arange(len(labels))] = np.inf
        codes = labels.astype(np.int64) * k + others.argmin(axis=0)
        codes, which = np.unique(codes, return_inverse=True)
        (own, second), weights = np.divmod(codes, k), np.bincount(which, self._shares)
        most = np.zeros(k)
        np.maximum.at(most, own, weights)
        enough = np.minimum(most, NEIGHBOUR_SHARE * np.bincount(own, weights, k))
        codes = np.minimum(own, second) * k + np.maximum(own, second)
        codes, which = np.unique(codes, return_inverse=True)
        kept = np.bincount(which, weights >= enough[own]) > 0
        return np.array(np.divmod(codes[kept], k)), np.bincount(which, weights)[kept]

    def _lines(
        self,
        centers: np.ndarray,
        apart: np.ndarray,
        pairs: np.ndarray,
        labels: np.ndarray,
        pulls: np.ndarray,
    ) -> Lines:
        a, b = pairs
        axes = centers[b] - centers[a]
        squares = np.square(axes).sum(axis=1, keepdims=True)
        # Float32 is ample from here on, and halves the time.
        from_a, from_b = (np.minimum(apart[end] / squares, FAR**2, dtype="f4") for end in pairs)
        position = (from_a - from_b) / 2 + 0.5
        across = np.maximum(from_a - np.square(position), 0)
        sides = np.subtract(labels == a[:, None], labels == b[:, None], dtype="f4")
        position += sides * pulls.astype("f4") * across

        # A kernel of half a step smooths away the comb that rounded values make.
        combs = np.abs(axes * self._steps).max(axis=1, keepdims=True) / squares
        along = position[:, None] - END_MIDDLE_END
        along *= along
        along *= -0.5 / np.square(np.maximum(BANDWIDTH, combs / 2), dtype="f4")[:, None]

        # Around a round cluster of variance v, the squared distances from the line have a mean of
        # v (d - 1) and a deviation of v √(2 (d - 1)). A kernel as wide as the latter keeps most of
        # the members and few other rows, at any d. The limits are for outliers, which would widen
        # it, and for rows on a shell, such as yes-or-no answers, where it would see the hollow.
        members = np.abs(sides) * self._shares
        shares = members / members.sum(axis=1, keepdims=True)
        mean = (shares * across).sum(axis=1, keepdims=True)
        deviation = np.sqrt((shares * np.square(across - mean)).sum(axis=1, keepdims=True))
        width = np.clip(deviation / math.sqrt(2), mean / 3, mean)
        width = np.fmax(width, np.square(self._steps.max() / 2) / squares)
        # Rows that lie on the line, as all do at k = 2, are off it by float32's errors.
        return Lines(_fading(along), across, members, np.maximum(width, 1e-4, dtype="f4"))

    def _z_scores(self, lines: Lines) -> np.ndarray:
        """By how many standard errors each line's middle falls short of log-concavity.

        Rows count by their distance from the line, whatever their cluster. The two clusters alone
        would not do: their cells are narrowest where they meet, even in uniform noise.
        """
        kernels = (
            lines.along * (_fading(lines.across * (-0.5 / lines.width)) * self._shares)[:, None]
        )
        sums = kernels.sum(axis=2)
        first, middle, last = sums.T
        expected = np.minimum(np.sqrt(first * last), MOST_EXPECTED * np.minimum(first, last))
        # The root of a Poisson count has a variance of 1/4, whatever its mean. That of a sum of
        # kernel values has `dispersion` times as much, and overlapping sums vary together.
        products = np.einsum("psr,ptr->stp", kernels, kernels)
        dispersion = products.trace() / sums.sum(axis=1)
        shared = (products[0, 1] / first + products[2, 1] / last) * np.sqrt(expected / middle)
        variance = dispersion * (1 + expected / 4 * (1 / first + 1 / last)) - shared
        # Where the kernels nearly coincide, this estimate cancels to less than its own error.
        variance = np.maximum(variance, dispersion / 2)
        z = 2 * (np.sqrt(expected) - np.sqrt(middle)) / np.sqrt(variance)
        return np.where(np.isfinite(z), z, 0)

    def _z_inside_bend(
        self, centers: np.ndarray, apart: np.ndarray, labels: np.ndarray, pulls: np.ndarray
    ) -> float:
        """Three clusters in a V may touch, and still leave a hollow between the two outer ones.

        The line between those is moved away from the third, by half its distance from that one.
        """
        sides = np.square(np.roll(centers, 1, axis=0) - np.roll(centers, 2, axis=0)).sum(axis=1)
        a, b, corner = sides.argsort(kind="stable")  # `sides[i]` is opposite centre i
        lines = self._lines(centers, apart, np.array([[a], [b]]), labels, pulls)
        # In the plane of the centres, a lies at (0, 0), b at (1, 0) and the corner at (x, y).
        to_corner = sides[b] / sides[corner]
        x = (to_corner - sides[a] / sides[corner] + 1) / 2
        y = np.sqrt(to_corner - x * x)
        row_x = ((apart[a] - apart[b]) / sides[corner] + 1) / 2
        row_y = (((apart[a] - apart[corner]) / sides[corner] + to_corner) / 2 - row_x * x) / y
        return self._z_scores(lines._replace(across=np.square(row_y + y / 2)[None]))[0]


def _projected(
    apart: np.ndarray, centers: np.ndarray, labels: np.ndarray, pulls: np.ndarray
) -> np.ndarray:
    """The (k, rows) squared distances, once the rows are projected on the span of the centres.

    In many columns, the rest of a distance drowns the part that tells the clusters apart. What that
    rest adds to a row's pull on its centre is taken out here.
    """
    axes = centers[1:] - centers[0]
    if len(axes) >= centers.shape[1] or not (unit := np.abs(axes).max()):
        return apart
    axes, apart = axes / unit, apart / unit / unit
    gram = axes @ axes.T
    inverse = np.linalg.pinv(gram, 1e-10, hermitian=True)

    def within_span(apart: np.ndarray) -> np.ndarray:
        products = (apart[0] - apart[1:] + gram.diagonal()[:, None]) / 2
        return apart - apart[0] + (inverse @ products * products).sum(axis=0)

    outside = np.maximum(apart[0] - within_span(apart)[0], 0)
    apart[labels, np.arange(len(labels))] += 2 * pulls * outside
    return within_span(apart) * unit * unit


def _fading(exponents: np.ndarray) -> np.ndarray:
    """`exp`, in place. The floor keeps it and later products off the slow path for subnormals."""
    return np.exp(np.maximum(exponents, -20, out=exponents), out=exponents)
