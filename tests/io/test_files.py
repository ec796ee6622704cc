"""X as .npy files, Parquet files, memory maps and lists of them."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gpukmeans
from gpukmeans import _cli, fit
from gpukmeans._backends.partitioned import spill
from gpukmeans._core.shards import ArrayShard, Shards
from gpukmeans._io.formats import binary, open_file
from gpukmeans._io.formats import parquet as parquet_files
from gpukmeans._io.input_file import Hints
from gpukmeans._io.scaling import Scaling
from gpukmeans._io.tables.reader import Reader
from tests.support import ROOT, problems

X = problems.blobs(np.random.default_rng(0), 3000, 4).astype(np.float32)
NAMES = list("abcd")
SMALL = {"memory_limit": 150_000}  # some rows are kept, and the rest stream in about a dozen blocks


def as_npy(path, rows):
    np.save(path := path.with_suffix(".npy"), rows)
    return path


def as_table(path, **columns):
    parquet.write_table(pa.table(columns), path := path.with_suffix(".parquet"), row_group_size=700)
    return str(path)


def as_lists(path, rows, kind=pa.list_(pa.float32())):  # noqa: B008
    return as_table(path, text=["row"] * len(rows), vector=pa.array(list(rows), kind))


WRITERS = {
    "npy": as_npy,
    "fortran": lambda path, rows: as_npy(path, np.asfortranarray(rows)),
    "big-endian": lambda path, rows: as_npy(path, rows.astype(">f4")),
    "memmap": lambda path, rows: np.load(as_npy(path, rows[::-1]), mmap_mode="r+")[::-1],
    "array": lambda path, rows: rows,
    "columns": lambda path, rows: as_table(path, **dict(zip(NAMES, rows.T, strict=True))),
    "lists": as_lists,
    "fixed lists": lambda path, rows: as_lists(path, rows, pa.list_(pa.float32(), 4)),
}


def shards_of(rows, folder, form, cuts=(1000, 1000, 1010, 1030)):
    pieces = np.split(rows, cuts)
    return [WRITERS[form](folder / f"part{at}", piece) for at, piece in enumerate(pieces)]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet_files, "BATCH_BYTES", 4000)


@pytest.mark.parametrize("limit", [SMALL, {}], ids=["streamed", "loaded"])
@pytest.mark.parametrize("form", WRITERS)
def test_every_form_gives_the_same_bits(tmp_path, form, limit):
    options = {"random_state": 0, "max_iter": 5}
    expected = problems.trace(X, 9, "auto", "cpu", **options)
    for source in (WRITERS[form](tmp_path / "all", X), shards_of(X, tmp_path, form)):
        assert problems.trace(source, 9, "auto", "cpu", **options, **limit) == expected


def test_files_on_each_backend(tmp_path, backend):
    files = shards_of(X[:300], tmp_path, "npy", [100])
    got = problems.trace(files, 3, X[:3], backend, max_iter=2, memory_limit=1 << 24)
    assert got == problems.trace(X[:300], 3, X[:3], "cpu", max_iter=2)


def test_parquet_is_decoded_once_if_the_disk_has_room(tmp_path, monkeypatch):
    files, decoded, parse = shards_of(X, tmp_path, "lists"), [], Reader._parse
    monkeypatch.setattr(Reader, "_parse", lambda *a: decoded.append(len(a[-1].cells)) or parse(*a))
    expected = fit(files, 5, random_state=0, **SMALL)
    assert sum(decoded) == len(X)
    usage = spill.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(spill.shutil, "disk_usage", lambda folder: usage)
    np.testing.assert_array_equal(fit(files, 5, random_state=0, **SMALL).labels, expected.labels)
    assert sum(decoded) > 3 * len(X)


def test_shards_of_different_types_read_as_if_joined(tmp_path):
    pieces = [np.round(X[:1500]).astype(np.int32), X[1500:]]
    files = [as_npy(tmp_path / str(at), piece) for at, piece in enumerate(pieces)]
    expected = problems.trace(np.concatenate(pieces), 3, X[:3], "cpu")
    assert problems.trace(files, 3, X[:3], "cpu", **SMALL) == expected


def test_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=NAMES, index=np.arange(len(X)) ** 2)
    frame[:1000].to_parquet(first := tmp_path / "first.parquet")
    frame[1000:][NAMES[::-1]].assign(note="text").to_parquet(second := tmp_path / "second.parquet")
    result = fit([first, second], 3, X[:3], **SMALL)
    assert result.columns == tuple(NAMES)
    np.testing.assert_array_equal(result.labels, fit(X, 3, X[:3]).labels)
    for rest in (second, as_lists(tmp_path / "unnamed", X[1000:])):
        np.testing.assert_array_equal(result.predict(rest), result.labels[1000:])


def test_other_calls_take_files(tmp_path):
    files, scaling = shards_of(X, tmp_path, "npy"), Scaling(X.mean(axis=0), X.std(axis=0))
    model = dataclasses.replace(fit(scaling.apply(X), 3, X[:3] / 9, **SMALL), scaling=scaling)
    np.testing.assert_array_equal(model.predict(files), model.labels)
    with pytest.raises(ValueError, match=r"narrow.npy has shape \(3000, 3\), but the centres"):
        model.predict(as_npy(tmp_path / "narrow", X[:, :3]))
    assert model.predict(as_npy(tmp_path / "none", X[:0])).shape == (0,)
    got, expected = (gpukmeans.choose_k(x, [5, 7], random_state=0, **SMALL) for x in (files, X))
    assert (got.k, got.clustering.inertia) == (expected.k, expected.clustering.inertia)
    medians = [fit(x, 3, X[:3], metric="manhattan", max_iter=1).centers for x in (files, X)]
    np.testing.assert_array_equal(*medians)


@pytest.mark.parametrize("limit", [SMALL, {}], ids=["streamed", "loaded"])
@pytest.mark.parametrize("form", ["npy", "columns", "lists"])
def test_a_bad_value_is_named_by_file_and_row(tmp_path, form, limit):
    rows, model = X.copy(), fit(X, 3, X[:3], **limit)
    rows[2030], rows[2530, 2] = 0, np.nan
    files = shards_of(rows, tmp_path, form)
    message = {
        "npy": r"part4\.npy holds NaN at row 1500, column 2",
        "columns": r"part4\.parquet, row 1500, column 'c': the value is missing or NaN",
        "lists": r"part4\.parquet, row 1500, column 'vector\[2\]': the value is missing or NaN",
    }
    for call in (model.predict, lambda files: fit(files, 3, **limit)):
        with pytest.raises(ValueError, match=message[form]):
            call(files)
    rows[2530, 2] = 1
    files = shards_of(rows, tmp_path, form)
    with pytest.raises(ValueError, match=r"row 1000 of \S+part4\.\w+ is all zeros"):
        fit(files, 3, metric="cosine", **limit)


def truncated(path):
    os.truncate(path, os.path.getsize(path) - 1000 * 16 - 1)
    return path


def zeroed(path, start, count):
    with open(path, "rb+") as file:
        file.seek(start)
        file.write(bytes(count))
    return path


def with_bytes(path):
    path.write_bytes(np.arange(99.0).tobytes())
    return path


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: truncated(as_npy(path, X)), "is truncated at row 1999 of its 3000 rows"),
        (lambda path: truncated(as_lists(path, X)), "is truncated or damaged, from row 0"),
        (lambda path: as_npy(path, X[:, :3]), "has 3 values in a row, but .*good.npy has 4"),
        (lambda path: zeroed(as_npy(path, X), 40, 88), "has a broken header"),
        (lambda path: zeroed(as_npy(path, X), 12, 9), "has a broken header"),
        (lambda path: as_npy(path, X[None]), r"must have shape \(rows, columns\)"),
        (lambda path: as_npy(path, X.astype(object)), "must hold real numbers, but holds object"),
        (lambda path: as_lists(path, [*X[:900], X[0, :3]]), "row 900.* 3 values, and most have 4"),
        (lambda path: as_lists(path, [*X[:900], None]), "row 900, .*is missing"),
        (lambda path: as_lists(path, [None, *X[:9]]), "row 0, .*is missing"),
        (
            lambda path: as_lists(path, [*X[:900], [1, None, 3, 4]]),
            r"900, column .vector\[1.*missing",
        ),
        (lambda path: as_table(path, a=[1, 2], b=[1, 2], c=[1, None], d=[1, 2]), "1, column 'c'"),
        (lambda path: as_table(path, a=["x"]), r"no column to cluster: 'a' \(text\)"),
        (lambda path: as_table(path, a=[[1]], b=[[1]]), "must have one column of lists"),
        (lambda path: path.mkdir() or path, "the folder has no .csv"),
        (with_bytes, "is not a CSV"),
    ],
)
def test_a_bad_shard_is_named(tmp_path, write, message):
    with pytest.raises(ValueError, match=rf"faulty\S* .*{message}"):
        fit([as_npy(tmp_path / "good", X), write(tmp_path / "faulty")], 3, **SMALL)


def test_a_shard_that_is_missing_or_changes(tmp_path):
    files = shards_of(X, tmp_path, "npy")
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        fit([*files, tmp_path / "absent.npy"], 3)
    with pytest.raises(ValueError, match=r"part4.npy was changed during the call, before row \d"):
        fit(files, 9, X[:9], callback=lambda step: truncated(files[-1]), **SMALL)


@pytest.mark.parametrize("anew", [-X, X[:10]], ids=["as long", "shorter"])
@pytest.mark.parametrize("form", ["npy", "fortran", "columns"])
def test_a_file_that_is_saved_anew_during_the_fit(tmp_path, form, anew):
    def fit_while_saving(**limit):
        os.utime(path := WRITERS[form](tmp_path / "rows", X), (0, 0))
        return fit(
            path, 9, X[:9], callback=lambda _: WRITERS[form](tmp_path / "rows", anew), **limit
        )

    assert fit_while_saving().centers.tolist() == fit(X, 9, X[:9]).centers.tolist()
    if form != "columns":  # which streams from its decoded copy
        with pytest.raises(ValueError, match="was changed during the call"):
            fit_while_saving(**SMALL)


def test_a_change_in_the_middle_of_a_read(tmp_path, monkeypatch):
    path, fill = as_npy(tmp_path / "rows", X), binary.BinaryShard._fill
    monkeypatch.setattr(binary.BinaryShard, "_fill", lambda *a: truncated(path) and fill(*a))
    with pytest.raises(ValueError, match=r"rows\.npy was changed during the call"):
        fit(path, 3)


@pytest.mark.parametrize("form", ["npy", "fortran", "big-endian"])
def test_scattered_rows_are_taken_from_a_file(tmp_path, form, monkeypatch):
    monkeypatch.setattr(binary, "BYTES_WORTH_A_SEEK", 100)
    monkeypatch.setattr(binary, "TAKING_BYTES", 2000)
    shard, rng = open_file(WRITERS[form](tmp_path / "rows", X), Hints()), np.random.default_rng(0)
    for count in (1, 30, 300, 5000):
        indices = np.sort(rng.integers(len(X), size=count))
        np.testing.assert_array_equal(shard.take(indices), X[indices])


def test_a_parquet_page_that_fails_its_checksum(tmp_path, capsys):
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    parquet.write_table(pa.table({"x": X[:, 0]}), path := tmp_path / "faulty.parquet", **plain)
    zeroed(path, 6000, 40)
    with pytest.raises(ValueError, match=r"faulty\.parquet: it is truncated or damaged.*checksum"):
        fit(path, 3)
    with pytest.raises(SystemExit):
        _cli.main(["fit", str(path), "-k", "3"])
    assert "faulty.parquet: it is truncated or damaged" in capsys.readouterr().err


def test_parquet_needs_no_pandas(tmp_path):
    """Before version 25, Arrow's `to_pandas_dtype` imports it."""
    files = [WRITERS[form](tmp_path / form, X[:9]) for form in ("columns", "lists")]
    script = (
        "import sys; sys.path.insert(0, sys.argv.pop()); import gpukmeans\n"
        "for path in sys.argv[1:]: print(gpukmeans.fit(path, 1, backend='numpy').centers.dtype)"
    )
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError('pandas')")
    command = [sys.executable, "-c", script, *files, tmp_path]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert printed.split() == ["float32"] * 2


