"""Trees and residual codes, held against plain NumPy."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpukmeans
from gpukmeans import fit, fit_residual, fit_tree
from gpukmeans._algorithms.levels.shares import apportion
from tests.support import ROOT
from tests.support.routes import take_route

CPU = {"backend": "cpu", "random_state": 0}
CALLS = {"tree": (fit_tree, (3, 11, 30)), "residual": (fit_residual, (7, 4, 5))}


def rows(n=400, d=3, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d)).astype(np.float32)


def textbook_codes(levels, X):
    """Each row's code, and its squared error after each level."""
    codes, errors, above = [], [], np.zeros(len(X), int)
    for depth, centers in enumerate(levels.centers):
        costs = np.square(X[:, None].astype(float) - centers).sum(axis=2)
        if levels.kind == "tree":
            costs[above[:, None] != levels.parents[depth]] = np.inf
        priced = costs if levels.prices is None else costs + levels.prices[depth]
        codes.append(above := priced.argmin(axis=1))
        errors.append(costs.min(axis=1))
        X = X if levels.kind == "tree" else X - centers[above]
    return np.transpose(codes), np.transpose(errors)


def assert_consistent(levels, X, ks, weights=None):
    codes, errors = textbook_codes(levels, X)
    assert [len(centers) for centers in levels.centers] == list(ks)
    np.testing.assert_array_equal(levels.labels, codes)
    np.testing.assert_allclose(
        levels.inertia, (np.ones(len(X)) if weights is None else weights) @ errors
    )
    for sizes, column in zip(levels.sizes, codes.T, strict=True):
        np.testing.assert_array_equal(sizes, np.bincount(column, minlength=len(sizes)))
    assert levels.collisions == len(X) - len({*map(tuple, codes)})


def assert_same(ours, theirs):
    assert repr(ours) == repr(theirs)
    np.testing.assert_array_equal(ours.labels, theirs.labels)
    for name in ("centers", "sizes", "parents", "prices"):
        for pair in zip(getattr(ours, name) or (), getattr(theirs, name) or (), strict=True):
            np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("route", ["numpy", "cpu", "cpu-hamerly", "cuda-direct"])
@pytest.mark.parametrize("kind", CALLS)
def test_codes_and_inertia_belong_to_the_centres(kind, route):
    (call, ks), X, new = CALLS[kind], rows(150), rows(60, seed=1)
    weights = np.arange(len(X)) % 3
    with take_route(route) as backend:
        levels = call(X, ks, "random", sample_weight=weights, backend=backend, random_state=0)
        assert_consistent(levels, X, ks, weights)
        np.testing.assert_array_equal(levels.predict(new), textbook_codes(levels, new)[0])
        assert levels.predict(new[:0]).shape == (0, 3)


@pytest.mark.parametrize("kind", CALLS)
def test_converged_centres_are_their_rows_means(kind):
    (call, ks), X = CALLS[kind], rows().astype(float)
    levels = call(X, ks, max_iter=300, **CPU)
    for depth, (centers, column) in enumerate(zip(levels.centers, levels.labels.T, strict=True)):
        own = X - levels.decode(levels.labels[:, :depth]) if depth and kind == "residual" else X
        means = [own[column == label].mean(axis=0) for label in range(len(centers))]
        np.testing.assert_allclose(centers, means, atol=1e-12)
        errors = np.square(X - levels.decode(levels.labels[:, : depth + 1]))
        assert errors.sum() == pytest.approx(levels.inertia[depth])


@pytest.mark.parametrize("kind", CALLS)
def test_the_threads_change_nothing_and_x_is_kept(kind):
    (call, _), X = CALLS[kind], rows(6000)
    assert_same(*(call(X, (20, 300), n_threads=n, **CPU) for n in (1, 3)))
    np.testing.assert_array_equal(X, rows(6000))


