"""The subcommands, from their arguments to what they print."""

import functools
import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpukmeans
from gpukmeans._core import progress
from gpukmeans._core.shards import Shards
from gpukmeans.kernels.common.cache import cache_directory
from tests.api.test_progress import wait_for
from tests.support import ROOT

PAGE = ROOT / "docs" / "command-line.md"
FIT = "fit shops.csv -k 2 --init start.csv"


def blobs(k=3, d=4, n=90):
    rng = np.random.default_rng(0)
    return (20 * np.eye(k, d)[np.arange(n) % k] + rng.normal(size=(n, d))).astype(np.float32)


def facts(command, line):
    return json.loads(command(f"{line} --json").out, parse_constant=pytest.fail)


def test_json(command, shops):
    found = facts(command, FIT)
    assert found["centers"] == [[3, 1000], [21, 9000]]
    assert (found["inertia"], found["sizes"], found["n_iter"]) == (4, [2, 2], 2)
    assert (found["columns"], found["rows"], found["incomplete_rows"]) == (["staff", "sales"], 4, 1)
    assert found["left_out"] == {
        "no": "row number",
        "name": "text",
        "zip": "codes with leading zeros",
    }


def test_scale_is_suggested_and_keeps_the_users_units(command, shops):
    assert re.search("sales holds 100.0% of the variance.*--scale", command(FIT).out)
    found = facts(command, f"{FIT} --scale")
    np.testing.assert_allclose(found["centers"], [[3, 1000], [21, 9000]])
    (note,) = found["notes"]
    assert found["inertia"] == pytest.approx(4 / 82)
    assert note.startswith("20% of the rows lack a value; --impute")


def test_a_constant_column_stays_constant_when_scaled(command):
    Path("t.csv").write_text("x,y\n" + "".join(f"0.1,{y}\n" for y in (1, 1, 1, 5, 5, 5, 5)))
    found = facts(command, "fit t.csv -k 2 --scale")
    assert (found["inertia"], [x for x, _ in found["centers"]]) == (0, [0.1, 0.1])


def test_unlabelled_totals_are_pointed_out(command):
    Path("t.csv").write_text("x,y\n3,1\n1,4\n4,2\n2,5\n10,12\n")
    assert "line 6 is the sum of the rows above" in command("fit t.csv -k 2").out


def test_a_column_that_costs_most_rows_is_pointed_out(command):
    Path("t.csv").write_text("x,y\n3,\n1,4\n4,\n")
    assert "most rows lack y; --ignore" in command("fit t.csv -k 1").out


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ("--columns 'SALES, no'", ["sales", "no"]),
        ("--columns 1,4-5", ["no", "staff", "sales"]),
        ("--ignore staff", ["sales"]),
    ],
)
def test_choosing_columns(command, shops, options, columns):
    assert facts(command, f"fit shops.csv -k 2 {options}")["columns"] == columns


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_it_is_the_librarys_fit_with_seed_0(command, metric):
    np.save("x.npy", X := np.random.default_rng(1).normal(size=(200, 3)).astype(np.float32))
    line = f"fit x.npy -k 6 --init random --metric {metric}"
    for seed, option in ((0, ""), (7, "--seed 7")):
        result = gpukmeans.fit(X, 6, "random", metric=metric, random_state=seed, backend="numpy")
        assert facts(command, f"{line} {option}")["centers"] == result.centers.tolist()


def test_k_is_chosen(command):
    np.save("x.npy", blobs())
    assert facts(command, "fit x.npy -k auto")["k"] == 3
    found = facts(command, "fit x.npy -k 1-4 --plot k.svg")
    assert (found["k"], found["scores"]["k"]) == (3, [1, 2, 3, 4])
    assert "chosen: k = 3" in Path("k.svg").read_text()
    assert (found["evidence"], found["runner_up"] in (2, 4)) == ("strong", True)
    printed = command("fit x.npy -k 1-4").out
    assert printed.index(found["verdict"]) < printed.index("size") < printed.index("silhouette")
    np.save("one.npy", blobs(k=1))
    assert "no clear clusters were found; -k 2-4" in command("fit one.npy -k 1-4").out


def test_every_format_gives_the_same_centres(command):
    X = blobs()
    np.save("x.npy", np.asfortranarray(X))
    np.savetxt("x.txt", X)
    columns = {f"x{at}": X[:, at] for at in range(4)}
    pq.write_table(pa.table({"id": range(90), "when": [True] * 90, **columns}), "x.parquet")
    pq.write_table(pa.table({"words": X[:, 0], "vector": list(X)}), "vectors.parquet")
    for folder, parts in (("shards", np.split(X, 15)), ("single", X)):
        Path(folder).mkdir()
        for number, part in enumerate(parts):
            np.save(f"{folder}/part-{number}.npy", part)
    expected = gpukmeans.fit(X, 3, "random", random_state=0, backend="numpy").centers
    for source in ("x.npy", "x.txt", "x.parquet", "vectors.parquet", "shards", "single"):
        found = facts(command, f"fit {source} -k 3 --init random --model m")
        np.testing.assert_allclose(found["centers"], expected, atol=1e-6, err_msg=source)
        for other in (source, "x.npy"):
            assert facts(command, f"predict m {other}")["sizes"] == found["sizes"]
    assert sum(facts(command, "predict m single/part-0.npy")["sizes"]) == 1


