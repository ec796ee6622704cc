"""The steps before and after `solve` that the public calls share."""

import dataclasses
from typing import Any

import numpy as np

from gpukmeans._algorithms.solve import Solution
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.notices import warn
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, allowing_underflow, as_float
from gpukmeans._core.protocols import Dataset
from gpukmeans._io.arrays import Data
from gpukmeans._io.preparation.prepared import Prepared
from gpukmeans._io.values import check_spread, check_values
from .results import Clustering


@allowing_underflow
def open_checked(
    problems: Problems, data: Data, request: Request, passes: int, from_centers: bool = False
) -> Dataset:
    """A dataset to fit in about `passes` assignments, whose values are known to be usable."""
    dataset = open_dataset(problems, request, passes, fitting=True, from_centers=from_centers)
    check_values(dataset, data.columns)
    check_spread(dataset)
    return dataset


def as_clustering(
    solution: Solution, dataset: Dataset, data: Data, request: Request
) -> Clustering[Any]:
    """The solution of one problem, in the caller's library."""
    (run, summary, centers, prices), home = solution, data.home
    return Clustering(
        centers=home.give_back_exactly(centers[0]),
        labels=home.give_back(summary.labels),
        distances=home.give_back(summary.distances),
        sizes=home.give_back(summary.sizes[0]),
        inertia=as_float(summary.inertia[0]),
        n_iter=int(run.n_iter[0]),
        converged=bool(run.converged[0]),
        backend=dataset.name,
        metric=dataset.problems.metric.name,
        columns=data.columns,
        _request=request,
        prices=None if prices is None else home.give_back_exactly(prices[0]),
    )


def with_preparation(model: Clustering[Any], prepared: Prepared) -> Clustering[Any]:
    """A fit of the prepared rows, as one of X."""
    if prepared.data is prepared.raw.data and prepared.preparation.missing == "error":
        return model
    return dataclasses.replace(
        model,
        labels=prepared.spread(model.labels, -1),
        distances=prepared.spread(model.distances, np.nan),
        **prepared.preparation._asdict(),
    )


def warn_of_too_few_rows(
    solution: Solution, problems: Problems, category: type[Warning] = UserWarning
) -> None:
    """Where every row sits on a centre, the labels in use count the distinct rows."""
    if not np.count_nonzero(solution.run.out_of_rows):
        return
    labels, weights = to_host(solution.summary.labels), problems.weights
    for problem in np.flatnonzero(solution.run.out_of_rows).tolist():
        span, k = problems.span(problem), len(solution.centers[problem])
        totals = np.bincount(labels[span], None if weights is None else weights[span])
        if (distinct := np.count_nonzero(totals)) < k:
            warn(
                f"{problems.name_of(problem)} has fewer than k distinct rows"
                f"{'' if weights is None else ' of positive weight'} ({distinct} that "
                f"distances tell apart, for k = {k}), so some clusters are empty",
                category,
            )
            return
