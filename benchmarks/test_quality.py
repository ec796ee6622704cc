"""The default start and `choose_k`: how low an inertia, and how soon.

`--quality FOLDER` names the sets with a best known inertia. The folder holds NAME.txt.gz files for
`np.loadtxt`, and an index.json of the form {NAME: {"best": {k: inertia}, "true_k": k}}.
"""

import itertools
import json

import numpy as np
import pytest

import gpukmeans
from benchmarks.quality import error_of
from benchmarks.test_calls import sample

KMeans = pytest.importorskip("sklearn.cluster").KMeans
silhouette_score = pytest.importorskip("sklearn.metrics").silhouette_score

SEEDS = 3
LARGE = [("pixels", 256), ("sift", 256), ("sift", 1024), ("tokens", 200), ("tokens", 1024)]
PLAIN = [
    *(("delays", 10_000, 8), ("pixels", 10_000, 16), ("sift", 10_000, 10)),
    *(("weather", 20_000, 8), ("patches", 20_000, 50), ("flights", 100_000, 30)),
]
PLAIN_LARGE_K = [
    *(("pixels", 20_000, 256), ("pixels", 200_000, 256), ("flights", 50_000, 256)),
    *(("patches", 30_000, 512), ("sift", 50_000, 256), ("tokens", 20_000, 256)),
]
CHOICES = [("delays", 3000, 10), ("flights", 5000, 20), ("patches", 5000, 12)]


def plain_fit(library, X, k, seed, threads):
    """Each library's call with no options, and the inertia of its centres."""
    if library == "gpukmeans":
        return gpukmeans.fit(X, k, random_state=seed, backend="cpu", n_threads=threads).inertia
    kind = KMeans if library == "scikit-learn" else pytest.importorskip("bkmeans").BKMeans
    return kind(n_clusters=k, random_state=seed).fit(X).inertia_


@pytest.fixture(scope="module")
def known_sets(request):
    """(X, its entry in the index) by name."""
    if (folder := request.config.getoption("quality")) is None:
        pytest.skip("needs --quality")
    index = json.loads((folder / "index.json").read_text())
    return {name: (np.loadtxt(folder / f"{name}.txt.gz"), entry) for name, entry in index.items()}


@pytest.mark.parametrize("peer", ["bkmeans", "scikit-learn"])
@pytest.mark.parametrize("ours", [True, False], ids=["gpukmeans", "peer"])
def test_gap_to_the_best_known(measure, benchmark, known_sets, threads, ours, peer):
    library = "gpukmeans" if ours else peer
    instances = [
        (X, int(k), best) for X, entry in known_sets.values() for k, best in entry["best"].items()
    ]

    def gaps(instances):
        runs = itertools.product(instances, range(SEEDS))
        return [plain_fit(library, X, k, seed, threads) / best - 1 for (X, k, best), seed in runs]

    case = f"{len(instances)} instances, {SEEDS} seeds each"
    title, some = f"Sets with a best known inertia, beside {peer}", instances[::10]
    found = measure(title, case, library, lambda: gaps(instances), lambda: gaps(some), 10)
    benchmark.extra_info.update(error=1 + np.mean(found), gap=np.mean(found))


def test_true_clusters_are_found(known_sets):
    """A true cluster that is missed raises inertia by several percent."""
    for name, (X, entry) in known_sets.items():
        if k := entry.get("true_k"):
            errors = [gpukmeans.fit(X, k, random_state=seed).inertia for seed in range(100)]
            assert sum(error < 1.01 * entry["best"][str(k)] for error in errors) >= 99, name
            assert gpukmeans.choose_k(X, random_state=0).k == k, name


@pytest.mark.parametrize("library", ["gpukmeans", "FAISS e-means"])
@pytest.mark.parametrize(("name", "k"), LARGE)
def test_time_to_quality(measure, benchmark, load, threads, name, k, library):
    X = load(name)

    def ours(X, k):
        options = {"random_state": 0, "backend": "cpu", "n_threads": threads}
        return gpukmeans.fit(X, k, max_iter=1, **options).centers

    def e_means(X, k):
        model = pytest.importorskip("faiss.contrib.e_means").NumpyEmeans(X.shape[1], k)
        model.train(X)
        model.assign(X)
        return model.centroids

    job = ours if library == "gpukmeans" else e_means
    title, case = "One exact round from the default start", f"{name} {len(X):,}×{X.shape[1]}"
    # The rehearsal is large enough to take the same kernels.
    centers = measure(
        title, f"{case}, k = {k}", library, lambda: job(X, k), lambda: job(X[::10], 200), k / 20
    )
    benchmark.extra_info["error"] = error_of(X, centers)


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize(("name", "n", "k"), PLAIN + PLAIN_LARGE_K)
def test_plain_call(measure, benchmark, load, threads, name, n, k, library):
    """The seed decides the rounds, so small cases time several together."""
    X, _, case = sample(load, name, n, k)
    seeds = range(10 if k < 256 else 1)
    title = "The plain call, 10 seeds" if k < 256 else "The plain call, at large k"
    errors = measure(
        title,
        case,
        library,
        lambda: [plain_fit(library, X, k, seed, threads) for seed in seeds],
        lambda: plain_fit(library, X[::4], k, 0, threads),
        8 * len(seeds),
    )
    benchmark.extra_info["error"] = np.mean(errors)


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize(("name", "n", "most"), CHOICES)
def test_choose_k(measure, load, threads, name, n, most, library):
    X, _, case = sample(load, name, n, most)

    def ours(ks):
        return gpukmeans.choose_k(X, ks, random_state=0, backend="cpu", n_threads=threads).k

    def loop(ks):
        return max(ks, key=lambda k: silhouette_score(X, KMeans(k, random_state=0).fit_predict(X)))

    job, ks = ours if library == "gpukmeans" else loop, range(2, most + 1)
    title, case = "`choose_k`, beside a loop with silhouettes", case.replace("k = ", "k = 2 to ")
    measure(title, case, library, lambda: job(ks), lambda: job([most]), len(ks))
