"""Dask arrays, on worker processes that these tests start on the loopback interface."""

import contextlib
import copy
import dataclasses
import gc
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpukmeans
from gpukmeans import KMeans, fit
from gpukmeans._io.scaling import Scaling
from tests.support import problems
from tests.support.cuda_routes import any_gpu

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
from gpukmeans._backends.partitioned import cluster, parts  # noqa: E402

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
def test_size_limits(client, limit):
    options = {"max_size": 400, "fixed": X[-1:], "max_iter": 1}
    expected, rows = fit(X, 8, X[:8], **options), da.from_array(X, CHUNKS)
    got = fit(rows, 8, X[:8], memory_limit=limit, **options)
    assert shown(got) == shown(expected)
    np.testing.assert_array_equal(got.predict(rows).compute(), expected.predict(X))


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
    passes, fetched, calls, given = (
        [],
        [],
        cluster.DaskExecutor._calls,
        cluster.PartitionedDataset.given_rows,
    )
    monkeypatch.setattr(cluster.DaskExecutor, "_calls", lambda *a: passes.append(a[1]) or calls(*a))
    monkeypatch.setattr(
        cluster.PartitionedDataset, "given_rows", lambda *a: fetched.append(len(a[1])) or given(*a)
    )
    options = {"random_state": 0, "max_iter": 2}
    result = fit(client.persist(da.from_array(rows, (100_000, 8))), k, init, **options)
    assert passes.count(parts.Part.total_d2) <= 5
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


def test_masked_and_sparse_chunks(client):
    (rows := X.copy())[2500, 4] = -9999
    masked, model = da.ma.masked_equal(da.from_array(rows, CHUNKS), -9999), fit(X, 3, X[:3])
    scaled = dataclasses.replace(model, scaling=Scaling(np.zeros(6), np.ones(6)))
    for call in (lambda X: fit(X, 3), scaled.predict, scaled.scaling.apply):
        with pytest.raises(ValueError, match=r"^X has a masked value at row 2500, column 4"):
            call(masked)
    with pytest.raises(ValueError, match=r"^sample_weight has a masked value at row 2500"):
        fit(X, 3, sample_weight=masked[:, 4])
    np.testing.assert_array_equal(model.predict(masked[:2500]), model.labels[:2500])
    for meta in (None, X[:0]):
        sparse = da.from_array(X, (1500, 6)).map_blocks(scipy.sparse.csr_array, meta=meta)
        with pytest.raises(ValueError, match=r"^X has sparse chunks.*toarray"):
            fit(sparse, 3)


FRAME = pd.DataFrame(X, columns=list("abcdef"))


def test_frames_and_lists_stay_on_the_workers(client):
    frame, rows = dd.from_pandas(FRAME, npartitions=2), da.from_array(X, (1500, 6))
    reversed_ = frame[list("fedcba")].assign(note="text")
    expected = fit(X, 3, X[:3], max_iter=1)
    mixed = [FRAME[:1500], reversed_.partitions[1:]]
    for source in ([rows[:0], rows[:1500], rows[1500:]], mixed, frame):
        result = fit(source, 3, X[:3], max_iter=1)
        assert (result.backend, shown(result)) == ("dask", shown(expected))
    assert result.columns == tuple("abcdef")
    np.testing.assert_array_equal(result.predict(reversed_).compute(), expected.labels)
    with pytest.raises(ValueError, match=r"column 'note' of X .* text"):
        fit(reversed_, 3)
    gap = pd.DataFrame({"n": pd.array([1, 2, 3, None], "Int64")})
    with pytest.raises(ValueError, match="NaN at row 3, column 'n'"):
        fit(dd.from_pandas(gap, npartitions=2), 1)