def test_names_are_matched_after_a_shard_with_none(tmp_path):
    frame = pd.DataFrame(X, columns=NAMES)
    frame[2000:][NAMES[::-1]].to_parquet(last := tmp_path / "last.parquet")
    result = fit([X[:1000], frame[1000:2000], last], 3, X[:3])
    np.testing.assert_array_equal(result.labels, fit(X, 3, X[:3]).labels)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads what Linux says of mappings")
def test_streamed_pages_leave_the_process(tmp_path):
    source, resident = WRITERS["memmap"](tmp_path / "large", np.tile(X, (16, 32))), []
    process = pytest.importorskip("psutil").Process()

    def note(step):
        resident.append(sum(m.rss for m in process.memory_maps() if "large" in m.path))

    fit(source, 3, "random", max_iter=2, random_state=0, memory_limit=1 << 22, callback=note)
    assert max(resident) < 6 << 20  # of 23 MiB


def test_a_private_mapping_keeps_its_changes(tmp_path):
    rows = np.load(as_npy(tmp_path / "rows", np.tile(X, (4, 1))), mmap_mode="c")
    rows *= 2
    fit(rows, 3, random_state=0, **SMALL)
    np.testing.assert_array_equal(rows[-3000:], 2 * X)


def test_blocks_cover_the_rows_and_only_small_shards_share_one():
    rng = np.random.default_rng(0)
    for _ in range(200):
        rows = Shards([ArrayShard(np.empty((n, 1))) for n in rng.choice([1, 5, 30, 99, 250], 9)])
        start, stop = sorted(rng.integers(rows.shape[0], size=2).tolist())
        blocks = rows.cut(slice(start, stop), 100)
        assert [row for block in blocks for row in range(block.start, block.stop)] == [
            *range(start, stop)
        ]
        assert all(0 < block.stop - block.start <= 100 for block in blocks)
        assert len(blocks) <= 1 + (stop - start) // 20


