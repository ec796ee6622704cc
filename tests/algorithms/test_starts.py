"""Random and k-means++ starts."""

from collections import Counter

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._algorithms import starts
from gpukmeans._backends.cpu.hamerly_screen import allocate_int16_rows
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._backends.reference import squared_distances
from gpukmeans._core.problem import Problems
from tests.support import problems
from tests.support.routes import take_route


def dataset_over(X, k, backend, weights=None):
    X = np.asarray(X, float).reshape(len(X), -1)
    single = Problems(X, weights, np.array([0, len(X)]), k, X.dtype)
    return open_dataset(single, Request(backend, None), passes=25)


@pytest.fixture
def small_pools(monkeypatch):
    monkeypatch.setattr(starts.plain, "SMALLEST_POOL", 128)
    monkeypatch.setattr(starts.plain, "POOL_COST", 0)


def textbook_seeds(X, k, rng):
    """Greedy k-means++, one seed and one pass at a time."""
    seeds = [X[rng.integers(len(X))]]
    gaps = squared_distances(X, seeds[0])
    for _ in range(k - 1):
        candidates = X[rng.choice(len(X), 2 + int(np.log(k)), p=gaps / gaps.sum())]
        options = np.minimum(gaps, squared_distances(candidates[:, None], X))
        best = options.sum(axis=1).argmin()
        seeds.append(candidates[best])
        gaps = options[best]
    return np.array(seeds)


@pytest.mark.parametrize("n", [2000, 6000], ids=["whole", "pooled"])
def test_batches_and_pools_seed_as_well_as_the_textbook(n, small_pools):
    """Plain k-means++, with one candidate a seed, is over 20% worse here."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 40, (60, 2))[rng.integers(60, size=n)] + problems.noise(rng, n, 2)
    dataset = dataset_over(X, 64, "cpu")

    def mean_error(draw):
        return np.mean([squared_distances(X[:, None], draw()).min(axis=1).sum() for _ in range(30)])

    ours = mean_error(lambda: starts.kmeans_plus_plus(dataset, rng)[0])
    assert ours / mean_error(lambda: textbook_seeds(X, 64, rng)) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("weighted", [False, True])
def test_seeding_steps_agree_with_their_definition(backend, weighted):
    rng = np.random.default_rng(0)
    X = problems.blobs(rng, 1300, 9) + 1e6
    weights = rng.integers(0, 3, 1300) * 1.0 if weighted else np.ones(1300)
    seeding = dataset_over(X, 5, backend, weights if weighted else None).seeding()
    seeding.add_seeds(X[None, :1])
    (mass,) = seeding.add_seeds(X[None, 1:4])
    gaps = squared_distances(X[:, None], X[:4]).min(axis=1)
    running = np.cumsum(weights * gaps)

    fractions = np.array([0, *rng.random(9), 1 - 2.0**-53])
    (rows,), (row_gaps,) = seeding.draw(fractions[None])
    assert rows.tolist() == running.searchsorted(fractions * running[-1], "right").tolist()
    assert row_gaps.tolist() == gaps[rows].tolist()

    gains = np.maximum(gaps - squared_distances(X[rows, None], X), 0) @ weights
    np.testing.assert_allclose(seeding.gains(rows[None])[0] / mass, gains / running[-1], rtol=1e-4)


def with_outliers(rng, n, d):
    return problems.blobs(rng, n, d) * np.where(np.arange(n) % 97 == 5, 1e5, 1)[:, None]


def with_a_far_group(rng, n, d):
    return problems.blobs(rng, n, d) + 1e9 * (np.arange(n) % 2)[:, None]


@pytest.mark.parametrize("route", ["cpu", "cpu-hamerly"])
@pytest.mark.parametrize("d", [3, 25, 70])
@pytest.mark.parametrize("kind", [problems.blobs, with_outliers, with_a_far_group])
def test_estimated_gaps_and_gains_stay_near_the_true_ones(kind, d, route):
    """Every row is there twice, and a seed's twin must never be drawn."""
    rng = np.random.default_rng(0)
    X = np.tile(kind(rng, 601, d), (2, 1))
    with take_route(route) as backend:
        seeding, gaps, seeds = dataset_over(X, 9, backend).seeding(), np.inf, [0]
        for size in (1, 5, 2, 9, 1):
            gaps = np.minimum(gaps, squared_distances(X[:, None], X[seeds]).min(axis=1))
            (mass,) = seeding.add_seeds(X[None, seeds])
            (rows,), (row_gaps,) = seeding.draw(np.linspace(0, 1, 5000, endpoint=False)[None])
            assert gaps[rows].min() > 0
            np.testing.assert_allclose(row_gaps, gaps[rows], rtol=0.02)

            seeds = rng.choice(rows, size)
            gains = np.maximum(gaps - squared_distances(X[seeds, None], X), 0).sum(axis=1)
            shares = seeding.gains(seeds[None])[0] / mass
            np.testing.assert_allclose(shares, gains / gaps.sum(), rtol=0.02)


