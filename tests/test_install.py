"""The package as users get it: built, installed elsewhere, and run away from the checkout."""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpukmeans import _cli
from tests.support import ROOT

MAIN_JOB = """
import sys
import gpukmeans
assert not {"numba", "llvmlite", "cupy", "cuda"} & set(sys.modules)
X = gpukmeans.datasets.watermelon()
result = gpukmeans.fit(X, 3, X[[5, 11, 23]])
print(f"{result.inertia:.6f}", result.backend, gpukmeans.kernels.__file__)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    return run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation")


def copy_checkout(source, links):
    """Without `links`, as Git for Windows makes it: a link is a text file that names its target."""
    for folder in ("gpukmeans", "kernels"):
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=skip)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    link = source / "gpukmeans" / "kernels"
    if not links:
        link.unlink()
        link.write_text("../kernels")


def test_python_started_in_a_clone_without_links(tmp_path):
    copy_checkout(tmp_path, links=False)
    output = run(sys.executable, "-c", MAIN_JOB, cwd=tmp_path)
    assert output == f"0.412567 cpu {tmp_path / 'kernels' / '__init__.py'}\n"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_main_job(origin, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    copy_checkout(source, links=origin == "git")
    if origin == "wheel":
        pip("wheel", source, "--wheel-dir", tmp_path)
        (target,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "test"]):
            run(*git, *step)
        target = f"git+{source.as_uri()}"
    pip("install", target, "--target", site)

    def modules(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.py")}

    assert modules(site / "gpukmeans" / "kernels") == modules(ROOT / "kernels")
    assert modules(site / "gpukmeans") >= modules(ROOT / "gpukmeans")
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    inertia, backend, kernels = run(sys.executable, "-c", MAIN_JOB, **away).split(maxsplit=2)
    assert (inertia, backend) == ("0.412567", "cpu")
    assert Path(kernels.strip()).is_relative_to(site)
    (script,) = site.glob("bin/gpukmeans*")
    assert run(script, "demo", **away).endswith("inertia = 0.412567\n")


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_print_what_they_say(page, capsys, tmp_path, monkeypatch):
    """A `print` in an example is followed by a comment with its output."""
    blocks = re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.S)
    monkeypatch.chdir(tmp_path)
    promised, names = [], {}
    for language, code in blocks:
        if language == "python":
            promised += re.findall(r"print\(.*\)  # (.*)", code)
            exec(code, names)
        elif page.name == "recipes.md":  # Its commands write files that its Python reads.
            with contextlib.redirect_stdout(io.StringIO()):
                _cli.main(shlex.split(code)[1:])
    assert promised
    assert capsys.readouterr().out.splitlines() == promised
