"""`save` and `load`, and the scaling that a model can carry."""

import contextlib
import dataclasses
import json
import os

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import gpukmeans
from gpukmeans import Scaling, fit, load
from tests.support import SAMPLES, problems
from tests.support.cuda_routes import any_gpu

VERSION_1 = SAMPLES / "watermelon-v1.safetensors"
WITH_CHECKSUM = SAMPLES / "watermelon-v1-checksum.safetensors"
MELONS = gpukmeans.datasets.watermelon()
X = problems.blobs(np.random.default_rng(0), 100, 3)


def scaled_melons():
    scaling = Scaling([0.5, 0.25], [0.125, 0.25])
    rows = scaling.apply(MELONS)
    result = fit(rows, 3, rows[[5, 11, 23]])
    return dataclasses.replace(result, columns=("density", "含糖率"), scaling=scaling)


def parts(model):
    arrays = [model.centers, model.labels, model.distances, model.sizes]
    arrays += [model.scaling.offsets, model.scaling.scales] if model.scaling else []
    scalars = [model.inertia, model.n_iter, model.converged, model.backend, model.metric]
    return [(array.dtype, array.tolist()) for array in arrays], scalars, model.columns


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_model_comes_back_whole(tmp_path, metric, dtype):
    result = fit(rows := X.astype(dtype), 4, metric=metric, max_iter=1, random_state=0)
    result.save(tmp_path / "model")
    loaded = load(str(tmp_path / "model"), backend="numpy")
    assert parts(loaded) == parts(result)
    assert loaded.predict(rows).tolist() == result.labels.tolist()
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("path", [VERSION_1, WITH_CHECKSUM], ids=lambda path: path.stem)
def test_a_version_1_file_still_loads_and_predicts(path):
    model = load(path)
    assert parts(model) == parts(scaled_melons())
    assert model.predict(MELONS).tolist() == model.labels.tolist()
    assert model.nearest(MELONS, 2)[1][:, 0].tolist() == model.distances.tolist()
    table = pd.DataFrame({"note": "ripe", "含糖率": MELONS[:, 1], "density": MELONS[:, 0]})
    assert model.predict(table).tolist() == model.labels.tolist()
    unscaled = dataclasses.replace(model, scaling=None)
    assert unscaled.predict(MELONS).tolist() != model.labels.tolist()
    means = [MELONS[model.labels == cluster].mean(axis=0) for cluster in range(3)]
    np.testing.assert_allclose(model.scaling.undo(model.centers), means)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    for name in "ab":
        scaled_melons().save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_any_layout_and_an_infinite_inertia_survive(tmp_path):
    result = fit(X, 4, random_state=0)
    odd = dataclasses.replace(
        result,
        centers=np.asfortranarray(result.centers),
        labels=result.labels[::-1],
        inertia=np.inf,
    )
    odd.save(tmp_path / "model")
    assert parts(load(tmp_path / "model")) == parts(odd)


def test_the_labels_can_be_left_out(tmp_path):
    result = fit(X, 4, random_state=0)
    result.save(tmp_path / "model", labels=False)
    load(tmp_path / "model").save(tmp_path / "again")
    loaded = load(tmp_path / "again")
    assert (loaded.labels, loaded.distances, repr(loaded)) == (None, None, repr(result))
    assert loaded.predict(X).tolist() == result.labels.tolist()
    with pytest.raises(ValueError, match="labels=False"):
        loaded.members(0)


