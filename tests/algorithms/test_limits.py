"""Size limits and fixed centres, against a linear programme and on every route."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linprog

import gpukmeans
from gpukmeans import KMeans, fit, fit_batch
from gpukmeans._backends.limits import pairs, shortlists
from tests.backends.partitioned.test_streaming import force_parts
from tests.support import ROOT
from tests.support.routes import take_route

METRICS = ["euclidean", "cosine", "manhattan"]


def uneven(seed, n, d=2, groups=4):
    """Separate groups of very different sizes and spreads."""
    rng = np.random.default_rng(seed)
    shares = 3.0 ** np.arange(groups)
    group = rng.choice(groups, n, p=shares / shares.sum())
    spreads = rng.lognormal(0, 0.7, (groups, 1))
    return 20 * rng.normal(size=(groups, d))[group] + spreads[group] * rng.normal(size=(n, d))


def all_costs(X, centers, metric="euclidean"):
    """Each row's part of the inertia in each cluster."""
    if metric == "cosine":
        return 1 - X @ centers.T / np.linalg.norm(X, axis=1, keepdims=True)
    return (np.abs(X[:, None] - centers) ** (1 if metric == "manhattan" else 2)).sum(axis=2)


def least_inertia(costs, least, most, weights=None):
    """Of any assignment in which rows may be split. Without weights, whole rows reach it."""
    n, k = costs.shape
    weights = np.ones(n) if weights is None else weights
    by_row = scipy.sparse.kron(scipy.sparse.eye(n), np.ones((1, k)))
    loads = scipy.sparse.kron(weights[None], scipy.sparse.eye(k))
    limits = np.r_[np.broadcast_to(most, k), -np.broadcast_to(least, k)]
    terms = (costs * weights[:, None]).ravel()
    return linprog(terms, scipy.sparse.vstack([loads, -loads]), limits, by_row, np.ones(n)).fun


def shown(result):
    arrays = result.centers, result.labels, result.distances, result.sizes, result.prices
    return [np.asarray(array).tobytes() for array in arrays], result.inertia, result.n_iter


