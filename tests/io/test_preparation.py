"""`columns`, `scale` and `missing`, against the same steps taken with pandas."""

import dataclasses
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors
from scipy import sparse

import gpukmeans
from gpukmeans._backends.partitioned import spill
from gpukmeans._io.preparation import blocks, tables
from tests.support import ROOT

COLUMNS = ["plan", "age", "income", "region"]
SAMPLE = ROOT / "tests" / "samples" / "prepared-v2.safetensors"


def customers(n=400):
    """With gaps in a column of numbers and in one of text, and one rare plan."""
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=n)
    table = pd.DataFrame(
        {
            "customer_id": [f"c{at}" for at in range(n)],
            "age": (25 + 20 * kind + rng.normal(0, 4, n)).round(),
            "plan": np.array(["basic", "gold", "basic"], object)[kind],
            "income": (1e9 + 1e4 * kind + rng.normal(0, 3000, n)).round(),
            "region": rng.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2]),
        }
    )
    table.loc[5::23, "age"] = np.nan
    table.loc[7::31, "plan"] = None
    table.loc[9, "plan"] = "staff"
    return table


def by_pandas(table, missing, scale):
    table = table.dropna() if missing == "skip" else table
    parts = [table[[name]].fillna(table[name].mean()) for name in ("age", "income")]
    parts = [part / part.std(ddof=0) if scale else part for part in parts]
    for name, values in ("plan", ["basic", "gold"]), ("region", ["north", "south", "west"]):
        one_hot = pd.get_dummies(table[name], dtype=float)[values].mask(table[name].isna())
        one_hot = one_hot.fillna(one_hot.mean())
        parts.append(one_hot / one_hot.var(ddof=0).sum() ** 0.5)
    rows = pd.concat(parts, axis=1)
    return rows - rows.mean() if scale else rows


def fit(X, k=3, init="random", **options):
    return gpukmeans.fit(X, k, init, **{"random_state": 0, "backend": "numpy", **options})


def assert_same(result, expected):
    for name in ("centers", "labels", "distances", "imputed"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))
    assert (result.columns, result.categories) == (expected.columns, expected.categories)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 300)


@pytest.mark.parametrize("missing", ["skip", "mean"])
@pytest.mark.parametrize("scale", [False, True])
def test_a_table_is_prepared_as_by_hand(missing, scale):
    table = customers()
    rows = by_pandas(table, missing, scale)
    result = fit(table, 3, table[:3], columns=COLUMNS, scale=scale, missing=missing)
    expected = fit(rows, 3, rows[:3])
    assert result.columns == (
        *("age", "income", "plan=basic", "plan=gold"),
        *("region=north", "region=south", "region=west"),
    )
    np.testing.assert_allclose(result.centers, expected.centers, atol=1e-8)
    labels = pd.Series(expected.labels, rows.index).reindex(table.index, fill_value=-1)
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_array_equal(np.isnan(result.distances), labels < 0)
    np.testing.assert_array_equal(result.sizes, expected.sizes)
    indices, distances = result.nearest(table[::-1][table.columns[::-1]], 2)
    np.testing.assert_array_equal(indices[::-1, 0], result.labels)
    np.testing.assert_array_equal(distances[::-1, 0], result.distances)


def test_a_text_column_counts_as_one_scaled_column():
    result = fit(customers(), 1, columns=COLUMNS, scale=True, missing="mean")
    assert result.inertia / 400 == pytest.approx(len(COLUMNS))