def test_clusters_go_to_the_parents_that_need_them():
    """The first topic has by far the most rows and inertia, but only two groups."""
    rng = np.random.default_rng(0)
    groups = [60 * rng.normal(size=(2, 5)), *(8 * rng.normal(size=(m, 5)) for m in (25, 9))]
    topics = [
        1000 * at + own.repeat(size, axis=0)
        for at, (own, size) in enumerate(zip(groups, (600, 20, 40), strict=True))
    ]
    X = np.vstack(topics) + 0.1 * rng.normal(size=(2060, 5))
    tree = fit_tree(X, (3, 36), **CPU)
    assert sorted(np.bincount(tree.parents[1])) == [2, 9, 25]
    assert tree.inertia[1] < 1.1 * 0.1**2 * X.size


def test_a_parent_with_few_distinct_rows_leaves_its_share_to_the_others():
    X = np.vstack([rows(300), np.tile([[990, 0, 0], [1000, 0, 0]], (200, 1)), [[-900, 0, 0]]])
    tree = fit_tree(X, (3, 40), **CPU)
    assert sorted(np.bincount(tree.parents[1])) == [1, 2, 37]
    assert_consistent(tree, X, (3, 40))


@pytest.mark.parametrize("kind", CALLS)
def test_fewer_distinct_rows_than_clusters(kind):
    (call, ks), X = CALLS[kind], rows(2).repeat(20, axis=0)
    levels = call(X, ks, **CPU)
    assert_consistent(levels, X, ks)
    assert levels.inertia.tolist() == [0, 0, 0]


