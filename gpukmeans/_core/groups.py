"""Sets of a dataset's rows that are each to be clustered alone, with a k of their own."""

from typing import NamedTuple, Self

import numpy as np

# A batch is a copy of its rows, so it takes no more groups once it has this many values.
BATCH_VALUES = 1 << 23


class Groups(NamedTuple):
    rows: np.ndarray  # indices: group g has rows[edges[g] : edges[g + 1]], which rise
    edges: np.ndarray
    ks: np.ndarray  # A group whose k is 0 is passed over. Any other has some weight.

    @classmethod
    def by_label(cls, labels: np.ndarray, ks: np.ndarray) -> Self:
        """Group g has the rows with label g."""
        wanted = None if ks.all() else np.flatnonzero(ks.astype(bool)[labels])
        own = labels if wanted is None else labels[wanted]
        # NumPy sorts short integers by radix.
        order = own.astype(np.min_scalar_type(len(ks))).argsort(kind="stable")
        sizes = np.bincount(own, minlength=len(ks))
        rows = order if wanted is None else wanted[order]
        return cls(rows, np.append(0, sizes.cumsum()), np.where(sizes > 0, ks, 0))

    def only(self, numbers: np.ndarray) -> Self:
        firsts, stops = self.edges[numbers], self.edges[numbers + 1]
        edges = np.append(0, (stops - firsts).cumsum())
        places = np.arange(edges[-1]) + (firsts - edges[:-1]).repeat(stops - firsts)
        return type(self)(self.rows[places], edges, self.ks[numbers])

    def batches(self, columns: int) -> list[np.ndarray]:
        """The groups' numbers, in batches that share their k."""
        numbers = np.argsort(self.ks, kind="stable")[np.count_nonzero(self.ks == 0) :]
        same_k = np.split(numbers, np.flatnonzero(np.diff(self.ks[numbers])) + 1)
        return [part for same in same_k for part in self.cut(same, BATCH_VALUES // columns)]

    def cut(self, numbers: np.ndarray, most_rows: int) -> list[np.ndarray]:
        """These numbers in runs of up to `most_rows` rows, or of one group that has more."""
        ends = (self.edges[numbers + 1] - self.edges[numbers]).cumsum()
        runs, first = [], 0
        while first < len(numbers):
            before = ends[first - 1] if first else 0
            stop = max(first + 1, int(ends.searchsorted(before + most_rows, "right")))
            runs.append(numbers[first:stop])
            first = stop
        return runs