@pytest.mark.parametrize("d", [2, 40])
def test_seeds_take_every_distinct_row_before_any_twice(d):
    X = np.tile(with_outliers(np.random.default_rng(0), 150, d), (3, 1))
    seeds = starts.kmeans_plus_plus(dataset_over(X, 150, "cpu"), np.random.default_rng(0))
    assert len(np.unique(seeds[0], axis=0)) == 150


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_one_seed_gives_one_start_on_ordinary_data(fast_backend, init, small_pools):
    X = problems.blobs(np.random.default_rng(0), 2200, 6).astype(np.float32)
    problems.assert_equals_reference(X, 34, init, fast_backend, random_state=1, max_iter=1)


@pytest.mark.parametrize("far", [1e4, -3.4e38, 1e150])
def test_a_few_far_rows_get_a_seed_through_the_pool(backend, far, small_pools):
    X = problems.blobs(np.random.default_rng(0), 900, 2)
    X[[100, 700]] = far
    seeds = starts.kmeans_plus_plus(dataset_over(X, 6, backend), np.random.default_rng(0))[0]
    assert (seeds == far).all(axis=1).sum() == 1
    assert len(np.unique(seeds, axis=0)) == 6


@pytest.mark.parametrize("case", ["far group", "fill value", "weightless fill"])
def test_gains_see_the_gaps_within_a_far_group(backend, case):
    near = problems.blobs(np.random.default_rng(0), 200, 3)
    far = near + 1e12 if case == "far group" else np.full((400, 3), 9.97e36)
    X = np.vstack([near, far]).astype("f8" if case == "far group" else "f4")
    weights = np.r_[np.ones(200), np.full(len(far), case != "weightless fill")]
    single = Problems(X, weights, np.array([0, len(X)]), 5, X.dtype)
    seeding = open_dataset(single, Request(backend, None), passes=25).seeding()
    (mass,) = seeding.add_seeds(X[None, [0, 200]].astype(float))

    gaps, rows = squared_distances(X[:, None], X[[0, 200]]).min(axis=1), np.arange(20, 400, 40)
    gains = np.maximum(gaps - squared_distances(X[rows, None], X), 0) @ weights
    np.testing.assert_allclose(seeding.gains(rows[None])[0] / mass, gains / (gaps @ weights), 1e-3)


@pytest.mark.parametrize("start", [starts.random_rows, starts.kmeans_plus_plus])
def test_rows_are_drawn_by_weight(start):
    dataset, rng = (
        dataset_over([0, 1, 2], 1, "numpy", np.array([1, 0, 3.0])),
        np.random.default_rng(0),
    )
    counts = Counter(start(dataset, rng).item() for _ in range(2000))
    assert set(counts) == {0, 2}
    assert counts[2] / 2000 == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weightless_rows_do_not_change_the_draw(init):
    X = problems.blobs(np.random.default_rng(0), 200, 2)
    kept = np.arange(200) % 3 > 0
    weighted = fit(X, 9, init, sample_weight=kept, random_state=0, max_iter=1)
    dropped = fit(X[kept], 9, init, random_state=0, max_iter=1)
    assert weighted.centers.tolist() == dropped.centers.tolist()


def test_seeds_on_the_int16_grid_depend_on_the_rows_with_weight_alone():
    X = problems.noise(np.random.default_rng(0), 3000, 40)
    kept = np.arange(3000) % 3 > 0

    def after_one_round(rows, **options):
        options |= {"random_state": 0, "backend": "cpu", "callback": lambda _: True}
        return fit(rows, 100, "k-means++", **options).centers.tolist()

    expected = after_one_round(X[kept])
    assert after_one_round(X, sample_weight=kept) == expected
    assert after_one_round(X[kept], max_iter=1) == expected
    assert after_one_round(np.split(X[kept], 2), memory_limit=1 << 26) == expected


def test_the_unused_lanes_of_a_tile_do_not_reach_the_gains(monkeypatch):
    def stale_room(count, columns):
        rows = allocate_int16_rows(count, columns)
        rows.half_norms[:], rows.residuals[:] = -(2**30), np.nan
        return rows

    monkeypatch.setattr("gpukmeans._backends.cpu.seeding.allocate_int16_rows", stale_room)
    X = problems.noise(np.random.default_rng(0), 12, 32)
    seeding = dataset_over(X, 4, "cpu").seeding()
    (mass,), gaps = seeding.add_seeds(X[None, :1]), squared_distances(X, X[0])
    gains = np.maximum(gaps - squared_distances(X[:, None], X), 0).sum(axis=1)
    shares = seeding.gains(np.arange(12)[None])[0] / mass
    np.testing.assert_allclose(shares, gains / gaps.sum(), atol=1e-3)


def test_random_rows_are_different_rows():
    seeds = starts.random_rows(dataset_over(range(50), 50, "numpy"), np.random.default_rng(0))
    assert sorted(seeds.ravel()) == list(range(50))
