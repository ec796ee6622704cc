"""What the pictures hold. matplotlib's warnings, such as of a missing glyph, are errors here."""

import dataclasses
import io

import numpy as np
import pytest

import gpukmeans
from gpukmeans import plot

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MELONS = gpukmeans.datasets.watermelon()


def fit(X, k, init="random", **options):
    return gpukmeans.fit(X, k, init, random_state=0, backend="numpy", **options)


def drawn(figure):
    """The first axes, with the positions of its rows and of its centres."""
    figure.savefig(io.BytesIO(), format="png")
    ax = figure.axes[0]
    return ax, *(np.asarray(marks.get_offsets()) for marks in ax.collections)


def test_two_columns_are_drawn_in_their_own_units():
    scaling = gpukmeans.Scaling(MELONS.mean(0), MELONS.std(0))
    result = fit(scaling.apply(MELONS), 3)
    result = dataclasses.replace(result, scaling=scaling, columns=("$ a $^", "密度"))
    ax, points, centers = drawn(plot.clusters(MELONS, result))
    order = [MELONS.tolist().index(point) for point in points.tolist()]
    assert sorted(order) == list(range(30))
    np.testing.assert_allclose(centers, scaling.undo(result.centers))
    colors, rims = ax.collections[0].get_facecolors(), ax.collections[1].get_edgecolors()
    np.testing.assert_array_equal(colors[:, :3], rims[result.labels[order], :3])
    assert ax.get_xlabel() == "$ a $^"


def test_a_plane_in_many_dimensions_keeps_its_distances():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 2))).Q
    X = MELONS @ basis.T + 5
    result = fit(X, 3)
    _, _, centers = drawn(plot.clusters(X, result))
    gaps = [np.linalg.norm(c[:, None] - c, axis=2) for c in (centers, result.centers)]
    np.testing.assert_allclose(*gaps, atol=1e-9)


def test_a_sample_keeps_a_rare_cluster():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[:3] += 100
    ax, points, _ = drawn(plot.clusters(X, fit(X, 2, X[[0, 9]]), most_rows=200))
    assert 150 < len(points) < 250
    assert np.count_nonzero(points[:, 0] > 50) == 3
    assert ax.get_title() == f"{len(points)} of 20,000 rows in 2 clusters"


@pytest.mark.parametrize(("n", "d", "k"), [(30, 1, 3), (1, 5, 1), (2, 3, 2), (60, 3, 25)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_odd_shapes(n, d, k, metric):
    X = np.random.default_rng(0).normal(size=(n, d))
    k = min(k, 2) if d == 1 else k
    _, points, centers = drawn(plot.clusters(X, fit(X, k, "k-means++", metric=metric)))
    assert (points.shape, centers.shape, np.isfinite(points).all()) == ((n, 2), (k, 2), True)


def test_the_scores_of_choose_k():
    choice = gpukmeans.choose_k(MELONS, range(1, 6), random_state=0, backend="numpy")
    table = choice.scores
    curves = table.score, table.inertia, table.silhouette, table.valley
    for ax, values in zip(plot.scores(choice).axes, curves, strict=True):
        curve, mark, *_ = ax.lines
        np.testing.assert_array_equal(curve.get_xydata(), np.c_[table.k, values])
        assert mark.get_xdata()[0] == choice.k


def test_the_chosen_k_tops_the_first_curve_under_the_verdict():
    X = np.repeat([0, 10, 20], 30) + np.random.default_rng(0).normal(size=90)
    choice = gpukmeans.choose_k(X, range(1, 6), random_state=0, backend="numpy")
    first = plot.scores(choice).axes[0]
    curve, chosen, runner_up = first.lines
    assert curve.get_xdata()[curve.get_ydata().argmax()] == chosen.get_xdata()[0] == 3
    assert runner_up.get_xdata()[0] == choice.runner_up
    assert first.get_title().split() == choice.verdict.split()


def test_the_watermelon_rounds():
    axes = plot.watermelon().axes
    errors = ["0.732", "0.626", "0.499", "0.413"]
    assert [ax.get_title() for ax in axes] == [
        f"Round {n}: inertia {e}" for n, e in enumerate(errors, 1)
    ]
    means = axes[-1].collections[1].get_offsets()
    np.testing.assert_allclose(means, [(0.633, 0.162), (0.335, 0.214), (0.6005, 0.405)], atol=5e-4)


def test_the_axes_name_the_columns_that_weigh_most():
    rng = np.random.default_rng(0)
    wide, narrow = rng.normal(size=(2, 500))
    X = np.c_[4 * wide, narrow, -3 * wide, rng.normal(size=500) / 100]
    X[0, 0] = np.nan
    result = fit(X, 3, missing="skip")
    ax, points, _ = drawn(plot.clusters(X, dataclasses.replace(result, columns=tuple("a$cd"))))
    assert ax.get_xlabel().splitlines()[1].split() == ["+0.80", "a", "-0.60", "c"]
    assert ax.get_ylabel().splitlines()[1] == "+1.00 $"
    assert len(points) == 499


def test_the_profile():
    result = dataclasses.replace(fit(MELONS, 3), columns=("$ a $^", "x" * 99))
    description = result.describe(MELONS)
    (figure := plot.profile(description)).savefig(io.BytesIO(), format="png")
    ax = figure.axes[0]
    np.testing.assert_array_equal(ax.images[0].get_array()[:, :3], description.differences.T)
    written = np.reshape([float(text.get_text()) for text in ax.texts], (2, 4))
    np.testing.assert_allclose(written.T, [*result.centers, MELONS.mean(axis=0)], atol=1e-4)
    assert [len(label.get_text()) for label in ax.get_yticklabels()] == [6, 40]


def test_the_profile_of_many_clusters_and_columns():
    X = np.random.default_rng(0).normal(size=(90, 30))
    ax = plot.profile(fit(X, 50).describe(X)).axes[0]
    assert ax.get_title() == "Means of the 40 largest of 50 clusters, in 24 of 30 columns"
    assert ax.images[0].get_array().shape == (24, 40)
