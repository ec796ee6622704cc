"""Each method of `KMeans` beside scikit-learn's, on a little data and on more."""

import numpy as np
import pytest

import gpukmeans
from benchmarks.datasets import starting_centers

cluster = pytest.importorskip("sklearn.cluster")
BATCH_ROWS = 1024

# Each takes the fitted model, the rows, and a function that makes a new model.
CALLS = {
    "`fit`": lambda model, X, new: new().fit(X),
    "`fit`, weighted": lambda model, X, new: new().fit(X, sample_weight=np.linspace(1, 2, len(X))),
    "`predict`": lambda model, X, new: model.predict(X),
    "`predict`, one row": lambda model, X, new: model.predict(X[:1]),
    "`transform`": lambda model, X, new: model.transform(X),
    "`score`": lambda model, X, new: model.score(X),
    "`partial_fit`": lambda model, X, new: model.partial_fit(X[:BATCH_ROWS]),
}


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("name", "n", "k"), [("filters", 300, 5), ("gradients", 100_000, 20), ("t5", 10_000, 200)]
)
def test_estimator(measure, load, threads, name, n, k, call, library):
    X = load(name)[:n]
    options = {"init": starting_centers(X, k), "n_init": 1, "max_iter": 25}

    def new():
        if library == "gpukmeans":
            return gpukmeans.KMeans(k, backend="cpu", n_threads=threads, **options)
        return (cluster.MiniBatchKMeans if "partial" in call else cluster.KMeans)(k, **options)

    model, case = new().fit(X), f"{name} {n:,}×{X.shape[1]}, k = {k}: {call}"
    measure(
        "The estimator, from the same centres", case, library, lambda: CALLS[call](model, X, new)
    )
