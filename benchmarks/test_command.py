"""The command on large files: a CSV file beside pandas and scikit-learn, and Parquet shards.

Each figure is that of a whole process: imports, reading, the default fit and any writing. The
files are made on first use, in `--data`, and take 11 GB.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

pytest.importorskip("pandas")
pytest.importorskip("sklearn")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peaks are in Linux's units")

COLUMNS, K = 8, 8
SHARDS, SHARD_ROWS, DIMENSIONS, TOPICS = 40, 82_000, 768, 64

SCRIPT = """
import json, sys
import pandas
from sklearn.cluster import KMeans

table = pandas.read_csv(sys.argv[1])
X = table.drop(columns=["id", "region"]).to_numpy()
model = KMeans(int(sys.argv[2]), random_state=0).fit(X)
print(json.dumps({"inertia": model.inertia_, "centers": model.cluster_centers_.tolist()}))
for path in sys.argv[3:]:
    table.assign(cluster=model.labels_, distance=model.transform(X).min(axis=1)).to_csv(
        path, index=False
    )
"""
# A process inherits its parent's peak, so a small one stands between pytest and the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture
def folder(request):
    (path := request.config.getoption("data") / "command").mkdir(parents=True, exist_ok=True)
    return path


def run(folder, *arguments):
    """What Python prints as JSON when given these arguments, and its peak resident megabytes."""
    # Both keep their bytecode, as installed packages do and a read-only checkout cannot.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    summary, kibibytes = subprocess.check_output(command, env=os.environ | bytecode).splitlines()
    return json.loads(summary), int(kibibytes) * 1024 / 1e6


def csv_file(folder, rows):
    if not (path := folder / f"{rows}.csv").exists():
        rng = np.random.default_rng(0)
        X = rng.normal(0, 2, (K, COLUMNS))[rng.integers(K, size=rows)]
        X += rng.normal(size=X.shape)
        regions = pa.array(["north", "south", "east", "west"]).take(rng.integers(4, size=rows))
        numbers = {f"x{at}": column.round(4) for at, column in enumerate(X.T)}
        table = pa.table({"id": np.arange(1, rows + 1), "region": regions, **numbers})
        csv.write_csv(table, partial := folder / "partial", csv.WriteOptions(quoting_style="none"))
        partial.rename(path)
    return path


def parquet_shards(folder):
    """Embeddings around some topics, each with an identifier and an address."""
    (shards := folder / "shards").mkdir(exist_ok=True)
    topics = np.random.default_rng(0).standard_normal((TOPICS, DIMENSIONS), np.float32)
    for at in range(SHARDS):
        if not (path := shards / f"part-{at}.parquet").exists():
            rng = np.random.default_rng([1, at])
            X = rng.standard_normal((SHARD_ROWS, DIMENSIONS), np.float32)
            X += topics[rng.integers(TOPICS, size=SHARD_ROWS)]
            ids = range(at * SHARD_ROWS, (at + 1) * SHARD_ROWS)
            vectors = pa.ListArray.from_arrays(range(0, X.size + 1, DIMENSIONS), X.ravel())
            urls = [f"https://example.com/{id_}" for id_ in ids]
            table = pa.table({"id": ids, "url": urls, "embedding": vectors})
            parquet.write_table(table, partial := folder / "partial", use_dictionary=False)
            partial.rename(path)
    return shards


@pytest.mark.parametrize("library", ["gpukmeans", "pandas and scikit-learn"])
@pytest.mark.parametrize("writes", [False, True], ids=["summary", "rows"])
@pytest.mark.parametrize(("rows", "limit"), [(1_000_000, None), (10_000_000, "800MB")])
def test_a_csv_file(measure, benchmark, folder, tmp_path, rows, limit, writes, library):
    def job(table, limit):
        output = [tmp_path / "clustered.csv"] * writes
        if library != "gpukmeans":
            return run(folder, "-c", SCRIPT, table, K, *output)
        options = ["--json", "--backend", "cpu", *["--output"] * writes, *output]
        options += ["--memory-limit", limit] if limit else []
        return run(folder, "-m", "gpukmeans", "fit", table, "-k", K, *options)

    table = csv_file(folder, rows)
    job(csv_file(folder, 20_000), limit and "1MB")  # This compiles the kernels and the bytecode.
    case = f"{rows:,}×{COLUMNS}, k = {K}, {'rows written back' if writes else 'summary only'}"
    case += f", under {limit}" if limit else ""
    title = "A CSV file, from end to end"
    summary, peak = measure(title, case, library, lambda: job(table, limit), once=True)
    benchmark.extra_info.update(error=summary["inertia"], peak_mb=peak)


def test_the_peak_memory_of_parquet_shards(benchmark, folder, tmp_path, capsys):
    shards, output = parquet_shards(folder), tmp_path / "clusters.parquet"
    options = f"-k {TOPICS} --metric cosine --memory-limit 500MB --keep id,url --backend cpu --json"
    arguments = (folder, "-m", "gpukmeans", "fit", shards, *options.split(), "-o", output)
    summary, peak = benchmark.pedantic(run, arguments, rounds=1)
    assert summary["rows"] == parquet.read_metadata(output).num_rows == SHARDS * SHARD_ROWS
    benchmark.extra_info["peak_mb"] = peak
    size = sum(path.stat().st_size for path in shards.iterdir())
    with capsys.disabled():
        print(
            f"\n{size / 1e9:.1f} GB of shards under 500MB, in {summary['n_iter']} rounds: "
            f"{peak:.0f} MB at most, and {output.stat().st_size / 1e6:.0f} MB written"
        )