@pytest.mark.parametrize("kind", CALLS)
def test_equal_sizes_in_every_level(kind, tmp_path):
    """A tree is told only its leaves' sizes, and its totals do not divide each other."""
    (call, ks), X = CALLS[kind], rows(3000) ** 3
    least, most = ([len(X) // k for k in ks], [-(-len(X) // k) for k in ks])
    limits = (least, most) if kind == "residual" else (least[-1], most[-1])
    levels = call(X, ks, min_size=limits[0], max_size=limits[1], **CPU)
    assert [np.ptp(sizes) <= 1 for sizes in levels.sizes] == [kind == "residual"] * 2 + [True]
    errors = np.square(X - levels.decode(levels.labels), dtype=float)
    assert errors.sum() == pytest.approx(levels.inertia[-1], rel=1e-5)
    levels.save(tmp_path / "model")
    assert_same(loaded := gpukmeans.load(tmp_path / "model"), levels)
    new = rows(seed=1) ** 3  # Some of the fit's rows lie exactly on a border.
    np.testing.assert_array_equal(loaded.predict(new), textbook_codes(levels, new)[0])
    assert (loaded.predict(X) != levels.labels).any(axis=1).sum() <= sum(ks)


def test_levels_below_the_limits_are_shared_freely():
    X = rows(3000) ** 3
    tree = fit_tree(X, (6, 90), max_size=(500, None), **CPU)
    assert tree.sizes[0].tolist() == [500] * 6
    assert np.ptp(np.bincount(tree.parents[1])) > 1
    assert not tree.prices[1].any()


def test_a_parent_with_fewer_rows_than_its_even_share():
    X = np.vstack([rows(100), rows(2) + 1000])
    tree = fit_tree(X, (2, 10), max_size=30, **CPU)
    assert sorted(tree.sizes[1])[:5] == [0, 0, 0, 1, 1]
    assert tree.sizes[1].max() <= 30
    np.testing.assert_array_equal(tree.predict(X[-2:]), tree.labels[-2:])


def test_limits_on_weight():
    X, weights = rows(), np.random.default_rng(0).integers(0, 4, 400)
    tree = fit_tree(X, (3, 12), sample_weight=weights, max_size=55, **CPU)
    assert np.bincount(tree.labels[:, 1], weights).max() <= 55


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("ks", "slack"), [((3, 12), 0.05), ((2, 4, 12), 0.3)])
def test_a_full_parent_leaves_its_children_room_for_whole_rows(ks, slack, whole):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(size=(400, 2))
        weights = rng.integers(1, 20, 400) if whole else rng.uniform(0.5, 2, 400)
        least, most = weights.sum() / 12 * np.array([1 - slack, 1 + slack])
        tree = fit_tree(X, ks, sample_weight=weights, min_size=least, max_size=most, **CPU)
        loads = np.bincount(tree.labels[:, -1], weights, 12)
        assert least <= loads.min() <= loads.max() <= most


@pytest.mark.parametrize(
    ("far", "limits", "message"),
    [
        ([100], {"min_size": 1}, "too few to give each of its children min_size"),
        # Even weights cannot fill an odd limit.
        ([2] * 5, {"max_size": 5}, "5 whole rows cannot add up to the limits"),
    ],
)
def test_a_parent_whose_rows_cannot_meet_the_limits_is_refused(far, limits, message):
    X = np.r_[rows(10), rows(len(far)) + 1e5]
    with pytest.raises(ValueError, match=message):
        fit_tree(X, (2, 4), sample_weight=[1] * 10 + far, **limits, **CPU)


def test_shares_keep_their_bounds_and_their_total():
    claims, least, most = np.array([0, 1, 2, 5, 1e9]), np.ones(5, int), np.array([9, 9, 9, 9, 3])
    assert apportion(20, claims, least, most).tolist() == [1, 2, 5, 9, 3]
    assert apportion(36, claims, least, most).tolist() == [6, 9, 9, 9, 3]
    assert apportion(5, claims, least, most).tolist() == [1] * 5


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_a_tree_takes_the_other_metrics(metric):
    X = rows()
    tree = fit_tree(X, (4, 30), metric=metric, **CPU)
    if metric == "cosine":
        costs = 1 - X / np.linalg.norm(X, axis=1, keepdims=True) @ tree.centers[1].T
    else:
        costs = np.abs(X[:, None] - tree.centers[1]).sum(axis=2)
    costs[tree.labels[:, :1] != tree.parents[1]] = np.inf
    np.testing.assert_array_equal(tree.labels[:, 1], costs.argmin(axis=1))
    np.testing.assert_array_equal(tree.predict(X), tree.labels)
    assert tree.inertia[1] == pytest.approx(costs.min(axis=1).sum(), rel=1e-5)


def test_a_tree_of_sparse_rows():
    X = np.maximum(rows(d=12), 0).astype(float)
    tree = fit_tree(sparse.csr_array(X), (4, 30), **CPU)
    assert_consistent(tree, X, (4, 30))
    np.testing.assert_array_equal(tree.predict(sparse.csr_array(X)), tree.labels)


@pytest.mark.parametrize(("kind", "ks"), [("tree", (2, 16, 20)), ("residual", (5, 5, 5))])
def test_shards_larger_than_the_limit(kind, ks, tmp_path, monkeypatch):
    """The tree's first parents are too large to gather, and its later ones are not."""
    monkeypatch.setattr("gpukmeans._backends.partitioned.spill.WINDOW_BYTES", 1 << 18)
    X, call = rows(12_000, d=128), CALLS[kind][0]
    paths = [tmp_path / f"{at}.npy" for at in range(4)]
    for path, shard in zip(paths, np.split(X, 4), strict=True):
        np.save(path, shard)
    options = {"init": "random", "max_iter": 1, "memory_limit": 4_000_000, **CPU}
    levels = call(paths, ks, **options)
    codes, errors = textbook_codes(levels, X[::20])
    np.testing.assert_array_equal(levels.labels[::20], codes)
    assert levels.inertia == pytest.approx(20 * errors.sum(axis=0), rel=0.03)
    levels.predict(paths)  # Imports and compilation are no part of the limit.
    tracemalloc.start()
    try:
        assert_same(call(paths, ks, **options), levels)
        np.testing.assert_array_equal(levels.predict(paths), levels.labels)
        assert tracemalloc.get_traced_memory()[1] < options["memory_limit"] < X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", CALLS)
def test_a_table_is_prepared_as_for_fit(kind, tmp_path):
    call, ks = CALLS[kind]
    frame = pd.DataFrame(rows(d=2) * [1, 1000] + 5, columns=["a", "b"])
    frame["plan"], frame["note"] = np.resize(["gold", "tin"], len(frame)), "unused"
    frame.loc[7, "a"] = np.nan
    options = {"columns": ["a", "b", "plan"], "scale": True, "missing": "skip", **CPU}
    call(frame, ks, **options).save(tmp_path / "model")
    levels = gpukmeans.load(tmp_path / "model")
    assert levels.columns == fit(frame, 2, **options).columns
    assert (levels.labels[7] == -1).all()
    np.testing.assert_array_equal(levels.predict(frame[frame.columns[::-1]]), levels.labels)
    decoded = levels.decode(levels.labels)
    assert np.isnan(decoded[7]).all()
    assert np.nanmean(np.abs(decoded[:, 1] - frame["b"])) < 400


@pytest.mark.parametrize("kind", CALLS)
def test_saving_and_pickling(kind, tmp_path):
    (call, ks), X = CALLS[kind], rows()
    levels = call(X, ks, **CPU)
    assert repr(levels).startswith(f"Levels({kind}, n=400, d=3, ks={list(ks)}, inertia=[")
    levels.save(tmp_path / "whole")
    assert_same(gpukmeans.load(tmp_path / "whole"), levels)
    assert_same(pickle.loads(pickle.dumps(levels)), levels)
    levels.save(tmp_path / "bare", labels=False)
    bare = gpukmeans.load(tmp_path / "bare")
    assert (bare.labels, bare.collisions, repr(bare)) == (None, None, repr(levels))
    np.testing.assert_array_equal(bare.predict(X), levels.labels)


@pytest.mark.parametrize("kind", CALLS)
def test_the_sample_files_load(kind):
    levels = gpukmeans.load(ROOT / "tests" / "samples" / f"watermelon-v2-{kind}.safetensors")
    assert levels.kind == kind
    assert_consistent(levels, gpukmeans.datasets.watermelon(), (3, 7))


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("parents", 1, np.arange(11, dtype=np.int32)[::-1] % 3, "parents"),
        ("parents", 1, np.zeros(11, np.int32), "parents"),
        ("labels", (0, 0), 3, "labels name no centre"),
        ("centers", 0, np.full((3, 3), np.nan, np.float32), "finite"),
    ],
)
def test_a_file_that_makes_no_tree_is_refused(name, place, value, message, tmp_path):
    tree = fit_tree(rows(), (3, 11), **CPU)
    getattr(tree, name)[place] = value
    tree.save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        gpukmeans.load(tmp_path / "model")


