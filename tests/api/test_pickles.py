"""Pickles that version 0.1 made still open, although their classes have moved."""

import pickle

import pytest

import gpukmeans
from tests.support import SAMPLES

X = gpukmeans.datasets.watermelon()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_every_public_class_of_version_0_1():
    old = pickle.loads((SAMPLES / "watermelon-0.1.pickle").read_bytes())
    expected = gpukmeans.fit(X, 3, X[[5, 11, 23]], backend="numpy")
    for model in (old["clustering"], old["estimator"].clustering_, old["batch"][1]):
        assert model.centers.tolist() == expected.centers.tolist()
        assert model.predict(X).tolist() == model.labels.tolist() == expected.labels.tolist()
        assert repr(model) == repr(expected)
    assert old["estimator"].predict(X).tolist() == expected.labels.tolist()
    assert old["estimator"].partial_fit(X).n_steps_ == 1
    assert old["estimator"].fit(X).inertia_ == expected.inertia
    assert old["choice"].scores.k.tolist() == [2, 3]
    assert type(old["choice"].scores) is gpukmeans.Scores
    assert old["choice"].scores.best_k == old["choice"].k
    assert f"k = {len(old['choice'].clustering.centers)}" in repr(old["choice"])
    assert (old["step"].number, old["step"].moved) == (1, 30)
    assert old["scaling"].apply([[4.0, 10.0]]).tolist() == [[1, 2]]
