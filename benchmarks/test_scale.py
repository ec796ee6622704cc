"""Shards streamed under a memory limit beside scikit-learn in memory, and Dask beside dask-ml."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import gpukmeans
from benchmarks.datasets import starting_centers

KMeans = pytest.importorskip("sklearn.cluster").KMeans
ROUNDS = 10
LIMIT = 256 << 20
SHARD_BYTES = 1.5e9

# A process of its own, since the peak of this one includes whatever ran before.
PEAK = """
import sys, gpukmeans
gpukmeans.fit(sys.argv[1:], 64, max_iter=3, random_state=0, backend="cpu", memory_limit=256 << 20)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.fixture(scope="module")
def shards(load, tmp_path_factory):
    """1.5 GB of SIFT: the same descriptors in each file, each time with noise of their own."""
    X, folder, rng = load("sift"), tmp_path_factory.mktemp("shards"), np.random.default_rng(0)
    paths = [folder / f"{at}.npy" for at in range(round(SHARD_BYTES / X.nbytes))]
    for path in paths:
        np.save(path, X + rng.random(X.shape, X.dtype))
    yield paths
    for path in paths:
        path.unlink()


@pytest.mark.parametrize("library", ["gpukmeans", "scikit-learn"])
@pytest.mark.parametrize("k", [16, 128])
def test_streaming(measure, shards, threads, k, library):
    init = starting_centers(first := np.load(shards[0]), k)
    if library == "gpukmeans":
        options = {"backend": "cpu", "n_threads": threads, "memory_limit": LIMIT}
        job = functools.partial(gpukmeans.fit, k=k, init=init, max_iter=ROUNDS, **options)
        whole, some = shards, shards[:2]
    else:
        job = KMeans(k, init=init, n_init=1, max_iter=ROUNDS, tol=0, copy_x=False).fit
        whole, some = np.concatenate([np.load(path) for path in shards]), first[:5000].copy()
    table = f"1.5 GB of shards under 256 MiB, and scikit-learn in memory, for {ROUNDS} rounds"
    measure(table, f"k = {k}", library, lambda: job(whole), lambda: job(some), shortened=1000)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_resident_memory(benchmark, shards, capsys):
    command = [sys.executable, "-c", PEAK, *shards]
    kibibytes = benchmark.pedantic(subprocess.check_output, (command,), rounds=1)
    benchmark.extra_info["peak_mb"] = peak = int(kibibytes) / 1024
    with capsys.disabled():
        print(f"\nThe whole process, over 1.5 GB of shards under 256 MiB: {peak:.0f} MiB at most")


@pytest.fixture(scope="module")
def client(request):
    distributed = pytest.importorskip("distributed")
    workers = min(4, request.config.getoption("threads"))
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        host="127.0.0.1",
        n_workers=workers,
        threads_per_worker=request.config.getoption("threads") // workers,
        dashboard_address=None,
        scheduler_kwargs=quiet,
    ) as started:
        yield started


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("library", ["gpukmeans", "dask-ml"])
@pytest.mark.parametrize(("name", "k"), [("sift", 32), ("sift", 256), ("flights", 100)])
def test_dask(measure, client, load, threads, name, k, library):
    import dask.array as da
    from distributed import wait

    X = load(name)
    init, rows = starting_centers(X, k), da.from_array(X, (-(-len(X) // (2 * threads)), -1))
    wait(rows := client.persist(rows.map_blocks(np.array)))

    def job(rounds=ROUNDS):
        if library == "gpukmeans":
            return gpukmeans.fit(rows, k, init, max_iter=rounds, backend="cpu").labels.compute()
        peer = pytest.importorskip("dask_ml.cluster").KMeans(k, init=init, max_iter=rounds, tol=0)
        return peer.fit(rows).labels_.compute()

    case = f"{name} {len(X):,}×{X.shape[1]} {X.dtype}, k = {k}"
    table = f"Dask, on worker processes of one machine, for {ROUNDS} rounds"
    measure(table, case, library, job, functools.partial(job, 1), shortened=ROUNDS / 3)
