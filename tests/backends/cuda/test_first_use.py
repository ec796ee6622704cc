"""A kernel that gives wrong labels on a card is set aside."""

from unittest import mock

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._backends.cuda import choice, first_use, plans, update
from gpukmeans._backends.cuda.assigner import CudaAssigner
from gpukmeans._backends.cuda.direct_screen import DIRECT, RECHECK_ALONE
from gpukmeans._backends.cuda.gpu import Gpu, GpuUnavailableError, open_gpu
from gpukmeans.kernels.cuda.assign import halves, tensor
from gpukmeans.kernels.cuda.runtime.rows import Kind
from tests.support import problems
from tests.support.cuda_routes import emulated, screen_of

X = problems.noise(np.random.default_rng(0), 150, 20).astype(np.float32)
SCREENS = [screen_of(plans.SQUARE), screen_of(plans.TALL), DIRECT, RECHECK_ALONE]


@pytest.fixture
def cupy(monkeypatch, tmp_path):
    """A card that has never been seen, on which the library would choose `wgmma`."""
    path_of = first_use.verdict_path
    monkeypatch.setattr(first_use, "verdict_path", lambda trial: tmp_path / path_of(trial).name)
    monkeypatch.setattr(first_use, "_faults", {})
    monkeypatch.setattr(first_use, "_reported", set())
    monkeypatch.setattr(choice, "choose_screens", lambda *_: SCREENS)
    with emulated() as module:
        yield module


def fit_rightly(cupy):
    """Returns the kernels that ran."""
    cupy.log.clear()
    result = fit(X, 5, X[:5], max_iter=1, backend="cuda")
    assert result.labels.tolist() == fit(X, 5, X[:5], max_iter=1, backend="numpy").labels.tolist()
    return cupy.launches


def test_a_pass_is_remembered_by_the_next_process(cupy, monkeypatch):
    assert fit_rightly(cupy).count("rank") > 2
    monkeypatch.setattr(first_use, "_faults", {})
    assert fit_rightly(cupy).count("rank") == 2


def test_tensor_cores_that_round_worse_than_the_bound_allows(cupy, monkeypatch):
    too_tight = halves.ProductBound(0.0, 0.0, 0.0, halves.FAR)
    monkeypatch.setattr(halves, "product_bound", lambda columns: too_tight)
    with pytest.warns(UserWarning, match=r"got \d+ of \d+ labels wrong.*set aside") as caught:
        fit_rightly(cupy)
    assert len(caught) == 2
    assert "rank" not in fit_rightly(cupy)
    monkeypatch.setattr(first_use, "_faults", {})
    assert "rank" in fit_rightly(cupy), "a new process tries again"


def test_a_kernel_that_does_not_assemble(cupy, monkeypatch):
    rank = tensor.rank

    def refusing_wgmma(tile):
        if tile.instruction == "wgmma":
            raise RuntimeError("cannot assemble")
        return rank(tile)

    monkeypatch.setattr(tensor, "rank", refusing_wgmma)
    with pytest.warns(UserWarning, match=r"wgmma.*could not run \(cannot assemble\)"):
        fit_rightly(cupy)
    assert fit_rightly(cupy).count("rank") == 2


def test_a_kernel_that_faults_is_passed_over_by_the_next_process(cupy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensor, "rank", mock.Mock(side_effect=RuntimeError("illegal address")))
        patch.setattr(Gpu, "has_faulted", lambda _: True)
        with pytest.raises(GpuUnavailableError, match=r"illegal address.*Start a new one"):
            fit(X, 5, backend="cuda")
    with pytest.warns(UserWarning, match="wgmma.*made an earlier process fail"):
        assert "rank" in fit_rightly(cupy)


@pytest.mark.parametrize("tile", [plans.SQUARE, plans.WIDE, plans.TALL], ids=str)
def test_the_trials_have_resident_and_streamed_rows(cupy, tile):
    card = open_gpu().properties
    bits = plans.bits_to_count(2 * tile.centers)
    chosen = screen_of(tile).trials(Kind.FLOAT32, plans.Size(9, 9, 9), card)
    sizes = [plans.Size(*one.shape) for one in chosen if getattr(one.screen, "group_tiles", 1) == 2]
    rings = [plans.choose_ring(tile, size, bits, card) for size in sizes]
    assert [ring.streaming for ring in rings] == [False, True]


def test_sums_by_value_that_are_wrong_give_way_to_sums_by_product(cupy, monkeypatch):
    widened = update.widened

    def rounding_too_soon(*arguments):
        return widened(*arguments)._replace(precision=20)

    monkeypatch.setattr("gpukmeans._backends.cuda.update.widened", rounding_too_soon)
    monkeypatch.setattr(choice, "choose_screens", lambda *_: [DIRECT])
    with pytest.warns(UserWarning, match=r"sums by value got \d+ of \d+ means wrong"):
        fit_rightly(cupy)


def test_a_card_on_which_nothing_works_is_refused(cupy, monkeypatch):
    labels = CudaAssigner.labels
    monkeypatch.setattr(CudaAssigner, "labels", lambda dataset: labels(dataset)[::-1])
    with pytest.raises(GpuUnavailableError, match=r"No kernel passed.*labels wrong"):
        fit(X, 5, backend="cuda")