@pytest.mark.parametrize("missing", ["skip", "mean"])
def test_every_kind_of_table_gives_the_same_bits(missing, tmp_path, monkeypatch):
    table, options = customers(), {"columns": COLUMNS, "scale": True, "missing": missing}
    expected = fit(table, **options)
    table.to_csv(tmp_path / "all.csv", index=False)
    for at, part in enumerate([table[:1], table[1:150], table[150:]]):
        part.to_parquet(tmp_path / f"{at}.parquet", row_group_size=60)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 100)
    arrow = pa.Table.from_pandas(table)
    kinds = [table.astype({"plan": "category", "age": "Int16"}), arrow, pl.from_arrow(arrow)]
    for X in [*kinds, [table[:99], table[99:]], tmp_path / "all.csv", tmp_path / "*.parquet"]:
        assert_same(fit(X, **options), expected)
        np.testing.assert_array_equal(expected.predict(X), expected.labels)
    assert_same(
        fit(tmp_path / "*.parquet", **options, backend="cpu", memory_limit=60_000), expected
    )


@pytest.mark.parametrize("missing", ["skip", "mean"])
@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_every_kind_of_array_gives_the_same_bits(missing, dtype, tmp_path):
    X = np.random.default_rng(0).normal(3, 2, (200, 4)).astype(dtype)
    X[::9, 2], X[::2, 1] = np.nan, np.nan
    options = {"columns": [0, 2, 3], "scale": True, "missing": missing}
    expected = fit(X, **options)
    chosen = X[:, [0, 2, 3]].astype(np.float64)
    used = chosen[expected.labels >= 0]
    np.testing.assert_allclose(expected.scaling.offsets, np.nanmean(used, axis=0))
    np.save(tmp_path / "x.npy", X[70:])
    for rows in (np.asfortranarray(X), [X[:70], tmp_path / "x.npy"]):
        assert_same(fit(rows, **options), expected)
    for rows in (X, X[:, [0, 2, 3]], pd.DataFrame(X), [X[:70], tmp_path / "x.npy"]):
        np.testing.assert_array_equal(expected.predict(rows), expected.labels)


@pytest.mark.parametrize("missing", ["skip", "mean"])
def test_rows_on_a_gpu_give_results_there(cupy, missing):
    X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    X[4, 1] = np.nan
    options = {"scale": True, "missing": missing}
    result = fit(cupy.asarray(X), **options)
    np.testing.assert_array_equal(result.labels.get(), fit(X, **options).labels)
    np.testing.assert_array_equal(result.predict(cupy.asarray(X)).get(), result.labels.get())


