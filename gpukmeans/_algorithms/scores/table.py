"""The table of `choose_k`'s scores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

# Valleys count as evidence of clusters up to the first p-value, and as strong up to the second.
SIGNIFICANT, HIGHLY_SIGNIFICANT = 0.01, 0.0001

# The printed columns: each one's heading and format.
PRINTED = {
    "k": ("k", "d"),
    "score": ("score", ".3f"),
    "inertia": ("inertia", ".6g"),
    "calinski_harabasz": ("Calinski-Harabasz", ".1f"),
    "silhouette": ("silhouette", ".3f"),
    "gap": ("gap", ".3f"),
    "valley": ("valley", ".3f"),
    "p_value": ("p-value", ".1g"),
}


class Row(NamedTuple):
    k: int
    inertia: float
    calinski_harabasz: float
    silhouette: float
    gap: float
    valley: float
    p_value: float
    score: float


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """A column for each score, with a row for each candidate in rising order.

    Attributes:
        k: The candidates.
        inertia: As `Clustering.inertia`. It falls as k rises, whatever the data.
        calinski_harabasz: Variance between clusters over variance within; NaN at k = 1.
        silhouette: The mean silhouette, from -1 to 1, of a sample of the rows; NaN at k = 1.
        gap: The log of how many times less scatter is left than in data with no clusters,
            less what chance explains. It is 0 at k = 1.
        valley: How empty it is between neighbouring clusters, from 0 to 1; NaN at k = 1.
        p_value: About the chance that noise shows such valleys; NaN at k = 1.
        score: The highest is chosen. It is 0 at k = 1, and below 0 where there is no evidence
            of clusters.
    """

    k: np.ndarray
    inertia: np.ndarray
    calinski_harabasz: np.ndarray
    silhouette: np.ndarray
    gap: np.ndarray
    valley: np.ndarray
    p_value: np.ndarray
    score: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        return cls(*map(np.array, zip(*sorted(rows), strict=True)))

    @property
    def best_k(self) -> int:
        """The candidate with the highest score; of equals, the smallest."""
        return int(self.k[self.score.argmax()])

    def __repr__(self) -> str:
        columns = [
            [heading, *("-" if math.isnan(x) else format(x, form) for x in getattr(self, name))]
            for name, (heading, form) in PRINTED.items()
        ]
        widths = [max(map(len, column)) for column in columns]
        lines = zip(*columns, strict=True)
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