class Stored:
    """Like a Zarr or HDF5 array. It notes how many rows each read takes."""

    def __init__(self, rows):
        self.shape, self.dtype, self._rows, self.reads = rows.shape, rows.dtype, rows, []

    def __getitem__(self, rows):
        self.reads.append(len(self._rows[rows]))
        return self._rows[rows].copy()

    def __array__(self, dtype=None, copy=None):
        return self[:]


def test_anything_with_row_slices_streams(monkeypatch):
    monkeypatch.setattr(spill, "WINDOW_BYTES", 10_000)
    expected, whole = problems.trace(X, 3, X[:3], "cpu"), Stored(X)
    assert problems.trace(whole, 3, X[:3], "cpu", **SMALL) == expected
    assert max(whole.reads) < len(X) / 4
    assert problems.trace([Stored(X[:70]), Stored(X[70:])], 3, X[:3], "cpu") == expected
    with pytest.raises(ValueError, match="masked value at row 2, column 1"):
        fit(Stored(np.ma.masked_equal(X, X[2, 1])), 3)


def test_folders_and_patterns_are_read_in_name_order(tmp_path):
    names = ["lang=de/part-2", "lang=de/part-10", "lang=en/year=1/part-0", "_temporary/part-0"]
    for name, rows in zip(names, [*np.split(X, 3), -X], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        as_lists(tmp_path / name, rows)
    (tmp_path / "dataset_info.json").write_text("{}")
    expected = fit(X, 3, X[:3]).labels.tolist()
    for source in (tmp_path, f"{tmp_path}/lang=*/**/*.parquet", [f"{tmp_path}/lang*"]):
        assert fit(source, 3, X[:3]).labels.tolist() == expected
    (tmp_path / "source.xlsx").touch()
    with pytest.warns(UserWarning, match=r"passed over \S+source\.xlsx"):
        assert fit(tmp_path, 3, X[:3]).labels.tolist() == expected


@pytest.mark.parametrize(
    ("text", "size"), [("1GB", 10**9), ("512 MiB", 2**29), ("1.5g", 1.5e9), ("150000", 150_000)]
)
def test_a_memory_limit_may_be_text(text, size):
    assert fit(X[:9], 1, memory_limit=text, backend="numpy")._request.memory_limit == size


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "0", "inf", "nan", "1 furlong"])
def test_a_memory_limit_that_is_no_size(text):
    with pytest.raises(ValueError, match=r"memory_limit.*1GB.* but is"):
        fit(X[:9], 1, memory_limit=text)
