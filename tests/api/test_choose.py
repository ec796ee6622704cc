"""`choose_k`: the answer, the table, and the options."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import datasets
from sklearn.metrics import calinski_harabasz_score, silhouette_score
from sklearn.preprocessing import scale as standardised

import gpukmeans
from gpukmeans import choose_k, fit
from tests.algorithms.test_auto import missed, planted
from tests.support import problems

THREE, _ = planted(np.random.default_rng(0), 90, 2, 3)


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 35), (2000, 64, 2), (2000, 64, 17)])
def test_the_true_k_is_found_in_the_default_range(n, d, k):
    X, means = planted(np.random.default_rng(0), n, d, k)
    choice = choose_k(X, random_state=0)
    assert choice.k == len(choice.clustering.centers) == k
    assert missed(means, choice.clustering.centers) == 0
    assert choice.scores.k.tolist() == list(range(1, int(n**0.5) + 1))
    assert choice.clustering.converged


def test_one_column_does_not_run_off_to_the_largest_candidate():
    X = np.repeat([0, 8, 16], 500) + np.random.default_rng(0).normal(size=1500)
    choice = choose_k(X, random_state=0)
    assert np.nanargmax(choice.scores.calinski_harabasz) > 20
    assert choice.k == 3


def test_a_rare_far_cluster_counts():
    X, _ = planted(np.random.default_rng(0), 100_000, 2, 4)
    X[:5] += 2000
    assert choose_k(X, range(1, 9), random_state=0).k == 5


@pytest.mark.parametrize("shape", [(40, 1), (3000, 1), (100, 2), (3000, 2), (1000, 5), (500, 64)])
@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_data_with_no_clusters_gives_one(shape, kind):
    rng = np.random.default_rng(0)
    X = getattr(rng, kind)(size=shape)
    for rows in (X, X @ rng.normal(size=(shape[1], shape[1]))):
        choice = choose_k(rows, range(1, 13), random_state=0)
        assert (choice.k, choice.clustering.sizes.tolist()) == (1, [len(X)])
    assert choose_k(X, [4, 2, 3, 3], random_state=0).k in (2, 3, 4)


def test_rare_far_rows_beside_one_cloud_make_two_clusters():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    X[:2] += 2000
    assert choose_k(X, range(1, 5), random_state=0).k == 2


def test_scikit_learns_labelled_sets():
    wine = choose_k(standardised(datasets.load_wine().data), random_state=0)
    assert (wine.k, wine.evidence) == (3, "strong")
    cancer = choose_k(standardised(datasets.load_breast_cancer().data), random_state=0)
    assert (cancer.k, cancer.evidence) == (2, "weak")
    assert 8 <= choose_k(datasets.load_digits().data, random_state=0).k <= 14


@pytest.mark.parametrize(
    ("means", "sizes", "deviations"),
    [
        ([(0, 0), (0, 12), (12, 0), (12, 12)], [770, 77, 77, 77], 2),
        ([(0, 0), (0, 40), (60, 0), (60, 60)], [600, 400, 150, 100], [0.5, 2, 4, 6]),
        ([(0, 0), (7, 0), (40, 0), (47, 0), (40, 7)], [100] * 5, 1),
        ([(-2.1, 1), (2.1, 1), (0, -1.1)], [500, 500, 1000], 1),
        (np.argwhere(np.ones((3, 3))) * 3.6, [100] * 9, 1),
    ],
    ids=["unequal sizes", "unequal widths", "two groups", "touching in a V", "overlapping"],
)
def test_awkward_blobs(means, sizes, deviations):
    X, _ = datasets.make_blobs(sizes, centers=means, cluster_std=deviations, random_state=0)
    assert choose_k(X, range(1, 13), random_state=0).k == len(means)


def test_very_far_groups_and_the_clusters_in_them_take_the_first_two_places():
    means = [(0, 0), (7, 0), (200, 0), (207, 0), (200, 7)]
    X, _ = datasets.make_blobs([100] * 5, centers=means, random_state=0)
    choice = choose_k(X, range(1, 8), random_state=0)
    assert {choice.k, choice.runner_up} == {2, 5}


def test_the_default_range_grows_past_a_winner_at_its_edge():
    X, _ = planted(np.random.default_rng(0), 400, 2, 25)
    choice = choose_k(X, random_state=0)
    assert (choice.k, choice.scores.k.tolist()) == (25, list(range(1, 41)))
    given = choose_k(X, range(1, 21), random_state=0)
    assert (given.k, given.scores.k[-1]) == (20, 20)
    assert given.verdict.endswith("No larger k was tried.")


def test_candidates_that_lose_change_nothing():
    X = standardised(datasets.load_wine().data)
    whole = choose_k(X, range(1, 21), random_state=0)
    for ks in (range(1, 8), [3, 9, 18]):
        part = choose_k(X, ks, random_state=0)
        assert part.k == whole.k
        np.testing.assert_array_equal(part.clustering.centers, whole.clustering.centers)
        np.testing.assert_array_equal(part.scores.score, whole.scores.score[part.scores.k - 1])


@pytest.mark.parametrize("d", [1, 2, 20])
def test_whole_numbers_are_not_clusters(d):
    rng = np.random.default_rng(0)
    ages, ratings = rng.normal(40, 4, (1000, d)).round(), rng.integers(1, 6, (1000, d))
    for X in (ages, ratings, standardised(ratings), rng.poisson(2, (1000, d)), ratings > 3):
        assert choose_k(X, [1, 2, 3, 5, 16], random_state=0).k == 1


def test_clusters_of_whole_numbers_are_found_in_rows_and_in_counts():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=30_000) * 3 + 40 * rng.integers(3, size=30_000)).round()
    assert choose_k(X, [1, 2, 3, 4, 30, 64], random_state=0).k == 3
    values, counts = np.unique(X, return_counts=True)
    assert choose_k(values, sample_weight=counts, random_state=0).k == 3


@pytest.mark.parametrize("d", [1, 5])
def test_a_long_tail_is_not_a_cluster(d):
    rng = np.random.default_rng(0)
    for X in (rng.exponential(size=(1000, d)), rng.standard_t(4, (1000, d))):
        assert choose_k(X, range(1, 7), random_state=0).k == 1


@pytest.mark.parametrize("d", [2, 6])
def test_the_hollow_of_the_sphere_is_not_a_valley(d):
    X = np.random.default_rng(0).normal(size=(1000, d))
    assert choose_k(X, range(1, 9), metric="cosine", random_state=0).k == 1


def test_faint_clusters_in_many_columns():
    rng = np.random.default_rng(0)
    X = 0.5 * rng.normal(size=(8, 200))[rng.integers(8, size=800)] + rng.normal(size=(800, 200))
    assert choose_k(X, [1, 2, 7, 8, 9], metric="cosine", random_state=0).k == 8


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows(metric):
    rng = np.random.default_rng(0)
    words = 50 * rng.integers(3, size=(300, 1)) + rng.integers(50, size=(300, 30))
    for columns, k in ((words, 3), (rng.integers(20_000, size=words.shape), 1)):
        places = np.arange(300).repeat(30), columns.ravel()
        X = scipy.sparse.csr_array((np.ones(words.size), places), (300, 20_000))
        choice = choose_k(X, range(1, 6), metric=metric, n_init=3, random_state=0)
        assert choice.k == k
        if k > 1:
            expected = silhouette_score(X, choice.clustering.labels, metric=metric)
            assert choice.scores.silhouette[k - 1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("scores", "p_value", "verdict"),
    [
        (
            [0, 1, 1.5, 0.9],
            1e-9,
            "k = 3, with strong evidence of clusters. The runner-up is k = 2, clearly behind.",
        ),
        (
            [0, 0.5, 1, 0.99],
            0.005,
            "k = 3, with weak evidence of clusters. The runner-up is k = 4, a close call.",
        ),
        (
            [0, -0.7, -0.5, -0.6],
            1,
            "k = 1: there is no evidence of clusters. The best split would be k = 3.",
        ),
    ],
)
def test_the_verdict(scores, p_value, verdict):
    table = gpukmeans.Scores.of([(k, 0, 0, 0, 0, 0, p_value, x) for k, x in enumerate(scores, 1)])
    assert gpukmeans.Choice(table.best_k, table, None).verdict == verdict


def test_a_forced_split_admits_that_it_has_no_evidence():
    choice = choose_k(np.random.default_rng(0).normal(size=(200, 2)), [4], random_state=0)
    assert (choice.verdict, choice.runner_up) == ("k = 4, with no evidence of clusters.", None)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_each_metric_tells_clusters_from_noise(metric):
    rng = np.random.default_rng(0)
    X, _ = planted(rng, 600, 16, 7)
    assert choose_k(X, metric=metric, random_state=0).k == 7
    assert choose_k(problems.noise(rng, 600, 16), metric=metric, random_state=0).k == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_the_scores_are_scikit_learns(metric):
    X = problems.blobs(np.random.default_rng(0), 300, 4)
    choice = choose_k(X, [9], metric=metric, random_state=0)
    scores, labels = choice.scores, choice.clustering.labels
    assert scores.inertia.tolist() == [choice.clustering.inertia]
    assert scores.silhouette[0] == pytest.approx(silhouette_score(X, labels, metric=metric))
    if metric != "manhattan":
        rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
        assert scores.calinski_harabasz[0] == pytest.approx(calinski_harabasz_score(rows, labels))


def test_the_errors_in_the_table_are_near_those_of_separate_fits():
    X = problems.noise(np.random.default_rng(0), 2000, 3)
    scores = choose_k(X, range(2, 25), random_state=0).scores
    alone = [fit(X, k, random_state=0).inertia for k in range(2, 25)]
    np.testing.assert_allclose(scores.inertia, alone, rtol=0.04)


def test_weights_act_as_copies():
    counts = np.random.default_rng(0).integers(0, 4, len(THREE))
    X = np.where(counts[:, None] > 0, THREE, 1e6)
    weighted = choose_k(X, range(1, 4), sample_weight=counts, random_state=0)
    repeated = choose_k(X.repeat(counts, axis=0), range(1, 4), random_state=0)
    assert weighted.k == repeated.k == 3
    for column, tolerance in (("inertia", 1e-9), ("calinski_harabasz", 1e-9), ("silhouette", 0.03)):
        columns = (getattr(choice.scores, column) for choice in (weighted, repeated))
        np.testing.assert_allclose(*columns, rtol=tolerance)


def test_every_candidate_exceeds_the_rows_with_weight():
    with pytest.warns(UserWarning, match="fewer than k distinct rows"):
        assert choose_k(THREE[:8], [7, 8], sample_weight=[0, 1] * 4, random_state=0).k == 7


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_scale_does_not_matter(scale):
    assert choose_k(THREE * scale, sample_weight=np.full(90, 1e200), random_state=0).k == 3


def test_every_backend_gives_the_same_table(fast_backend):
    ours, reference = (
        choose_k(THREE[::2], [3, 1, 7, 8], "random", random_state=0, max_iter=2, backend=backend)
        for backend in (fast_backend, "numpy")
    )
    assert ours.clustering.backend.startswith(fast_backend)
    np.testing.assert_equal(vars(ours.scores), vars(reference.scores))


@pytest.mark.parametrize(
    ("X", "k"),
    [
        ([5], 1),
        ([1, 2], 1),
        ([7] * 20, 1),
        ([1, 5, 9] * 10, 3),
        ([0.5, 7.3] * 20, 2),
        (np.eye(6), 1),
    ],
)
def test_few_distinct_rows_give_an_answer_and_no_warning(X, k):
    assert choose_k(X, random_state=0).k == k


def test_the_table_is_readable():
    table = str(choose_k(gpukmeans.datasets.watermelon(), [1, 3], random_state=0).scores)
    head, one, three = map(str.split, table.splitlines())
    assert " ".join(head) == "k score inertia Calinski-Harabasz silhouette gap valley p-value"
    assert one == ["1", "0.000", "1.26216", "-", "-", "0.000", "-", "-"]
    assert (three[0], three[2:4]) == ("3", ["0.409663", "28.1"])


def test_the_callback_can_stop_the_search():
    seen = []

    def stop_at_two(step):
        seen.append(len(step.centers))
        return len(step.centers) == 2

    choice = choose_k(THREE, range(1, 6), callback=stop_at_two, random_state=0)
    assert (seen[0], seen.count(2), seen[-1]) == (5, 1, 2)
    assert (choice.k, choice.scores.k.tolist()) == (3, [2, 3, 4, 5])
    assert choice.clustering.predict(THREE).tolist() == choice.clustering.labels.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": 5}, "ks must list the candidates"),
        ({"ks": []}, "ks is empty"),
        ({"ks": [0, 2]}, "each of ks must be a whole number of at least 1, but is 0"),
        ({"ks": [2.5]}, "each of ks must be a whole number"),
        ({"ks": range(1, 10**12)}, "ks holds 91, which is more than the 90 rows"),
        ({"init": THREE[:3]}, "init must be one of"),
        ({"max_iter": 0}, "max_iter must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(THREE, **options)
