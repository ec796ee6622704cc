"""Every format gives the same rows, to the command and to Python, or names what is wrong."""

import bz2
import gzip
import io
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpukmeans
from gpukmeans._io.input_file import InputFile

X = np.random.default_rng(0).integers(100, size=(40, 3)).astype(np.float32)
NAMES = ["a", "b", "c"]
LINES = [",".join(map(str, row)) for row in X]
CSV = "\n".join(["a,b,c", *LINES, ""]).encode()
ARFF_HEADER = """% one, two, three
@RELATION things
@attribute a NUMERIC
@ATTRIBUTE 'b'\treal
@attribute c integer
@attribute class {1,2}
@attribute 'a note' string
@data
"""
ARFF = ARFF_HEADER + "".join(f"{line},1, 'it\\'s, say'\n% 1,2,3\n\n" for line in LINES)
JSON_LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in X.tolist())


@pytest.fixture(autouse=True)
def workbooks_are_optional(request):
    if re.search("xlsx|sheet", request.node.name):
        pytest.importorskip("python_calamine")


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def parquet(vectors):
    return saved(lambda file: pq.write_table(pa.table({"id": range(len(X)), "v": vectors}), file))


def spark(rows):
    """As Spark's VectorAssembler writes them: some dense, and the others sparse."""
    dense = [{"type": 1, "size": None, "indices": None, "values": row} for row in rows.tolist()]
    for row in dense[1::3]:
        row |= {"type": 0, "size": 3, "indices": [2, 0, 1], "values": np.roll(row["values"], 1)}
    return pa.array(dense)


def vecs(rows):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


