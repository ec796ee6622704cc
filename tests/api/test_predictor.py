"""`Clustering.predictor()`, and the centres that repeated small calls prepare."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numba.core.event import install_recorder

import gpukmeans
from gpukmeans._api import predictor as predictor_module
from gpukmeans._api.repeated_calls import CALLS_BEFORE_PREPARING
from gpukmeans._backends import reference
from tests.support import problems

X = problems.blobs(np.random.default_rng(0), 3000, 21).astype(np.float32)


def fitted(rows=X, **options):
    return gpukmeans.fit(rows, 30, X[:30], max_iter=2, **options)


def no_datasets():
    return mock.patch.object(predictor_module, "open_dataset", side_effect=AssertionError)


def assert_answers_alike(predictor, result, rows):
    np.testing.assert_array_equal(predictor.predict(rows), result.predict(rows), strict=True)
    for ours, theirs in zip(predictor.nearest(rows, 3), result.nearest(rows, 3), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_it_gives_the_references_bits(metric):
    predictor, textbook = fitted(metric=metric).predictor(), fitted(metric=metric, backend="numpy")
    for rows in (
        X[:0],
        X[:1],
        X[:40:3],
        X,
        X[:9].astype(int),
        np.asfortranarray(X[:9]),
        X[:2].tolist(),
    ):
        assert_answers_alike(predictor, textbook, rows)
    assert_answers_alike(textbook.predictor(), textbook, X[:5])


def test_it_prepares_the_columns_as_the_result_does():
    rows = X.copy()
    rows[3::7, 2] = np.nan
    for missing in ("skip", "mean"):
        result = fitted(rows, scale=True, missing=missing)
        assert_answers_alike(result.predictor(), result, rows[:12])


def test_it_adds_the_prices_as_the_result_does():
    result = fitted(max_size=110)
    assert (result.predict(X[:40]) != result.nearest(X[:40])[0][:, 0]).any()
    assert_answers_alike(result.predictor(), result, X[:40])


def test_no_call_compiles_and_a_small_one_opens_no_dataset():
    predictor = fitted().predictor()
    with install_recorder("numba:compiler_lock") as compiling:
        for rows in (X[:1], X[:7], X[:500], X, np.tile(X, (12, 1)).astype(np.float64)):
            predictor.predict(rows), predictor.nearest(rows), predictor.nearest(rows, 4)
    assert not compiling.buffer
    with no_datasets():
        predictor.predict(X[:3]), predictor.nearest(X[:3], 30)


def test_later_edits_do_not_reach_it():
    result = fitted(scale=True)
    predictor, labels = result.predictor(), result.predict(X)
    result.centers[:], result.scaling.offsets[:] = 0, 9
    for copy in (predictor, pickle.loads(pickle.dumps(predictor))):
        np.testing.assert_array_equal(copy.predict(X), labels)
        np.testing.assert_array_equal(copy.predict(X[:9]), labels[:9])


def test_threads_share_one():
    result = fitted()
    predictor = result.predictor()
    with ThreadPoolExecutor(4) as pool:
        labels = list(pool.map(predictor.predict, np.split(X, 100)))
    np.testing.assert_array_equal(np.concatenate(labels), result.labels)


@pytest.mark.parametrize(
    ("rows", "n", "message"),
    [
        (X[:2] * [[1], [np.nan]], 1, "NaN at row 1, column 0"),
        (X[:2] * [[1], [0]], 1, "row 1 of X is all zeros"),
        (X[0], 1, "give one row as shape"),
        (X[:1], 31, "more than the 30 centres"),
        (X[:1], 0, "n must be a whole number"),
    ],
)
def test_bad_requests_are_refused(rows, n, message):
    with pytest.raises(ValueError, match=message):
        fitted(metric="cosine").predictor().nearest(rows, n)


def test_repeated_calls_prepare_the_centres_and_follow_their_edits():
    result = fitted()
    for _ in range(2):
        expected = reference.nearest(X[:50], result.centers)
        for _ in range(CALLS_BEFORE_PREPARING):
            np.testing.assert_array_equal(result.predict(X[:50]), expected)
        with no_datasets():
            np.testing.assert_array_equal(result.predict(X[:50]), expected)
        result.centers[:] = result.centers[::-1]
