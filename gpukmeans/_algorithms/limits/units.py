"""Weights and limits as whole numbers, so that loads add exactly and in any order."""

import math
from typing import NamedTuple, Self

import numpy as np

from gpukmeans._core.limits import SizeLimits
from gpukmeans._core.problem import Problems

# The total weight comes to under 2**TOTAL_BITS units.
TOTAL_BITS = 60
# Ten weights of 0.1 add up to a little over 1, and should fit a limit of 1.
DECIMAL_ROUNDING = 2.0**-50


class Units(NamedTuple):
    """For one problem."""

    weights: np.ndarray | None  # (n,) int64; None means all ones
    least: np.ndarray  # (k,) int64
    most: np.ndarray  # (k,) int64

    @classmethod
    def of(cls, problems: Problems, problem: int, least: np.ndarray, most: np.ndarray) -> Self:
        span = problems.span(problem)
        if problems.weights is None:
            total = span.stop - span.start
            return cls(None, *_whole(least, most, total))
        given = problems.weights[span]
        top = math.frexp(given.max())[1]
        shift = TOTAL_BITS - top - math.frexp(np.ldexp(given, -top).sum())[1]
        with np.errstate(over="ignore"):
            scaled, least, most = (np.ldexp(values, shift) for values in (given, least, most))
        weights = np.ceil(scaled).astype(np.int64).clip(min=given > 0)
        rounded = np.count_nonzero(weights != scaled)
        least, most = least * (1 - DECIMAL_ROUNDING), most * (1 + DECIMAL_ROUNDING) + rounded
        least, most = _whole(least, most, int(weights.sum()))
        # Every load is a multiple of this. With equal weights, no row is then ever split.
        step = np.gcd.reduce(weights)
        return cls(weights // step, -(-least // step), most // step)

    @classmethod
    def of_each(cls, problems: Problems, limits: SizeLimits) -> list[Self]:
        return [cls.of(problems, at, *own) for at, own in enumerate(zip(*limits, strict=True))]

    def sampled(self, rows: np.ndarray, n: int) -> Self:
        """For some of the n rows, which stand for all. They may be split."""
        given = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        total = n if self.weights is None else self.weights.sum()
        weights = np.ceil(given * (total / given.sum())).astype(np.int64)
        share = weights.sum() / total
        least = np.floor(self.least * share * (1 - DECIMAL_ROUNDING))
        most = np.ceil(self.most * share * (1 + DECIMAL_ROUNDING))
        return type(self)(weights, least.astype(np.int64), most.astype(np.int64))

    def loads(self, labels: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return np.bincount(labels, minlength=len(self.least))
        loads = np.zeros(len(self.least), np.int64)
        np.add.at(loads, labels, self.weights)
        return loads

    def can_hold(self, total: int) -> bool:
        """Whether so many units could meet the limits, if rows could be split."""
        in_all = sum(self.least.tolist()) <= total <= sum(self.most.tolist())
        return in_all and bool((self.least <= self.most).all())

    def allow(self, labels: np.ndarray) -> bool:
        loads = self.loads(labels)
        return bool(((self.least <= loads) & (loads <= self.most)).all())


def _whole(least: np.ndarray, most: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
    least, most = np.ceil(least.clip(max=2 * total)), np.floor(most.clip(max=2 * total))
    return least.astype(np.int64), most.astype(np.int64)
