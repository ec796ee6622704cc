"""Each term of each error bound is needed: without it, some labels come out wrong."""

import numpy as np
import pytest

from gpukmeans._backends.common.centering import Centering
from gpukmeans._backends.cuda import first_use, plans
from gpukmeans._backends.cuda.bounds import YinyangBounds
from gpukmeans._backends.cuda.cell_screen import CELLS
from gpukmeans._backends.cuda.direct_screen import DIRECT, RECHECK_ALONE
from gpukmeans._backends.reference import nearest
from gpukmeans.kernels.cuda.assign import centers, halves
from tests.support.cuda_datasets import label, open_batch
from tests.support.cuda_routes import forcing, require_tensor_cores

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
        (DIRECT, long_sums, {"factor": 1.0}),
        (DIRECT, far_float64_groups, {"per_norm": 0.0}),
        (DIRECT, vanishing_squares, {"floor": 0.0}),
        (CELLS, far_float64_groups, {"per_norm": 0.0}),
        (CELLS, vanishing_squares, {"floor": 0.0}),
        (RECHECK_ALONE, long_sums, {"factor": 0.999}),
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
    # Any centring must do. This one leaves the numbers as they are.
    centering = Centering(np.zeros((1, rows.shape[1])), np.array([0.9 * halves.RADIUS]))
    monkeypatch.setattr("gpukmeans._backends.cuda.rows.choose_centering", lambda *_: centering)
    on_tensor_cores = set(broken) <= set(halves.ProductBound._fields)
    module, name = (halves, "product_bound") if on_tensor_cores else (centers, "difference_bound")
    sound = getattr(module, name)
    with forcing(method):
        assert np.array_equal(label(open_batch([rows], len(points)), points), expected)
        monkeypatch.setattr(module, name, lambda *problem: sound(*problem)._replace(**broken))
        assert not np.array_equal(label(open_batch([rows], len(points)), points), expected)


def rows_ranked_in_each_round(rows, points, rounds):
    """And whether every round's labels were right."""
    opened, active = open_batch([rows], len(points)).assigner, np.ones(1, bool)
    updater, ranked, right = opened.start(points[None]), [], True
    for _ in range(rounds):
        opened.assign(active)
        ranked.append(opened.labelling.rows_listed()["violated"])
        right &= np.array_equal(opened.labels().get(), nearest(rows, opened.centers().get()[0]))
        updater.update(active)
    return ranked, right


@pytest.mark.parametrize("tile", [plans.NARROW, plans.WIDE], ids=str)
def test_rows_are_spared_once_the_centres_slow_down(cupy, tile):
    require_tensor_cores(tile)
    rows = np.random.default_rng(0).normal(size=(1500, 8)).astype("f4")
    with forcing(tile):
        ranked, right = rows_ranked_in_each_round(rows, rows[:4], 16)
    assert right
    assert ranked[0] == len(rows)
    assert 0 < ranked[-1] < len(rows) / 2


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("jump", [1e-4, 1e-2, 1, 1e9])
def test_spared_rows_follow_a_centre_that_is_moved_by_hand(cupy, scale, jump):
    """Each row is about a jump from a boundary, and one centre comes straight at another."""
    require_tensor_cores(plans.NARROW)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3, 16)) * scale
    rows = between_pairs(rng, points, min(jump, 1) * scale)
    with forcing(plans.NARROW):
        opened = open_batch([rows], 3)
        opened.assigner.start(points[None])
        for share in (0, 0.3, 0.6, -0.3, 0):
            moved = points + np.outer([share * jump, 0, 0], points[1] - points[0])
            assert np.array_equal(label(opened, moved), nearest(rows, moved))


def separate_blobs(n, d, blobs):
    rng = np.random.default_rng(0)
    means = 4 * rng.normal(size=(blobs, d))
    return (means[rng.integers(blobs, size=n)] + rng.normal(size=(n, d))).astype("f4")


def test_grouping_neighbours_spares_the_far_groups(cupy, monkeypatch):
    require_tensor_cores(plans.NARROW)
    rows = separate_blobs(1500, 32, 24)
    with forcing(plans.NARROW):
        grouped, right = rows_ranked_in_each_round(rows, rows[:120], 5)
        monkeypatch.setattr(YinyangBounds, "group_centers", lambda *_: None)
        ungrouped, _ = rows_ranked_in_each_round(rows, rows[:120], 5)
    assert right
    assert grouped[:2] == [len(rows)] * 2
    assert sum(grouped[2:]) < 0.5 * sum(ungrouped[2:])


@pytest.mark.parametrize("spoil", [1, 0, 1e30], ids=["plain", "all equal", "overflowing"])
def test_the_order_stays_a_permutation(cupy, spoil):
    """Five groups in two problems, so that some stretches have no second half."""
    require_tensor_cores(plans.NARROW)
    rows = separate_blobs(300, 300, 9)
    points = rows[:150].copy()
    points[::2] *= np.float32(spoil)
    with forcing(plans.NARROW):
        opened = open_batch([rows[:40], rows[40:90]], len(points)).assigner
        opened.start(np.array([points, points[::-1]]))
        for _ in range(2):
            opened.assign(np.ones(2, bool))
    grouped = opened.labelling.bounds._halves
    order, places = grouped.order.get(), grouped.places.get()
    assert (np.take_along_axis(order, places, axis=1) == np.arange(150)).all()
    assert (order != np.arange(150)).any()
    expected = [nearest(rows[:40], points), nearest(rows[40:90], points[::-1])]
    assert np.array_equal(opened.labels().get(), np.concatenate(expected))


def test_a_paused_problem_keeps_its_drifts_for_later(cupy):
    require_tensor_cores(plans.NARROW)
    rows, both = separate_blobs(200, 16, 3), np.ones(2, bool)
    before, after = np.array([rows[:3]] * 2), np.array([rows[:3][::-1]] * 2)
    with forcing(plans.NARROW):
        opened = open_batch([rows, rows], 3).assigner
        opened.start(before)
        opened.assign(both)
        opened.start(after)
        opened.assign(np.array([True, False]))
        opened.assign(both)
    assert np.array_equal(opened.labels().get(), np.tile(nearest(rows, after[0]), 2))
