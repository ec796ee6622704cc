"""Check `min_size` and `max_size` for each level of a tree, or of residual codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans._algorithms.levels.shares import even_edges
from gpukmeans._algorithms.limits.units import Units
from gpukmeans._algorithms.solve import Config
from gpukmeans._core.limits import SizeLimits
from gpukmeans._core.problem import Problems, allowing_underflow
from .constraints import as_limits

LevelSizes = float | Sequence[float | None] | np.ndarray | None


def with_residual_limits(
    configs: list[Config], min_size: LevelSizes, max_size: LevelSizes, problems: Problems
) -> list[Config]:
    """One number is for every level."""
    count = len(configs)
    each = (
        _by_level(min_size, "min_size", [min_size] * count),
        _by_level(max_size, "max_size", [max_size] * count),
    )
    return [
        config._replace(limits=as_limits(least, most, replace(problems, k=config.k)))
        for config, least, most in zip(configs, *each, strict=True)
    ]


def with_tree_limits(
    configs: list[Config], min_size: LevelSizes, max_size: LevelSizes, problems: Problems
) -> list[Config]:
    """One number is for the last level. A parent is also held to what its children can take."""
    above = [None] * (len(configs) - 1)
    least = _by_level(min_size, "min_size", [*above, min_size])
    most = _by_level(max_size, "max_size", [*above, max_size])
    configs = with_residual_limits(configs, least, most, problems)
    for depth in reversed(range(len(configs) - 1)):
        own, children = configs[depth], configs[depth + 1]
        if children.limits is None:
            continue
        try:
            limits = _parent_limits(own.limits, children.limits, replace(problems, k=own.k))
        except ValueError as cause:
            raise ValueError(
                f"the limits of level {depth + 1} and of those below it contradict each other, "
                f"since each cluster has an even share of the children: {cause}"
            ) from None
        configs[depth] = own._replace(limits=limits)
    return configs


@allowing_underflow
def _parent_limits(
    own: SizeLimits | None, children: SizeLimits, problems: Problems
) -> SizeLimits | None:
    """The parents' own limits, narrowed to the loads that their children can share out."""
    # A load is a whole number of units, so a child can use only that much of its limits.
    units = Units.of(problems, 0, children.least[0], children.most[0])
    heaviest, total, unit = 1, problems.rows.shape[0], 1.0
    if problems.weights is not None and units.weights is not None:
        heaviest, total = units.weights.max(), units.weights.sum()
        unit = problems.weights.max() / heaviest
    edges = even_edges(len(units.least), problems.k)
    fewest, room = (np.add.reduceat(sizes, edges[:-1], dtype=np.float64) for sizes in units[1:])
    least, most = fewest, room
    if own is not None:
        given = Units.of(problems, 0, own.least[0], own.most[0])
        least, most = np.maximum(fewest, given.least), np.minimum(room, given.most)
    # Whole rows seldom fill all the children to a limit, but they always fit with this margin.
    # It takes at most half of the slack, since the parents' rows are whole too.
    margin = (np.diff(edges) - 1.0) * (heaviest - 1)
    slack_below = least * max(total / max(least.sum(), 1) - 1, 0)
    slack_above = most * max(1 - total / max(most.sum(), 1), 0)
    raised = np.clip(fewest + margin, least, least + np.minimum(slack_below, least) // 2)
    raised = np.maximum(np.minimum(raised, most), least)
    lowered = np.clip(room - margin, most - slack_above // 2, most)
    lowered = np.minimum(np.maximum(lowered, raised), most)
    return as_limits(raised * unit, lowered * unit, problems)


def _by_level(given: Any, name: str, if_one: list[Any]) -> list[Any]:
    if not isinstance(given, list | tuple) and getattr(given, "ndim", 0) == 0:
        return if_one
    each = list(given)
    if len(each) != len(if_one) or any(map(np.ndim, each)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {len(if_one)} levels, "
            f"but is {given!r:.60}"
        )
    return each