def test_a_model_from_cuda_loads_with_no_gpu(tmp_path):
    with any_gpu() as cupy:
        fit(cupy.asarray(X), 4, X[:4], backend="cuda").save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.backend == "cuda:0"
    assert loaded.predict(X).tolist() == loaded.labels.tolist() == fit(X, 4, X[:4]).labels.tolist()


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_text("old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        scaled_melons().save(path)
    assert (os.listdir(tmp_path), path.read_text()) == (["model"], "old")


@pytest.mark.skipif(os.name == "nt", reason="links and modes are POSIX")
def test_a_save_keeps_a_link_and_the_files_mode(tmp_path):
    (target := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(target)
    scaled_melons().save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert load(target).columns[0] == "density"


def test_a_bad_path_is_named(tmp_path):
    for action in (load, scaled_melons().save):
        with pytest.raises(FileNotFoundError, match="model"):
            action(tmp_path / "missing" / "model")
        with pytest.raises(OSError, match=tmp_path.name):
            action(tmp_path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = VERSION_1.read_bytes()
    for length in range(0, len(content), 37):
        (tmp_path / "model").write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"cannot load '.*model': it is cut short"):
            load(tmp_path / "model")


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    scaled_melons().save(path := tmp_path / "model")
    content, whole = path.read_bytes(), parts(load(path))
    path.write_bytes(content[:-40] + bytes(40))
    with pytest.raises(ValueError, match=r"cannot load '.*model': it is damaged: its checksum"):
        load(path)
    for at in range(0, len(content), 7):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with contextlib.suppress(ValueError):
            assert parts(load(path)) == whole, at


def test_a_foreign_file_is_refused(tmp_path):
    np.save(tmp_path / "array.npy", X)
    safetensors.numpy.save_file({"centers": X}, tmp_path / "weights")
    for name, cause in ("array.npy", "not a safetensors"), ("weights", "not a gpukmeans model"):
        with pytest.raises(ValueError, match=cause):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("fields", "tensors", "cause"),
    [
        ({"version": 3, "metric": 7}, {"novel": X}, "format version 3, .* upgrade gpukmeans"),
        ({"version": None}, {}, "no format version"),
        ({"metric": "hamming"}, {}, "metric must be one of"),
        ({"n_iter": "5"}, {}, "valid 'n_iter'"),
        ({"columns": ["density"]}, {}, "columns must be 2 names"),
        ({}, {"rotation": np.eye(2)}, "'rotation' is unknown"),
        ({}, {"offsets": None}, "'offsets' is missing"),
        ({}, {"centers": None}, "'centers' is missing"),
        ({}, {"centers": np.zeros((3, 2), "f2")}, "'centers' cannot be F16"),
        ({}, {"centers": np.full((3, 2), np.nan)}, "centers holds NaN"),
        ({}, {"scales": np.ones(3)}, r"'scales' cannot be F64 of shape \(3,\)"),
        ({}, {"scales": np.zeros(2)}, "scales finite and above 0"),
        ({}, {"labels": np.full(30, 3, "i4")}, "labels name no centre"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(tmp_path, fields, tensors, cause):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        fields = json.loads(file.metadata()["gpukmeans"]) | fields
    tensors = safetensors.numpy.load_file(VERSION_1) | tensors
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    safetensors.numpy.save_file(kept, tmp_path / "model", {"gpukmeans": json.dumps(fields)})
    with pytest.raises(ValueError, match=f"^cannot load .*{cause}"):
        load(tmp_path / "model")


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_predict_scales_rows_to_the_bits_that_were_fitted(dtype):
    rows = problems.as_dtype(problems.decimals(np.random.default_rng(0), 300, 2), np.dtype(dtype))
    scaling = Scaling(rows.mean(axis=0), rows.std(axis=0))
    result = fit(scaling.apply(rows), 9, random_state=0)
    labels, distances = dataclasses.replace(result, scaling=scaling).nearest(rows)
    assert labels.ravel().tolist() == result.labels.tolist()
    assert distances.ravel().tolist() == result.distances.tolist()


def test_a_scaling_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="one value for each column"):
        Scaling([0, 0], [1])
    with pytest.raises(ValueError, match="scaling has 1 columns"):
        dataclasses.replace(scaled_melons(), scaling=Scaling([0], [1]))
    with pytest.raises(ValueError, match="sparse"):
        scaled_melons().predict(pytest.importorskip("scipy.sparse").csr_array(MELONS))
