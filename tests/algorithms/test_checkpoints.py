"""`checkpoint=`: the same result wherever a fit was cut off, and no other file is touched."""

import contextlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import gpukmeans
from gpukmeans._algorithms import checkpoint as checkpointing
from gpukmeans._core.protocols import Assigner
from gpukmeans._io import checkpoint_file
from tests.support import ROOT, SAMPLES

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3)).astype(np.float32)
WEIGHTS = RNG.integers(0, 4, len(X)) / 3
MELONS = gpukmeans.datasets.watermelon()


@pytest.fixture
def path(tmp_path, monkeypatch):
    # Over a thousand saves would wait for the disk, which only a power cut could tell.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return tmp_path / "fit.checkpoint"


def bits(result):
    arrays = map(np.asarray, (result.centers, result.labels, result.distances, result.sizes))
    return *(array.tobytes() for array in arrays), result.inertia, result.n_iter, result.converged


def resume_from_every_save(path, fit):
    """The fit saves at every chance, which gives every file that a kill could leave."""
    saves, write = [], checkpoint_file.write

    def recording(*arguments):
        write(*arguments)
        saves.append(path.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpointing, "LEAST_SECONDS", 0)
        patch.setattr(checkpointing, "SAVING_SHARE", np.inf)
        patch.setattr(checkpoint_file, "write", recording)
        whole = bits(fit(checkpoint=path))
    assert len(saves) > 3
    for content in saves:
        path.write_bytes(content)
        assert bits(fit(checkpoint=path)) == whole
    return whole


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "k-means++", "n_init": 3, "max_iter": 4},
        {"init": "random", "n_init": 3, "tol": 0.02, "sample_weight": WEIGHTS},
        {"init": "random", "metric": "cosine", "sample_weight": WEIGHTS},
        {"init": "k-means++", "metric": "manhattan", "n_init": 2, "sample_weight": WEIGHTS},
        {"init": X[[0, 0, 0, 1, 1]]},
        {"init": "random", "n_init": 2, "callback": lambda step: step.moved < 8},
        {"X": scipy.sparse.csr_array(X * (X > 0)), "init": "random"},
    ],
    ids=["auto", "max_iter", "tol", "cosine", "manhattan", "empty", "callback", "sparse"],
)
@pytest.mark.parametrize("seed", [1, None])
def test_every_save_resumes_to_the_same_bits(path, options, seed):
    def fit(**more):
        return gpukmeans.fit(**{"X": X, **options}, k=5, random_state=seed, **more)

    whole = resume_from_every_save(path, fit)
    assert seed is None or bits(fit()) == whole


def test_a_fit_that_runs_out_of_rows_warns_again(path):
    rows, results = np.array([0, 0, 1, 1, 5.0]), []
    for _ in range(2):
        with pytest.warns(UserWarning, match="fewer than k distinct rows"):
            results.append(bits(gpukmeans.fit(rows, 4, [0, 7, 8, 9], checkpoint=path)))
    assert results[0] == results[1]


@pytest.mark.parametrize("kind", ["PCG64", "MT19937", "Philox", "SFC64"])
def test_a_generator_ends_where_it_would_have(path, kind):
    following = set()

    def fit(**more):
        rng = np.random.Generator(getattr(np.random, kind)(3))
        result = gpukmeans.fit(X, 3, "random", n_init=2, max_iter=2, random_state=rng, **more)
        following.add(rng.random())
        return result

    assert resume_from_every_save(path, fit) == bits(fit())
    assert len(following) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_backends_take_over_from_each_other(path, fast_backend, metric):
    def fit(backend, stop=None, **more):
        steps = []

        def record(step):
            steps.append((step.number, step.moved))
            return len(steps) == stop

        options = {"metric": metric, "backend": backend, "callback": record, **more}
        return bits(gpukmeans.fit(X[:60], 4, X[:4], **options)), steps

    whole, steps = fit("numpy")
    assert fit("numpy", stop=2, checkpoint=path)[1] == steps[:2]
    assert fit(fast_backend, stop=2, checkpoint=path)[1] == steps[1:3]
    assert fit("numpy", checkpoint=path) == (whole, steps[2:])
    path.unlink()
    fit("numpy", checkpoint=path)
    assert fit(fast_backend, checkpoint=path) == (whole, [])


