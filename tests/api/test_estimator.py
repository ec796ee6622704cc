"""`KMeans`, where scikit-learn's own would stand."""

import inspect
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpukmeans import KMeans, fit, load
from tests.support import problems
from tests.support.cuda_routes import any_gpu

X = problems.blobs(np.random.default_rng(0), 400, 4)
WEIGHTS = np.random.default_rng(1).integers(0, 4, 400).astype(float)
# A random start cannot draw alike from weighted rows and from the same rows repeated and shuffled.
BY_CHANCE = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the starts differ"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore:X has fewer")
@parametrize_with_checks([KMeans()], expected_failed_checks=lambda _: BY_CHANCE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_takes_scikit_learns_parameters_in_the_same_way():
    theirs, ours = (inspect.signature(kind).parameters for kind in (sklearn.cluster.KMeans, KMeans))
    assert list(ours)[: len(theirs)] == list(theirs)
    assert [name for name in theirs if ours[name].default != theirs[name].default] == ["init"]


@pytest.mark.parametrize("weights", [None, WEIGHTS, 2.5], ids=["none", "array", "number"])
@pytest.mark.parametrize("tol", [0, 1e-2])
def test_from_the_same_centres_it_agrees_with_scikit_learn(weights, tol):
    ours, theirs = (
        kind(7, init=X[:7], tol=tol).fit(X, sample_weight=weights)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert (ours.n_iter_, ours.labels_.tolist()) == (theirs.n_iter_, theirs.labels_.tolist())
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_allclose(ours.transform(X + 1), theirs.transform(X + 1))
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    scores = [model.score(X + 1, sample_weight=weights) for model in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1])
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_it_is_fit_under_another_name(metric):
    model = KMeans(5, tol=0, n_init=2, random_state=3, metric=metric)
    distances, result = model.fit_transform(X), fit(X, 5, n_init=2, random_state=3, metric=metric)
    assert model.cluster_centers_.tobytes() == result.centers.tobytes()
    assert model.predict(X).tolist() == distances.argmin(axis=1).tolist() == result.labels.tolist()
    assert distances.min(axis=1).tolist() == result.distances.tolist()
    assert model.score(X) == -model.inertia_ == -result.inertia
    assert model.clustering_.members(0).tolist() == result.members(0).tolist()


def test_it_works_in_a_pipeline_searched_by_two_processes():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 7]}, cv=2, n_jobs=2).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 7}
    copies = clone(search.best_estimator_).fit(X), pickle.loads(pickle.dumps(search))
    assert [copy.predict(X).tolist() for copy in copies] == [search.predict(X).tolist()] * 2


def test_tables_keep_their_names_and_order():
    table = pd.DataFrame(X, columns=list("abcd"), index=range(1000, 1400))
    model = KMeans(2, random_state=0).set_output(transform="pandas")
    distances = model.fit_transform(table)
    assert (list(distances), distances.index[0]) == (["kmeans0", "kmeans1"], 1000)
    assert model.feature_names_in_.tolist() == list(model.clustering_.columns) == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list("badc")])
    with pytest.raises(ValueError, match=r"column 'kind' of X .* text"):
        model.fit(table.assign(kind="melon"))
    assert model.predict(table).tolist() == model.labels_.tolist()


def test_a_function_gives_each_start_and_the_best_is_kept():
    starts = []

    def init(rows, k, random_state):
        starts.append(rows[random_state.choice(len(rows), k, replace=False)])
        return starts[-1]

    model = KMeans(7, init=init, tol=0, random_state=0).fit(X)
    inertias = [fit(X, 7, start).inertia for start in starts]
    assert (len(starts), model.inertia_) == (10, min(inertias))
    assert max(inertias) > min(inertias)


def test_every_kind_of_random_state_repeats():
    def seeded_globally():
        np.random.seed(0)  # noqa: NPY002

    for make in (
        seeded_globally,
        lambda: np.random.RandomState(0),
        lambda: np.random.default_rng(0),
    ):
        runs = [KMeans(20, init="k-means++", random_state=make()).fit(X).inertia_ for _ in range(2)]
        assert runs[0] == runs[1]


def test_warnings_have_scikit_learns_categories(capsys):
    with pytest.warns(ConvergenceWarning, match="fewer than k distinct rows") as caught:
        KMeans(3).fit([[1], [1], [2]])
    assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="n_init=4"):
        KMeans(2, init=X[:2], n_init=4, max_iter=1, verbose=1).fit(X)
    assert capsys.readouterr().out == "Iteration 1: 400 rows moved\n"


@pytest.mark.parametrize(
    "option",
    [{"n_clusters": 0}, {"algorithm": "full"}, {"n_init": "many"}, {"metric": "l1"}, {"init": "x"}],
    ids=str,
)
def test_a_bad_parameter_is_named_and_fits_nothing(option):
    model = KMeans(**option)
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_centres_that_the_caller_assigns_are_used():
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert model.predict(X).tolist() == (2 - model.labels_).tolist()


