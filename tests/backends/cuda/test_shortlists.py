"""`nearest` on tensor cores."""

import numpy as np
import pytest

from gpukmeans._backends.cuda import first_use, plans
from gpukmeans._backends.reference import squared_distances
from gpukmeans.kernels.cuda.assign import halves
from tests.api.test_nearest import assert_textbook
from tests.support import problems
from tests.support.cuda_datasets import open_batch
from tests.support.cuda_routes import emulated, forcing, require_tensor_cores


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_shortlists_give_the_textbooks_order(cupy, kind):
    require_tensor_cores(plans.NARROW)
    rng = np.random.default_rng(problems.KINDS.index(kind))
    d, k, count = [(32, 100, 2), (35, 530, 10), (70, 300, 3)][rng.integers(3)]
    both = problems.as_dtype(kind(rng, 60 + k, d), np.dtype(rng.choice(["f4", "f8"])))
    with forcing(plans.NARROW):
        assert_textbook(both[:60], both[60:], count, "cuda")


def test_ordinary_rows_are_not_scored_in_float32():
    both = problems.noise(np.random.default_rng(0), 1100, 32).astype("f4")
    with (
        emulated() as cupy,
        forcing(lambda size, card: plans.NARROW if size.k < 256 else plans.WIDE),
    ):
        assert_textbook(both[:76], both[76:], 10, "cuda")
        cupy.log.clear()
        open_batch([both[:76]], 1024).ranking(both[76:], lambda: None).nearest(10)
    assert cupy.launches[-4:] == ["rank", "limit_nearest", "collect", "rank_scores"]


def test_the_limit_needs_its_margin(cupy, monkeypatch):
    """The centres come in threes that float16 can hardly tell apart."""
    require_tensor_cores(plans.NARROW)
    rng = np.random.default_rng(0)
    rows, centers = rng.normal(size=(50, 32)), rng.normal(size=(64, 32)).repeat(3, axis=0)
    centers += 1e-3 * rng.normal(size=centers.shape)
    expected = squared_distances(rows[:, None], centers).argsort(kind="stable")[:, :2]
    monkeypatch.setattr(first_use, "first_sound", lambda options, *_: options[0])

    def is_right():
        ranking = open_batch([rows], len(centers)).ranking(centers, lambda: None)
        return np.array_equal(ranking.nearest(2)[0].get(), expected)

    with forcing(plans.NARROW):
        assert is_right()
        monkeypatch.setattr(halves, "product_bound", lambda _: halves.ProductBound(0, 0, 0, 1e4))
        assert not is_right()
