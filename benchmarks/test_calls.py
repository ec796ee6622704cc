"""Whole calls beside scikit-learn's: small fits, `predict`, and a new process."""

import os
import subprocess
import sys

import numpy as np
import pytest

import gpukmeans
from benchmarks.datasets import starting_centers

KMeans = pytest.importorskip("sklearn.cluster").KMeans
both = pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])

SMALL = [
    *(("delays", 30, 3), ("weather", 300, 4), ("delays", 3000, 12), ("patches", 1000, 10)),
    *(("subvectors", 5000, 32), ("roberta", 2000, 20), ("weather", 20_000, 8)),
    ("patches", 20_000, 50),
]
LARGE = [("weights", 2_000_000, 16), ("raw-flights", 300_000, 30), ("roberta", 50_000, 200)]


def sample(load, name, n, k):
    X = load(name)
    X = X[np.random.default_rng(0).choice(len(X), n, replace=False)]
    X = X if X.dtype == np.float64 else X.astype(np.float32)
    return X, starting_centers(X, k), f"{name} {n:,}×{X.shape[1]}, k = {k}"


def fit(library, X, k, init, threads, max_iter=300):
    if library == "gpukmeans":
        options = {"random_state": 0, "backend": "cpu", "n_threads": threads}
        return gpukmeans.fit(X, k, init, max_iter=max_iter, **options)
    return KMeans(k, init=init, n_init=1, tol=0, max_iter=max_iter, random_state=0).fit(X)


@both
@pytest.mark.parametrize(("name", "n", "k"), SMALL)
def test_small_fit(measure, load, threads, name, n, k, library):
    X, start, case = sample(load, name, n, k)
    title = "Small fits from the same centres, to convergence"
    measure(title, case, library, lambda: fit(library, X, k, start, threads))


@both
@pytest.mark.parametrize(("name", "n", "k"), SMALL)
def test_small_seeded_fit(measure, load, threads, name, n, k, library):
    X, _, case = sample(load, name, n, k)
    title = "Small fits from k-means++, for at most 10 rounds"
    measure(title, case, library, lambda: fit(library, X, k, "k-means++", threads, max_iter=10))


@both
@pytest.mark.parametrize(("name", "n", "k"), SMALL[:6])
def test_small_plain_fit(measure, benchmark, load, threads, name, n, k, library):
    X, _, case = sample(load, name, n, k)

    def job(seed=0):
        if library == "gpukmeans":
            return gpukmeans.fit(X, k, random_state=seed, n_threads=threads).inertia
        return KMeans(k, random_state=seed).fit(X).inertia_

    measure("Small fits with each library's defaults", case, library, job)
    benchmark.extra_info["error"] = np.mean([job(seed) for seed in range(10)])


@both
@pytest.mark.parametrize(
    ("name", "n", "k", "rows"),
    [*((*shape, shape[1]) for shape in SMALL + LARGE), (*SMALL[1], 1), (*LARGE[2], 1)],
)
def test_predict(measure, load, threads, name, n, k, rows, library):
    X, start, case = sample(load, name, n, k)
    model = fit(library, X, k, start, threads, max_iter=5)
    case = case if rows == n else f"one row of {case}"
    measure("`predict`", case, library, lambda: model.predict(X[:rows]))


@both
@pytest.mark.parametrize(("name", "n", "k"), [SMALL[1], SMALL[-1], ("roberta", 5000, 200)])
def test_predictor(measure, load, threads, name, n, k, library):
    X, start, case = sample(load, name, n, k)
    model, row = fit(library, X, k, start, threads, max_iter=5), X[:1]
    model = model.predictor() if library == "gpukmeans" else model
    measure("One row through `predictor()`", case, library, lambda: model.predict(row))


FIRST_CALLS = {
    "gpukmeans": "import gpukmeans; gpukmeans.fit(X, 100, max_iter=5, backend='cpu')",
    "scikit-learn": "from sklearn.cluster import KMeans; KMeans(100, max_iter=5).fit(X)",
}


def new_process(library, cache, n=2000):
    code = f"import numpy as np; X = np.random.default_rng(0).random(({n}, 128)); "
    variables = {**os.environ, "GPUKMEANS_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-c", code + FIRST_CALLS[library]], env=variables, check=True)


@both
def test_start_up(measure, library, tmp_path):
    measure("A new process", "import and fit", library, lambda: new_process(library, tmp_path))


@pytest.mark.parametrize("n", [2000, 20_000], ids=["one screen", "two screens"])
def test_first_fit_ever(measure, tmp_path_factory, n):
    def compile_everything():
        new_process("gpukmeans", tmp_path_factory.mktemp("cache"), n)

    case = f"the first ever, which compiles: {n:,}×128"
    measure("A new process", case, "gpukmeans", compile_everything, once=True)


def test_first_tiny_fit_ever(measure, tmp_path_factory):
    code = "import gpukmeans as g; X = g.datasets.watermelon(); g.fit(X, 3, X[:3]).predict(X[:1])"

    def run():
        variables = {**os.environ, "GPUKMEANS_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
        subprocess.run([sys.executable, "-c", code], env=variables, check=True)

    measure("A new process", "the first ever: the README's example", "gpukmeans", run, once=True)