def test_a_file_is_never_whole_in_memory(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    kinds = pd.Categorical.from_codes(rng.integers(50, size=30_000), list(map(str, range(50))))
    pd.DataFrame({"x": rng.random(30_000), "kind": kinds}).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 1 << 14)
    options = {"columns": ["x", "kind"], "backend": "cpu", "memory_limit": "1MB", "max_iter": 2}
    fit(tmp_path / "t.parquet", **options)  # This loads the kernels.
    tracemalloc.start()
    result = fit(tmp_path / "t.parquet", scale=True, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30_000 * result.centers[0].nbytes / 3


def test_a_weight_acts_as_copies():
    table, weights = customers(), np.random.default_rng(1).integers(3, size=400)
    for missing in ("skip", "mean"):
        options = {"columns": COLUMNS, "scale": True, "missing": missing}
        weighted = fit(table, 3, table[:3], sample_weight=weights, **options)
        copied = fit(table.loc[table.index.repeat(weights)], 3, table[:3], **options)
        np.testing.assert_allclose(weighted.centers, copied.centers, atol=1e-9)


def test_rare_and_unseen_values_are_of_no_category():
    table = customers().dropna()
    result = fit(table, 2, columns="plan")
    new = pd.DataFrame({"plan": ["staff", "platinum", " gold ", "gold"]})
    distances = result.nearest(new, 2)[1]
    np.testing.assert_allclose(distances[:2], [np.sort(np.linalg.norm(result.centers, axis=1))] * 2)
    np.testing.assert_array_equal(distances[2], distances[3])


def test_other_kinds_of_categories():
    table = pd.DataFrame({0: pd.cut([1, 2, 8, 9], [0, 5, 10]), 1: pd.Categorical([3, 3, 1, 1])})
    result = fit(table, 2, table[1:3], columns=[0, 1])
    assert result.categories == {"0": ("(0, 5]", "(5, 10]"), "1": ("1", "3")}
    assert result.predict(table[::-1]).tolist() == [1, 1, 0, 0]


def test_other_kinds_of_gaps():
    rows = [[0, 1], [None, 2], [8, 9], [9, 9]]
    masked = np.ma.masked_equal([[0, 1], [-1, 2], [8, 9], [9, 9]], -1)
    vectors = pd.DataFrame({"id": list("abcd"), "embedding": [[0.0, 1], None, [8, 9], [9, 9]]})
    for X in (rows, np.array(rows), masked, vectors, pd.DataFrame(rows)):
        result = fit(X, 2, rows[::2], missing="skip")
        assert result.labels.tolist() == result.predict(X).tolist() == [0, -1, 1, 1]


def test_a_files_truth_values_match_a_frames(tmp_path):
    table = pd.DataFrame({"member": [True, True, False, False]})
    table.to_csv(tmp_path / "t.csv", index=False)
    result = fit(tmp_path / "t.csv", 2, "k-means++", columns=["member"])
    assert result.predict(table).tolist() == result.labels.tolist() != [0] * 4


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, lambda X: [X, X[:0]]])
def test_cosine_skips_a_row_of_zeros(form):
    X = np.array([[1, 0], [0, 0], [2, 0.1], [np.nan, 1], [0, 3], [0, 0]])
    options = {"metric": "cosine", "missing": "skip", "backend": "cpu"}
    result = fit(form(X), 2, [[1, 0], [0, 1]], sample_weight=[1, 9, 0, 9, 2, 9], **options)
    assert result.labels.tolist() == result.predict(form(X)).tolist() == [0, -1, 0, -1, 1, -1]
    assert result.centers.tolist() == [[1, 0], [0, 1]]
    assert result.members(0).tolist() == [0, 2]
    assert result.predict(form(X[[1, 3]])).tolist() == [-1, -1]


def test_cosine_skips_a_row_that_scaling_brings_to_zero():
    result = fit([[0, 0], [1, 1], [2, 2]], 2, metric="cosine", scale=True, missing="skip")
    assert (result.labels < 0).tolist() == [False, True, False]


def test_columns_chooses_among_vectors(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 3))
    table = pd.DataFrame({"input_ids": [[1, 2, 3]] * 20, "embedding": list(X)})
    table.to_parquet(tmp_path / "t.parquet")
    for source in (table, tmp_path / "t.parquet"):
        result = fit(source, columns=["embedding"])
        np.testing.assert_array_equal(result.centers, fit(X).centers)
        np.testing.assert_array_equal(result.predict(source), result.labels)


def test_choose_k_prepares_too():
    table = customers()
    options = {"columns": COLUMNS[:3], "scale": True, "missing": "skip", "backend": "numpy"}
    choice = gpukmeans.choose_k(table, [2, 3], "random", n_init=4, random_state=0, **options)
    np.testing.assert_array_equal(choice.clustering.predict(table), choice.clustering.labels)
    assert (choice.k, choice.clustering.sizes.sum()) == (3, len(table.dropna()))


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({"columns": ["income"], "scale": True}, 1),
        ({"columns": ["age"], "missing": "skip"}, 2),
        ({"columns": ["region"]}, 2),
        ({"columns": COLUMNS, "missing": "mean"}, 2),
    ],
)
def test_a_saved_model_keeps_it_all(tmp_path, options, version):
    result = fit(table := customers(), **options)
    result.save(tmp_path / "model")
    with safetensors.safe_open(tmp_path / "model", "numpy") as file:
        assert json.loads(file.metadata()["gpukmeans"])["version"] == version
    for model in (gpukmeans.load(tmp_path / "model"), pickle.loads(pickle.dumps(result))):
        assert_same(model, result)
        np.testing.assert_array_equal(model.predict(table), result.labels)
        assert model.predict(table[:0]).shape == (0,)