@pytest.mark.parametrize("kind", CALLS)
def test_progress_names_the_level(kind, capsys):
    call, ks = CALLS[kind]
    call(rows(), ks, progress=True, **CPU)
    assert "level 3/3, " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: fit_tree(X, 8), "ks must give each level's number"),
        (lambda X: fit_tree(X, (8, 8)), "must rise.*the total is 64"),
        (lambda X: fit_tree(X, (2, 401)), "ks holds 401, which is more than the 400 rows"),
        (lambda X: fit_tree(X, (2, 9), sample_weight=np.arange(400) < 8), "only 8 rows have"),
        (lambda X: fit_tree(X, (2, 9), max_size=44), "9 clusters whose .* max_size to 396"),
        (lambda X: fit_tree(X, (2, 9), max_size=[200] * 3), "or one for each of the 2 levels"),
        (
            lambda X: fit_residual(X, (2, 9), min_size=50),
            "9 clusters whose min_size adds up to 450",
        ),
        (lambda X: fit_residual(X, (2, 0)), "each of ks must be a whole number"),
        (lambda X: fit_tree(X, (2, 9), max_size=[200, 45]), "level 1 and of those below it"),
        (lambda X: fit_residual(X, (2, 2), X[:2]), "init must be one of"),
        (lambda X: fit_residual(sparse.csr_array(X), (2, 2)), "residuals would be dense"),
        (lambda X: fit_tree(X, (2, 4)).predict(X * np.nan), "X holds NaN at row 0"),
        (lambda X: fit_tree(X, (2, 4)).decode([0, 1]), "shape .rows, up to 2 levels"),
        (lambda X: fit_tree(X, (2, 4)).decode([[0, 4]]), "holds 4 at row 0, column 1"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(rows())
