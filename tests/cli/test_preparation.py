"""The command's text columns, `--impute` and description, which are those of Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpukmeans
from tests.io.test_preparation import COLUMNS, customers, fit

FIT = f"fit t.csv -k 3 --init random --scale --columns {','.join(COLUMNS)}"


@pytest.mark.parametrize(("option", "missing"), [("", "skip"), ("--impute", "mean")])
def test_the_command_and_python_agree(command, option, missing):
    (table := customers()).to_csv("t.csv", index=False)
    expected = fit(table, columns=COLUMNS, scale=True, missing=missing)
    found = json.loads(command(f"{FIT} {option} --json --model m -o out.csv").out)
    assert pd.read_csv("out.csv")["cluster"].fillna(-1).tolist() == expected.labels.tolist()
    assert command("predict m t.csv").out == Path("out.csv").read_text()
    np.testing.assert_array_equal(gpukmeans.load("m").centers, expected.centers)

    description = expected.describe(table)
    assert found["description"]["means"] == description.means.tolist()
    assert found["description"]["typical_ids"] == description.typical_ids
    printed = command(f"{FIT} {option}").out
    assert str(description) in printed
    assert "plan has a value that is rare or new, and so no category, in 1 row" in printed
    assert ("--impute fills in" in printed) == (missing == "skip")
    assert "(age: 18, plan: 13)" in printed


def test_ids_are_found_in_any_chunk_of_any_file(command, monkeypatch):
    monkeypatch.setattr("gpukmeans._io.formats.text.BLOCK_BYTES", 1000)
    monkeypatch.setattr("gpukmeans._io.formats.text.TAIL_BYTES", 100)
    table = customers()
    table[:250].to_csv("a.csv", index=False)
    table[250:].to_csv("b.csv", index=False)
    found = json.loads(command("fit a.csv b.csv -k 3 --init random --json").out)["description"]
    assert found["typical_ids"] == [[f"c{row}" for row in own] for own in found["typical_rows"]]
    assert max(map(max, found["typical_rows"])) >= 250


def test_starting_centres_may_hold_text(command):
    (table := customers()).to_csv("t.csv", index=False)
    table[:3].to_csv("start.csv", index=False)
    command(f"{FIT} --init start.csv --model m")
    expected = fit(table, 3, table[:3], columns=COLUMNS, scale=True, missing="skip")
    np.testing.assert_array_equal(gpukmeans.load("m").centers, expected.centers)


def test_a_row_of_zeros_has_no_cluster_under_cosine(command):
    Path("t.csv").write_text("x,y\n1,2\n0,0\n,1\n2,1\n")
    printed = command("fit t.csv -k 1 --metric cosine --model m -o out.npy").out
    assert "Rows:     2, and 1 with a missing value" in printed
    assert "and 1 of zeros" in printed
    assert np.load("out.npy").tolist() == [0, -1, -1, 0]
    assert json.loads(command("predict m t.csv --json").out)["labels"] == [0, None, None, 0]
    assert gpukmeans.load("m").missing == "error"
