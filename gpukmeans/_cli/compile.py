"""`gpukmeans compile`: fill the cache of CPU kernels, by making a call of each kind."""

import importlib.util
from argparse import Namespace
from typing import Any, get_args

import numpy as np

import gpukmeans
from gpukmeans._core.metric import MetricName
from gpukmeans.kernels.common.cache import cache_directory

# Rows, columns and k. Between them, they take every screen and every start.
SHAPES = [
    *((30, 2, 3), (2000, 1, 4), (2000, 5, 8), (100_000, 3, 64)),
    *((20_000, 16, 20), (20_000, 32, 300), (20_000, 128, 200), (6000, 512, 600)),
    (60_000, 64, 2000),
]
# Each type has a small reader of its own, and another for the cosine metric.
DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "bool"]


def run(options: Namespace) -> None:
    rng = np.random.default_rng(0)
    for n, d, k in SHAPES:
        # Columns that shrink let a screen use the principal axes.
        _fit_and_query((rng.standard_normal((n, d)) / np.arange(1, d + 1)).astype(np.float32), k)
    far_groups = rng.standard_normal((20_000, 16)) + 1e7 * rng.integers(2, size=(20_000, 1))
    _fit_and_query(far_groups, 20)

    small = rng.integers(1, 100, (2000, 8))
    for metric in get_args(MetricName):
        _fit_and_query(small, 5, metric)
        for dtype in DTYPES:
            gpukmeans.fit(small.astype(dtype), 1, metric=metric, backend="cpu")
    wide = small.reshape(-1, 32).astype(np.float32)
    gpukmeans.silhouette(wide, np.arange(len(wide)) % 2, metric="manhattan", backend="cpu")
    gpukmeans.choose_k(small, [2, 3], random_state=0, backend="cpu")
    for weights in (None, rng.uniform(0.5, 1.45, len(small))):
        gpukmeans.fit(small, 40, sample_weight=weights, max_size=50, random_state=0, backend="cpu")
    if importlib.util.find_spec("scipy"):
        csr_array = importlib.import_module("scipy.sparse").csr_array
        for dtype in ("float32", "float64"):
            _fit_and_query(csr_array(small.astype(dtype)), 5)
            _fit_and_query(csr_array(small.astype(dtype)), 5, "cosine")
    print(f"The CPU kernels are in {cache_directory('cpu')}")


def _fit_and_query(X: Any, k: int, metric: MetricName = "euclidean") -> None:
    options: dict[str, Any] = {"metric": metric, "max_iter": 30, "backend": "cpu"}
    gpukmeans.fit(X, k, "k-means++", random_state=0, **options)
    result = gpukmeans.fit(X, k, random_state=0, **options)
    for rows in (X, X[:1]):
        result.predict(rows)
        result.nearest(rows, 2)
    result.describe(X[:100])
    result.predictor().nearest(X[:1], 2)
    if importlib.util.find_spec("sklearn"):
        gpukmeans.KMeans(k, init=result.centers, **options).fit_transform(X[:k])
