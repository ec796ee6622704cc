"""The result of `describe`, and how it prints."""

import functools
import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukmeans._core.text import aligned, printable, short_names, shortened
from gpukmeans._io.preparation.record import Categories, one_hot_spans

# In standard deviations. A smaller difference is no reason to mention a column.
LEAST_DIFFERENCE = 0.25
MOST_DISTINCTIVE = 3
MOST_PRINTED_CLUSTERS = 50
# Wider rows are embeddings, of which nobody reads every value, so only a preview is printed.
MOST_PRINTED_COLUMNS, COLUMNS_IN_A_PREVIEW = 32, 6
LONGEST_NAME = 40

# A table of text, by column. The first cell of each is its heading.
TextTable = list[list[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """What each cluster is, in the units of X. It prints as two tables, in a notebook too.

    Attributes:
        columns: The names of the centres' d columns. A category's is such as `plan=gold`.
        categories: As in the fit.
        sizes: (k,) How many rows of X each cluster has.
        means: (k, d) of the values that are not missing. A category's mean is its share.
        overall_means: (d,) of all the rows that have a cluster.
        differences: (k, d) from those, in standard deviations of all the rows. The categories of
            a text column share one, as they do in the fit.
        silhouettes: (k,) Each cluster's mean silhouette. NaN if it is empty or the only one, or
            if there are too many clusters to sample each.
        silhouette_rows: How many rows they were measured on: all, or a sample of each cluster.
        typical_rows: For each cluster, the places in X of the three rows nearest to its centre.
        id_column: The column that names the rows, if X has one.
        typical_ids: Those rows' values in it, or else their places again.
    """

    columns: tuple[str, ...]
    categories: Categories | None
    sizes: np.ndarray
    means: np.ndarray
    overall_means: np.ndarray
    differences: np.ndarray
    silhouettes: np.ndarray
    silhouette_rows: int
    typical_rows: list[list[int]]
    id_column: str | None
    typical_ids: list[list[Any]]

    @property
    def shares(self) -> np.ndarray:
        """(k,) Each cluster's share of the rows."""
        return self.sizes / self.sizes.sum()

    @property
    def silhouette(self) -> float:
        """The mean silhouette of all the rows."""
        return float(np.average(self.silhouettes[self.sizes > 0], None, self.sizes[self.sizes > 0]))

    @property
    def distinctive(self) -> list[list[str]]:
        """For each cluster, up to three of `columns` that set it apart, the most telling first."""
        return [[self.columns[at] for at in self._distinctive(c)] for c in range(len(self.sizes))]

    def _distinctive(self, cluster: int) -> list[int]:
        """A text column counts once, under the category that the cluster has most in excess."""
        own = np.nan_to_num(self.differences[cluster])
        sizes = np.abs(own)
        for span in self._spans.values():
            sizes[span] = 0
            sizes[span.start + own[span].argmax()] = np.linalg.norm(own[span])
        first = np.argsort(-sizes, kind="stable")[:MOST_DISTINCTIVE]
        return first[sizes[first] >= LEAST_DIFFERENCE].tolist()

    @functools.cached_property
    def _short_names(self) -> list[str]:
        return short_names(self.columns, LONGEST_NAME)

    @property
    def _spans(self) -> dict[str, slice]:
        return one_hot_spans(self.categories, len(self.columns))

    @property
    def _number_count(self) -> int:
        return min((span.start for span in self._spans.values()), default=len(self.columns))

    def _largest(self, most: int) -> np.ndarray:
        """Up to this many clusters, in their order."""
        return np.sort(np.argsort(-self.sizes, kind="stable")[:most])

    def _most_telling(self, among: int, most: int) -> np.ndarray:
        """Of the first columns, those along which the clusters' means vary most, in their order."""
        variances = self.shares @ np.nan_to_num(self.differences[:, :among]) ** 2
        return np.sort(np.argsort(-variances, kind="stable")[:most])

    def _printed_numbers(self) -> np.ndarray:
        count = self._number_count
        return self._most_telling(
            count, count if count <= MOST_PRINTED_COLUMNS else COLUMNS_IN_A_PREVIEW
        )

    def _spelt_means(self, clusters: np.ndarray, at: int) -> list[str]:
        """A column's means in these clusters, and then in all the rows."""
        means = np.append(self.means[clusters, at], self.overall_means[at])
        return _spelt(means) if at < self._number_count else list(map(percent, means))

    def _means_table(self, clusters: np.ndarray) -> TextTable:
        """The last line is of all the rows."""
        sizes = np.append(self.sizes[clusters], self.sizes.sum())
        table = [
            ["cluster", *map(str, clusters), "all"],
            ["size", *(f"{size:,}" for size in sizes)],
            ["share", *(percent(size / sizes[-1]) for size in sizes)],
        ]
        if self.silhouette_rows:
            scores = *self.silhouettes[clusters], self.silhouette
            table.append(["silhouette", *("-" if math.isnan(s) else f"{s:z.2f}" for s in scores)])
        means = np.vstack([self.means[clusters], self.overall_means])
        for at in self._printed_numbers():
            table.append([self._short_names[at], *self._spelt_means(clusters, at)])
        for name, values in (self.categories or {}).items():
            cells = (_commonest(values, shares) for shares in means[:, self._spans[name]])
            table.append([shortened(name, LONGEST_NAME), *cells])
        return table

    def _traits_table(self, clusters: np.ndarray) -> TextTable:
        traits = ([self._trait(c, at) for at in self._distinctive(c)] for c in clusters)
        ids = ([shortened(str(one), LONGEST_NAME) for one in self.typical_ids[c]] for c in clusters)
        named_by = "from 0" if self.id_column is None else shortened(self.id_column, LONGEST_NAME)
        return [
            ["cluster", *map(str, clusters)],
            ["set apart by", *(", ".join(own) or "-" for own in traits)],
            [f"typical rows ({named_by})", *(", ".join(own) or "-" for own in ids)],
        ]

    def _trait(self, cluster: int, at: int) -> str:
        name = self._short_names[at]
        if at < self._number_count:
            return f"{name} {self.differences[cluster, at]:+.1f} sd"
        return f"{name} {percent(self.means[cluster, at])} (all: {percent(self.overall_means[at])})"

    def _notes(self, clusters: np.ndarray) -> Iterator[str]:
        if len(clusters) < len(self.sizes):
            yield f"These are the {len(clusters)} largest of {len(self.sizes):,} clusters."
        if (shown := len(self._printed_numbers())) < (count := self._number_count):
            yield f"These are the {shown} of {count:,} columns in which the clusters differ most."
        if 0 < self.silhouette_rows < self.sizes.sum():
            yield f"The silhouettes are estimated from {self.silhouette_rows:,} rows."

    def __repr__(self) -> str:
        clusters = self._largest(MOST_PRINTED_CLUSTERS)
        lines = aligned(means := self._means_table(clusters))
        if lines.count("") > 1:  # It is too wide for the terminal, and may be shorter on its side.
            lines = min(lines, aligned(list(zip(*means, strict=True))), key=len)
        lines += aligned(self._traits_table(clusters), left=True)
        notes = list(self._notes(clusters))
        return "\n".join([*lines[1:], *[""] * bool(notes), *notes])

    def _repr_html_(self) -> str:
        clusters = self._largest(MOST_PRINTED_CLUSTERS)
        parts = [
            _as_html(self._means_table(clusters), "right"),
            _as_html(self._traits_table(clusters), "left"),
            *(f"<p>{note}</p>" for note in self._notes(clusters)),
        ]
        # Without these classes, a notebook would set whatever lies between two $ as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _as_html(table: TextTable, side: str) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        escaped = (html.escape(printable(cell)) for cell in cells)
        return "".join(f'<{tag} style="text-align: {side}">{cell}</{tag}>' for cell in escaped)

    headings, *rows = zip(*table, strict=True)
    body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows)
    return f"<table><thead><tr>{line(headings, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def _commonest(values: Sequence[str], shares: np.ndarray) -> str:
    if not shares.max() > 0:
        return "-"
    return f"{shortened(values[int(shares.argmax())], LONGEST_NAME)} {percent(shares.max()):>4}"


def percent(share: float) -> str:
    if math.isnan(share):
        return "-"
    return "<1%" if 1e-9 < share < 0.005 else f"{share:z.0%}"


def _spelt(values: np.ndarray) -> list[str]:
    """With the same decimals: enough for four digits of the range, and two of each value."""
    known = values[~np.isnan(values)].tolist() or [0.0]
    largest, style = max(map(abs, known)), ".6g"
    if 1e-4 <= largest < 1e15:
        scale = max(min(max(known) - min(known), largest) or largest, largest * 1e-9)
        smallest = max(min(known), scale * 1e-6) if min(known) > 0 else scale
        places = max(0, 3 - math.floor(math.log10(scale)), 1 - math.floor(math.log10(smallest)))
        style = f"z.{places}f"
    return ["-" if math.isnan(value) else format(value, style) for value in values.tolist()]
