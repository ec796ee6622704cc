"""Check `min_size` and `max_size` for each level of a tree, or of residual codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans._algorithms.levels.shares import even_edges
from gpukmeans._algorithms.solve import Config
from gpukmeans._core.problem import Problems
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
        fewest, room = (sizes[0] for sizes in children.limits)
        if problems.weights is None:
            fewest, room = np.ceil(fewest), np.floor(room)
        firsts = even_edges(children.k, own.k)[:-1]
        fewest, room = np.add.reduceat(fewest, firsts), np.add.reduceat(room, firsts)
        if own.limits is not None:
            fewest = np.maximum(fewest, own.limits.least[0])
            room = np.minimum(room, own.limits.most[0])
        try:
            limits = as_limits(fewest, room, replace(problems, k=own.k))
        except ValueError as cause:
            raise ValueError(
                f"the limits of level {depth + 1} and of those below it contradict each other, "
                f"since each cluster has an even share of the children: {cause}"
            ) from None
        configs[depth] = own._replace(limits=limits)
    return configs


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