def test_the_sample_file():
    new = pd.DataFrame({"age": [20, np.nan, np.nan], "plan": ["new", "basic", "gold"]})
    model = gpukmeans.load(SAMPLE, backend="numpy")
    assert model.categories == {"plan": ("basic", "gold")}
    assert model.predict(new).tolist() == [0, 0, 1]


TABLE, HOLED = customers(), np.array([[0, 1], [np.nan, 2], [3, np.inf]])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (TABLE, {"columns": ["customer_id"]}, "400 different values, such as 'c0'"),
        (customers(1001), {"columns": ["customer_id"]}, "over 1,000 different values"),
        (TABLE, {"columns": ["age"]}, "row 5, column 'age': the value is missing"),
        (TABLE, {"columns": ["plan"]}, "row 7, column 'plan': the value is missing"),
        (TABLE, {"columns": ["height"]}, "X has no column 'height'"),
        (TABLE, {"columns": []}, "columns is empty"),
        (TABLE, {"columns": ["age", "age"]}, "'age' more than once"),
        (TABLE, {"columns": [True, False]}, "names or positions"),
        (TABLE, {"missing": "skip"}, r"'customer_id' of X holds text.*columns=\["),
        (TABLE, {"missing": "drop"}, "missing must be one of"),
        (TABLE, {"scale": "minmax"}, "scale must be True or False"),
        (TABLE[5::23], {"columns": "age", "missing": "skip"}, r"every row .* \(see age\)"),
        (TABLE[5::23], {"columns": "age", "missing": "mean"}, "'age' of X has no value"),
        (TABLE[4:6], {"columns": "age", "missing": "skip"}, "more than the 1 row with no value"),
        (HOLED, {"scale": True}, "NaN at row 1, column 0"),
        (HOLED, {"missing": "mean"}, "inf at row 2, column 1"),
        (HOLED, {"missing": "skip"}, "inf at row 2, column 1"),
        (HOLED, {"missing": "skip", "sample_weight": [0, 1, 0]}, "zero for every row that is not"),
        (HOLED[:2] * 0, {"missing": "skip", "metric": "cosine"}, "every row is all zeros"),
        (HOLED, {"columns": ["a"]}, "no column names"),
        (HOLED, {"columns": [1, 0]}, "rising positions from 0 to 1"),
        (sparse.csr_array(np.eye(3)), {"scale": True}, "X is sparse"),
    ],
)
def test_mistakes(X, options, message, monkeypatch):
    monkeypatch.setattr(tables, "MOST_VALUES", 1000)
    with pytest.raises(ValueError, match=message):
        fit(X, 2, **options)


def test_a_model_refuses_what_does_not_fit_it():
    result = fit(TABLE, columns=COLUMNS, missing="mean")
    with pytest.raises(ValueError, match="must be a data frame or a file"):
        result.predict(result.centers)
    with pytest.raises(ValueError, match="no column 'region'"):
        result.predict(TABLE.drop(columns="region"))
    with pytest.raises(ValueError, match="columns must end with the categories"):
        dataclasses.replace(result, categories={"plan": ("gold", "basic")})
    with pytest.raises(ValueError, match="7 finite imputed values"):
        dataclasses.replace(result, imputed=None)


@pytest.mark.parametrize("width", [2, 3])
def test_a_model_of_some_columns_takes_an_empty_array(width):
    result = fit(np.random.default_rng(0).normal(size=(9, 3)), 2, columns=[0, 2], scale=True)
    assert result.predict(np.empty((0, width))).shape == (0,)


def test_a_gap_in_a_centre_is_not_blamed_on_x():
    table = pd.DataFrame({"size": [1, 2, None, 8, 9], "kind": list("aaabb")})
    with pytest.raises(ValueError, match=r"^fixed, row 0, column 'size'"):
        fit(table, 2, columns=["size", "kind"], missing="skip", fixed=table[2:3])