def workbook(**sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book = f'<workbook xmlns:r="{links}"><sheets>{listed}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", book)
        link = '<Relationship Id="{}" Type="' + links + '/{}" Target="{}"/>'
        top = link.format("book", "officeDocument", "xl/workbook.xml")
        archive.writestr("_rels/.rels", f"<Relationships>{top}</Relationships>")
        own = "".join(link.format(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{own}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/{name}.xml", sheet)
    return file.getvalue()


SHEET = [NAMES, *X.tolist()]
FILES = {
    "x.csv": CSV,
    "x.csv.gz": gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]),
    "x.data.bz2": bz2.compress(CSV),
    "x.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "text.xls": CSV.replace(b",", b"\t"),
    "x.arff": ARFF.encode(),
    "x.jsonl": JSON_LINES.encode(),
    "x.json.gz": gzip.compress(JSON_LINES.encode()),
    "x.xlsx": workbook(empty=[], data=SHEET),
    "x.npz": saved(np.savez, X=X, y=X[:, 0]),
    "fortran.npz": saved(np.savez_compressed, np.asfortranarray(X, ">f8")),
    "x.fvecs": vecs(X),
    "x.bvecs": vecs(X.astype(np.uint8)),
    "x.fbin": np.uint32(X.shape).tobytes() + X.tobytes(),
    "x.u8bin": np.uint32(X.shape).tobytes() + X.astype(np.uint8).tobytes(),
    "x.i8bin": np.uint32(X.shape).tobytes() + X.astype(np.int8).tobytes(),
    "tensor.parquet": parquet(pa.FixedShapeTensorArray.from_numpy_ndarray(X)),
    "spark.parquet": parquet(spark(X)),
    "halves.parquet": parquet(list(X.astype(np.float16))),
}


@pytest.mark.filterwarnings("ignore:left out of")
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_rows_in_their_order(command, small_chunks, monkeypatch, name):
    monkeypatch.setattr("gpukmeans._io.formats.npz.WINDOW_BYTES", 100)
    Path(name).write_bytes(FILES[name])
    np.save("start.npy", X)
    found = json.loads(command(f"fit {name} -k 40 --init start.npy -o out.npy --json").out)
    result = gpukmeans.fit(name, 40, X, backend="numpy")
    assert found["centers"] == result.centers.tolist() == X.tolist()
    assert np.load("out.npy").tolist() == result.labels.tolist() == list(range(40))
    if not re.search("npz|vecs|bin|parquet", name):
        assert found["columns"] == list(result.columns) == NAMES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv.gz", gzip.compress(CSV)[:-30], "truncated or damaged"),
        ("x.arff", ARFF + "1,2,3,1\n", "line 129 has 4 values, not 5"),
        ("x.arff", ARFF + "1,2,'3,1,a\n", "line 129 has 3 values"),
        ("x.arff", ARFF + "1,two,3,1,a\n", "line 129, column 'b': 'two' is not a number"),
        ("x.arff", ARFF_HEADER + "{0 1, 2 3}\n", "line 9 is a sparse row"),
        ("x.arff", CSV, "needs @attribute lines"),
        ("x.jsonl", JSON_LINES + '\n{"a": 1, "b', "line 42: "),
        ("x.jsonl", JSON_LINES + '{"a": "one"}\n' * 9, "number to string|two types"),
        ("x.jsonl", JSON_LINES + '\n{"a": 1e300}', "line 42, column 'a': 1e.300 is too large"),
        ("x.json", "[{}]", "save it as JSON Lines"),
        ("x.jsonl", "", "no rows"),
        ("x.xlsx", workbook(one=SHEET, two=SHEET), r"\['one', 'two'\]; name one with --sheet"),
        ("x.xlsx", workbook(one=[]), "is empty"),
        ("x.xlsx", workbook(one=[*SHEET, [1, "two", 3]]), "line 42, column 'b': 'two'"),
        ("x.xlsx", FILES["x.xlsx"][:-99], "cannot be read"),
        ("x.npz", saved(np.savez, p=X, q=X), r"\['p', 'q'\]; name one with --sheet"),
        ("x.npz", FILES["x.npz"][:-99], "truncated or damaged"),
        ("x.npz", FILES["x.npz"].replace(X[9].tobytes(), bytes(12)), "damaged.*CRC"),
        ("x.fvecs", vecs(X)[:-1], "truncated"),
        ("x.fvecs", vecs([*X[:7], X[7, :2], np.ones(4, "f4")]), "row 7 has another length"),
        ("x.fbin", FILES["x.u8bin"], "not 40 rows of 3 values"),
        ("x.fbin", b"", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_fault_is_named(command, small_chunks, name, content, message):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert re.match(f"gpukmeans: error: {name}.*({message})", command(f"fit {name} -k 1", 1).err)
    with pytest.raises(ValueError, match=f"{name}.*({message})|X has no rows"):
        gpukmeans.fit(name, 1, backend="numpy")


def test_a_sheet_or_an_array_is_chosen_by_name(command):
    titled = [["Survey"], [], ["who", "x"], ["=A", 1.234], ["B", 3], ["Total", 4.234]]
    Path("x.xlsx").write_bytes(workbook(one=SHEET, two=titled))
    command("fit x.xlsx --sheet two -k 2 -o out.csv --keep who,x")
    rows = [line.split(",")[:2] for line in Path("out.csv").read_text("utf-8").splitlines()]
    assert rows == [["\N{ZERO WIDTH NO-BREAK SPACE}who", "x"], ["'=A", "1.234"], ["B", "3"]]
    np.savez("x.npz", p=X, q=X[:5])
    assert json.loads(command("fit x.npz --sheet q -k 1 --json").out)["rows"] == 5
    assert "name one" in command("fit x.npz --sheet r -k 1", status=1).err


def test_a_workbook_says_what_to_install(command, monkeypatch):
    Path("x.xlsx").write_bytes(FILES["x.xlsx"])
    monkeypatch.setattr("gpukmeans._io.formats.workbook.calamine", None)
    assert "gpukmeans[excel]" in command("fit x.xlsx -k 1", status=1).err


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.jsonl", "tensor.parquet"])
def test_standard_input_is_read_as_the_file_is(command, monkeypatch, name):
    Path(name).write_bytes(FILES[name])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILES[name])))
    assert (
        command("fit - -k 3 -o a.csv --json").out == command(f"fit {name} -k 3 -o b.csv --json").out
    )
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the copy has a name while in use")
def test_the_copy_of_a_pipe_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr("gpukmeans._io.input_file.temporary_folder", lambda: tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV)))
    file = InputFile("-")
    assert (Path(file.path).read_bytes(), list(tmp_path.iterdir())) == (CSV, [])


def test_json_keys_and_types_may_change_down_the_file(command, small_chunks):
    rows = [{"x": 2, "day": "2024-01-31"}] * 20 + [{"x": 0.5, "url": "u"}]
    rows.append({"x": None, "url": 'a "NaN" b'})
    Path("x.jsonl").write_text("\n".join(map(json.dumps, rows)).replace("null", "NaN"))
    command("fit x.jsonl -k 2 -o out.parquet")
    written = pq.read_table("out.parquet", columns=["x", "day", "url"]).to_pylist()
    assert written == [{"day": None, "url": None} | row for row in rows]


def test_python_reports_what_the_command_would(command):
    Path("t.csv").write_text("Survey\nid,body  mass,x\n7,1.5,2\n3,2.5,4\n")
    with pytest.warns(UserWarning, match=r"t\.csv") as caught:
        assert gpukmeans.fit("t.csv", 1, backend="numpy").columns == ("body  mass", "x")
    assert re.search("'id' .identifier.*skipped 1 line", str([w.message for w in caught]))
    Path("t.csv").write_text("x,y\n1.5,2\n2.5,NA\n")
    with pytest.raises(ValueError, match=r"t\.csv, line 3, column 'y': the value is missing"):
        gpukmeans.fit("t.csv", 1)
    Path("t.csv").write_text("x;y\n1.234;2\n")
    with pytest.raises(ValueError, match=r"--decimal .*from Python, load the data yourself"):
        gpukmeans.fit("t.csv", 1)
