"""`silhouette`: check the call, leave out the rows with no cluster, and take the mean."""

import math

import numpy as np

from gpukmeans._algorithms.scores.silhouette import silhouettes
from gpukmeans._backends.factory import open_dataset
from gpukmeans._core.metric import as_metric
from gpukmeans._io.sources import as_source
from .options import as_request


def silhouette(X, labels, *, metric="euclidean", backend="auto", n_threads=None):
    data = as_source(X)
    own = np.unique(labels, return_inverse=True)[1]
    problems = data.problems(None, 1, as_metric(metric))
    dataset = open_dataset(problems, as_request(backend, n_threads), 1)
    return math.fsum(silhouettes(dataset, own)) / len(own)