@pytest.mark.parametrize("form", ["files", "dask"])
def test_streamed_rows_take_over_from_rows_in_memory(path, form):
    rows = np.random.default_rng(1).normal(size=(3000, 4)).astype(np.float32)
    call = {"k": 4, "init": rows[[0, 0, 1, 2]], "max_iter": 6, "sample_weight": rows[:, 0] ** 2}
    with contextlib.ExitStack() as stack:
        if form == "files":
            other = [path.with_name("a.npy"), path.with_name("b.npy")]
            np.save(other[0], rows[:1000])
            np.save(other[1], rows[1000:])
        else:
            from tests.backends.partitioned.test_dask import da, local_client

            client = stack.enter_context(local_client(n_workers=1, processes=False))
            stack.enter_context(client.as_current())
            other = da.from_array(rows, (700, 4))
        gpukmeans.fit(rows, **call, checkpoint=path, callback=lambda step: step.number == 3)
        resumed = bits(gpukmeans.fit(other, **call, checkpoint=path, memory_limit=150_000))
    assert resumed == bits(gpukmeans.fit(rows, **call, checkpoint=path))
    assert resumed == bits(gpukmeans.fit(rows, **call))


CHILD = """
import os, sys
import numpy as np
import gpukmeans
from gpukmeans._algorithms import checkpoint

def wait_for_the_kill(_):
    global calls
    if (calls := calls - 1) == 0:
        print(flush=True)
        if place != "running":
            sys.stdin.read()

folder, place, calls = sys.argv[1], sys.argv[2], int(sys.argv[3])
checkpoint.LEAST_SECONDS, checkpoint.SAVING_SHARE = 0, np.inf
if place == "saving":
    os.fsync = wait_for_the_kill
gpukmeans.fit(
    np.load(f"{folder}/X.npy"), 6, "random", n_init=20, max_iter=5, backend="numpy",
    checkpoint=f"{folder}/fit.checkpoint",
    callback=None if place == "saving" else wait_for_the_kill,
)
sys.stdin.read()
"""


def test_a_process_that_is_killed_again_and_again(path, tmp_path):
    def finish(checkpoint):
        steps, options = [], {"n_init": 20, "max_iter": 5, "checkpoint": checkpoint}
        return bits(gpukmeans.fit(X, 6, "random", callback=steps.append, **options)), len(steps)

    def kill(place, calls):
        command = [sys.executable, "-c", CHILD, tmp_path, place, str(calls)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, **pipes) as child:
            assert child.stdout.readline()
            child.kill()

    np.save(tmp_path / "X.npy", X)
    kill("saving", 2)
    # There is no seed, so the first save is all that the children and this process share.
    whole, rounds = finish(shutil.copy(path, tmp_path / "first"))
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    for place, calls in [("round", 7), ("saving", 5), ("running", 9)]:
        kill(place, calls)
    result, rounds_left = finish(path)
    assert result == whole
    assert rounds_left < rounds - 12
    assert not list(tmp_path.glob(".partial-*"))


def test_ctrl_c_saves_the_last_round(path):
    def interrupt(step):
        if step.number == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gpukmeans.fit(X, 5, X[:5], checkpoint=path, callback=interrupt)
    steps = []
    gpukmeans.fit(X, 5, X[:5], checkpoint=path, callback=steps.append)
    assert steps[0].number == 3


@pytest.mark.parametrize(
    ("round_time", "save_time", "rounds"),
    [(0.001, 0.005, []), (0.25, 0, [4, 8]), (10, 0.5, [3, 6, 9]), (60, 0.5, [*range(1, 11)])],
)
def test_saves_are_as_rare_as_their_cost_demands(path, monkeypatch, round_time, save_time, rounds):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock, saved = Clock(), []

    def write(path, call, state):
        clock.now += save_time
        if state.resume.current:
            saved.append(state.resume.current.round)

    def run_rounds(*arguments, real=Assigner.run_rounds):
        clock.now += round_time
        return real(*arguments)

    monkeypatch.setattr(checkpointing, "time", clock)
    monkeypatch.setattr(checkpoint_file, "write", write)
    monkeypatch.setattr(Assigner, "run_rounds", run_rounds)
    line = np.arange(500.0)
    gpukmeans.fit(line, 9, line[:9], max_iter=10, backend="numpy", checkpoint=path)
    assert saved == rounds


