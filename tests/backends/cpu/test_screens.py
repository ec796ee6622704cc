"""The screens that the CPU dataset chooses for itself, at sizes where it chooses them."""

from unittest import mock

import numpy as np
import pytest

import gpukmeans
from gpukmeans._backends.common.centering import centering_of
from gpukmeans._backends.cpu import principal_axes, workers
from gpukmeans._backends.cpu.hamerly_screen import HamerlyScreen
from gpukmeans._backends.cpu.table import CpuTable
from gpukmeans._backends.reference import nearest
from gpukmeans._core.problem import Problems
from gpukmeans.kernels.cpu.assign import direct, hamerly, projected_pass, projection, quantize
from gpukmeans.kernels.cpu.assign.centering import HEADROOM
from gpukmeans.kernels.cpu.runtime.rows import source_of
from tests.support import problems

X = problems.blobs(np.random.default_rng(0), 20_000, 12).astype(np.float32)


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"), [(9000, 2, 30, "f8"), (2500, 9, 20, "f4"), (1200, 6, 140, "f8")]
)
def test_hard_values(kind, n, d, k, dtype):
    rows = problems.as_dtype(kind(np.random.default_rng(k), n, d), np.dtype(dtype))
    problems.assert_equals_reference(rows, k, rows[:k], "cpu", max_iter=6, n_threads=2)


def test_a_comparison_fails_if_both_sides_refuse_rows_within_the_limits(monkeypatch):
    monkeypatch.setattr("gpukmeans._io.values.SMALLEST_SPREAD", 1e9)
    with pytest.raises(ValueError, match="vanish"):
        problems.assert_equals_reference(X[:50], 2, X[:2], "cpu")


@pytest.mark.parametrize("k", [20, 150])
def test_rows_of_every_scale_make_the_engine_leave_int16(k):
    rows = X[:3000] * np.geomspace(1, 1e12, 3000, dtype=np.float32)[:, None]
    with mock.patch.object(direct, "make_tiles", wraps=direct.make_tiles) as make_tiles:
        problems.assert_equals_reference(X[:3000], k, X[:k], "cpu", max_iter=25)
        problems.assert_equals_reference(X[:3000], k, X[[0] * k], "cpu", max_iter=25)
        assert not make_tiles.called
        problems.assert_equals_reference(rows, k, rows[:k], "cpu", max_iter=25)
        assert make_tiles.called


@pytest.mark.parametrize("row", [0, 19_999], ids=["in the sample", "past it"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 2e150])
def test_a_streamed_predict_still_finds_a_bad_value(row, value):
    result, rows = gpukmeans.fit(X, 30, X[:30], max_iter=1, backend="cpu"), X.astype(np.float64)
    rows[row, 7] = 1e150
    np.testing.assert_array_equal(result.predict(rows), nearest(rows, result.centers))
    rows[row, 7] = value
    with pytest.raises(ValueError, match=f"at row {row}, column 7"):
        result.predict(rows)


@pytest.mark.parametrize("value", [np.nan, np.inf, np.nextafter(1e150, np.inf)])
def test_an_unscreened_predict_finds_a_bad_value_beside_a_centre(value):
    rows = np.r_[np.arange(40.0), 1e150]
    result = gpukmeans.fit(rows, 2, [0, 1e150], backend="cpu")
    assert result.predict(rows).tolist() == [0] * 40 + [1]
    with pytest.raises(ValueError, match="at row 41, column 0"):
        result.predict(np.r_[rows, value])
    with pytest.raises(ValueError, match="at row 0, column 0"):
        result.predict([value])


def test_the_centering_follows_the_bulk_of_the_rows():
    rows = np.random.default_rng(0).standard_normal((3000, 9)) + 100
    rows[::50] *= 1e6
    (origin,), (radius,) = centering_of(source_of(rows), np.arange(3000)[None])
    bulk = np.delete(rows, np.s_[::50], axis=0)
    np.testing.assert_allclose(origin, bulk.mean(axis=0))
    assert radius == pytest.approx(HEADROOM * np.linalg.norm(bulk - origin, axis=1).max())


@pytest.mark.parametrize("scale", [1.0, 2.0**-530, 2.0**490])
def test_the_inertia_of_many_costs_with_full_mantissas(scale):
    rows = np.r_[np.resize([1, -1], 2600) * np.nextafter(2, 0) * scale, 1]
    problems.assert_equals_reference(rows[:, None], 2, [0, 1], "cpu", max_iter=1)


@pytest.mark.parametrize("decay", [0.9, 1], ids=["few directions", "noise"])
def test_the_principal_axes_are_kept_only_where_they_pay(decay, monkeypatch):
    monkeypatch.setattr(principal_axes, "LEAST_PRODUCTS", 0)
    monkeypatch.setattr(principal_axes, "WORK_FOR_A_SEARCH", 0)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3000, 96)) * decay ** np.arange(96)
    rows = (rows @ np.linalg.qr(rng.standard_normal((96, 96)))[0]).astype(np.float32)
    rows[5] *= 1e4
    ran, run = [], workers.Call.run
    monkeypatch.setattr(
        workers.Call,
        "run",
        lambda call, *args, **options: (ran.append(call._kernel), run(call, *args, **options)),
    )

    result = gpukmeans.fit(rows, 300, rows[:300], max_iter=3, backend="cpu")
    assert (projection.project_points in ran) == (decay < 1)
    np.testing.assert_array_equal(result.labels, nearest(rows, result.centers))
    ran.clear()
    np.testing.assert_array_equal(result.predict(rows), result.labels)
    assert projected_pass.assign_projected in ran
    assert (hamerly.assign_hamerly in ran) == (decay == 1)
    rows[2000, 7] = np.nan
    with pytest.raises(ValueError, match="at row 2000, column 7"):
        result.predict(rows)


@pytest.mark.parametrize("d", [24, 29, 64])
def test_rows_quantised_in_float32_are_within_their_residuals(d):
    rows = (np.random.default_rng(d).standard_normal((500, d)) + 1000).astype(np.float32)
    rows[333, -1] = 1e30
    table = CpuTable(Problems(rows, None, np.array([0, 500]), 2, rows.dtype), 1)
    screen = HamerlyScreen(table, centering_of(table.source, np.arange(100)[None]))
    assert screen._source.as_singles
    (values, half_norms, residuals), ((origin,), (scale,)) = screen._rows, screen._centering
    inside, values = residuals < np.inf, values[:500].astype(np.int64)
    errors = np.linalg.norm((rows - origin[:d]) * scale - values[:, :d], axis=1)
    assert not inside[333]
    assert inside.sum() > 490
    assert (errors + quantize.ROUNDING <= residuals + 1e-6).all()
    np.testing.assert_allclose(residuals[inside], errors[inside], atol=0.1)
    np.testing.assert_array_equal(half_norms[inside], (values**2).sum(axis=1)[inside] // 2)
