"""The optimum in one column, beside the libraries that also find it.

The targets: 3 times the fastest of them on a million values, and 4 times on the batch.
"""

import multiprocessing

import numpy as np
import pytest

import gpukmeans


def _ours(values, k, threads):
    return gpukmeans.fit(values, k, backend="cpu", n_threads=threads).labels


def _ckmeans(values, k, _):
    return pytest.importorskip("ckmeans").ckmeans(values, k)


def _ckwrap(values, k, _, weights=None):
    return pytest.importorskip("ckwrap").ckmeans(values, k, weights=weights).labels


def _fast1dkmeans(values, k, _):
    return pytest.importorskip("fast1dkmeans").cluster(values, k)


LIBRARIES = {
    "gpukmeans": _ours,
    "ckmeans": _ckmeans,
    "ckwrap": _ckwrap,
    "fast1dkmeans": _fast1dkmeans,
}
# The time of the first two peers grows with k, and that of the third does not.
OUTRUN = {("ckwrap", 64), ("ckwrap", 255), ("fast1dkmeans", 4), ("fast1dkmeans", 16)}


def inertia_of(values, labels, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    means = np.bincount(labels, weights * values) / np.bincount(labels, weights)
    return float(weights @ np.square(values - means[labels]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("k", [4, 16, 64, 255])
def test_a_million_values(measure, benchmark, load, threads, k, library):
    """ckmeans takes up to 255 clusters."""
    if (library, k) in OUTRUN:
        pytest.skip("another peer is several times faster")
    if (library, k) == ("fast1dkmeans", 255):
        pytest.skip("it usually crashes on these values")
    values, run = load("filters").ravel()[:1_000_000].astype(np.float64), LIBRARIES[library]
    found = measure(
        "The optimum of a million values",
        f"ResNet-50's weights, k = {k}",
        library,
        lambda: run(values, k, threads),
        lambda: run(values[:50_000], k, threads),
        shortened=20,
    )
    if library == "ckmeans":  # It gives each cluster's values.
        values, found = np.concatenate(found), np.arange(k).repeat([*map(len, found)])
    benchmark.extra_info.update(error=inertia_of(values, found))


@pytest.mark.parametrize("library", ["gpukmeans", "ckwrap"])
def test_a_layer(measure, benchmark, load, threads, library):
    """Of the peers, only ckwrap takes weights. It holds the GIL, so it gets processes."""
    rows = load("gpt2").ravel()[: 4096**2].reshape(4096, 4096)
    weights = np.random.default_rng(0).lognormal(size=rows.shape)
    doubles = rows.astype(np.float64)

    def ours(count):
        options = {"sample_weight": weights[:count], "backend": "cpu", "n_threads": threads}
        return gpukmeans.fit_batch(rows[:count, :, None], 16, **options).labels

    def theirs(count):
        return pool.starmap(_ckwrap, [(doubles[at], 16, 1, weights[at]) for at in range(count)])

    if library == "ckwrap":
        pytest.importorskip("ckwrap")
    job = ours if library == "gpukmeans" else theirs
    with multiprocessing.get_context("spawn").Pool(threads) as pool:
        case, table = "GPT-2's weights, k = 16", "The optimum of 4,096 weighted rows of 4,096"
        labels = measure(table, case, library, lambda: job(4096), lambda: job(64), shortened=64)
    benchmark.extra_info.update(error=sum(map(inertia_of, doubles, labels, weights)))
