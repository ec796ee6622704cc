"""Equal sizes beside the peers that offer them, and the recall of an IVF index with limited lists.

The targets, at no higher inertia: 100 times k-means-constrained as a geometric mean, 3 times
FAISS's balanced e-means, and at most 4 times our own plain fit for a million rows.
"""

import numpy as np
import pytest

import gpukmeans
from benchmarks.datasets import shuffled

SMALL = [("superpixels", 12_000, 24), ("contextual", 10_000, 50), ("sift", 32_000, 64)]
# An index is judged where a search scans this many times the mean length of a list.
SCANNED_LISTS = (4, 8, 16, 32)
QUERIES, NEIGHBOURS = 1000, 10


def equal(X, k, threads, **options):
    limits = {"min_size": len(X) // k, "max_size": -(-len(X) // k)}
    result = gpukmeans.fit(X, k, random_state=0, n_threads=threads, **limits, **options)
    assert np.ptp(result.sizes) <= 1
    return result.centers, result.labels


def inertia_of(X, centers, labels):
    blocks = np.array_split(np.arange(len(X)), 1 + len(X) // 4096)
    return sum(np.square(X[at] - centers[labels[at]], dtype=float).sum() for at in blocks)


@pytest.mark.parametrize("library", ["gpukmeans", "k-means-constrained"])
@pytest.mark.parametrize(("name", "n", "k"), SMALL)
def test_constrained(measure, benchmark, load, threads, name, n, k, library):
    """The peer has one thread, and makes one run here where its default is ten."""
    X = shuffled(load(name), n)

    def job():
        if library == "gpukmeans":
            return equal(X, k, threads, backend="cpu")
        peer = pytest.importorskip("k_means_constrained").KMeansConstrained
        model = peer(k, size_min=n // k, size_max=-(-n // k), n_init=1, random_state=0).fit(X)
        return model.cluster_centers_, model.labels_

    table, case = "Equal sizes, beside k-means-constrained", f"{name} {n:,}×{X.shape[1]}, k = {k}"
    found = measure(table, case, library, job, once=library != "gpukmeans")
    benchmark.extra_info.update(error=inertia_of(X, *found))


@pytest.mark.parametrize("library", ["gpukmeans", "FAISS"])
@pytest.mark.parametrize("rounds", [300, 2])
@pytest.mark.parametrize("name", ["tokens", "sift"])
def test_balanced_e_means(measure, benchmark, load, threads, name, rounds, library):
    """FAISS has its defaults, and its sizes are only nearly equal. `rounds` is our `max_iter`."""
    X, k = load(name)[:100_000], 256

    def job(rows):
        if library == "gpukmeans":
            return equal(rows, k, threads, backend="cpu", max_iter=rounds)
        e_means = pytest.importorskip("faiss.contrib.e_means.e_means_balanced_numpy")
        model = e_means.NumpyEmeansBalanced(rows.shape[1], k)
        model.train(rows)
        return model.centroids, model.assign(rows)[1]

    case = f"{name} {len(X):,}×{X.shape[1]}, k = {k}, max_iter = {rounds}"
    table = "Equal sizes, beside FAISS's balanced e-means"
    found = measure(table, case, library, lambda: job(X), lambda: job(X[:5000]), shortened=100)
    benchmark.extra_info.update(error=inertia_of(X, *found))


def noisy_sift(load, n):
    """The same descriptors again and again, each time with noise of their own."""
    X, rng = np.resize(load("sift"), (n, 128)), np.random.default_rng(0)
    for block in np.array_split(X, 100):
        block += 8 * rng.standard_normal(block.shape, np.float32)
    return X


@pytest.mark.parametrize("library", ["gpukmeans", "without limits"])
@pytest.mark.parametrize(("n", "k"), [(100_000, 64), (1_000_000, 64), (1_000_000, 1024)])
def test_beside_the_plain_fit(measure, benchmark, load, threads, n, k, library):
    X = noisy_sift(load, n)

    def job(rows):
        if library == "gpukmeans":
            return equal(rows, k, threads, backend="cpu", max_iter=50)
        result = gpukmeans.fit(
            rows, k, random_state=0, backend="cpu", n_threads=threads, max_iter=50
        )
        return result.centers, result.labels

    table, case = "Equal sizes, beside our own plain fit", f"sift {n:,}×128, k = {k}"
    found = measure(table, case, library, lambda: job(X), lambda: job(X[:5000]), shortened=1000)
    benchmark.extra_info.update(error=inertia_of(X, *found))


def recalls(index, queries, farthest):
    """At each of `SCANNED_LISTS`, between the values of `nprobe` on either side."""
    import faiss

    scanned, found, mean_list = [0.0], [0.0], index.ntotal / index.nlist
    while scanned[-1] < SCANNED_LISTS[-1]:
        index.nprobe = int(1.3 * index.nprobe + 1) if len(found) > 1 else 1
        faiss.cvar.indexIVF_stats.reset()
        distances, _ = index.search(queries, NEIGHBOURS)
        scanned.append(faiss.cvar.indexIVF_stats.ndis / len(queries) / mean_list)
        found.append((distances <= farthest * (1 + 1e-5)).mean())  # Equal rows count alike.
    return np.interp(SCANNED_LISTS, scanned, found)


@pytest.mark.parametrize(
    ("name", "n", "k"), [("contextual", 100_000, 512), ("patches", 100_000, 1024)]
)
def test_ivf_recall(load, threads, capsys, name, n, k):
    """The recipe of docs/recipes.md, beside `IndexIVFFlat.train`."""
    faiss = pytest.importorskip("faiss")
    rows = load(name)
    base, queries = rows[:n].astype(np.float32), rows[-QUERIES:].astype(np.float32)
    nearest = base[faiss.knn(queries, base, NEIGHBOURS)[1]]
    farthest = np.square(nearest - queries[:, None]).sum(axis=2).max(axis=1, keepdims=True)
    options = {"max_size": 1.5 * n / k, "max_iter": 10, "random_state": 0, "n_threads": threads}
    found = {}
    for library in "gpukmeans", "FAISS":
        quantizer = faiss.IndexFlatL2(base.shape[1])
        if library == "gpukmeans":
            quantizer.add(gpukmeans.fit(base, k, "random", backend="cpu", **options).centers)
        index = faiss.IndexIVFFlat(quantizer, base.shape[1], k)
        index.train(base)  # With a full quantiser, this does nothing.
        index.add(base)
        found[library] = recalls(index, queries, farthest)
        with capsys.disabled():
            print(f"\n{name}, {library}: recall {found[library].round(3)} at {SCANNED_LISTS} lists")
    assert (found["gpukmeans"] >= found["FAISS"]).all()
