"""How well `choose_k` chooses. Nothing is timed here; run it with `-s` to see the tables.

`--labelled FOLDER` names sets with known classes: NAME.txt.gz files for `np.loadtxt`, whose last
column is the class. The measure is the adjusted Rand index (ARI) of the chosen clusterings, as a
share of that of the best k for each set. The peer is the highest silhouette over the same fits.
"""

import math

import numpy as np
import pytest

import gpukmeans

datasets = pytest.importorskip("sklearn.datasets")
metrics = pytest.importorskip("sklearn.metrics")
standardised = pytest.importorskip("sklearn.preprocessing").scale

KINDS = ("round", "unequal", "stretched", "nested", "boxes", "heavy-tailed")
NOISE_SHAPES = [(30, 2), (100, 1), (100, 30), (300, 3), (500, 64), (1000, 8), (3000, 2)]


def bundled_sets():
    for name, scaled in (("iris", 0), ("wine", 1), ("breast_cancer", 1), ("digits", 0)):
        X, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, standardised(X) if scaled else X, classes


def mixture(seed):
    """2 to 20 clusters in 2 to 30 columns, from overlapping to well apart."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    d, k = rng.choice([2, 2, 2, 3, 5, 10, 30]), rng.choice([2, 3, 4, 5, 6, 8, 12, 20])
    n, spacing = max(25 * k, rng.choice([150, 400, 1000, 3000])), rng.uniform(3.2, 7)
    means = rng.normal(size=(1, d))
    while len(means) < k:
        step = rng.normal(size=d)
        length = spacing * rng.uniform(1, 1.5) * (rng.choice([1, 1, 3]) if kind == "nested" else 1)
        mean = rng.choice(means) + step * length / np.linalg.norm(step)
        if np.linalg.norm(means - mean, axis=1).min() >= spacing:
            means = np.vstack([means, mean])
    classes = rng.choice(k, n, p=rng.dirichlet(np.full(k, 1.5 if kind == "unequal" else 10)))
    offsets = rng.normal(size=(n, d))
    if kind == "unequal":
        offsets *= rng.uniform(0.4, 1.4, (k, 1))[classes]
    elif kind == "stretched":
        axes = np.linalg.qr(rng.normal(size=(k, d, d))).Q * rng.uniform(0.3, 1.6, (k, 1, d))
        offsets = np.einsum("nij,nj->ni", axes[classes], offsets)
    elif kind == "boxes":
        offsets = rng.uniform(-1.5, 1.5, (n, d))
    elif kind == "heavy-tailed":
        offsets = 0.8 * rng.standard_t(4, (n, d))
    return f"{kind} {n}×{d}", means[classes] + offsets, classes


def blobs(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([300, 1000]), rng.choice([2, 2, 4, 16]), rng.integers(2, 13)
    widths = rng.uniform(0.4, 1.5, k) * math.sqrt(d / 2)
    X, classes = datasets.make_blobs(n, d, centers=k, cluster_std=widths, random_state=seed)
    return f"make_blobs {n}×{d}", X, classes


def shares_of_the_best(sets, threads):
    """Ours, and the loop's."""
    options, found = {"random_state": 0, "n_threads": threads}, []
    print("\n| Set | Classes | k (ARI): `choose_k` | silhouette | best |\n|---|--:|--:|--:|--:|")
    for name, X, classes in sets:
        choice, count = gpukmeans.choose_k(X, **options), len(set(classes))
        ks = range(2, max(2 * count, 15) + 1)
        fits = {k: gpukmeans.fit(X, k, **options).labels for k in ks}
        apart = metrics.pairwise_distances(X)
        loop = max(ks, key=lambda k: metrics.silhouette_score(apart, fits[k], metric="precomputed"))
        indices = {k: metrics.adjusted_rand_score(classes, fits[k]) for k in ks}
        ours = metrics.adjusted_rand_score(classes, choice.clustering.labels), choice.k
        best = max(ours, *zip(indices.values(), ks, strict=True))
        row = ours, (indices[loop], loop), best
        print(f"| {name} | {count} |", *(f"{k} ({index:.2f}) |" for index, k in row))
        found.append([index for index, _ in row])
    ours, loop, best = np.sum(found, axis=0)
    print(f"{len(found)} sets: choose_k {ours / best:.1%}, silhouette {loop / best:.1%}")
    return ours / best, loop / best


def test_labelled_sets(request, threads):
    if (folder := request.config.getoption("labelled")) is None:
        pytest.skip("needs --labelled")
    tables = {path.name.split(".")[0]: np.loadtxt(path) for path in sorted(folder.glob("*.txt.gz"))}
    assert tables, f"{folder} holds no .txt.gz file"
    sets = [(name, table[:, :-1], table[:, -1]) for name, table in tables.items()]
    ours, _ = shares_of_the_best([*sets, *bundled_sets()], threads)
    assert ours >= 0.95, "the target, which docs/choosing-k.md says is missed"


@pytest.mark.parametrize(("generate", "count"), [(mixture, 90), (blobs, 40)])
def test_generated_sets(generate, count, threads):
    """These seeds played no part in the design of the rule. Keep it so."""
    ours, loop = shares_of_the_best(map(generate, range(2000, 2000 + count)), threads)
    assert ours > loop


def noise(rng, shape):
    mixing = rng.normal(size=(shape[1], shape[1]))
    return {
        "uniform": rng.random(shape),
        "Gaussian": rng.normal(size=shape),
        "correlated uniform": rng.random(shape) @ mixing,
        "correlated Gaussian": rng.normal(size=shape) + 2 * rng.normal(size=(shape[0], 1)),
        "ages": rng.normal(40, 12, shape).round(),
        "ratings": rng.integers(1, 6, shape),
        "counts": rng.poisson(2, shape),
        "yes or no": rng.integers(2, size=shape),
        "exponential": rng.exponential(size=shape),
        "Student's t": rng.standard_t(4, shape),
    }


def test_noise_gives_one(threads):
    """The valleys are tested at the 1% level, so a few wrong answers are expected."""
    rng, wrong, count = np.random.default_rng(2000), [], 0
    for shape in NOISE_SHAPES * 4:
        for name, X in noise(rng, shape).items():
            choice, count = gpukmeans.choose_k(X, random_state=rng, n_threads=threads), count + 1
            if choice.k > 1:
                wrong.append(f"{name} {shape}: {choice.verdict}")
    print(f"\n{count - len(wrong)} of {count} tables of noise gave 1", *wrong, sep="\n")
    assert len(wrong) <= 0.02 * count
