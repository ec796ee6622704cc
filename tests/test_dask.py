"""Dask arrays, on worker processes that these tests start on the loopback interface."""

import contextlib
import dataclasses
import gc
import os
import signal
import time

import numpy as np
import pytest

import gpukmeans
from gpukmeans import fit
from gpukmeans._scaling import Scaling
from tests import problems
from tests.cuda.routes import any_gpu

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
from gpukmeans.backends.split import cluster, parts  # noqa: E402

X = problems.blobs(np.random.default_rng(0), 3000, 6).astype(np.float32)
CHUNKS = ((1000, 0, 1, 499, 700, 800), (4, 2))


@contextlib.contextmanager
def local_client(**shape):
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    # The scheduler serves its health pages even with no dashboard.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**loopback, scheduler_kwargs=quiet, **shape) as machines,
        distributed.Client(machines, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    with local_client(n_workers=2, threads_per_worker=2) as client:
        yield client


@pytest.fixture
def client(processes):
    with processes.as_current():
        yield processes


def shown(result):
    arrays = result.centers, result.labels, result.distances, result.sizes
    return [np.asarray(array).tobytes() for array in arrays], result.inertia, result.n_iter


@pytest.mark.parametrize("limit", [None, 60_000], ids=["kept", "streamed"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_same_bits(client, metric, limit, monkeypatch):
    if metric == "cosine":
        monkeypatch.setattr(cluster, "SMALL_BYTES", 0)
    weights = np.random.default_rng(0).random(len(X)) * (np.arange(len(X)) > 1200)
    init = np.concatenate([X[:6], X[:2]])  # two clusters start empty
    for options in ({"max_iter": 6}, {"sample_weight": weights, "tol": 0.01}):
        # This comes first, so that the workers find most kernels compiled.
        expected = fit(X, 8, init, metric=metric, **options)
        got = fit(da.from_array(X, CHUNKS), 8, init, metric=metric, memory_limit=limit, **options)
        assert shown(got) == shown(expected)
    assert (got.backend, type(got.centers)) == ("dask", np.ndarray)
    assert got.labels.chunks == got.distances.chunks == ((1000, 1, 499, 700, 800),)


def test_predict_and_the_rest_of_the_result(client, tmp_path):
    rows, scaling = da.from_array(X, CHUNKS), Scaling(X.mean(axis=0), X.std(axis=0))
    model = dataclasses.replace(fit(scaling.apply(X), 5, X[:5] / 9), scaling=scaling)
    labels = model.predict(rows)
    assert isinstance(labels, da.Array)
    np.testing.assert_array_equal(labels, model.labels)
    for count in (1, 3):
        np.testing.assert_array_equal(model.nearest(rows, count), model.nearest(X, count))
    positive = rows[rows[:, 0] > 0]  # of a length that Dask does not know
    np.testing.assert_array_equal(model.predict(positive), model.labels[X[:, 0] > 0])

    result, expected = (fit(source, 4, X[:4], max_iter=1) for source in (rows, X))
    np.testing.assert_array_equal(result.members(1), expected.members(1))
    result.save(tmp_path / "model")
    assert shown(gpukmeans.load(tmp_path / "model")) == shown(expected)
    got, expected = (gpukmeans.choose_k(x, [6, 7], random_state=0, max_iter=2) for x in (rows, X))
    assert got.k == expected.k


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_a_start_takes_few_passes_and_few_rows(client, init, monkeypatch):
    rng, k = np.random.default_rng(0), 60
    rows = 100 * problems.noise(rng, k - 1, 8)[rng.integers(k - 1, size=300_000)]
    rows += problems.noise(rng, *rows.shape)
    rows[123_456] = 1e5
    passes, fetched, calls, given = [], [], cluster.DaskCrew._calls, cluster.SplitEngine.given_rows
    monkeypatch.setattr(cluster.DaskCrew, "_calls", lambda *a: passes.append(a[1]) or calls(*a))
    monkeypatch.setattr(
        cluster.SplitEngine, "given_rows", lambda *a: fetched.append(len(a[1])) or given(*a)
    )
    options = {"random_state": 0, "max_iter": 2}
    result = fit(client.persist(da.from_array(rows, (100_000, 8))), k, init, **options)
    assert passes.count(parts.Part.mass) <= 5
    assert sum(fetched) < len(rows) / 6
    assert result.inertia < 1.05 * fit(rows, k, init, **options).inertia


@pytest.mark.parametrize("limit", [None, 60_000], ids=["kept", "streamed"])
def test_a_killed_worker_changes_nothing(client, limit, monkeypatch):
    monkeypatch.setattr(cluster, "SMALL_BYTES", 0)  # so that it may take the centres with it
    rows, killed = problems.noise(np.random.default_rng(0), 3000, 4), []

    def kill_the_busiest(step):
        if step.number == 3:
            held = client.run(lambda: (len(cluster._claims), os.getpid()))
            killed.append(max(held.values())[1])
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    options = {"max_iter": 7, "memory_limit": limit, "callback": kill_the_busiest}
    result = fit(da.from_array(rows, (300, 4)), 9, rows[:9], **options)
    assert shown(result) == shown(fit(rows, 9, rows[:9], max_iter=7))
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


def test_the_workers_keep_nothing_once_the_result_is_dropped(client):
    result = fit(da.from_array(X, CHUNKS), 3, X[:3], max_iter=2)
    del result
    gc.collect()
    deadline = time.monotonic() + 30
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_refusals(client):
    rows = X.copy()
    rows[2500, 4] = np.nan
    with pytest.raises(ValueError, match=r"^X holds NaN at row 2500, column 4"):
        fit(da.from_array(rows, CHUNKS), 3)
    with pytest.raises(ValueError, match="medians of parts do not add"):
        fit(da.from_array(rows, CHUNKS), 3, metric="manhattan")
    with pytest.raises(ValueError, match=r"^backend must be .* on Dask"):
        fit(da.from_array(X), 3, backend="cuda:1")
    with pytest.raises(ValueError, match=r"chunk of X at row \d+ should be 1000×6 float32"):
        fit(da.from_array(X, (1000, 6)).map_blocks(lambda block: block[1:]), 3)
    with pytest.warns(UserWarning, match=r"fewer than k distinct rows \(1 that"):
        fit(da.ones((50, 2), chunks=20), 2)


def test_no_client():
    with pytest.raises(ValueError, match=r"no dask.distributed.Client; start one"):
        fit(da.from_array(X), 3)


@pytest.mark.parametrize("limit", [None, 150_000], ids=["kept", "streamed"])
def test_workers_on_cuda(limit):
    """The workers are threads here, so that they see an emulated card too."""
    with any_gpu(), local_client(n_workers=1, processes=False) as client, client.as_current():
        rows = da.from_array(X[:900], (300, 6))
        got = shown(fit(rows, 4, X[:4], max_iter=3, backend="cuda", memory_limit=limit))
    assert got == shown(fit(X[:900], 4, X[:4], max_iter=3, backend="cpu"))
