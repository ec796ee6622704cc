"""pandas, polars and Arrow tables as X."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from gpukmeans import fit, fit_batch, load
from gpukmeans._io.arrays import as_data

COLUMNS = {"a": [0, 1, 10, 11], "b": [0.5, 0.25, 7.0, 9.0], "c": [True, False, True, True]}
MATRIX = np.array(list(COLUMNS.values())).T


@pytest.fixture(params=["pandas", "pandas-nullable", "polars", "arrow", "arrow-chunks"])
def table(request):
    """Makes a table from a dict of columns."""
    if request.param.startswith("pandas"):
        nullable = request.param.endswith("nullable")
        return lambda data: pd.DataFrame(data).convert_dtypes() if nullable else pd.DataFrame(data)
    if request.param == "polars":
        return pytest.importorskip("polars").DataFrame
    arrow = pytest.importorskip("pyarrow")
    if request.param == "arrow":
        return arrow.record_batch
    return lambda data: arrow.Table.from_batches(arrow.table(data).to_batches(max_chunksize=3))


def test_a_table_is_clustered_as_its_numbers_are(table):
    result, expected = fit(table(COLUMNS), 2, MATRIX[::2]), fit(MATRIX, 2, MATRIX[::2])
    assert result.centers.tobytes() == expected.centers.tobytes()
    assert (result.columns, expected.columns) == (("a", "b", "c"), None)
    assert type(result.labels) is np.ndarray


def test_columns_are_matched_by_name(table):
    shuffled = table({"name": list("wxyz"), **dict(reversed(COLUMNS.items()))})
    result = fit(table(COLUMNS), 4, shuffled)
    assert result.centers.tolist() == MATRIX.tolist()
    assert result.nearest(shuffled)[1].max() == 0
    assert result.predict(MATRIX).tolist() == [0, 1, 2, 3]
    batch = fit_batch([table(COLUMNS), shuffled], 1)
    assert batch.centers[0].tolist() == batch.centers[1].tolist()
    batch = fit_batch([table(COLUMNS)] * 2, 4, [table(COLUMNS), shuffled])
    assert batch.labels.tolist() == [[0, 1, 2, 3]] * 2
    with pytest.raises(ValueError, match=r"X lacks the fit's columns \['b'\]"):
        result.predict(table({"a": [0], "B": [0], "c": [0]}))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1", "2", "3", "4"], "column 'bad' of X must hold real numbers, but holds text"),
        ([datetime.datetime(2000, 1, 1)] * 4, "column 'bad' of X must hold real numbers"),
        ([[1, 2]] * 4, "could be the lists in 'bad', or the columns .*columns="),
        ([1, 2, None, 4], "NaN at row 2, column 'bad'"),
    ],
    ids=["text", "dates", "lists", "missing"],
)
def test_a_column_that_is_not_numbers_is_named(table, values, cause):
    with pytest.raises(ValueError, match=cause):
        fit(table({**COLUMNS, "bad": values}), 2)


def test_narrow_columns_stay_narrow_and_decimals_are_numbers(table):
    narrow = table({"a": np.arange(3000, dtype="f4") / 2, "b": np.ones(3000, "u1") + np.uint8(1)})
    assert fit(narrow, 1).centers.dtype == np.float32
    assert fit(narrow, 1).centers.tolist() == [[749.75, 2]]
    assert fit(table({"a": [decimal.Decimal("1.5")], "b": [1]}), 1).centers.tolist() == [[1.5, 1]]


def test_a_pandas_block_in_c_order_is_not_copied_and_numbered_columns_are_positions():
    frame = pd.DataFrame(rows := MATRIX.copy(), copy=False)
    assert np.shares_memory(as_data(frame).rows, rows)
    assert fit(frame, 2).columns is None
    assert fit(pd.DataFrame(COLUMNS), 4, MATRIX).predict(frame).tolist() == [0, 1, 2, 3]


def test_repeated_names_work_only_in_the_same_order():
    frame = pd.DataFrame(MATRIX, columns=list("aab"))
    result = fit(frame, 4, MATRIX, sample_weight=pd.Series([1, 2, 3, 4]))
    assert result.predict(frame).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="'a' is repeated"):
        result.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "labels",
    [
        [2019, 2020, 2021],
        ["a", "b", 2020],
        [2, 0, 1],
        [0.5, 1.5, 2.5],
        pd.date_range("2020-01-01", periods=3),
        pd.MultiIndex.from_product([["sales"], ["min", "max", 50]]),
    ],
    ids=["years", "mixed", "shuffled", "floats", "dates", "levels"],
)
def test_labels_of_any_type_are_names(labels, tmp_path):
    frame = pd.DataFrame(MATRIX, columns=labels)
    shuffled = frame.iloc[:, [1, 2, 0]]
    fit(frame, 4, shuffled).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.centers.tolist() == MATRIX.tolist()
    assert model.predict([frame, shuffled]).tolist() == [0, 1, 2, 3] * 2
    assert model.predict(shuffled).tolist() == model.predict(MATRIX).tolist() == [0, 1, 2, 3]


def test_numbered_columns_in_another_order_are_refused():
    frame = pd.DataFrame(MATRIX)
    shuffled, result = frame[[2, 0, 1]], fit(frame, 4, MATRIX)
    for call in (result.predict, lambda X: fit(frame, 4, X), lambda X: fit([frame, X], 4)):
        with pytest.raises(ValueError, match=r"numbered \[2, 0, 1\].*to_numpy"):
            call(shuffled)


def test_another_librarys_table_is_matched_by_name():
    class Table:
        ndim, columns = 2, ("c", "b", "a")

        def __array__(self, dtype=None, copy=None):
            return MATRIX[:, ::-1]

    assert fit(pd.DataFrame(COLUMNS), 4, MATRIX).predict(Table()).tolist() == [0, 1, 2, 3]


def test_a_mask_counts_whatever_holds_it():
    masked = np.ma.masked_equal(MATRIX, 7)

    class Variable:
        def __array__(self, dtype=None, copy=None):
            return masked

    for X in (list(masked), Variable()):
        with pytest.raises(ValueError, match="masked value at row 2, column 1"):
            fit(X, 2)


VECTORS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


@pytest.mark.parametrize("beside", [{}, {"id": range(6), "text": list("abcdef")}])
def test_a_column_of_vectors_is_the_data(table, beside):
    frame = table({**beside, "v": VECTORS.tolist()})
    result, expected = fit(frame, 2, VECTORS[:2]), fit(VECTORS.astype(float), 2, VECTORS[:2])
    assert (result.centers.tobytes(), result.columns) == (expected.centers.tobytes(), None)
    for rows in (frame, frame["v"], [frame, VECTORS[:0]]):
        assert result.predict(rows).tolist() == expected.labels.tolist()


def test_lists_beside_the_fitted_columns_are_left_out(table):
    result = fit(table(COLUMNS), 4, MATRIX)
    assert result.predict(table({**COLUMNS, "v": [[0.5, 1.5]] * 4})).tolist() == [0, 1, 2, 3]


def test_a_missing_vector_is_named(table):
    with pytest.raises(ValueError, match=r"X, row 1, column 'v\[0\]': the value is missing"):
        fit(table({"v": [[0.5, 1.5], None]}), 1)


def test_cells_may_be_arrays_of_any_library():
    class Vector:
        def __init__(self, values):
            self.values = values

        def __len__(self):
            return len(self.values)

        def __array__(self, dtype=None, copy=None):
            return self.values

    arrays = pd.DataFrame({"v": list(VECTORS), "mixed": [1, "a", None, 2.5, "b", "c"]})
    assert fit(arrays, 6, VECTORS).centers.tobytes() == VECTORS.tobytes()
    others = pd.DataFrame({"v": list(map(Vector, VECTORS))})
    assert fit(others, 6, VECTORS).nearest(others)[1].max() == 0
