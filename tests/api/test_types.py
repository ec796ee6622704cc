"""What a user's type checker sees."""

import pytest

from tests.support import ROOT

PROGRAM = """
from typing import Self, assert_type
import numpy as np
import gpukmeans

class Tensor:
    shape = 9, 2
    def __array__(self) -> np.ndarray: return np.zeros(self.shape)
    def detach(self) -> Self: return self

X = np.zeros((9, 2))
result = gpukmeans.fit(X, 3, X[:3], backend="cuda:1")
assert_type(result.labels, np.ndarray)
assert_type(result.nearest(X, 2), tuple[np.ndarray, np.ndarray])
assert_type(gpukmeans.fit("rows.npy", 3).centers, np.ndarray)
assert_type(gpukmeans.fit_batch([X, X], 3)[0].sizes, np.ndarray)
assert_type(gpukmeans.choose_k(X).clustering.distances, np.ndarray)
assert_type(gpukmeans.load("model").predict(Tensor()), Tensor)
assert_type(gpukmeans.fit(Tensor(), 3).centers, Tensor)
# Each of these comments is an error itself, unless its line has one.
gpukmeans.fit(X, 3, "kmeans++")  # type: ignore[arg-type]
gpukmeans.fit(X, 3, metric="cosin")  # type: ignore[arg-type]
gpukmeans.KMeans(backend="gpu")  # type: ignore[arg-type]
"""


def test_results_have_the_type_of_the_input_and_misspelt_names_are_errors(monkeypatch, tmp_path):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)  # Its settings are there, and its cache from the lint step.
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, errors, status = mypy.run([str(program)])
    assert status == 0, report + errors
