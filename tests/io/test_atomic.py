"""A file is replaced whole or not at all, whatever gets in the way."""

import errno
import os
import signal
import subprocess
import sys

import pytest

import gpukmeans
from gpukmeans._algorithms import checkpoint
from gpukmeans._io import atomic
from gpukmeans._io.atomic import replacing
from tests.support import ROOT

posix = pytest.mark.skipif(os.name == "nt", reason="owners and signals are POSIX")


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    return path


@pytest.fixture
def refusals(monkeypatch):
    """For each True in the list, `os.replace` fails once, as on Windows for an open file."""
    answers, replace = [], os.replace

    def unless_open(source, target):
        if answers and answers.pop(0):
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        replace(source, target)

    monkeypatch.setattr(os, "replace", unless_open)
    monkeypatch.setattr(atomic, "WAITS_IN_SECONDS", (0, 0, 0))
    return answers


def write(path):
    with replacing(path) as partial:
        partial.write_text("new")


def test_a_file_that_is_open_for_a_moment_is_waited_for(path, refusals):
    refusals += [True] * 3
    write(path)
    assert (os.listdir(path.parent), path.read_text()) == (["out.csv"], "new")


def test_if_it_stays_open_both_versions_are_kept(path, refusals):
    refusals += [True] * 4
    with pytest.raises(PermissionError, match="open in another program") as caught:
        write(path)
    (kept,) = set(path.parent.iterdir()) - {path}
    assert (path.read_text(), kept.read_text(), kept.suffix) == ("old", "new", ".csv")
    assert (caught.value.filename, kept.name in str(caught.value)) == (str(path), True)


@pytest.mark.parametrize(("failures", "repeated"), [(3, 0), (99, 5)])
def test_a_fit_outlasts_an_open_checkpoint(tmp_path, refusals, monkeypatch, failures, repeated):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "SAVING_SHARE", float("inf"))
    X, steps = gpukmeans.datasets.watermelon(), []
    options = {"init": X[[5, 11, 23]], "backend": "numpy", "checkpoint": tmp_path / "place"}
    refusals += [False] + [True] * failures
    with pytest.warns(UserWarning, match="cannot save the checkpoint '.*place'") as caught:
        assert gpukmeans.fit(X, 3, **options).n_iter == 5
    assert (len(caught), os.listdir(tmp_path)) == (1, ["place"])
    refusals.clear()
    gpukmeans.fit(X, 3, **options, callback=steps.append)
    assert len(steps) == repeated


@pytest.mark.parametrize("cause", [(errno.ENOSPC, "No space"), ("9 requested and 0 written",)])
def test_a_full_disk_names_the_file(path, cause):
    with pytest.raises(OSError, match=r"out\.csv") as caught, replacing(path):
        raise OSError(*cause)
    assert cause[-1] in str(caught.value)
    assert (os.listdir(path.parent), path.read_text()) == (["out.csv"], "old")


@posix
def test_sigterm_leaves_no_partial_file(path):
    script = (
        "import signal, sys; from gpukmeans._io.atomic import replacing\n"
        "signal.signal(signal.SIGTERM, signal.SIG_DFL)\n"
        "with replacing(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], cwd=ROOT)
    assert done.returncode == -signal.SIGTERM
    assert (os.listdir(path.parent), path.read_text()) == (["out.csv"], "old")


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_the_callers_signal_handler_stays(path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    write(path)
    assert signal.signal(signal.SIGTERM, before) == handler


@posix
def test_root_keeps_a_files_owner(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    os.chown(path, 1234, 5678)
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.read_text()) == (1234, 5678, "new")
