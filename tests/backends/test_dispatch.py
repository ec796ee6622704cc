"""Which backend runs, and what is said when a GPU cannot."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._backends import devices, plan
from gpukmeans._core.problem import Problems
from tests.support.cuda_routes import emulated

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)


@pytest.fixture
def large(monkeypatch):
    """X counts as large for a fit with k = 10."""
    monkeypatch.setattr(plan, "LEAST_PRODUCTS", X.size * 10 * 25)


def driver_answers(monkeypatch, status):
    """None means that there is no driver."""

    def load(name):
        if status is None:
            raise OSError(name)
        return SimpleNamespace(cuInit=lambda flags: status)

    monkeypatch.setattr(devices, "ctypes", SimpleNamespace(CDLL=load))


def test_small_host_data_never_touches_cuda():
    script = (
        "import sys, gpukmeans;"
        "assert not {'cupy', 'numba', 'cuda'} & set(sys.modules);"
        "assert gpukmeans.fit(gpukmeans.datasets.watermelon(), 3).backend == 'cpu';"
        "assert not [name for name in sys.modules if 'cupy' in name or 'backends.cuda' in name]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_auto_weighs_the_work_and_where_the_data_lives(large):
    with emulated() as cupy:
        result = fit(X, 10, X[:10])
        assert (result.backend, type(result.labels)) == ("cuda:0", np.ndarray)
        assert fit(X, 9, X[:9]).backend == "cpu"
        assert fit(np.tile(X, (20, 1)), 2, X[:2]).backend == "cpu"
        assert fit(cupy.asarray(X[:5]), 2, X[:2]).backend == "cuda:0"


@pytest.mark.parametrize("status", [None, 34, 100], ids=["no driver", "stub", "no card"])
def test_a_machine_with_no_card_says_nothing(large, monkeypatch, status, recwarn):
    driver_answers(monkeypatch, status)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert fit(X, 10, X[:10]).backend == "cpu"
    assert not recwarn


@pytest.mark.parametrize(
    ("machine", "missing", "cause"),
    [
        ({}, "cupy", "CuPy cannot be imported.*pip install"),
        ({"capability": (7, 0)}, None, "compute capability 7.0"),
        ({"memory_bytes": 20_000}, None, r"needs about [\d.]+ KiB on GPU 0, which has 19.53 KiB"),
    ],
)
def test_an_unusable_card_gives_one_warning(large, monkeypatch, machine, missing, cause):
    driver_answers(monkeypatch, 0)
    with emulated(**machine), pytest.MonkeyPatch.context() as patch:
        if missing:
            patch.setitem(sys.modules, missing, None)
        with pytest.warns(UserWarning, match=f"Running on the CPU.*{cause}") as caught:
            result = fit(X, 10, X[:10])
    assert (result.backend, len(caught), caught[0].filename) == ("cpu", 1, __file__)


@pytest.mark.parametrize("error", [AttributeError, OSError, RuntimeError, TypeError])
@pytest.mark.parametrize("part", ["tool_versions", "Kernel.compile"])
def test_a_broken_toolchain_gives_one_warning(large, monkeypatch, part, error):
    driver_answers(monkeypatch, 0)
    with emulated(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            f"gpukmeans.kernels.cuda.runtime.kernel.{part}", mock.Mock(side_effect=error("odd"))
        )
        with pytest.warns(UserWarning, match="Running on the CPU.*odd.*pip install") as caught:
            result = fit(X, 10, X[:10])
    assert (result.backend, len(caught)) == ("cpu", 1)


def test_a_kernel_that_fails_to_compile_late_in_a_fit_gives_one_warning(large, monkeypatch):
    driver_answers(monkeypatch, 0)
    with emulated(), pytest.MonkeyPatch.context() as patch:
        from gpukmeans.kernels.cuda.update.summary import summarise

        patch.setattr(summarise, "compile", mock.Mock(side_effect=OSError("odd")))
        with pytest.warns(UserWarning, match="Running on the CPU.*summarise.*odd") as caught:
            result = fit(X, 10, X[:10])
        with pytest.raises(RuntimeError, match="summarise does not compile"):
            fit(X, 10, X[:10], max_iter=1, backend="cuda")
    assert (result.backend, len(caught), caught[0].filename) == ("cpu", 1, __file__)


def test_cupy_rows_on_an_unusable_card_come_back_there():
    with emulated((7, 0)) as cupy, pytest.warns(UserWarning, match="Running on the CPU"):
        result = fit(cupy.asarray(X), 3, X[:3])
    assert (result.backend, type(result.labels)) == ("cpu", cupy.ndarray)


def test_a_gpu_that_was_asked_for_is_an_error(monkeypatch):
    with emulated(), pytest.raises(RuntimeError, match=r"no GPU 3. Choose one from 0 to 0"):
        fit(X, 3, backend="cuda:3")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"CuPy cannot be imported.*pip install"):
        fit(X, 3, backend="cuda")


@pytest.mark.parametrize(
    "backend", ["cuda:", "cuda:0 ", "CUDA", "cuda:1:2", ["cuda"], [], ["cpu"]], ids=repr
)
def test_a_misspelt_backend(backend):
    with pytest.raises(ValueError, match=r"^backend must be"):
        fit(X, 3, backend=backend)


@pytest.mark.parametrize(
    ("backend", "limit", "passes", "expected"),
    [
        ("auto", None, 25, ("cuda", (None,), False)),
        ("auto", None, 1, ("cpu", (), False)),
        ("cpu", 1 << 30, 25, ("cpu", (), True)),
        (("cuda:2", "cuda:0"), None, 1, ("cuda", (2, 0), False)),
    ],
)
def test_a_plan_needs_no_device(large, monkeypatch, backend, limit, passes, expected):
    monkeypatch.setitem(sys.modules, "cupy", None)
    problems = Problems(X, None, np.array([0, len(X)]), 10, X.dtype)
    assert plan.plan(problems, plan.Request(backend, None, limit), passes)[:3] == expected