def test_files_are_joined_by_column_name(command, shops):
    Path("more.tsv").write_text("Sales\tStaff\n9000\t24\n")
    found = facts(command, "fit shops.csv more.tsv -k 2 --init start.csv")
    assert found["centers"] == [[3, 1000], [22, 9000]]


def test_an_empty_partition_is_passed_over(command):
    table = pa.table({"x": [1.5, 4.5]})
    pq.write_table(table[:0], "part-0.parquet")
    pq.write_table(table, "part-1.parquet")
    assert facts(command, "fit . -k 1")["centers"] == [[3]]
    assert "part-0.parquet: there are no rows" in command("fit part-0.parquet -k 1", status=1).err


def test_an_array_beyond_the_memory_streams(command, monkeypatch):
    np.save("x.npy", blobs(n=3000))
    monkeypatch.setattr("gpukmeans._io.preparation.blocks.BLOCK_VALUES", 900)
    line, read, reader = "fit x.npy -k 3 --backend cpu", [], Shards.read
    whole = facts(command, line)
    monkeypatch.setattr("gpukmeans._backends.cpu.device.free_bytes", lambda: 200_000)
    monkeypatch.setattr(Shards, "read", lambda *a: read.append(a[1]) or reader(*a))
    assert facts(command, line) == whole
    assert 0 < max(span.stop - span.start for span in read) < 1000


def test_predict_matches_names_and_scales(command, shops):
    command(f"{FIT} --scale --model m --output fitted.csv")
    assert command("predict m shops.csv").out == Path("fitted.csv").read_text()
    # Unscaled, sales alone would decide, and the other way.
    Path("new.csv").write_text("Sales;note;Staff\n4000;a;21,5\n6000;b;2\n1;c;\n")
    assert facts(command, "predict m new.csv")["labels"] == [1, 0, None]
    Path("bare.csv").write_text("21.5,4000\n")
    found = facts(command, "predict m bare.csv")
    assert (found["labels"], "taken in order" in found["notes"][-1]) == ([1], True)
    Path("none.csv").write_text("staff,sales\n,5\n")
    assert facts(command, "predict m none.csv")["labels"] == [None]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nowhere.csv -k 2", "nowhere.csv: No such file"),
        ("fit shops.csv", "required: -k"),
        ("fit shops.csv -k 0", "'0' is not auto"),
        ("fit shops.csv -k 5", r"k = 5 is more than the 4 rows with no value missing \(see staff"),
        ("fit shops.csv -k 2 --columns size", "no column 'size'; its 5 are no, name"),
        ("fit shops.csv -k 2 --columns name", "'name' has 5 different values, such as 'North'"),
        ("fit shops.csv -k 2 --ignore 4-5", "no column to cluster"),
        ("fit shops.csv -k 2 --init best", "--init best is not a file"),
        ("fit shops.csv -k 3 --init start.csv", "2 complete rows, but k = 3"),
        ("fit shops.csv -k 2 --backend tpu", "backend must be"),
        ("fit shops.csv -k 2 --encoding runes", "not a known encoding"),
        ("fit shops.csv -k 2 --encoding utf-32", "check --encoding"),
        ("fit shops.csv -k 2 --plot p.doc", r"\.png"),
        ("fit shops.csv -k 2 -o out.xlsx", r"must end in \.csv"),
        ("fit shops.csv -k 2 --keep name", "--keep chooses the columns of --output"),
        ("fit shops.csv -k 2 --keep url -o out.csv", "no column 'url'"),
        ("fit shops.csv -k 2 -o no/out.csv", "there is no folder"),
        ("fit shops.csv -k 2 -o x --model x", "both name x"),
        ("fit shops.csv zero.csv -k 2", "shops.csv has no column 'x'"),
        ("fit zero.csv -k 1 --metric cosine --impute", "row 1 of zero.csv is all zeros"),
        ("fit shops.csv three.npy -k 2", "cannot be mixed"),
        ("fit three.npy four.npy -k 2", "four.npy has 4 values in a row, but three.npy has 3"),
        ("fit objects.npy -k 1", "objects.npy: .*objects"),
        ("fit cut.npy -k 1", "cut.npy: "),
        ("fit cut.parquet -k 1", "cut.parquet: "),
        ("fit ragged.parquet -k 1", "row 2, column 'v': the vector has 1 values, and most have 2"),
        ("predict shops.csv shops.csv", "shops.csv"),
        ("predict m zero.csv", "no column 'staff'"),
        ("predict m three.npy", "3 columns of numbers .* the centres have 2"),
        ("predict m shops.csv -o m", "would replace an input"),
    ],
)
def test_a_mistake_is_one_line(command, shops, line, message):
    command(f"{FIT} --model m")
    Path("zero.csv").write_text("x,y\n1,2\n0,0\n")
    np.save("three.npy", blobs(d=3))
    np.save("four.npy", blobs())
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("four.npy").read_bytes()[:200])
    Path("cut.parquet").write_bytes(b"PAR1 and no more")
    pq.write_table(pa.table({"v": [[1, 2], [3, 4], [5]]}), "ragged.parquet")
    done = command(line, status=2 if re.search("required|is not auto|known", message) else 1)
    assert re.fullmatch(f"gpukmeans: error: .*{message}.*\n", done.err)
    assert not done.out


