"""Trees and residual codes from the command."""

import json

import numpy as np
import pandas as pd
import pytest

import gpukmeans


@pytest.mark.parametrize(
    ("flag", "call"), [("", gpukmeans.fit_tree), ("--residual", gpukmeans.fit_residual)]
)
def test_the_command_gives_pythons_codes(command, flag, call):
    X = gpukmeans.datasets.watermelon()
    np.save("melons.npy", X)
    expected = call(X, (3, 7), "random", random_state=0, backend="numpy")
    done = command(f"fit melons.npy -k 3,7 {flag} --init random --model model -o codes.npy --json")
    facts = json.loads(done.out)
    assert (facts["ks"], facts["inertia"]) == ([3, 7], expected.inertia.tolist())
    np.testing.assert_array_equal(np.load("codes.npy"), expected.labels)
    predicted = json.loads(command("predict model melons.npy --json").out)
    assert (predicted["labels"], predicted["sizes"]) == (expected.labels.tolist(), facts["sizes"])


def test_a_table_gets_a_column_for_each_level(command, shops):
    printed = command("fit shops.csv -k 2,4 --scale --init k-means++ --model model -o out.csv").out
    assert "A tree (euclidean, on numpy), in scaled units" in printed
    assert "2 4 1 1 0" in " ".join(printed.split())
    written = pd.read_csv("out.csv")
    assert list(written)[-2:] == ["level1", "level2"]
    assert written["level2"].isna().tolist() == [False, False, True, False, False]
    assert written["level1"][0] == written["level1"][1] != written["level1"][3]
    assert command("predict model shops.csv").out.splitlines()[0].endswith("level1,level2")


@pytest.mark.parametrize(
    ("options", "message", "status"),
    [
        ("-k 2 --residual", "--residual needs each level's number", 1),
        ("-k 2,2 --residual --metric cosine", "--residual is Euclidean", 1),
        ("-k 2,3 --plot a.png", "--plot draws one level", 1),
        ("-k 2,3 --checkpoint saved", "--checkpoint needs one number", 1),
        ("-k 3,2", "they must rise", 1),
        ("-k 1,024", "is not auto, a count from 1, a range, or levels", 2),
    ],
)
def test_what_levels_cannot_do_is_refused(command, shops, options, message, status):
    assert message in command(f"fit shops.csv {options}", status).err


@pytest.mark.parametrize("flag", ["", "--residual"])
def test_equal_sizes(command, flag):
    np.save("melons.npy", gpukmeans.datasets.watermelon())
    done = command(f"fit melons.npy -k 3,6 {flag} --init random --equal-sizes --json")
    assert json.loads(done.out)["sizes"] == [[10] * 3, [5] * 6]
