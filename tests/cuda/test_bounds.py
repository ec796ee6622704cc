"""Each term of each error bound is needed: without it, some labels come out wrong."""

import numpy as np
import pytest

from gpukmeans.backends.cuda import engine, first_use, plans
from gpukmeans.backends.frame import Frame
from gpukmeans.backends.reference import nearest
from gpukmeans.kernels.cuda import centers, halves
from tests.cuda.engines import label, open_batch
from tests.cuda.routes import forcing, require_tensor_cores

N = 400


def between_pairs(rng, points, nudge):
    """Rows midway between two of the points, but for a nudge."""
    a, b = rng.integers(len(points), size=(2, N))
    return (points[a] + points[b]) / 2 + nudge * rng.normal(size=(N, points.shape[1]))


def long_sums(rng):
    """The two distances have the same terms in different orders, which float32 tells apart."""
    points = rng.normal(size=(1, 60)).astype("f4")
    rows = np.repeat(rng.normal(size=(N, 1)), 60, axis=1).astype("f4")
    rows[:, 0] += np.float32(1e-6)
    return rows, np.vstack([points, points[:, ::-1]])


def far_float64_groups(rng):
    """Float32 cannot hold a row of the far group to within the gap between its centres."""
    points = rng.normal(size=(4, 3)) + 1e6
    return between_pairs(rng, points, 0.01), points


def vanishing_squares(rng):
    points = rng.normal(size=(4, 3)) * 1e-22
    rows = between_pairs(rng, points, 1e-23)
    rows[0] = 1
    return rows.astype("f4"), points.astype("f4")


def whole_numbers(rng, size, most):
    """Float16 holds these exactly, up to 2048."""
    return rng.integers(-most, most + 1, size).astype(float)


def only_rows_round(rng):
    points = 2 * whole_numbers(rng, (4, 16), 100)
    rows = between_pairs(rng, points, 0.01)
    return rows.astype("f4"), points


def only_centers_round(rng):
    points = 2 * whole_numbers(rng, (4, 16), 1000)
    rows = between_pairs(rng, points, 0) + whole_numbers(rng, (N, 16), 1)
    return rows.astype("f4"), (points + rng.uniform(-0.49, 0.49, points.shape)).astype("f4")


def only_sums_round(rng):
    """Neighbouring centres a long way out, where a score's last bit is worth more than the gap."""
    base = whole_numbers(rng, (1, 64), 1000)
    rows = base + whole_numbers(rng, (N, 64), 1)
    return rows.astype("f4"), base + whole_numbers(rng, (4, 64), 1)


def a_centre_beyond_float16(rng):
    """The last row is nearest to a centre that tensor cores never see."""
    rows, points = rng.normal(size=(N, 16)), rng.normal(size=(4, 16))
    rows[-1, 0], points[-1, 0] = 12_000, 20_000
    return rows.astype("f4"), points.astype("f4")


@pytest.mark.parametrize(
    ("method", "build", "broken"),
    [
        (plans.DIRECT, long_sums, {"factor": 1.0}),
        (plans.DIRECT, far_float64_groups, {"per_norm": 0.0}),
        (plans.DIRECT, vanishing_squares, {"floor": 0.0}),
        (plans.REFEREE_ALONE, long_sums, {"factor": 0.999}),
        (plans.NARROW, only_rows_round, {"row_residual": 0.0}),
        (plans.NARROW, only_centers_round, {"center_residual": 0.0}),
        (
            plans.NARROW,
            only_sums_round,
            {"accumulation": 0.0},
        ),
        (plans.NARROW, a_centre_beyond_float16, {"reach": np.inf}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_broken_bound_gives_wrong_labels(cupy, method, build, broken, monkeypatch):
    require_tensor_cores(method)
    rows, points = build(np.random.default_rng(0))
    expected = nearest(rows, points)
    monkeypatch.setattr(first_use, "first_sound", lambda methods, *_: methods[0])
    # Any frame must do. This one leaves the numbers as they are.
    frame = Frame(np.zeros((1, rows.shape[1])), np.array([0.9 * halves.RADIUS]))
    monkeypatch.setattr(engine, "choose_frame", lambda *_: frame)
    on_tensor_cores = set(broken) <= set(halves.ProductBound._fields)
    module, name = (halves, "product_bound") if on_tensor_cores else (centers, "difference_bound")
    sound = getattr(module, name)
    with forcing(method):
        assert np.array_equal(label(open_batch([rows], len(points)), points), expected)
        monkeypatch.setattr(module, name, lambda *problem: sound(*problem)._replace(**broken))
        assert not np.array_equal(label(open_batch([rows], len(points)), points), expected)
