"""The result of `choose_k`, and how sure it is."""

from dataclasses import dataclass
from typing import Generic, Literal

import numpy as np

from gpukmeans._algorithms.scores.table import HIGHLY_SIGNIFICANT, Scores
from .results import Clustering
from .types import ArrayT

# A runner-up with this share of the winner's score could win with another sample or seed.
CLOSE_SHARE = 0.95


@dataclass(frozen=True, eq=False)
class Choice(Generic[ArrayT]):
    """What `choose_k` found.

    Attributes:
        k: The number of clusters chosen.
        scores: A row for each candidate. It prints as a table.
        clustering: The fit at `k`.
    """

    k: int
    scores: Scores
    clustering: Clustering[ArrayT]

    @property
    def evidence(self) -> Literal["strong", "weak", "none"]:
        """How clearly the chosen clusters are more than slices of one cloud."""
        at = self.scores.k.searchsorted(self.k)
        if self.scores.score[at] <= 0:
            return "none"
        return "strong" if self.scores.p_value[at] <= HIGHLY_SIGNIFICANT else "weak"

    @property
    def runner_up(self) -> int | None:
        """The candidate with the second highest score, if there is one."""
        ranked = self.scores.k[np.argsort(-self.scores.score, kind="stable")]
        return int(ranked[1]) if len(ranked) > 1 else None

    @property
    def verdict(self) -> str:
        """The answer, its evidence and the runner-up, in plain words."""
        k, other, evidence = self.k, self.runner_up, self.evidence
        if k == 1 and other is None:
            return "k = 1 was the only candidate."
        if k == 1:
            return f"k = 1: there is no evidence of clusters. The best split would be k = {other}."
        words = f"k = {k}, with {'no' if evidence == 'none' else evidence} evidence of clusters."
        if other is None:
            return words
        words += f" The runner-up is k = {other}"
        if other == 1:
            words += ", since no other k shows any"
        elif evidence != "none":
            second, best = np.sort(self.scores.score)[-2:]
            words += ", a close call" if second >= CLOSE_SHARE * best else ", clearly behind"
        return words + "." + " No larger k was tried." * int(k == self.scores.k[-1])

    def __repr__(self) -> str:
        return f"Choice({self.verdict}\nclustering={self.clustering!r}, scores=\n{self.scores})"
