"""`--output` keeps the user's cells, runs none of them, and harms no file."""

import csv
import json
import os
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpukmeans._io.tables import delimited_writer

FIT = "fit shops.csv -k 2 --init start.csv"


def rows_of(path, **options):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **options))


def test_rows_keep_their_cells_and_their_order(command, shops, small_chunks):
    command(f"{FIT} -o out.csv")
    added = ["cluster,distance", "0,1", "0,1", ",", "1,1", "1,1"]
    lines = zip(shops.read_text().splitlines(), added, strict=True)
    assert Path("out.csv").read_text() == "".join(f"{old},{new}\n" for old, new in lines)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("utf-8-sig", "名"), ("utf-16", "名"), ("gbk", "名称"), ("latin-1", "é"), ("cp1251", "имя")],
)
def test_the_file_is_saved_as_the_input_was(command, encoding, name):
    lines = [
        f"{name};long;x",
        f"{name};12345678901234567890;1,50",
        '"a;b";98765432109876543210;+2,5',
    ]
    Path("t.csv").write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))
    command("fit t.csv -k 1 -o out.csv")
    expected = f"{lines[0]};cluster;distance\r\n{lines[1]};0;0,5\r\n{lines[2]};0;0,5\r\n"
    assert Path("out.csv").read_bytes() == expected.encode(encoding)


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
def test_text_stays_text(command, source):
    formulas = ["=1+1", "@SUM(A1)", "+1-555-0100", "-2+3", " =A1", "\tx", '=HYPERLINK("a","b")']
    harmless = ["-5", "+1.5e-3", "-", "a=b", 'say "hi", twice', "two\nlines", "007", " é ", "a;=1"]
    texts = formulas + harmless
    pq.write_table(pa.table({"=name": texts, "x": [-1.5] * len(texts)}), "t.parquet")
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["=name", "x"], *([text, -1.5] for text in texts)])
    command(f"fit {source} -k 1 -o out.csv")
    header, *rows = rows_of("out.csv")
    assert header == ["'=name", "x", "cluster", "distance"]
    expected = [f"'{text}" for text in formulas] + harmless
    assert rows == [[text, "-1.5", "0", "0"] for text in expected]


def test_other_formats(command, shops):
    for name in ("out.tsv", "out.parquet", "out.npy"):
        command(f"{FIT} -o {name}")
    assert rows_of("out.tsv", delimiter="\t")[1] == ["1", "North", "00501", "2", "1000", "0", "1"]
    table = pq.read_table("out.parquet").to_pydict()
    assert (table["zip"][0], table["cluster"]) == ("00501", [0, 0, None, 1, 1])
    assert np.load("out.npy").tolist() == [0, 0, -1, 1, 1]


def test_bytes_of_any_kind_are_spelt_out(command):
    key = uuid.UUID(int=2**128 - 1)
    kinds = [pa.binary(), pa.large_binary(), pa.binary(16), pa.uuid()]
    columns = {f"key{at}": pa.array([key.bytes], kind) for at, kind in enumerate(kinds)}
    pq.write_table(pa.table({"x": [1.5], **columns}), "t.parquet")
    command("fit t.parquet -k 1 -o out.csv")
    assert rows_of("out.csv")[1] == ["1.5", *[str(key.bytes)] * 3, str(key), "0", "0"]


def test_files_that_disagree_on_a_columns_type(command):
    pq.write_table(pa.table({"x": [1.5], "code": [7]}), "a.parquet")
    pq.write_table(pa.table({"x": [3.5], "code": ["B7"]}), "b.parquet")
    command("fit a.parquet b.parquet -k 1 --columns x -o out.csv")
    assert [row[:2] for row in rows_of("out.csv")] == [["x", "code"], ["1.5", "7"], ["3.5", "B7"]]


def test_rows_of_arrays_are_named_by_file_and_number(command):
    np.save("a.npy", [[0.0], [np.nan]])
    np.save("b.npy", [[2.0]])
    command("fit a.npy b.npy -k 1 -o out.csv")
    expected = "row,file,cluster,distance\n0,a.npy,0,1\n1,a.npy,,\n0,b.npy,0,1\n"
    assert Path("out.csv").read_text() == expected


