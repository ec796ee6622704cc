"""Groups of rows that lie so far apart that one scale cannot resolve the distances within them.

A screen's precision is a fixed share of the radius that it is scaled to. So each group is screened
as a problem of its own, with its own centring and scaling, against a copy of all the centres. Those
never decide a label, so the labels are exact however well or badly the groups are chosen.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukmeans._core.metric import EUCLIDEAN
from gpukmeans.kernels.cpu.assign.far_groups import find_first_ball
from ..common.centering import SAMPLE_ROWS, Centering, centering_of, sample_indices
from ..common.memory import has_room
from .screens import Screen
from .table import CpuTable, IterationState

SEARCH_ROWS = 256
# Seen from one of its rows, a group ends where the next row is this many times as far away.
GAP_RATIO = 8
FEWEST_SAMPLED_MEMBERS = 4
# An outlier sees no gap, so the search ends only after this many rows in turn have seen none.
MOST_MISSES = 8
# Each group has a copy of the centres, of this many bytes a value. Past the fewest groups, the
# copies must fit in the 2 bytes a value that int16 rows save over float32.
BYTES_A_CENTER_VALUE = 20
GROUPS_ALLOWED = 8, 32  # the fewest and the most
CENTER_HEADROOM = 1.5


class FarGroups(NamedTuple):
    table: CpuTable  # the rows in group order, with each group as a problem
    centering: Centering
    row_radii: np.ndarray  # (groups,): the radii that the rows alone would need
    order: np.ndarray  # (n,) int32: the number that each of those rows has in X
    problems: np.ndarray  # (groups,): the problem that each group is part of

    def fitted_to(self, centers: np.ndarray) -> "FarGroups":
        """With radii that also reach each group's nearest centre; itself, if its own will do.

        A screen can rule out nothing for a row whose nearest centre is outside the radius.
        """
        origins = self.centering.origins
        nearest = [
            EUCLIDEAN.costs(centers[problem], origin).min()
            for problem, origin in zip(self.problems, origins, strict=True)
        ]
        radii = np.maximum(self.row_radii, CENTER_HEADROOM * np.sqrt(nearest))
        if np.abs(np.log(radii) - np.log(self.centering.radii)).max() < np.log(CENTER_HEADROOM):
            return self
        return self._replace(centering=Centering(origins, radii))


def find_far_groups(table: CpuTable) -> FarGroups | None:
    """None if no problem's rows fall apart, or if memory is too short for the copied centres."""
    problems = replace(table.problems, weights=None)  # Rows of no weight need labels too.
    center_bytes = BYTES_A_CENTER_VALUE * problems.count * problems.k * table.d
    affordable = 2 * table.n * table.d // center_bytes
    most_balls = min(max(affordable, GROUPS_ALLOWED[0]), GROUPS_ALLOWED[1], problems.k) - 1

    middles = np.zeros((problems.count, most_balls, table.pitch))
    radii = np.full((problems.count, most_balls), -1.0)  # A ball of negative radius holds no row.
    for problem, sample in enumerate(sample_indices(problems, SEARCH_ROWS)):
        for ball, (middle, radius) in enumerate(_find_balls(table.rows_at(sample), most_balls)):
            middles[problem, ball, : table.d], radii[problem, ball] = middle, radius
    if not (balls := int(np.count_nonzero(radii >= 0, axis=1).max())):
        return None

    groups = np.empty(table.n, np.uint8)
    given = table.source, table.blocks, middles, radii[:, :balls].copy(), groups
    table.share(
        find_first_ball,
        (1 + balls / 2) * table.reading_time(),
        lambda worker: (*given, table.batches[worker]),
    )
    spans = [problems.span(problem) for problem in range(problems.count)]
    sizes = np.array([np.bincount(groups[span], minlength=balls + 1) for span in spans])
    if not has_room(np.count_nonzero(sizes) * center_bytes // problems.count):
        return None
    order = np.concatenate(
        [span.start + groups[span].argsort(kind="stable") for span in spans], dtype=np.int32
    )
    problems = replace(problems, edges=np.append(0, sizes[sizes > 0].cumsum()))
    grouped = CpuTable(problems, table.workers.limit, order)
    centering = centering_of(grouped.source, sample_indices(problems, SAMPLE_ROWS // 4))
    return FarGroups(grouped, centering, centering.radii, order, sizes.nonzero()[0])


# A single pass meets rows that have not yet been checked to be finite.
@np.errstate(all="ignore")
def _find_balls(sample: np.ndarray, most: int) -> list[tuple[np.ndarray, float]]:
    """The middles and radii of balls that each hold a group, and end in the gap around it."""
    fewest_members = max(FEWEST_SAMPLED_MEMBERS, len(sample) // (2 * most + 2))
    balls: list[tuple[np.ndarray, float]] = []
    unclaimed, misses = np.ones(len(sample), bool), 0
    while len(balls) < most and misses < MOST_MISSES and unclaimed.any():
        row = unclaimed.argmax()
        offsets = sample - sample[row]
        distances = np.sqrt(np.einsum("rd,rd->r", offsets, offsets))
        ordered = np.sort(distances)[fewest_members - 1 :]
        # Equal rows are no group: they say nothing of the scale.
        inside = ordered[:-1][(ordered[1:] > GAP_RATIO * ordered[:-1]) & (ordered[:-1] > 0)]
        if len(inside):
            # The margin takes in the group's rows that the sample has missed.
            balls.append((sample[row], inside[0] * GAP_RATIO / 2))
            unclaimed[distances <= inside[0]], misses = False, 0
        else:
            unclaimed[row], misses = False, misses + 1
    return balls


class GroupedScreen:
    """Another screen, run over the groups."""

    def __init__(self, groups: FarGroups, kind: Callable[[CpuTable, Centering], Screen]) -> None:
        self._groups, self._screen = groups, kind(groups.table, groups.centering)

    def start(self, state: IterationState) -> None:
        order, problems = self._groups.order, self._groups.problems
        labels = state.labels.copy()
        labels[: len(order)] = state.labels[order]
        self._state = state
        self._grouped = IterationState(state.centers[problems], state.active[problems], labels)
        self._screen.start(self._grouped)

    def assign(self) -> None:
        order, problems = self._groups.order, self._groups.problems
        state, grouped = self._state, self._grouped
        # With "clip", `take` writes straight into its target.
        state.centers.take(problems, 0, grouped.centers, "clip")
        grouped.active[:] = state.active[problems]
        self._screen.assign()
        state.labels[order] = grouped.labels[: len(order)]