def refused(path, reason, *arguments, **options):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"cannot resume from .*{path.name}.*{reason}"):
        gpukmeans.fit(*arguments, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"k": 4}, r"k differs \(3 there, 4 here"),
        ({"metric": "cosine"}, "metric"),
        ({"max_iter": 9}, "max_iter"),
        ({"tol": 1e-4}, "tol"),
        ({"n_init": 2}, "n_init"),
        ({"init": "auto"}, "init"),
        ({"init": X[:3]}, "init"),
        ({"random_state": 1}, "random_state"),
        ({"random_state": None}, "random_state"),
        ({"sample_weight": None}, "sample_weight"),
        ({"sample_weight": WEIGHTS[::-1]}, "sample_weight"),
        ({"X": X[:, :2]}, "X.shape"),
        ({"X": X.astype(float)}, "center_dtype"),
    ],
)
def test_other_options_are_refused(path, change, reason):
    call = {"X": X, "k": 3, "init": "random", "random_state": 0, "sample_weight": WEIGHTS}
    gpukmeans.fit(**call, checkpoint=path)
    refused(path, f"whose {reason}", **call | change)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("kind", ["normal", "outlier", "one-hot", "sparse"])
def test_any_small_change_of_the_rows_is_noticed(path, metric, kind):
    if (kind, metric) == ("sparse", "manhattan"):
        pytest.skip("k-medians takes no sparse rows")
    rows = np.eye(50, dtype=np.float32)[np.arange(200) % 50] if kind == "one-hot" else X.copy()
    rows[0, 0] = 3e38 if kind == "outlier" else rows[0, 0]
    rows[101, :3] = 5, 6, 7  # In any order, these have one Manhattan distance from the other rows.
    form = scipy.sparse.csr_array if kind == "sparse" else np.asfortranarray
    options = {"k": 2, "init": "random", "metric": metric, "max_iter": 1, "random_state": 0}
    gpukmeans.fit(form(rows), **options, checkpoint=path)
    for row in (1, 51, 101, 198):
        nudged, rolled, negated, swapped = changes = np.array([rows] * 4)
        nudged[row, 2] += 1e-5
        rolled[row] = np.roll(rows[row], 1)
        negated[row] *= -1
        swapped[[row, row + 1]] = rows[[row + 1, row]]
        for changed in changes:
            refused(path, "whose X differs", form(changed), **options)


def test_the_same_values_may_come_in_another_form(path):
    rows = np.random.default_rng(2).integers(0, 200, (50, 2), np.uint8)
    first = gpukmeans.fit(rows, 3, checkpoint=path)
    same = np.asfortranarray(rows, np.float32)
    assert bits(gpukmeans.fit(same, 3, checkpoint=str(path), n_threads=1)) == bits(first)


def test_no_damage_goes_unnoticed(path):
    call = MELONS, 3, MELONS[:3]
    expected = bits(gpukmeans.fit(*call, backend="numpy", checkpoint=path))
    content = path.read_bytes()
    for at in range(0, len(content), 3):
        flipped = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        for damaged in (flipped, content[:at]):
            path.write_bytes(damaged)
            refused(path, "", *call, backend="numpy")
    path.write_bytes(content)
    assert bits(gpukmeans.fit(*call, backend="numpy", checkpoint=path)) == expected


def test_other_files_are_refused(path):
    path.write_text("a,b\n1,2\n")
    refused(path, "not a safetensors file", X, 3)
    gpukmeans.fit(X, 3).save(path)
    refused(path, "not a gpukmeans checkpoint", X, 3)
    safetensors.numpy.save_file({}, path, {"gpukmeans.checkpoint": json.dumps({"version": 3})})
    refused(path, "format version 3.*upgrade", X, 3)


def test_a_bad_path_fails_before_the_first_round(tmp_path):
    for checkpoint, error, reason in [
        (tmp_path, ValueError, "not a regular file"),
        (tmp_path / "missing" / "file", FileNotFoundError, "missing"),
        (True, ValueError, "must be a file's path"),
        ("", ValueError, "must be a file's path"),
    ]:
        with pytest.raises(error, match=reason):
            gpukmeans.fit(X, 3, checkpoint=checkpoint, callback=pytest.fail)


def test_version_1_still_resumes(path):
    """The file was saved in round 2 of the second run, so the rest needs no random numbers."""
    shutil.copy(SAMPLES / "watermelon-v1.checkpoint", path)
    steps = []
    result = gpukmeans.fit(MELONS, 3, "random", n_init=2, checkpoint=path, callback=steps.append)
    assert [(step.number, step.moved) for step in steps] == [(2, 2), (3, 3), (4, 5), (5, 0)]
    assert (round(result.inertia, 6), result.n_iter) == (0.409663, 3)
