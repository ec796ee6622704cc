"""The default start beside scikit-learn's, on seeded hard problems. Nothing is timed.

`HARD_SEEDS=4000:4216` chooses other problems. scikit-learn's answers are kept under `--data`.
"""

import hashlib
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import gpukmeans
from benchmarks import hard_problems
from benchmarks.hard_problems import FAMILIES, family_of, hard_problem

sklearn = pytest.importorskip("sklearn")
KMeans = pytest.importorskip("sklearn.cluster").KMeans

PROBLEMS = range(*map(int, os.environ.get("HARD_SEEDS", "2000:2216").split(":")))
SEEDS = range(3)
TOLERANCE = 1.005


def our_inertias(problem, seed, threads):
    options = {"random_state": seed, "backend": "cpu", "n_threads": threads}
    _, tables, weights, k = problem
    if len(tables) > 1:
        return gpukmeans.fit_batch(tables, k, sample_weight=weights, **options).inertia
    return [gpukmeans.fit(tables[0], k, sample_weight=weights[0], **options).inertia]


def their_inertias(problem, seed):
    for X, weights in zip(problem.tables, problem.weights, strict=True):
        if sparse.issparse(X):  # It takes only 32-bit indices.
            X = sparse.csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
        yield KMeans(problem.k, random_state=seed).fit(X, sample_weight=weights).inertia_


@pytest.fixture(scope="module")
def cache(request):
    """A folder for these versions of the problems and of scikit-learn."""
    digest = hashlib.sha256(Path(hard_problems.__file__).read_bytes()).hexdigest()[:8]
    folder = request.config.getoption("data") / f"hard-{digest}-{sklearn.__version__}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_never_worse_than_scikit_learn(family, cache, threads):
    """By the mean inertia of three seeds. In a batch, the worst of its problems counts."""
    ratios = {}
    for number in (number for number in PROBLEMS if family_of(number) == family):
        problem, path = hard_problem(number), cache / f"{number}.npy"
        with warnings.catch_warnings(action="ignore"):  # of too few distinct rows
            if not path.exists():
                np.save(path, [list(their_inertias(problem, seed)) for seed in SEEDS])
            ours = np.mean([our_inertias(problem, seed, threads) for seed in SEEDS], axis=0)
        # Both may be 0, or nearly.
        ratio = (ours + 1e-9) / (np.load(path).mean(axis=0) + 1e-9)
        ratios[f"{number}: {problem.name}"] = float(ratio.max())
    values = list(ratios.values())
    print(
        f"\n{family}: {len(values)} problems, median {np.median(values):.4f}, {max(values) = :.4f}"
    )
    assert {name: ratio for name, ratio in ratios.items() if ratio > TOLERANCE} == {}
