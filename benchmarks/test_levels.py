"""Trees and residual codes, each library with its defaults.

The targets: 3 times each peer at no higher inertia, and fewer collisions with equal sizes.
"""

import math

import numpy as np
import pytest

import gpukmeans
from benchmarks.quality import error_of

faiss = pytest.importorskip("faiss")
TREE, CODEBOOKS = (64, 4096), (256, 256, 256)


def _our_leaves(X, ks, threads):
    return gpukmeans.fit_tree(X, ks, random_state=0, backend="cpu", n_threads=threads).centers[-1]


def _faiss_leaves(X, ks, _):
    from faiss.contrib.clustering import two_level_clustering

    return two_level_clustering(X, *ks)[0]


def _bisecting_leaves(X, ks, _):
    bisecting = pytest.importorskip("sklearn.cluster").BisectingKMeans
    return bisecting(ks[-1], random_state=0).fit(X).cluster_centers_


LEAVES = {"gpukmeans": _our_leaves, "FAISS": _faiss_leaves, "scikit-learn": _bisecting_leaves}


def rows_of(load, name):
    X = np.ascontiguousarray(load(name), np.float32)
    return X, f"{name} {len(X):,}×{X.shape[1]}"


@pytest.mark.parametrize("library", LEAVES)
@pytest.mark.parametrize("name", ["sift", "filters", "patches"])
def test_tree(measure, benchmark, load, threads, name, library):
    """FAISS keeps only the leaves, so for all the inertia is that of each row's nearest leaf."""
    (X, case), grow = rows_of(load, name), LEAVES[library]
    leaves = measure(
        "A tree of 64 clusters and 4,096 leaves",
        case,
        library,
        lambda: grow(X, TREE, threads),
        lambda: grow(X[:10_000], (8, 200), threads),
        shortened=60,
    )
    benchmark.extra_info.update(error=error_of(X, leaves))


@pytest.mark.parametrize("rows", [1_000_000, 10_000_000])
def test_a_leaf_for_every_ten_rows(measure, benchmark, threads, rows):
    rng, ks = np.random.default_rng(0), (rows // 100_000, rows // 1000, rows // 10)
    X = rng.standard_normal((rows, 32), np.float32)
    topics = rng.standard_normal((1000, 32), np.float32)
    for block in np.split(X, 100):
        block += topics[rng.integers(len(topics), size=len(block))]
    _our_leaves(X[:50_000], (5, 50, 5000), threads)
    case = f"{rows:,}×32 around 1,000 points, ks = {ks}"
    job = lambda: _our_leaves(X, ks, threads)  # noqa: E731
    assert len(measure("Large trees", case, "gpukmeans", job, once=True)) == ks[-1]


def _our_codes(X, threads, **limits):
    options = {"random_state": 0, "backend": "cpu", "n_threads": threads}
    return gpukmeans.fit_residual(X, CODEBOOKS, **options, **limits)


def _faiss_codes(X, plain):
    quantizer = faiss.ResidualQuantizer(X.shape[1], len(CODEBOOKS), 8)
    quantizer.max_beam_size = 1
    if plain:
        quantizer.train_type = faiss.ResidualQuantizer.Train_default
    quantizer.train(X)
    return quantizer, quantizer.compute_codes(X)


@pytest.mark.parametrize("library", ["gpukmeans", "FAISS", "FAISS, plain"])
@pytest.mark.parametrize("name", ["sift", "gradients", "tokens"])
def test_residual(measure, benchmark, load, threads, name, library):
    """By default FAISS trains on more and more principal axes. Its plain k-means is quicker."""
    X, case = rows_of(load, name)

    def job():
        if library != "gpukmeans":
            return _faiss_codes(X, plain=library != "FAISS")
        levels = _our_codes(X, threads)
        return levels, levels.labels

    model, codes = measure("Three codebooks of 256", case, library, job, once=True)
    benchmark.extra_info.update(error=float(np.square(model.decode(codes) - X).sum(dtype="f8")))


@pytest.mark.parametrize("name", ["sift", "gradients", "tokens"])
def test_equal_sizes_collide_less(load, threads, name):
    X, case = rows_of(load, name)
    size = len(X) / CODEBOOKS[0]
    free = _our_codes(X, threads)
    equal = _our_codes(X, threads, min_size=math.floor(size), max_size=math.ceil(size))
    print(f"{case}: {free.collisions:,} collisions, and {equal.collisions:,} with equal sizes")
    print(f"at {equal.inertia[-1] / free.inertia[-1]:.3f} times the inertia")
    assert equal.collisions < free.collisions
