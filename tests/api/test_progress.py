"""`progress=True` in a log, a terminal and a notebook."""

import os
import re
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import gpukmeans
from gpukmeans._core import progress
from tests.support import ROOT

X = gpukmeans.datasets.watermelon()
MELONS = """
import gpukmeans
X = gpukmeans.datasets.watermelon()
result = gpukmeans.fit(X, 3, X[[5, 11, 23]], backend="numpy", progress={})
"""
LAST_ROUND = "k = 3, round 5: 0 rows moved"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def notes(monkeypatch):
    """Every note, where the drawing thread would see only some."""
    seen = []

    class Recording(progress.Progress):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name == "share":
                seen.append(self.subject + self.doing)
                assert 0 <= value <= 1

    monkeypatch.setattr(progress, "Progress", Recording)
    return seen


def test_a_log_gets_whole_lines_while_the_fit_runs(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.001)

    def wait_to_be_shown(step):
        line = f" s] k = 3, round {step.number}: {step.moved} rows moved\n"
        wait_for(lambda: line in capsys.readouterr().err)

    result = gpukmeans.fit(X, 3, X[[5, 11, 23]], progress=True, callback=wait_to_be_shown)
    out, err = capsys.readouterr()
    assert (result.n_iter, out) == (5, "")
    assert err.endswith(f"{LAST_ROUND}\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_one_line_with_a_bar():
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-X", "utf8", "-c", MELONS.format(True)]
    subprocess.run(command, stderr=terminal, cwd=ROOT, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "checking the rows" in shown
    assert re.search(rf"\r\d\d:\d\d \|█{{20,}}\| {LAST_ROUND} *\r\n$", shown)
    assert shown.count("\n") == 1


@pytest.mark.parametrize("widgets", [True, False])
def test_a_notebook_gets_a_widget_or_else_text(widgets, tmp_path):
    pytest.importorskip("ipywidgets")
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=str(ROOT), env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    client, messages = manager.client(), []
    hide = "" if widgets else "import sys; sys.modules['ipywidgets'] = None"
    try:
        client.start_channels()
        client.wait_for_ready(60)
        cell = hide + MELONS.format(True)
        reply = client.execute_interactive(cell, timeout=60, output_hook=messages.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    contents = [message["content"] for message in messages]
    text = "".join(content.get("text", "") for content in contents)
    if widgets:
        states = [content.get("data", {}).get("state", {}) for content in contents]
        assert {"bar_style": "success"} in states
        assert any(LAST_ROUND.replace(" ", "\u2007") in str(s.get("value")) for s in states)
        assert text == ""
    else:
        assert LAST_ROUND in text
        assert "Warning" not in text


def test_a_plain_fit_loads_and_shows_nothing():
    check = "import sys; assert not {'tqdm', 'safetensors'} & set(sys.modules)"
    command = [sys.executable, "-c", MELONS.format(False) + check]
    done = subprocess.run(command, capture_output=True, cwd=ROOT)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize(
    ("init", "shape", "phases"),
    [
        ("k-means++", (300, 2), ["k-means++"]),
        ("auto", (300, 2), ["moving centres"]),
        ("auto", (12_000, 30), ["growing centres", "moving centres", "settling"]),
        ("auto", (32_000, 30), ["mini-batches", "far rows", "settling"]),
    ],
)
def test_the_phases_of_each_run_are_named(notes, init, shape, phases):
    rows = np.random.default_rng(0).normal(size=shape)
    options = {"n_init": 2, "max_iter": 3, "random_state": 0}
    result = gpukmeans.fit(rows, 100, init, progress=True, **options)
    for run in ("run 1/2, ", "run 2/2, "):
        assert {f"{run}start: {phase}" for phase in phases} <= set(notes)
        assert f"{run}k = 100, round 1: {len(rows):,} rows moved" in notes
    assert np.array_equal(result.centers, gpukmeans.fit(rows, 100, init, **options).centers)


def test_a_batch_counts_the_rows_of_every_problem(notes):
    gpukmeans.fit_batch([X, X[:20]], 3, progress=True)
    assert "k = 3, round 1: 50 rows moved" in notes


def test_choose_k_names_each_candidate(notes):
    gpukmeans.choose_k(X, [2, 3, 4], progress=True)
    assert {f"k = {k}, round 1: 30 rows moved" for k in (2, 3, 4)} <= set(notes)


def test_the_callback_still_stops_the_fit():
    assert gpukmeans.fit(X, 3, X[:3], progress=True, callback=lambda _: True).n_iter == 1


def test_an_error_ends_the_display(notes):
    threads = set(threading.enumerate())
    with pytest.raises(ValueError, match="row 1"):
        gpukmeans.fit([0, np.nan], 1, backend="numpy", progress=True)
    assert set(threading.enumerate()) <= threads
    notes.clear()
    gpukmeans.fit(X, 3, backend="numpy")
    assert not notes


def test_progress_is_true_or_false():
    with pytest.raises(ValueError, match="progress must be True or False"):
        gpukmeans.fit(X, 3, progress="no")