def test_a_warning_is_one_line(command, shops):
    line = "fit shops.csv -k 3 --columns sales --missing 5000 --backend numpy"
    done = subprocess.run(
        [sys.executable, "-m", "gpukmeans", *line.split()],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(PAGE.parents[1])},
        check=True,
    )
    assert re.search("^gpukmeans: warning: X has fewer than k distinct rows", done.stderr, re.M)


def test_control_characters_do_not_reach_the_terminal(command):
    Path("t.csv").write_text("\x1b[31mred,y\n1,2\n5,7\n")
    out = command("fit t.csv -k 1").out
    assert ("\x1b" in out, r"\x1b[31mred" in out) == (False, True)


def test_long_work_shows_progress(command, shops, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.001)
    fit = gpukmeans.fit

    def wait_to_be_shown(step):
        wait_for(lambda: f"s] k = 2, round {step.number}: " in capsys.readouterr().err)

    monkeypatch.setattr(gpukmeans, "fit", functools.partial(fit, callback=wait_to_be_shown))
    assert "converged after 2 rounds" in command(FIT).out


def test_a_checkpoint_serves_the_same_command_only(command, shops):
    line = f"{FIT} --checkpoint place"
    assert command(line).out == command(line).out == command(FIT).out
    assert "from another fit" in command(f"{line} --scale", status=1).err
    assert "both name" in command(f"{line} --model place", status=1).err
    assert "one number" in command("fit shops.csv -k 1-2 --checkpoint other", status=1).err


def test_info_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    out = command("info").out
    assert re.search(r"^cpu +works", out, re.M)
    assert re.search(r"^cuda +does not work: CuPy.*gpukmeans\[cuda13\]", out, re.M)
    assert re.search(r"^pictures +do not work.*gpukmeans\[plot\]", out, re.M)
    assert "gpukmeans[plot]" in command("demo --plot", status=1).err


def test_the_manuals_session(command):
    """`cat FILE` shows a file, and makes it if no command has."""
    session = "".join(re.findall(r"```console\n(.*?)```", PAGE.read_text("utf-8"), re.S))
    steps = re.findall(r"^\$ (\S+) (.*)\n((?:(?!\$ ).*\n)*)", session, re.M)
    assert len(steps) > 3
    for program, line, shown in steps:
        if program == "gpukmeans":
            assert command(f"{line} --backend auto").out == shown
        elif Path(line).exists():
            assert Path(line).read_text() == shown
        else:
            Path(line).write_text(shown)


def test_patterns_are_expanded_where_the_shell_leaves_them(command):
    for name, x in (("a10.csv", 9), ("a2.csv", 3), ("b[1].csv", 4), ("b1.csv", 7)):
        Path(name).write_text(f"x\n{x}\n")
    command("fit a*.csv b[1].csv -k 1 -o out.tsv")
    assert [line[0] for line in Path("out.tsv").read_text().splitlines()] == list("x394")
    assert "c*.csv: No such file" in command("fit c*.csv -k 1", status=1).err


def test_an_array_that_is_saved_anew_during_the_fit(command, monkeypatch):
    np.save("x.npy", X := blobs())
    line, fit = "fit x.npy -k 3 --init random --backend cpu", gpukmeans.fit
    expected = facts(command, line)
    shorten = functools.partial(fit, callback=lambda step: np.save("x.npy", -X[:5]))
    monkeypatch.setattr(gpukmeans, "fit", shorten)
    found = facts(command, line)
    assert "cannot be described: x.npy was changed" in found["notes"].pop()
    assert found == expected | {"description": None}


def test_the_demo_draws_its_rounds(command):
    pytest.importorskip("matplotlib")
    with warnings.catch_warnings(action="error", category=UserWarning):
        command("demo --plot")
    assert Path("watermelon.png").read_bytes().startswith(b"\x89PNG")


def test_compile_makes_a_call_of_each_kind_and_names_the_cache(command):
    assert str(cache_directory("cpu")) in command("compile").out
