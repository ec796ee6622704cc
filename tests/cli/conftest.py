import dataclasses
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

from gpukmeans._cli import main
from gpukmeans._io.input_file import Hints
from gpukmeans._io.reading import open_tables
from gpukmeans._io.tables.columns import usable
from gpukmeans._io.tables.features import gather
from gpukmeans._io.tables.reader import Reader


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, on the reference, which needs no compiling."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("gpukmeans._core.progress.QUIET_SECONDS", 1000)

    def run(line, status=0):
        words = shlex.split(line)
        if words[0] in ("fit", "predict") and "--backend" not in words:
            words += ["--backend", "numpy"]
        try:
            main(words)
        except SystemExit as stop:
            done = Done(stop.code, *capsys.readouterr())
        else:
            done = Done(0, *capsys.readouterr())
        assert done.status == status, done
        return done

    return run


@pytest.fixture
def shops(command):
    """Two plain clusters, and a row with a gap."""
    path = Path("shops.csv")
    path.write_text(
        "no,name,zip,staff,sales\n"
        "1,North,00501,2,1000\n"
        "2,South,01002,4,1000\n"
        "3,East,02134,NA,5000\n"
        "4,West,10001,20,9000\n"
        "5,Docks,94105,22,9000\n"
    )
    Path("start.csv").write_text("sales,staff\n1000,2\n9000,22\n")
    return path


@pytest.fixture
def small_chunks(monkeypatch):
    """A few lines at a time, of which only the first chunk is the head."""
    monkeypatch.setattr("gpukmeans._io.formats.text.BLOCK_BYTES", 61)
    monkeypatch.setattr("gpukmeans._io.formats.text.TAIL_BYTES", 40)
    monkeypatch.setattr("gpukmeans._io.formats.text.COUNTING_BYTES", 16)
    monkeypatch.setattr("gpukmeans._io.formats.arff.BATCH_CELLS", 20)
    monkeypatch.setattr("gpukmeans._io.tables.samples.HEAD_ROWS", 1)


@pytest.fixture
def read(tmp_path):
    def read_content(content, **hints):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        tables = open_tables([path], Hints(**hints))
        columns, left_out = usable(tables)
        features = gather(Reader(tables, columns), skip_missing=True)
        return dataclasses.replace(features, X=features.X[:]), left_out

    return read_content
