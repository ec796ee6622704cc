"""Open CUDA engines directly, for tests that look inside a fit."""

import numpy as np

from gpukmeans._backends.factory import Request, open_engine
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype


def open_batch(Xs, k):
    edges = np.cumsum([0, *map(len, Xs)])
    problems = Problems(np.vstack(Xs), None, edges, k, center_dtype(Xs[0]))
    return open_engine(problems, Request("cuda", None), passes=25)


def label(engine, *centers):
    engine.label(np.array(centers))
    return to_host(engine.labels())


def rows_passed_on(engine):
    """How many rows the last assignment left undecided, crowded, and to the recheck."""
    listed = engine.labelling.rows_listed()
    return [listed[name] for name in ("undecided", "crowded", "close")]
