"""Rows in far groups are labelled exactly, and with as few float64 distances as other rows."""

from unittest import mock

import numpy as np
import pytest

import gpukmeans
from gpukmeans._backends import reference
from gpukmeans._backends.cpu import screened
from gpukmeans._backends.cpu.table import CpuTable
from tests.api.test_batches import assert_equal_single_fits
from tests.support import problems
from tests.support.routes import force_far_groups, take_route


def half(rng, X):
    X[: len(X) // 2] += 1e6


def a_tenth(rng, X):
    X[rng.random(len(X)) < 0.1] += 1e6


def five_groups(rng, X):
    X += 1e7 * problems.noise(rng, 5, X.shape[1])[rng.integers(5, size=len(X))]


def one_column_and_outliers(rng, X):
    X[:, 0] += 1e8 * rng.integers(2, size=len(X))
    X[::500, 1] = 1e30


def a_tight_core(rng, X):
    X[rng.random(len(X)) < 0.5] *= 1e-6


LAYOUTS = [half, a_tenth, five_groups, one_column_and_outliers, a_tight_core]


def rows_in(layout, n, d):
    rng = np.random.default_rng(0)
    X = problems.noise(rng, n, d)
    layout(rng, X)
    return X


@pytest.fixture
def rechecks(monkeypatch):
    """How many distances each pass left to float64."""
    counts, take = [], CpuTable.take_count_of_rechecks

    def noted(table):
        counts.append(take(table))
        return counts[-1]

    monkeypatch.setattr(CpuTable, "take_count_of_rechecks", noted)
    return counts


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(20_000, 2, 60), (20_000, 5, 20), (8000, 40, 20), (4000, 100, 100)],
    ids=["cells", "direct", "hamerly", "yinyang"],
)
def test_all_but_two_rounds_leave_few_distances_to_float64(layout, n, d, k, rechecks):
    """One round finds the groups, and another may find that a group's centres have left it."""
    X = rows_in(layout, n, d)
    with mock.patch.object(screened, "int16_is_too_coarse", return_value=False):
        result = gpukmeans.fit(X, k, X[1 :: n // k][:k], max_iter=7, backend="cpu", n_threads=2)
    assert len(rechecks) > 4
    assert sorted(rechecks)[-3] < n
    np.testing.assert_array_equal(result.labels[::7], reference.nearest(X[::7], result.centers))


def test_a_single_pass_gives_up_early_and_starts_again(rechecks):
    X = rows_in(half, 6000, 32)
    model = gpukmeans.fit(X[::20], 300, X[::20], backend="cpu", n_threads=1)
    rechecks.clear()
    labels = model.predict(X)
    in_vain, over_groups = rechecks
    assert in_vain < len(X) * 150 / 4  # Each row has the 150 centres of its half to choose from.
    assert over_groups < len(X)
    np.testing.assert_array_equal(labels, reference.nearest(X, model.centers))
    X[4000, 3] = np.nan
    with pytest.raises(ValueError, match="at row 4000, column 3"):
        model.predict(X)


def test_a_single_pass_that_gives_up_and_finds_no_groups_goes_on():
    X = rows_in(lambda *_: None, 6000, 32)
    model = gpukmeans.fit(X[:300], 300, X[:300], backend="cpu")
    model.centers[2:] = X[1]
    np.testing.assert_array_equal(model.predict(X), reference.nearest(X, model.centers))


@pytest.mark.parametrize(
    "route", ["cpu-direct", "cpu-cells", "cpu-hamerly", "cpu-elkan", "cpu-yinyang"]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_screen_is_exact_over_groups_in_a_batch(route, metric, monkeypatch):
    found, find = [], screened.find_far_groups
    monkeypatch.setattr(screened, "find_far_groups", lambda t: found.append(find(t)) or found[-1])
    Xs = [rows_in(layout, 150 + 31 * at, 3) for at, layout in enumerate(LAYOUTS)]
    with take_route(route), pytest.MonkeyPatch.context() as patch:
        force_far_groups(patch)
        assert_equal_single_fits(Xs, [X[::12][:12] for X in Xs], "cpu", None, metric=metric)
    assert max(len(groups.problems) for groups in found if groups) > len(Xs)
