"""Weights, limits on size and fixed centres, from the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpukmeans


@pytest.fixture
def stops(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(41, 2)).round(3), columns=["x", "y"])
    table["parcels"] = rng.integers(1, 9, 41)
    table.loc[40] = None
    table["name"] = "stop"
    table.to_csv("stops.csv", index=False)
    Path("depots.csv").write_text("depot,y,x\nnorth,3.5,0.5\n")
    return table[:40]


def test_the_command_gives_pythons_answer(command, stops):
    line = "fit stops.csv -k 4 --weights parcels --max-size 60,50,50,50 --fixed depots.csv --scale"
    facts = json.loads(command(f"{line} --json -o out.csv").out)
    options = {"sample_weight": stops["parcels"], "max_size": [60, 50, 50, 50], "scale": True}
    expected = gpukmeans.fit(
        stops[["x", "y"]], 4, fixed=[[0.5, 3.5]], random_state=0, backend="numpy", **options
    )
    assert pd.read_csv("out.csv")["cluster"][:40].tolist() == expected.labels.tolist()
    assert facts["centers"][0] == pytest.approx([0.5, 3.5])
    assert facts["weights"] == np.bincount(expected.labels, stops["parcels"]).tolist()
    assert (np.array(facts["weights"]) <= [60, 50, 50, 50]).all()
    assert facts["left_out"]["parcels"] == "the weights"


def test_one_fixed_centre_as_a_flat_array(command, stops):
    np.save("depot.npy", [0.5, 3.5])
    facts = json.loads(command("fit stops.csv -k 3 --columns x,y --fixed depot.npy --json").out)
    assert facts["centers"][0] == [0.5, 3.5]


def test_equal_sizes_and_predict_with_prices(command, stops):
    facts = json.loads(
        command("fit stops.csv -k 3 --columns x,y --equal-sizes --json --model m").out
    )
    assert sorted(facts["sizes"]) == [13, 13, 14]
    command("predict m stops.csv -o out.csv")
    model, got = gpukmeans.load("m"), pd.read_csv("out.csv")[:40]
    distances = np.linalg.norm(stops[["x", "y"]].to_numpy()[:, None] - model.centers, axis=2)
    assert got["cluster"].tolist() == model.predict(stops).tolist() != distances.argmin(1).tolist()
    np.testing.assert_allclose(got["distance"], distances[range(40), model.predict(stops)], 1e-5)

    facts = json.loads(command("fit stops.csv -k 3 --weights parcels --equal-sizes --json").out)
    assert np.abs(np.array(facts["weights"]) - stops["parcels"].sum() / 3).max() <= 8
    for kind, sizes in ("2,4", [10] * 4), ("2,5 --residual", [8] * 5):
        facts = json.loads(command(f"fit stops.csv -k {kind} --equal-sizes --json").out)
        assert facts["sizes"][-1] == sizes


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("-k 3 --max-size 13", 1, "has 40 rows"),
        ("-k 2 --max-size 1,000", 2, "not a number such as 1000"),
        ("-k auto --equal-sizes", 1, "give -k a number"),
        ("-k 2-4 --fixed depots.csv", 1, "--fixed needs one number"),
        ("-k 3 --equal-sizes --min-size 2", 1, "sets both limits"),
        ("-k 3 --weights x,y", 1, "takes one column"),
        ("-k 3 --weights name", 1, "name"),
        ("-k 3 --columns x,y --fixed depots.csv -o depots.csv", 1, "depots.csv"),
    ],
)
def test_refusals(command, stops, options, status, message):
    assert message in command(f"fit stops.csv {options}", status).err


@pytest.mark.parametrize(("weight", "fault"), [("", "is missing"), ("-2", "is -2")])
def test_a_bad_weight_names_its_line(command, weight, fault):
    Path("w.csv").write_text(f"x,w\n1.5,1\n2.5,{weight}\n0.5,1\n")
    error = command("fit w.csv -k 2 --weights w", 1).err
    assert "line 3" in error
    assert fault in error
