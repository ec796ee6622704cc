"""Check the options `min_size`, `max_size` and `fixed`."""

from typing import NamedTuple

import numpy as np

from gpukmeans._algorithms.limits.units import Units
from gpukmeans._algorithms.solve import Config
from gpukmeans._core.limits import SizeLimits
from gpukmeans._core.problem import Problems, allowing_underflow
from gpukmeans._io.arrays import as_array
from gpukmeans._io.conversion import on_host
from gpukmeans._io.values import as_centers, as_directions


class Constraints(NamedTuple):
    """The three options, as the caller gave them."""

    min_size: object = None
    max_size: object = None
    fixed: object = None

    def added_to(
        self, config: Config, problems: Problems, columns: tuple[str, ...] | None
    ) -> Config:
        limits = as_limits(self.min_size, self.max_size, problems)
        return config._replace(limits=limits, fixed=_as_fixed(self.fixed, problems, columns))


@allowing_underflow
def as_limits(
    min_size: object, max_size: object, problems: Problems, ks: np.ndarray | None = None
) -> SizeLimits | None:
    """`ks` are the problems' own numbers of clusters, if some have fewer than `problems.k`."""
    if min_size is None and max_size is None:
        return None
    limits = SizeLimits(
        _as_sizes(0 if min_size is None else min_size, "min_size", problems),
        _as_sizes(np.inf if max_size is None else max_size, "max_size", problems),
    )
    for problem, k in enumerate(np.broadcast_to(problems.k if ks is None else ks, problems.count)):
        _check_feasible(limits.least[problem, :k], limits.most[problem, :k], problems, problem)
    return limits


def _as_sizes(given: object, name: str, problems: Problems) -> np.ndarray:
    sizes, shape = on_host(given, name), (problems.count, problems.k)
    if sizes.dtype == bool or sizes.shape not in ((), shape[1:], shape, (problems.count, 1)):
        batch = f", or have shape {shape} or {(problems.count, 1)}" * (problems.count > 1)
        found = f"has shape {sizes.shape}" if sizes.ndim else f"is {given!r}"
        raise ValueError(
            f"{name} must be a number or one for each of the {problems.k} clusters{batch}, "
            f"but {found}"
        )
    sizes = np.broadcast_to(sizes.astype(np.float64), shape)
    if len(bad := sizes[~(sizes >= 0)]):
        raise ValueError(f"{name} must be at least 0, but holds {bad[0]:g}")
    return sizes


def _check_feasible(least: np.ndarray, most: np.ndarray, problems: Problems, problem: int) -> None:
    """With weights, only the fit can tell whether whole rows can be packed."""
    for cluster in np.flatnonzero(least > most)[:1]:
        raise ValueError(
            f"cluster {cluster} has min_size {least[cluster]:.15g}, which is above its max_size "
            f"of {most[cluster]:.15g}"
        )
    name, span = problems.name_of(problem), problems.span(problem)
    units = Units.of(problems, problem, least, most)
    if problems.weights is None or units.weights is None:
        total = span.stop - span.start
        has, least, most = f"{name} has {total} rows", np.ceil(least), np.floor(most)
    else:
        total, weights = int(units.weights.sum()), problems.weights[span]
        has = f"the rows of {name} weigh {sum(weights.tolist()):.15g}"
        if units.weights.max() > units.most.max():
            raise ValueError(
                f"row {weights.argmax()} of {name} weighs {weights.max():.15g}, and the largest "
                f"max_size is {most.max():.15g}; a row is never split"
            )
    fewest, room = sum(least.tolist()), sum(most.tolist())
    if not units.can_hold(total):
        raise ValueError(
            f"{has}, and whole rows cannot meet limits on {len(most)} clusters whose min_size "
            f"adds up to {fewest:.15g} and max_size to {room:.15g}"
        )


def _as_fixed(
    fixed: object, problems: Problems, columns: tuple[str, ...] | None
) -> np.ndarray | None:
    if fixed is None:
        return None
    given, d = as_array(fixed, "fixed", columns).rows, problems.rows.shape[1]
    if given.ndim == 0 or given.shape[1:] not in ((d,), () if d == 1 else (d,)):
        raise ValueError(f"fixed must have shape (m, {d}), but has shape {given.shape}")
    if len(given) > problems.k:
        raise ValueError(f"fixed has {len(given)} centres, which is more than k = {problems.k}")
    if len(given) == 0:
        return None
    centers = as_centers(given, "fixed", (len(given), d), problems.center_dtype)
    return as_directions(centers, "fixed") if problems.metric.unit_length else centers
