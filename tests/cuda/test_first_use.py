"""A kernel that gives wrong labels on a card is set aside."""

from unittest import mock

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans.backends.cuda import first_use, plans
from gpukmeans.backends.cuda.device import Device, DeviceUnavailableError
from gpukmeans.kernels.cuda import halves, tensor
from tests import problems
from tests.cuda.routes import emulated

X = problems.noise(np.random.default_rng(0), 150, 20).astype(np.float32)
METHODS = [plans.SQUARE, plans.TALL, plans.DIRECT, plans.REFEREE_ALONE]


@pytest.fixture
def cupy(monkeypatch, tmp_path):
    """A card that has never been seen, on which the library would choose `wgmma`."""
    path_of = first_use.verdict_path
    monkeypatch.setattr(first_use, "verdict_path", lambda trial: tmp_path / path_of(trial).name)
    monkeypatch.setattr(first_use, "_verdicts", {})
    monkeypatch.setattr(plans, "choose_methods", lambda *_: METHODS)
    with emulated() as module:
        yield module


def fit_rightly(cupy):
    """Returns the kernels that ran."""
    cupy.log.clear()
    result = fit(X, 5, X[:5], max_iter=1, backend="cuda")
    assert result.labels.tolist() == fit(X, 5, X[:5], max_iter=1, backend="numpy").labels.tolist()
    return cupy.launches


def test_a_pass_is_remembered_by_the_next_process(cupy, monkeypatch):
    assert fit_rightly(cupy).count("rank") == 4
    monkeypatch.setattr(first_use, "_verdicts", {})
    assert fit_rightly(cupy).count("rank") == 2


def test_tensor_cores_that_round_worse_than_the_bound_allows(cupy, monkeypatch, tmp_path):
    too_tight = halves.ProductBound(0.0, 0.0, 0.0, halves.FAR)
    monkeypatch.setattr(halves, "product_bound", lambda columns: too_tight)
    with pytest.warns(UserWarning, match=r"got \d+ of \d+ labels wrong.*set aside") as caught:
        fit_rightly(cupy)
    assert len(caught) == 2
    assert "rank" not in fit_rightly(cupy)
    assert len(list(tmp_path.iterdir())) == 1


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
        patch.setattr(Device, "has_faulted", lambda _: True)
        with pytest.raises(DeviceUnavailableError, match=r"illegal address.*Start a new one"):
            fit(X, 5, backend="cuda")
    with pytest.warns(UserWarning, match="wgmma.*made an earlier process fail"):
        assert "rank" in fit_rightly(cupy)


@pytest.mark.parametrize("tile", [plans.SQUARE, plans.WIDE, plans.TALL])
def test_the_trials_have_resident_and_streamed_rows(cupy, monkeypatch, tile):
    monkeypatch.setattr(plans, "choose_methods", lambda *_: [tile])
    rings, choose_ring = {}, plans.choose_ring

    def noting(tile, size, card):
        return rings.setdefault(size.d, choose_ring(tile, size, card))

    monkeypatch.setattr(plans, "choose_ring", noting)
    fit_rightly(cupy)
    assert [rings[d].row_slabs * 64 >= d for d in first_use.TILE_COLUMNS] == [True, False]


def test_a_card_on_which_nothing_works_is_refused(cupy, monkeypatch):
    nearest = first_use.reference.nearest
    monkeypatch.setattr(first_use.reference, "nearest", lambda *points: nearest(*points) ^ 1)
    with pytest.warns(UserWarning, match="set aside"), pytest.raises(DeviceUnavailableError):
        fit(X, 5, backend="cuda")