@pytest.mark.parametrize("in_place", [False, True])
def test_the_clustering_follows_reordered_centres(tmp_path, in_place):
    model, twin, order = *(KMeans(4, init=X[:4]).fit(X) for _ in range(2)), [2, 0, 3, 1]
    if in_place:
        model.cluster_centers_[:] = model.cluster_centers_[order]
    else:
        model.cluster_centers_ = model.cluster_centers_[order]
    model.clustering_.save(tmp_path / "model")
    saved = load(tmp_path / "model")
    assert saved.predict(X).tolist() == saved.labels.tolist() == model.predict(X).tolist()
    assert saved.sizes.tolist() == np.bincount(saved.labels).tolist()
    stepped = [each.partial_fit(X[:50] + 1).cluster_centers_ for each in (model, twin)]
    assert stepped[0].tolist() == stepped[1][order].tolist()


def test_other_centres_have_no_labels(tmp_path):
    model = KMeans(4, init=X[:4]).fit(X)
    model.cluster_centers_ = X[:3]
    model.clustering_.save(tmp_path / "model")
    saved = load(tmp_path / "model")
    assert (saved.predict(X).tolist(), saved.labels) == (model.predict(X).tolist(), None)


def test_columns_that_scikit_learn_takes_for_nameless_are_matched():
    table = pd.DataFrame(X, columns=range(2019, 2023))
    model = KMeans(4, init=X[:4]).fit(table)
    assert model.predict(table.iloc[:, ::-1]).tolist() == model.labels_.tolist()
    with pytest.raises(ValueError, match=r"numbered \[3, 2, 1, 0\]"):
        model.fit(pd.DataFrame(X)).predict(pd.DataFrame(X).iloc[:, ::-1])


def test_narrow_sparse_and_masked_rows_reach_the_library_as_they_are():
    assert KMeans(2).fit(X.astype(ml_dtypes.bfloat16)).cluster_centers_.dtype == np.float32
    sparse = scipy.sparse.csr_array(X)
    model = KMeans(7, init=sparse[:7]).fit(sparse)
    assert model.labels_.tolist() == KMeans(7, init=X[:7]).fit_predict(X).tolist()
    np.testing.assert_allclose(model.transform(sparse), model.transform(X))
    with pytest.raises(ValueError, match="masked value"):
        KMeans(2).fit(np.ma.masked_less(X, 0))


def test_partial_fit_keeps_the_mean_of_what_each_centre_was_given(backend):
    model = KMeans(2, init=[[0], [100]], backend=backend).partial_fit([[0], [2], [100]])
    model.partial_fit([[7]]).partial_fit([[13], [104], [500]], sample_weight=[2, 3, 0])
    assert model.cluster_centers_.tolist() == [[7], [103]]
    assert (model.labels_.tolist(), model.inertia_, model.n_steps_) == ([0, 1, 1], 75, 3)
    assert model.clustering_.predict([[54], [56]]).tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:X has fewer")
def test_partial_fit_finds_a_use_for_a_centre_that_never_had_a_row():
    model = KMeans(2).partial_fit([[1], [1]]).partial_fit([[1], [1], [9]])
    assert model.cluster_centers_[1] == 9
    assert model.partial_fit([[11]]).cluster_centers_[1] == 11


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_partial_fit_comes_close_to_a_whole_fit(metric):
    whole = fit(X, 7, random_state=0, metric=metric)
    model = KMeans(7, init=whole.centers, metric=metric)
    for batch in np.split(X, 8):
        model.partial_fit(batch)
    assert -model.score(X) < 1.03 * whole.inertia
    if metric == "cosine":
        np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_cuda_arrays_stay_on_their_device():
    expected = KMeans(7, init=X[:7]).fit(X).partial_fit(X[:50])
    with any_gpu() as cupy:
        rows = cupy.asarray(X)
        model = KMeans(7, init=X[:7]).fit(rows).partial_fit(rows[:50])
        assert model.clustering_.backend.startswith("cuda")
        np.testing.assert_array_equal(model.cluster_centers_.get(), expected.cluster_centers_)
        np.testing.assert_array_equal(model.transform(rows).get(), expected.transform(X))


def test_scikit_learn_is_needed_only_for_the_estimator():
    script = "import sys; sys.modules['sklearn'] = None; from gpukmeans import *; import gpukmeans"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; gpukmeans.KMeans"], capture_output=True, text=True
    )
    assert "gpukmeans.KMeans needs scikit-learn" in done.stderr.splitlines()[-1]


def test_an_init_function_must_return_centres():
    with pytest.raises(ValueError, match="init must hold real numbers"):
        KMeans(2, init=lambda *_, **__: "random", backend="numpy").fit(np.eye(3))
