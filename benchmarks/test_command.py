"""`gpukmeans fit` on a million-row CSV file, beside a script of pandas and scikit-learn.

Each time is a whole process: imports, reading, the plain fit and, in one case, writing.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

pandas = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

ROWS, COLUMNS, K = 1_000_000, 8, 8

SCRIPT = """
import sys
import pandas
from sklearn.cluster import KMeans

table = pandas.read_csv(sys.argv[1])
X = table.drop(columns=["id", "region"]).to_numpy()
model = KMeans(int(sys.argv[2]), random_state=0).fit(X)
print(model.inertia_, model.cluster_centers_)
for path in sys.argv[3:]:
    table.assign(cluster=model.labels_, distance=model.transform(X).min(axis=1)).to_csv(
        path, index=False
    )
"""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 2, (K, COLUMNS))[rng.integers(K, size=ROWS)]
    X += rng.normal(size=X.shape)
    frame = pandas.DataFrame(X.round(4)).add_prefix("x")
    frame.insert(0, "id", np.arange(1, ROWS + 1))
    frame.insert(1, "region", rng.choice(["north", "south", "east", "west"], ROWS))
    path = tmp_path_factory.mktemp("command") / "table.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("library", ["gpukmeans", "pandas and scikit-learn"])
@pytest.mark.parametrize("writes", [False, True])
def test_a_million_rows(measure, table, library, writes):
    output = [table.with_name("clustered.csv")] * writes
    if library == "gpukmeans":
        options = ["-k", str(K), "--backend", "cpu", *["--output"] * writes]
        command = [sys.executable, "-m", "gpukmeans", "fit", table, *options, *output]
    else:
        command = [sys.executable, "-c", SCRIPT, table, str(K), *output]
    case = f"{ROWS:,}×{COLUMNS}, k = {K}, {'rows written back' if writes else 'summary only'}"

    # Both keep their bytecode, as installed packages do and a read-only checkout cannot.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(table.parent / "pyc")}

    def job():
        subprocess.run(command, env=os.environ | bytecode, check=True, capture_output=True)

    measure("A CSV file, from end to end", case, library, job)
