"""The command and Python choose the same columns of a file, and a column of vectors is the data."""

import decimal
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpukmeans

RNG = np.random.default_rng(0)
N = 24
V = RNG.normal(size=(N, 16)).round(3)
XY = {"x": V[:, 0], "y": V[:, 1]}
SCORE = RNG.integers(1, 6, N)
TAGS = RNG.integers(9, size=(N, 3))


def centre_by_command(command, files):
    return json.loads(command(f"fit {files} -k 1 --model m --json").out)["centers"][0]


@pytest.mark.parametrize(
    ("columns", "data", "warned"),
    [
        ({**{f"e{at}": V[:, at] for at in range(16)}, "id": range(N)}, V, "'id' (row number)"),
        ({"user_id": SCORE * 1000, **XY, "name": ["a"] * N}, V[:, :2], "'name' (text)"),
        ({**XY, "year": SCORE + 2000, "ok": SCORE > 2}, V[:, :2], "'year' (calendar year)"),
        ({"n": SCORE, "price": [decimal.Decimal("1.5")] * N}, np.c_[SCORE, [1.5] * N], None),
        ({"id": range(N), "Score": SCORE, "v": list(V), "text": ["a"] * N}, V, None),
        ({**XY, "embedding": list(V[:, 2:4])}, V[:, 2:4], None),
        ({"id": range(N), "tags": list(TAGS)}, TAGS, None),
        ({"label": SCORE, "pixels": list(np.tile(TAGS, 6))}, np.tile(TAGS, 6), None),
    ],
)
def test_one_rule(command, columns, data, warned):
    table, files = pa.table(columns), ["none.parquet", "a.parquet", "b.parquet"]
    for file, rows in zip(files, (table[:0], table[:4], table[4:]), strict=True):
        pq.write_table(rows, file)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = gpukmeans.fit(files, 1, backend="numpy")
    assert [warned in str(each.message) for each in caught] == [True] * bool(warned)
    assert centre_by_command(command, " ".join(files)) == result.centers[0].tolist()
    np.testing.assert_allclose(result.centers[0], data.mean(axis=0))
    loaded = gpukmeans.load("m", backend="numpy")
    assert loaded.nearest(files)[1].ravel().tolist() == result.distances.tolist()


@pytest.mark.parametrize("index", [V[:, 5], pd.Index(V[:, 5], name="depth"), [V[:, 5], SCORE]])
def test_a_pandas_index_is_left_out(command, index):
    pd.DataFrame(XY, index=index).to_parquet("t.parquet")
    found = json.loads(command("fit t.parquet -k 1 --json").out)
    assert (found["columns"], set(found["left_out"].values())) == (["x", "y"], {"pandas index"})
    assert gpukmeans.fit("t.parquet", 1, backend="numpy").columns == ("x", "y")


@pytest.mark.parametrize(
    "other",
    [
        {"tags": list(TAGS)},
        {"tags": [[1], [2, 3], []] * 8},
        {"tags": list(V[:, :2])},
        {"tags": list(V), "embedding": list(V)},
        {"tags": pa.FixedShapeTensorArray.from_numpy_ndarray(V[:, :2].copy())},
        {"tags": [str(list(row)) for row in V]},
        {"tags": ["tensor([0.5, 1.5])"] * N},
        {"tags": [{"type": 1, "values": list(row)} for row in V]},
    ],
)
def test_a_choice_in_doubt_is_refused(command, other):
    pq.write_table(pa.table({**XY, **other}), "t.parquet")
    with pytest.raises(ValueError, match=r"t\.parquet.*'tags'.*columns="):
        gpukmeans.fit("t.parquet", 1)
    assert "--columns" in command("fit t.parquet -k 1", status=1).err
    np.testing.assert_allclose(centre_by_command(command, "t.parquet --columns x,y"), V.mean(0)[:2])
    assert len(gpukmeans.load("m", backend="numpy").predict("t.parquet")) == N


def test_a_model_finds_its_vectors_by_name(command):
    pq.write_table(pa.table({**XY, "a": list(V), "b": list(-V)}), "t.parquet")
    centre = centre_by_command(command, "t.parquet --columns b,y")
    distances = gpukmeans.load("m", backend="numpy").nearest("t.parquet")[1].ravel()
    np.testing.assert_allclose(distances, np.linalg.norm(np.c_[-V, V[:, 1]] - centre, axis=1))


SPELLINGS = {
    "Python": lambda row: str(row.tolist()),
    "compact": lambda row: str(row.tolist()).replace(" ", ""),
    "PostgreSQL": lambda row: "{" + ",".join(map(str, row)) + "}",
    "NumPy, on several lines": str,
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("beside", [{"Score": SCORE}, {"text": "a, b"}, {}], ids=str)
@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"header": False}], ids=str)
def test_vectors_in_text(read, spell, beside, options):
    for rows in (V, V[:, :2]):
        frame = pd.DataFrame({**beside, "v": list(map(spell, rows))})
        assert read(frame.to_csv(index=False, **options))[0].X.tolist() == rows.tolist()


def test_vectors_in_text_from_fit_to_predict(command):
    Path("t.csv").write_text('Score,v\n5,"[0.1, 0.2]"\n1,"[0.3, 0.4]"\n2,\n4,[]\n')
    np.testing.assert_allclose(centre_by_command(command, "t.csv"), [0.2, 0.3])
    assert json.loads(command("predict m t.csv --json").out)["labels"] == [0, 0, None, None]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[0.5, 1.5, 2.5]", "the vector has 3 values, and most have 2"),
        ("[0.5, 1.", "is not a whole vector"),
        ("[0.5, oops]", "is not a whole vector"),
        ("[0.5 1.5 ... 2.5]", "values that were not saved"),
    ],
)
def test_a_broken_vector_is_named(read, cell, message):
    with pytest.raises(ValueError, match=f"line 4, column 'v': .*{message}"):
        read(f'Score,v\n5,"[0.1, 0.2]"\n1,"[0.3, 0.4]"\n2,"{cell}"\n')


def test_an_embedding_with_no_brackets_is_not_passed_over(read):
    with pytest.raises(ValueError, match="vectors in 'embedding', in a form that is not read"):
        read("Score,embedding\n5,0.1 0.2\n1,0.3 0.4\n")


def test_uneven_lists_of_whole_numbers_are_text(read):
    features, left_out = read('x,genres\n5,"[28, 12]"\n1,"[18, 35, 80]"\n2,[99]\n')
    assert (features.names, left_out) == (["x"], {"genres": "text"})


def test_other_vectors_do_not_stand_in_for_a_models_columns(command):
    pq.write_table(pa.table({**XY, "image": list(V)}), "t.parquet")
    pq.write_table(pa.table({"text": list(V)}), "other.parquet")
    for columns, lacking in (("image", "image"), ("x,y", "x")):
        command(f"fit t.parquet -k 1 --columns {columns} --model m")
        assert f"no column '{lacking}'" in command("predict m other.parquet", status=1).err
