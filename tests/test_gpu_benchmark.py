"""`python -m benchmarks.gpu`, at toy sizes on the emulator."""

import os
import subprocess
import sys

from benchmarks.gpu.shapes import TOY_FAMILIES, Shape
from tests.support import ROOT
from tests.support.cuda_routes import emulated

STAGES = ["fits", "profiles", "calls", "routes", "tests"]


def test_a_call_is_counted_at_full_size():
    emulated()
    from benchmarks.gpu import counts

    shape = Shape(1 << 20, 9, 5, rounds=3)
    (launches, *_, kernel_ms, predicted_ms), kernels = counts.predict(shape, counts.rounds)
    assert launches > 6 * shape.rounds
    # Each of the four assignments reads all the rows.
    assert kernels["screen_directly"] > 4 * shape.n * shape.d * 4 / 3e12
    assert float(predicted_ms) > float(kernel_ms)


def test_the_table_is_written_past_a_peer_that_fails(tmp_path):
    emulated()  # Skips if the tools are missing.
    (tmp_path / "cuml.py").write_text("raise ImportError('a broken install')")
    command = [sys.executable, "-m", "benchmarks.gpu", "--toy", "--out", tmp_path / "report"]
    # Collecting the whole suite would take longer than all the rest.
    one_file = {"PYTEST_ADDOPTS": "-o python_files=test_watermelon.py"}
    subprocess.run(
        [*command, "--only", "gpukmeans", "cuML", "plain CuPy", "--stages", *STAGES],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)} | one_file,
        check=True,
    )
    text = (tmp_path / "report" / "table.md").read_text()
    first, *others = TOY_FAMILIES["toys"] + TOY_FAMILIES["batches"]
    for shape in (first, *others):
        fit, profile, *_ = (line for line in text.splitlines() if line.startswith(f"| {shape} "))
        wrong, cuml, _, _, _, _, speed_up = (cell.strip() for cell in fit.split("|")[4:-1])
        assert (wrong, cuml) == (f"0 of {shape.n}", "-")
        assert speed_up.endswith("×") == (shape == first)
        assert "moved 1." in profile
    assert "| `predict` |" in text
    assert ", no bounds " in text
    assert "| with none for k-means++ |" in text
    assert "tests passed" in text
    assert text.count("timing failed (timing.log): ImportError: a broken install") == 1
    assert "Against plain CuPy on toys, over 1 shapes" in text
