"""Lloyd's two steps, under limits on size and with centres that never move."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans._core.limits import Pricing, SizeLimits
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Change, Dataset, Updater
from .units import Units

if TYPE_CHECKING:  # This imports Numba.
    from .transport import Transport


class ConstrainedSteps(Updater):
    """One run. It stands in for the dataset's assigner, which still holds centres and labels.

    Until a problem's limits first bind, its rounds are the assigner's own.
    """

    def __init__(
        self,
        dataset: Dataset,
        limits: SizeLimits | None,
        fixed: np.ndarray | None,
        pricing: Pricing | None = None,
    ) -> None:
        """`pricing` is where an earlier run of the only problem stood."""
        self._dataset, self._assigner, problems = dataset, dataset.assigner, dataset.problems
        self._limits, self._fixed = limits, fixed
        self._units = [] if limits is None else Units.of_each(problems, limits)
        self._labels = np.zeros(problems.rows.shape[0] if limits else 0, np.int32)
        self._pricings = {} if pricing is None else {0: pricing}
        self._transports: dict[int, Transport] = {}
        self.round_began_with = pricing
        if pricing is not None and pricing.reach is not None:
            self._open_transport(0)

    def _open_transport(self, problem: int) -> None:
        from .packing import Packing
        from .transport import Transport

        units = self._units[problem]
        kind = Transport if units.weights is None else Packing
        self._transports[problem] = kind(self._dataset, problem, units)

    def start(self, centers: Array) -> Updater:
        self._updater = self._assigner.start(centers)
        count, k, _ = centers.shape
        self._refillable = np.ones((count, k), bool)
        if self._limits is not None:
            self._refillable &= self._limits.most > 0
        if self._fixed is not None:
            self._refillable[:, : len(self._fixed)] = False
        return self

    def run_rounds(self, updater: Updater, active: np.ndarray, most: int) -> tuple[Change, int]:
        self.round_began_with = self._pricings.get(0)
        self.assign(active)
        return self.update(active), 1

    def assign(self, active: np.ndarray) -> None:
        unbound = active.copy()
        unbound[list(self._transports)] = False
        if unbound.any():
            self._assigner.assign(unbound)
            if self._limits is not None:
                self._check_limits(unbound)
        if self._transports:
            centers = to_host(self._assigner.centers())
            for problem, transport in self._transports.items():
                if active[problem]:
                    pricing = transport.assign(centers[problem], self._pricings.get(problem))
                    self._labels[self._dataset.problems.span(problem)] = pricing.labels
                    self._pricings[problem] = pricing
            self._assigner.take_labels(self._labels)

    def _check_limits(self, unbound: np.ndarray) -> None:
        nearest = to_host(self._assigner.labels())
        for problem in np.flatnonzero(unbound).tolist():
            span = self._dataset.problems.span(problem)
            self._labels[span] = nearest[span]
            if (units := self._units[problem]).allow(nearest[span]):
                self._pricings[problem] = Pricing(nearest[span], np.zeros(len(units.most)))
            else:
                self._open_transport(problem)

    def update(self, active: np.ndarray) -> Change:
        moved, empty = self._updater.update(active)
        if self._fixed is not None:
            count, m = len(active), len(self._fixed)
            problems, clusters = np.divmod(np.arange(count * m), m)
            self._assigner.move_centers(problems, clusters, self._fixed[clusters])
        if self._transports and not self._dataset.problems.metric.absolute:
            self._follow_means(active & (moved > 0))
        empty = empty.copy()
        for problem in np.flatnonzero(active & (empty > 0)).tolist():
            empty[problem] = len(self.empty_clusters(problem))
        return Change(moved, empty)

    def _follow_means(self, moving: np.ndarray) -> None:
        """A centre that moves to its rows' mean lowers their mean cost by its squared shift.

        A price that rises by as much is a better first guess for the next round.
        """
        shifts = self.shifts()
        for problem in filter(moving.__getitem__, self._transports):
            pricing, (_, least, most) = self._pricings[problem], self._units[problem]
            risen = pricing.prices + shifts[problem]
            may_be_positive = (least == most) | (pricing.prices > 0)
            prices = np.where(may_be_positive, risen, np.minimum(risen, 0))
            self._pricings[problem] = pricing._replace(prices=prices)

    def empty_clusters(self, problem: int) -> np.ndarray:
        empty = self._updater.empty_clusters(problem)
        return empty[self._refillable[problem, empty]]

    def shifts(self) -> np.ndarray:
        shifts = self._updater.shifts()
        shifts[:, : 0 if self._fixed is None else len(self._fixed)] = 0
        return shifts

    def prices(self) -> np.ndarray | None:
        """(problems, k), in the unit of the inertia."""
        if self._limits is None:
            return None
        prices = np.zeros(self._refillable.shape)
        for problem, pricing in self._pricings.items():
            prices[problem] = pricing.prices
        return prices * float(self._dataset.problems.metric.inertia_share)
