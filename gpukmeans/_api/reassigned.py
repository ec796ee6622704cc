"""A fit whose centres the caller has reordered or replaced."""

import dataclasses
import math
from typing import Any

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._io.arrays import as_array
from gpukmeans._io.conversion import on_host
from gpukmeans._io.dask_arrays import off_the_workers
from .predictor import own_centers
from .results import Clustering


def with_centers(
    model: Clustering[Any], centers: Array, weights: np.ndarray
) -> tuple[Clustering, np.ndarray]:
    """The model with these centres, and the clusters' weights in their order.

    Reordered clusters keep their rows. With other centres, nothing is known of any row.
    """
    d = model.centers.shape[1]
    old, new = own_centers(model.centers, d), own_centers(centers, d)
    if old.dtype == new.dtype and np.array_equal(old, new):
        return model, weights
    home = as_array(centers, "cluster_centers_").home
    changed = dataclasses.replace(model, centers=home.give_back_exactly(new.copy()), prices=None)
    old_order, new_order = np.lexsort(old.T), np.lexsort(new.T)
    if not np.array_equal(old[old_order], new[new_order]):
        sizes = home.give_back(np.zeros(len(new), np.int64))
        unknown = dataclasses.replace(
            changed, labels=None, distances=None, sizes=sizes, inertia=math.nan, converged=False
        )
        return unknown, weights if len(new) == len(old) else np.zeros(len(new))

    was = old_order[new_order.argsort()]  # Cluster c had the number was[c].
    sizes = home.give_back(on_host(model.sizes, "sizes")[was])
    if (labels := off_the_workers(model.labels)) is not None:
        renumbered = was.argsort().astype(np.int32)
        labels = home.give_back(renumbered[to_host(as_array(labels, "labels").rows)])
    distances = off_the_workers(model.distances)
    reordered = dataclasses.replace(changed, labels=labels, distances=distances, sizes=sizes)
    if model.prices is not None:
        prices = home.give_back_exactly(on_host(model.prices, "prices")[was])
        reordered = dataclasses.replace(reordered, prices=prices)
    return reordered, weights[was]
