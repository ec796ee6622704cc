"""A file that is read in many batches gives what it would in one."""

import csv
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpukmeans._backends.partitioned import spill
from .test_lines import cells
from .test_reading import SAME, VALUES

ROWS = [f"{at % 7};{at % 5};a" for at in range(60)]


def table(changes, rows=ROWS, end="\n"):
    lines = ["x;y;name", *rows]
    for line, text in changes.items():
        lines[line - 1] = text
    return end.join(lines) + end


def test_forms_of_one_table(read, small_chunks):
    for form, content in SAME.items():
        assert read(content)[0].X.tolist() == VALUES, form


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({50: "oops;1;a"}, "line 50, column 'x': 'oops'"),
        ({9: '1;1;"a\nb"', 20: "", 30: "# note", 50: "inf;1;a"}, "line 51, column 'x': inf"),
        ({30: "1;2"}, "is 2 on line 30"),
        ({30: "Source: us"}, "is 1 on line 30"),
        ({30: '1;2;"open'}, "line 30, character 5: an unclosed quote"),
        ({30: '1;2;"open', 50: '1;2;5"'}, "line 30, .*look like rows"),
        ({50: "1;2;\0\0"}, "line 50 holds NUL"),
        ({20: "1,5;2;a", 50: "1.5;2;a"}, "line 50, .*does not fit the decimal mark"),
        ({50: "1.234;2;a"}, "line 50, .*thousands separator"),
        ({2: "$1;2;a", 50: "€1;2;a"}, "line 50, .*another unit"),
        ({50: "5%;2;a"}, "another unit"),
    ],
)
def test_a_fault_past_the_head_is_named(read, small_chunks, changes, message, end):
    with pytest.raises(ValueError, match=message):
        read(table(changes, end=end))


def test_what_only_later_batches_show(read, small_chunks):
    features, _ = read(table({30: "1,5;2;a", 55: "1.234;2;a"}))
    assert features.X[[28, 53], 0].tolist() == [1.5, 1234]
    features, _ = read(table({55: "7;2;3"}, [row[:-1] for row in ROWS]))
    assert features.X.tolist() == [[7, 2, 3]]
    assert features.where(0).endswith("line 55")


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "latin-1", "utf-16"])
def test_an_encoding_that_shows_late(command, small_chunks, encoding):
    names = {"latin-1": ("Orléans", "Café")}.get(encoding, ("北京", "上海"))
    content = table({30: f"1;2;{names[0]}", 55: f"1;2;{names[1]}"})
    Path("t.csv").write_bytes(content.encode(encoding))
    command("fit t.csv -k 1 -o out.parquet")
    assert pq.read_table("out.parquet")["name"].take([28, 53]).to_pylist() == list(names)


def test_notes_count_the_whole_file(read, small_chunks):
    rows = [f"a;{at % 7};{at % 5}" for at in range(60)]
    rows[10:10], rows[50:50] = ["", "# one"], [";;", "# two"]
    features, _ = read("\n".join(["name;x;y", *rows, "Total;174;120", "Source: us"]))
    assert len(features.X) == 60
    assert features.tables[0].notes == [
        "skipped 'Source: us' below the table",
        "skipped 2 comment lines, such as '# one'",
        "skipped 2 blank lines",
        "skipped the last row, 'Total'",
    ]


@pytest.mark.parametrize("delimiter", ",\t")
def test_cells_of_several_lines_cross_batches(read, small_chunks, delimiter):
    rng = np.random.default_rng(0)
    words = ["é\n", 'say "no"', "\n\n", "a, b", "x" * 70]
    texts = [["".join(rng.choice(words, 5)) + "." for _ in range(2)] for _ in range(30)]
    rows = [["a", "x", "b"], *([one, at + 0.5, other] for at, (one, other) in enumerate(texts))]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    (found,) = read(file.getvalue())[0].tables
    assert [*map(list, zip(cells(found, "a"), cells(found, "b"), strict=True))] == texts
    assert found.notes == []


def test_a_late_quote_among_word_vectors(read, small_chunks):
    words = ['"a"', *["cat"] * 40, '"hi', "sun", 'bye"']
    features, _ = read("".join(f"{word} 0.5 1.5\n" for word in words))
    assert cells(features.tables[0], "column 1") == words


def test_shuffled_row_numbers_are_told_from_measurements(read, small_chunks):
    order = np.random.default_rng(0).permutation(60)
    features, left_out = read("n,x\n" + "".join(f"{at},{at + (at == 59)}\n" for at in order))
    assert (features.names, left_out) == (["x"], {"n": "row number"})


@pytest.mark.parametrize(
    ("suffix", "disk"),
    [
        ("csv", "roomy"),
        ("csv", "full"),
        ("parquet", "roomy"),
        ("parquet", "read-only"),
        ("npy", "roomy"),
    ],
)
def test_a_memory_limit_changes_no_result(command, monkeypatch, suffix, disk):
    X = np.random.default_rng(0).normal(size=(3000, 3)).round(4)
    X[::7, 1] = np.nan
    for at, rows in enumerate(np.split(X, [1, 1000])):
        np.save(f"{at}.npy", rows)
        np.savetxt(f"{at}.csv", rows, "%.4f", ",", header="a,b,c", comments="")
        pq.write_table(pa.table([*rows.T], ["a", "b", "c"]), f"{at}.parquet", row_group_size=300)
    line = f"fit *.{suffix} -k 4 --scale --max-iter 3 --backend cpu --json --model m -o out.tsv"
    expected = command(line).out, Path("out.tsv").read_text()
    assert [json.loads(expected[0])[key] for key in ("rows", "n_iter")] == [2571, 3]

    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr("gpukmeans._io.formats.text.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("gpukmeans._io.formats.text.TAIL_BYTES", 100)
    if disk == "read-only":
        monkeypatch.setattr(spill.tempfile, "TemporaryFile", lambda dir: open(".", "wb"))  # noqa: SIM115
    if disk == "full":
        usage = spill.shutil.disk_usage(".")._replace(free=20_000)
        monkeypatch.setattr(spill.shutil, "disk_usage", lambda folder: usage)
    assert (command(f"{line} --memory-limit 150kB").out, Path("out.tsv").read_text()) == expected
    assert command(f"predict m *.{suffix} --backend cpu --memory-limit 150kB -o again.tsv")
    assert Path("again.tsv").read_text() == expected[1]
    assert "memory_limit is 10 bytes" in command(f"{line} --memory-limit 10", status=1).err


def test_the_rows_are_never_all_in_memory(command, monkeypatch):
    X = np.random.default_rng(0).normal(size=(40_000, 64)).astype(np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), 64)
    pq.write_table(pa.table({"id": range(len(X)), "v": vectors}), "t.parquet", row_group_size=2000)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr("gpukmeans._cli.advice.SAMPLE_VALUES", 1000)
    monkeypatch.setattr("gpukmeans._api.describing.MOST_SILHOUETTE_ROWS", 1000)
    line = "fit t.parquet -k 2 --init random --max-iter 2 --backend cpu -o out.parquet"
    command(f"{line} --memory-limit 1MB")  # This loads the kernels.
    pool, held = pa.default_memory_pool(), []
    write = spill._SpillFile.write
    monkeypatch.setattr(
        spill._SpillFile, "write", lambda *a: held.append(pool.bytes_allocated()) or write(*a)
    )
    before = pool.bytes_allocated()
    tracemalloc.start()
    try:
        command(f"{line} --memory-limit 1MB")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert max(peak, max(held) - before) < X.nbytes / 2
