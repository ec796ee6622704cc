"""`silhouette`, against Rousseeuw's definition on the whole matrix of distances."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import silhouette_score

import gpukmeans
from gpukmeans import silhouette
from gpukmeans._core.metric import METRICS, unit_rows
from gpukmeans._core.problem import center_dtype
from tests.support.routes import take_route


def textbook_silhouettes(X, labels, metric="euclidean"):
    rows = unit_rows(X, center_dtype(X)) if metric == "cosine" else X
    rows, labels = rows[labels != -1].astype(np.float64), labels[labels != -1]
    scores = []
    for row, own in zip(rows, labels, strict=True):
        with np.errstate(under="ignore"):
            apart = METRICS[metric].distances(METRICS[metric].costs(rows, row))
        if metric == "cosine":
            apart[apart < 1e-30] = 0  # Parallel rows differ by their rounding to unit length.
        others = np.count_nonzero(labels == own) - 1
        a = apart[labels == own].sum() / max(others, 1)
        b = min(apart[labels == other].mean() for other in set(labels) - {own})
        scores.append((b - a) / max(a, b) if others and max(a, b) else 0)
    return np.array(scores)


def textbook_silhouette(X, labels, metric="euclidean"):
    return textbook_silhouettes(X, labels, metric).mean()


def clustered(n=150, d=5, dtype="f8", k=4):
    """With a cluster of one row, equal rows within and across clusters, and rows of no cluster."""
    rng = np.random.default_rng(0)
    labels = rng.integers(k, size=n)
    X = 2 * rng.normal(size=(k, d))[labels] + rng.normal(size=(n, d))
    X[10:20], labels[3], labels[5:8] = X[10], 99, -1
    return X.astype(dtype), labels


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def device(request, monkeypatch):
    """Blocks, launches and batches are so small that these rows cross their edges."""
    monkeypatch.setattr("gpukmeans._backends.cpu.silhouette.MOST_BLOCK_TILES", 3)
    monkeypatch.setattr("gpukmeans._algorithms.scores.silhouette.BATCH_VALUES", 1)
    with take_route(request.param) as backend:
        if backend == "cuda":
            monkeypatch.setattr("gpukmeans._backends.cuda.silhouette.LAUNCH_TERMS", 50_000)
        yield backend


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("d", "dtype", "k", "tolerance"),
    [(5, "f8", 4, 1e-14), (1, "f8", 60, 1e-14), (3, "f4", 2, 1e-14), (261, "f4", 4, 1e-7)],
)
def test_the_definition(device, metric, d, dtype, k, tolerance):
    X, labels = clustered(70 if d > 100 else 150, d, dtype, k)
    found = silhouette(X, labels, metric=metric, backend=device)
    assert found == pytest.approx(textbook_silhouette(X, labels, metric), abs=tolerance)


@pytest.mark.parametrize("metric", METRICS)
def test_scikit_learn_agrees(metric):
    X, labels = clustered()
    X, labels = X[labels != -1], labels[labels != -1]
    expected = silhouette_score(X, labels, metric=metric)
    assert silhouette(X, labels, metric=metric) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 2.0**50), ("f4", 2.0**22)])
def test_an_offset_changes_nothing(metric, dtype, offset):
    X, labels = clustered(d=40)
    X = X.round().astype(dtype)
    assert silhouette(X + offset, labels, metric=metric) == silhouette(X, labels, metric=metric)


def test_cosine_resolves_the_tiny_angles_of_a_far_cloud():
    X, labels = clustered()
    expected = textbook_silhouette(X + 1e11, labels, "cosine")
    assert silhouette(X + 1e11, labels, metric="cosine") == pytest.approx(expected, abs=1e-4)
    assert expected > 0.1


@pytest.mark.parametrize("factor", [2.0**100, 2.0**-100])
def test_float32_rows_whose_squares_float32_cannot_hold(factor):
    X, labels = clustered(d=40, dtype="f4")
    expected = textbook_silhouette(X, labels)
    assert silhouette(X * np.float32(factor), labels) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("metric", METRICS)
def test_equal_rows(metric):
    X = np.repeat([[0.1, 0.7], [0.1, 0.7], [0.3, 0.2]], [7, 11, 6], axis=0)
    assert silhouette(X, np.repeat([0, 1, 2], [7, 11, 6]), metric=metric) == 6 / 24
    rows = X if metric == "manhattan" else sparse.csr_array(X)
    assert silhouette(rows, np.repeat([0, 1, 2], [7, 11, 6]), metric=metric) == 6 / 24
    assert silhouette(X, np.arange(24), metric=metric) == 0


def test_any_thread_count_and_block_size_give_the_same_bits(monkeypatch):
    X, labels = clustered(1500, 40, "f4", k=9)
    found = {silhouette(X, labels, n_threads=threads) for threads in (1, 2, 5)}
    monkeypatch.setattr("gpukmeans._backends.cpu.silhouette.MOST_BLOCK_TILES", 5)
    assert found == {silhouette(X, labels, n_threads=3)}


def test_no_matrix_of_rows_by_clusters_is_made():
    X, labels = clustered(4000, 2, k=2000)
    silhouette(X[:50], labels[:50])
    tracemalloc.start()
    silhouette(X, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300 * len(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_other_kinds_of_rows(metric, tmp_path, monkeypatch):
    X, labels = clustered()
    X[X < 0], X[:, 0], X[labels == -1] = 0, 1, np.nan
    np.save(tmp_path / "rest.npy", X[60:])
    expected = pytest.approx(textbook_silhouette(X, labels, metric), abs=1e-9)
    for rows in (sparse.csr_array(X), pd.DataFrame(X), [X[:60], tmp_path / "rest.npy"]):
        assert silhouette(rows, labels, metric=metric) == expected
    monkeypatch.setattr("gpukmeans._backends.cpu.device.free_bytes", lambda: 60_000)
    assert silhouette([X[:60], X[60:]], labels, metric=metric) == expected


@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_with_empty_ones_or_an_offset(offset):
    X, labels = clustered(d=9)
    X[X < 1.5], X[30:33] = 0, 0
    X[:, 0] += offset
    found = {silhouette(sparse.coo_array(X), labels, n_threads=threads) for threads in (1, 3)}
    assert list(found) == [pytest.approx(textbook_silhouette(X, labels), abs=1e-13)]


def test_other_kinds_of_labels():
    X, labels = clustered()
    assert silhouette(X, labels.astype(float).tolist()) == silhouette(X, labels)
    words = pd.Series(labels.astype(str))  # As text, "-1" is a cluster like any other.
    assert silhouette(X, words) == pytest.approx(textbook_silhouette(X, labels + 1))


def test_a_fit_gives_its_labels_metric_and_preparation():
    X, _ = clustered()
    X[0, 0] = np.nan
    result = gpukmeans.fit(X, 3, metric="manhattan", scale=True, missing="skip", backend="numpy")
    expected = textbook_silhouette(result.scaling.apply(X), result.labels, "manhattan")
    assert silhouette(X, result) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, 1], r"labels must have shape \(4,\)"),
        ([0, 0, 0, -1], "at least 2 clusters, but there are 1"),
        ([0, 1, np.nan, 1], "whole numbers or text"),
        (["a", "b", None, "a"], "is one missing"),
        ([-1, 0, 1, 1], "inf at row 2, column 0"),
    ],
)
def test_mistakes(labels, message):
    with pytest.raises(ValueError, match=message):
        silhouette([np.nan, 1, np.inf, 3], labels)