def test_the_estimator_runs_on_the_workers(client):
    model, expected = (KMeans(3, init=X[:3], max_iter=1, tol=0) for _ in range(2))
    for here, there in ((X, da.from_array(X)), (FRAME, dd.from_pandas(FRAME, npartitions=2))):
        assert shown(model.fit(there).clustering_) == shown(expected.fit(here).clustering_)
        assert (model.clustering_.backend, model.n_features_in_) == ("dask", 6)
    np.testing.assert_array_equal(model.transform(there).compute(), expected.transform(here))
    model.partial_fit(there), expected.partial_fit(here)
    assert shown(model.clustering_) == shown(expected.clustering_)
    assert pickle.loads(pickle.dumps(model)).labels_.tolist() == expected.labels_.tolist()


def test_a_result_after_its_client_has_closed(processes, tmp_path):
    expected = fit(X, 3, X[:3], max_iter=1)
    with distributed.Client(processes.cluster, set_as_default=False) as own:
        with own.as_current():
            result = fit(da.from_array(X, (1500, 6)), 3, X[:3], max_iter=1)
            limited = fit(da.from_array(X[:60]), 3, X[:3], max_iter=1, max_size=60)
        pickled = pickle.dumps(result)
    assert shown(pickle.loads(pickled)) == shown(expected)
    assert limited.describe(X[:60]).sizes.tolist() == limited.sizes.tolist()
    with pytest.raises(ValueError, match=r"client is closed.*labels=False"):
        result.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"client is closed.*predict"):
        result.members(0)
    result.save(tmp_path / "model", labels=False)
    with pytest.warns(UserWarning, match="client is closed"):
        pickled = pickle.dumps(result)
    for model in (gpukmeans.load(tmp_path / "model"), pickle.loads(pickled)):
        assert (model.labels, model.predict(X).tolist()) == (None, expected.labels.tolist())


@pytest.mark.parametrize("machine", ["scheduler", "worker"])
def test_a_machine_without_the_package_is_named(processes, machine):
    def swap(package):
        before, sys.modules["gpukmeans"] = sys.modules.get("gpukmeans"), package
        sys.modules["hidden_gpukmeans"] = before

    def restore():
        if (package := sys.modules.pop("hidden_gpukmeans")) is None:
            del sys.modules["gpukmeans"]
        else:
            sys.modules["gpukmeans"] = package

    with distributed.Client(processes.cluster, set_as_default=False) as own, own.as_current():
        run = own.run_on_scheduler if machine == "scheduler" else own.run
        run(swap, None)
        try:
            with pytest.raises(ImportError, match=f"not installed on the Dask {machine}"):
                fit(da.from_array(X), 3)
        finally:
            run(restore)


def test_fits_at_the_same_time_leave_dasks_settings_alone(client, monkeypatch):
    compute = client.compute
    monkeypatch.setattr(client, "compute", lambda *a, **k: time.sleep(0.005) or compute(*a, **k))

    def fit_with(k):
        with client.as_current():
            return shown(fit(da.from_array(X, (1500, 6)), k, X[:k], max_iter=2))

    before = copy.deepcopy(dask.config.config)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(fit_with, [2, 3, 4]))
    assert dask.config.config == before
    assert results == [shown(fit(X, k, X[:k], max_iter=2)) for k in (2, 3, 4)]


def test_with_no_client_frames_are_fetched_and_matched_by_name():
    expected, frame = fit(FRAME, 3, X[:3]), dd.from_pandas(FRAME, npartitions=2)
    assert expected.predict(frame[list("fedcba")]).tolist() == expected.labels.tolist()
    model = KMeans(3, init=X[:3], tol=0).fit(da.from_array(X, CHUNKS))
    assert model.labels_.tolist() == expected.labels.tolist()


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


def test_a_manhattan_step_is_refused_like_its_fit(client):
    model = gpukmeans.KMeans(3, init=X[:3], metric="manhattan", backend="cpu").fit(X[:50])
    with pytest.raises(ValueError, match="needs all the rows in the memory of one device"):
        model.partial_fit(da.from_array(X, (1500, 6)))