def some_limits(kind, n, k, rng):
    return [
        (n // k, -(-n // k)),
        (0, n // k + 3),
        (n // k - 1, n),
        (rng.integers(0, n // k + 1, k), n // k + 1 + rng.integers(0, 9, k)),
    ][kind]


@pytest.mark.filterwarnings("ignore:.*fewer than k distinct")
@pytest.mark.parametrize("rows", ["distinct", "tied", "three", "one"])
@pytest.mark.parametrize("kind", range(4), ids=["equal", "upper", "lower", "each"])
def test_the_labels_are_optimal(rows, kind, monkeypatch):
    monkeypatch.setattr(pairs, "MOVES_A_PAIR", 1)  # The graph runs out of room.
    monkeypatch.setattr(pairs, "SPARE_MOVES", 1)
    monkeypatch.setattr(shortlists, "BATCH_ROWS", 100)
    for seed, metric in enumerate(METRICS):
        rng = np.random.default_rng([seed, kind])
        n, k = int(rng.integers(150, 250)), int(rng.integers(8, 14))
        X = uneven(seed, n, d=3)
        X = {
            "distinct": X,
            "tied": X.round() + 0.5,
            "three": X[np.arange(n) % 3],
            "one": X[[0] * n],
        }[rows]
        least, most = some_limits(kind, n, k, rng)
        options = {"min_size": least, "max_size": most, "metric": metric}
        result = fit(X, k, X[:k], **options, max_iter=[300, 300, 2][seed])
        assert ((least <= result.sizes) & (result.sizes <= most)).all()
        assert result.converged or metric == "manhattan"
        costs = all_costs(X, result.centers, metric)
        best = pytest.approx(least_inertia(costs, least, most), rel=1e-7, abs=1e-9)
        assert result.inertia == best
        assert costs[np.arange(n), result.labels].sum() == best
        # The prices prove it too, so `predict` differs only where they leave a tie.
        priced = costs + result.prices
        for labels in result.labels, result.predict(X):
            np.testing.assert_allclose(priced[np.arange(n), labels], priced.min(axis=1), atol=1e-8)
        assert (result.sizes == most)[result.prices > 1e-9].all()
        assert (result.sizes == least)[result.prices < -1e-9].all()


@pytest.mark.parametrize("groups", [1, 4])
def test_many_rows_take_newtons_steps_to_the_optimum(groups):
    """Prices under which every row is in a cheapest cluster prove that equal sizes are optimal."""
    X = uneven(0, 6000, d=5, groups=groups)
    for rounds in 1, 12:
        result = fit(X, 20, X[:20], min_size=300, max_size=300, max_iter=rounds)
        assert (result.sizes == 300).all()
        priced = all_costs(X, result.centers) + result.prices
        np.testing.assert_allclose(priced[np.arange(6000), result.labels], priced.min(1), atol=1e-8)
        assert np.count_nonzero(result.predict(X) != result.labels) <= 2 * 20


@pytest.mark.parametrize("weighted", [False, True])
def test_the_inertia_never_rises(weighted):
    X = uneven(1, 300)
    weights = np.random.default_rng(0).lognormal(size=300) if weighted else None
    options = {
        "sample_weight": weights,
        "max_size": (300 if weights is None else weights.sum()) / 6.5,
    }
    last = fit(X, 7, X[:7], **options)
    inertias = [fit(X, 7, X[:7], max_iter=r, **options).inertia for r in range(1, last.n_iter + 1)]
    assert last.converged
    assert len(inertias) > 3
    assert inertias == sorted(inertias, reverse=True)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_limits_that_never_bind_give_the_plain_fit(init):
    X = uneven(2, 400).round()
    plain = fit(X, 6, init, random_state=0, n_init=2)
    limited = fit(X, 6, init, random_state=0, n_init=2, max_size=399)
    assert shown(limited)[0][:4] == shown(plain)[0][:4]
    assert limited.n_iter == plain.n_iter
    assert plain.prices is None
    assert not limited.prices.any()


def hard_case(metric="euclidean"):
    """With ties, weights of 0, a fixed centre, and limits that bind only after some rounds."""
    X = (uneven(3, 160, d=3).round() + 0.5).astype(np.float32)
    weights = np.random.default_rng(0).integers(0, 4, 160)
    common = {"metric": metric, "fixed": X[-1:], "max_iter": 3}
    by_weight = {"sample_weight": weights, "max_size": weights.sum() / 7}
    return X, 8, X[:8], [{"min_size": 20, **common}, {**by_weight, **common}]


@pytest.mark.parametrize("route", ["cpu", "cpu-hamerly", "cpu-narrow-yinyang", "cuda"])
@pytest.mark.parametrize("metric", METRICS)
def test_the_same_bits_on_every_backend(route, metric):
    X, k, init, cases = hard_case(metric)
    for options in cases:
        expected = fit(X, k, init, backend="numpy", **options)
        with take_route(route) as backend:
            got = fit(X, k, init, backend=backend, **options)
            np.testing.assert_array_equal(got.predict(X), expected.predict(X))
        assert shown(got) == shown(expected)


@pytest.mark.parametrize("route", ["cpu", "cuda"])
def test_the_same_bits_when_streamed(route, monkeypatch):
    force_parts(monkeypatch)
    X, k, init, cases = hard_case()
    late = {"max_size": int(fit(X, k, init, max_iter=1).sizes.max()), "max_iter": 5}
    for options in [*cases, late]:
        expected = fit(X, k, init, **options)
        with take_route(route) as backend:
            got = fit(X, k, init, backend=backend, memory_limit=1 << 30, **options)
            np.testing.assert_array_equal(got.predict(X), expected.predict(X))
        assert shown(got) == shown(expected)


def test_the_same_bits_with_threads_and_a_screen():
    X = uneven(4, 3000, d=24).astype(np.float32)
    options = {"max_size": 75, "max_iter": 3}
    expected = fit(X, 40, X[:40], backend="numpy", **options)
    with take_route("cpu-hamerly"):
        assert shown(fit(X, 40, X[:40], n_threads=3, **options)) == shown(expected)


def test_sparse_rows():
    X = uneven(5, 200, d=6) * (np.random.default_rng(0).random((200, 6)) < 0.7)
    dense, sparse = (fit(rows, 8, X[:8], max_size=25) for rows in (X, scipy.sparse.csr_array(X)))
    np.testing.assert_array_equal(sparse.labels, dense.labels)
    assert np.count_nonzero(sparse.predict(scipy.sparse.csr_array(X)) != dense.labels) < 16


@pytest.mark.parametrize("route", ["cpu-yinyang", "cuda"])
def test_each_problem_of_a_batch_is_its_own_fit(route):
    Xs = [uneven(seed, n).astype(np.float32) for seed, n in enumerate([90, 70, 120])]
    most, init = [[20], [70], [24]], [X[:5] for X in Xs]
    with take_route(route) as backend:
        batch = fit_batch(Xs, 5, init, max_size=most, max_iter=4, backend=backend)
    for X, (own,), got in zip(Xs, most, batch, strict=True):
        assert shown(got) == shown(fit(X, 5, X[:5], max_size=own, max_iter=4))


@pytest.mark.parametrize("k", [5, [5, 4, 5]])
def test_a_batch_with_restarts_keeps_labels_with_their_centres(k):
    Xs = [uneven(seed, 100) for seed in range(3)]
    batch = fit_batch(Xs, k, "random", min_size=19, max_size=25, n_init=4, random_state=0)
    for X, got in zip(Xs, batch, strict=True):
        assert got.inertia == pytest.approx(least_inertia(all_costs(X, got.centers), 19, 25))
        assert np.count_nonzero(got.predict(X) != got.labels) <= 5


@pytest.mark.parametrize(
    ("spread", "slack", "gap"), [(0.5, 0.05, 0.01), (1.5, 0.05, 0.05), (0.5, 0.002, 0.03)]
)
def test_whole_rows_come_near_the_bound_of_split_rows(spread, slack, gap):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, weights = rng.lognormal(0, 0.5, (500, 2)), rng.lognormal(0, spread, 500)
        weights = weights.clip(max=weights.sum() / 20)
        least, most = weights.sum() / 8 * (1 - slack), weights.sum() / 8 * (1 + slack)
        result = fit(X, 8, X[:8], sample_weight=weights, min_size=least, max_size=most)
        loads = np.bincount(result.labels, weights)
        assert least <= loads.min() <= loads.max() <= most
        bound = least_inertia(all_costs(X, result.centers), least, most, weights)
        assert 1 - 1e-7 <= result.inertia / bound <= 1 + gap


def test_tight_packings_are_found_if_there_are_any():
    rng, found = np.random.default_rng(0), []
    every = np.array(list(itertools.product(range(3), repeat=8)))[..., None] == np.arange(3)
    for _ in range(40):
        X, weights = rng.normal(size=(8, 2)), rng.integers(1, 30, 8)
        most = (every * weights[:, None]).sum(axis=1).max(axis=1).min()
        result = fit(X, 3, X[:3], sample_weight=weights, max_size=most)
        found.append(np.bincount(result.labels, weights).max() == most)
    assert all(found)


def test_weights_that_fill_the_limits_exactly():
    X = uneven(6, 600)
    tenths = fit(X, 60, "random", sample_weight=np.full(600, 0.1), max_size=1, random_state=0)
    assert (tenths.sizes == 10).all()
    weights = np.resize([1, 2, 3, 5, 9], 600)
    mixed = fit(X, 12, sample_weight=weights, max_size=200, random_state=0)
    assert (np.bincount(mixed.labels, weights) == 200).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": 3.9}, "X has 10 rows.* 3 clusters .* max_size to 9$"),
        ({"min_size": [4, 4, 3]}, "X has 10 rows.* min_size adds up to 11 "),
        ({"min_size": np.inf}, "min_size adds up to inf"),
        ({"min_size": 3, "max_size": [5, 2, 5]}, "cluster 1 has min_size 3.* max_size of 2"),
        ({"max_size": [5, 5]}, r"one for each of the 3 clusters, but has shape \(2,\)"),
        ({"max_size": True}, "max_size must be a number"),
        ({"max_size": "many"}, "max_size"),
        ({"min_size": -1}, "min_size must be at least 0, but holds -1"),
        ({"max_size": np.nan}, "max_size must be at least 0, but holds nan"),
        ({"max_size": 8, "sample_weight": np.arange(10)}, "a row of X weighs 9, .* max_size is 8"),
        ({"max_size": 14, "sample_weight": np.arange(10)}, "weigh 45, .* max_size to 42"),
        ({"max_size": 12, "sample_weight": [7, 7, 7, 7, 1, 1, 1, 1, 1, 1]}, "found no way"),
        ({"fixed": np.zeros((4, 2))}, "fixed has 4 centres, which is more than k = 3"),
        ({"fixed": [0.0, 1.0]}, r"fixed must have shape \(m, 2\)"),
        ({"fixed": [[0.0, np.nan]]}, "fixed holds"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fit(uneven(0, 10), 3, "random", **options)


def test_fixed_centres_follow_the_textbook():
    X = uneven(7, 200)
    fixed = np.array([X[0] + 1, [1e3, 1e3]])  # The second never has a row.
    centers = np.vstack([fixed, X[2:5]])
    for _ in range(4):
        labels = all_costs(X, centers).argmin(axis=1)
        centers[2:] = [X[labels == cluster].mean(axis=0) for cluster in range(2, 5)]
    result = fit(X, 5, X[:5], fixed=fixed, max_iter=4)
    np.testing.assert_array_equal(result.centers[:2], fixed)
    np.testing.assert_allclose(result.centers, centers)
    np.testing.assert_array_equal(result.labels, all_costs(X, centers).argmin(axis=1))
    assert fit(X, 2, fixed=fixed).centers.tolist() == fixed.tolist()


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_every_start_works_around_fixed_centres(init):
    corners = 30.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    X = corners.repeat(50, axis=0) + np.random.default_rng(0).normal(size=(200, 2))
    fixed = [[500.0, 500.0], [30.0, 30.0]]
    result = fit(X, 5, init, fixed=fixed, n_init=1 if init == "auto" else 8, random_state=0)
    assert result.sizes.tolist() == [0, 50, 50, 50, 50]
    limited = fit(X, 5, init, fixed=fixed, max_size=45, tol=1e-4, random_state=0)
    assert limited.centers[:2].tolist() == result.centers[:2].tolist() == fixed
    assert limited.sizes.tolist() == [20, 45, 45, 45, 45]


def test_the_default_start_shares_centres_by_size():
    """Equal clusters fit the groups exactly, but the plain fit would give the dense one few."""
    rng, clusters = np.random.default_rng(0), np.array([14, 1, 2, 1, 2])
    group = np.arange(5).repeat(100 * clusters)
    X = (
        1e3 * rng.normal(size=(5, 2))[group]
        + rng.normal(size=(2000, 2)) * (1 + 9 * (group > 0))[:, None]
    )
    for seed in range(3):
        result = fit(X, 20, max_size=100, random_state=seed)
        assert len(set(zip(result.labels, group, strict=True))) == 20
    most = np.array([100, 1400, 200, 200, 100])
    assert len(set(zip(fit(X, 5, max_size=most, random_state=0).labels, group, strict=True))) == 5


@pytest.mark.parametrize("case", [0, 1], ids=["rows", "weights"])
def test_a_checkpoint_resumes_to_the_same_bits(case, tmp_path):
    X, k, _, cases = hard_case()
    options = {**cases[case], "init": "random", "max_iter": 6, "n_init": 2, "random_state": 0}
    expected, path = fit(X, k, **options), tmp_path / "fit"
    for _ in range(13):
        rounds = itertools.count()
        got = fit(X, k, **options, checkpoint=path, callback=lambda _, r=rounds: next(r) == 1)
    assert shown(fit(X, k, **options, checkpoint=path)) == shown(expected)
    assert got.inertia == expected.inertia
    with pytest.raises(ValueError, match="whose fixed differs"):
        fit(X, k, **{**options, "fixed": None}, checkpoint=path)


def test_prices_are_saved(tmp_path):
    X = gpukmeans.datasets.watermelon()
    result = fit(X, 3, X[[5, 11, 23]], max_size=[6, 12, 12])
    result.save(tmp_path / "model")
    sample = ROOT / "tests" / "samples" / "watermelon-v2-prices.safetensors"
    for model in gpukmeans.load(tmp_path / "model"), gpukmeans.load(sample):
        np.testing.assert_array_equal(model.centers, result.centers)
        costs = all_costs(X + 0.001, model.centers)
        assert model.predict(X + 0.001).tolist() == (costs + model.prices).argmin(axis=1).tolist()
        assert model.nearest(X + 0.001)[0].ravel().tolist() == costs.argmin(axis=1).tolist()
        assert (costs + model.prices).argmin(axis=1).tolist() != costs.argmin(axis=1).tolist()
    assert result.describe(X).sizes.tolist() == np.bincount(result.predict(X)).tolist()
    assert b'\\"version\\": 2' in (tmp_path / "model").read_bytes()


def test_the_estimator():
    X = uneven(8, 200)
    options = {"max_size": 45, "fixed": X[:1], "random_state": 0, "tol": 0}
    model, expected = pickle.loads(pickle.dumps(KMeans(5, **options).fit(X))), fit(X, 5, **options)
    assert shown(model.clustering_) == shown(expected)
    np.testing.assert_array_equal(model.predict(X + 0.01), expected.predict(X + 0.01))
    model.cluster_centers_ = model.cluster_centers_[::-1]
    np.testing.assert_array_equal(model.predict(X + 0.01), 4 - expected.predict(X + 0.01))
    with pytest.raises(ValueError, match="partial_fit takes no min_size"):
        model.partial_fit(X)