def test_an_output_can_be_fitted_again(command, shops):
    command(f"{FIT} -o out.csv")
    found = json.loads(command("fit out.csv -k 2 -o again.csv --json").out)
    assert found["columns"] == ["staff", "sales"]
    assert rows_of("again.csv")[0][-4:] == ["cluster", "distance", "cluster_2", "distance_2"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_no_earlier_result_is_clustered(command, shops, suffix):
    source = "shops.csv"
    for number, k in enumerate(["2", "2", "2,3", "2,2 --residual", "2"]):
        target = f"{number}.{suffix}"
        found = json.loads(command(f"fit {source} -k {k} -o {target} --json").out)
        assert found["columns"] == ["staff", "sales"]
        source = target


def test_measurements_named_like_levels_are_clustered(command):
    Path("tanks.csv").write_text("flow,level1,level2\n7,0.5,1.5\n3,2.5,0.25\n9,1.5,4\n")
    found = json.loads(command("fit tanks.csv -k 2 --json").out)
    assert found["columns"] == ["flow", "level1", "level2"]


@pytest.mark.parametrize("option", ["--output", "--model", "--plot"])
@pytest.mark.parametrize("name", ["shops.csv", "./start.csv", "soft.png", "hard.png"])
def test_an_input_is_never_replaced(command, shops, option, name):
    os.symlink(shops, "soft.png")
    os.link(shops, "hard.png")
    before = Path(name).read_bytes()
    assert "would replace an input" in command(f"{FIT} {option} {name}", status=1).err
    assert Path(name).read_bytes() == before


def test_a_failed_write_leaves_the_old_file(command, shops, monkeypatch):
    def fill_the_disk(cells, decimal):
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(delimited_writer, "as_text", fill_the_disk)
    assert "out.csv: No space left" in command(f"{FIT} -o out.csv", status=1).err
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["out.csv", "shops.csv", "start.csv"]


def test_an_output_that_is_locked_is_refused_before_the_fit(command, shops, monkeypatch):
    def open_unless_locked(path, mode="r", *rest, **options):
        if path.name == "out.csv" and "+" in mode:
            raise PermissionError(13, "Permission denied")
        return open(path, mode, *rest, **options)

    Path("out.csv").touch()
    monkeypatch.setattr(Path, "open", open_unless_locked)
    monkeypatch.delattr("gpukmeans.fit")
    assert "out.csv cannot be written; it may be open" in command(f"{FIT} -o out.csv", status=1).err


@pytest.fixture
def pages(command):
    """Two partitions of embeddings, and a row that has none."""
    vectors = [[0.5, 0.0], [0.5, 2.0], None, [0.5, 4.0], [0.5, 2.0]]
    table = pa.table(
        {"id": [7, 3, 9, 4, 1], "url": list("abcde"), "embedding": vectors, "lang": list("ddeee")}
    )
    pq.write_to_dataset(table, "pages", ["lang"], basename_template="part-{i}.parquet")
    return table


def test_vectors_are_written_only_if_they_are_asked_for(command, pages):
    command("fit pages -k 1 -o out.parquet --model m")
    assert pq.read_schema("out.parquet").names == [
        "id",
        "url",
        "lang",
        "file",
        "cluster",
        "distance",
    ]
    command("fit pages -k 1 -o out.parquet --keep embedding,id")
    found = pq.read_table("out.parquet")
    assert found.column_names == ["embedding", "id", "cluster", "distance"]
    assert found["embedding"].to_pylist() == pages["embedding"].to_pylist()
    kept = "url,lang,row,cluster,distance\na,d,0,0,2\nb,d,1,0,0\nc,e,0,,\nd,e,1,0,2\ne,e,2,0,0\n"
    assert command("predict m pages --keep URL,lang,row").out == kept
    assert command("predict m pages --keep lang").out.split()[1:3] == ["d,0,2", "d,0,0"]


def test_rows_that_are_only_vectors_are_numbered(command):
    Path("t.csv").write_text('v\n"[0.5, 1]"\n"[0.5, 3]"\n')
    command("fit t.csv -k 1 -o out.csv")
    assert Path("out.csv").read_text() == "row,cluster,distance\n0,0,1\n1,0,1\n"


def test_an_identifier_is_not_rounded_to_another_files_type(command):
    pq.write_table(pa.table({"x": [1.5], "id": [2**60 + 1]}), "a.parquet")
    pq.write_table(pa.table({"x": [3.5], "id": [7.0]}), "b.parquet")
    error = command("fit a.parquet b.parquet -k 1 -o out.csv", status=1).err
    assert "a.parquet: column 'id' would lose digits" in error
