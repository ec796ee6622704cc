"""`python -m benchmarks.gpu`, at toy sizes on the emulator."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu.shapes import TOY_SHAPES
from tests.cuda.routes import emulated


def test_the_table_is_written_past_a_peer_that_fails(tmp_path):
    emulated()  # Skips if the tools are missing.
    (tmp_path / "cuml.py").write_text("raise ImportError('a broken install')")
    command = [sys.executable, "-m", "benchmarks.gpu", "--toy", "--out", tmp_path / "report"]
    # Collecting the whole suite would take longer than all the rest.
    one_file = {"PYTEST_ADDOPTS": "-o python_files=test_watermelon.py"}
    subprocess.run(
        [*command, "--only", "gpukmeans", "cuML", "plain CuPy"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": str(tmp_path)} | one_file,
        check=True,
    )
    text = (tmp_path / "report" / "table.md").read_text()
    for shape in TOY_SHAPES:
        (row,) = (line for line in text.splitlines() if line.startswith(f"| {shape} "))
        *_, wrong, cuml, plain, _ = (cell.strip() for cell in row.split("|"))
        assert (wrong, cuml) == (f"0 of {shape.n}", "-")
        assert ("x, " in plain) == (shape == TOY_SHAPES[0])
    assert "tests passed" in text
    assert text.count("cuML failed (cuML.log): ImportError: a broken install") == 1
    assert "Against plain CuPy, over 1 shapes" in text
