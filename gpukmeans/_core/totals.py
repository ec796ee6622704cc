"""Changes to the clusters' exact totals. They are integers, so they add in any order."""

from typing import NamedTuple, Protocol

import numpy as np

from .problem import Array
from .protocols import Dataset


class TotalsChange(NamedTuple):
    """What some rows' moves add to the totals, in the limbs of one `TotalsLayout`."""

    moved: int
    clusters: np.ndarray  # (m,) rising: those that a row joined or left
    sums: np.ndarray  # (m, limbs, d + 1) int64; the last column is the weight, in its own unit


class Accumulator(Protocol):
    """Totals on one device, from zero, which its datasets add their rows to under any labels."""

    def add(self, dataset: Dataset, labels: Array, before: Array | None) -> None:
        """Move the dataset's rows to the clusters in `labels`. `before` may be overwritten."""

    def totals(self) -> TotalsChange: ...


def added(*given: TotalsChange | None) -> TotalsChange | None:
    """None stands for no change."""
    parts = [part for part in given if part is not None]
    if len(parts) < 2:
        return parts[0] if parts else None
    clusters = np.unique(np.concatenate([part.clusters for part in parts]))
    sums = np.zeros((len(clusters), *parts[0].sums.shape[1:]), np.int64)
    for part in parts:
        sums[places_in(len(clusters), clusters.searchsorted(part.clusters))] += part.sums
    return TotalsChange(sum(part.moved for part in parts), clusters, sums)


def places_in(length: int, places: np.ndarray) -> np.ndarray | slice:
    """Adding through a slice spares two copies."""
    return slice(None) if len(places) == length else places
