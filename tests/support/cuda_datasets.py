"""Open CUDA datasets directly, for tests that look inside a fit."""

import numpy as np

from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype


def open_batch(Xs, k):
    edges = np.cumsum([0, *map(len, Xs)])
    problems = Problems(np.vstack(Xs), None, edges, k, center_dtype(Xs[0]))
    return open_dataset(problems, Request("cuda", None), passes=25)


def label(dataset, *centers):
    dataset.assigner.label(np.array(centers))
    return to_host(dataset.assigner.labels())


def rows_passed_on(dataset):
    """How many rows the last assignment left undecided, crowded, and to the recheck."""
    listed = dataset.assigner.labelling.rows_listed()
    return [listed[name] for name in ("undecided", "crowded", "close")]
