"""Inputs that have broken other k-means libraries, with their right answers."""

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._backends import reference
from tests.support import problems

O = 2**20  # noqa: E741
BASE = np.array([0, 1, 10, 11.0])


def f32(values):
    return np.array(values, np.float32)


def test_cancellation(backend):
    X = f32(O + BASE)
    result = fit(X, 2, [O, O + 11], backend=backend)
    assert result.centers.tolist() == [[O + 0.5], [O + 10.5]]
    assert result.inertia == 1
    assert result.predict(X).tolist() == [0, 0, 1, 1]


def test_cancellation_that_centring_does_not_cure(backend):
    X = f32([-O, -O + 1, *(O + BASE)])
    assert fit(X, 3, [-O, O, O + 11], backend=backend).inertia == 1.5


@pytest.mark.parametrize("init", [[0, 10, -3.4e38], [0, 10, 20], [10, 0, 11], [0, 0, 0]])
def test_a_no_data_value_passing_through_a_cluster(backend, init):
    rng = np.random.default_rng(0)
    low, high = f32(rng.normal(0, 0.5, 50)), f32(rng.normal(10, 0.5, 50))
    result = fit(f32([*low, -3.4e38, *high]), 3, init, backend=backend)
    means = f32([-3.4e38, low.mean(dtype=float), high.mean(dtype=float)])
    assert sorted(result.centers.ravel()) == list(means)


def test_float32_sums_are_not_narrow(backend):
    assert fit(f32([-4096, 4096] + [-1, 1] * 500), 1, backend=backend).inertia == 33555432


def test_float16_sums_are_not_narrow(backend):
    result = fit(np.float16([60000, 60000, -60000, -60000]), 2, backend=backend)
    assert sorted(result.centers.ravel()) == [-60000, 60000]
    assert result.inertia == 0


@pytest.mark.parametrize(
    ("X", "init", "centers", "inertia"),
    [
        (BASE + 100, [100, 110, 1000], [101, 110.5, 100], 0.5),
        ([2, 2, 2, 2, 9], [2, 2], [2, 9], 0),
        ([0, 1, 10], [0, 5, 100], [1, 10, 0], 0),
        # Two empty centres take different rows, although the farthest row is there twice.
        ([0, 0, 0, 0, 0, 3, 20, 20], [0, 500, 600], [3, 20, 0], 0),
        # The last centre is left with no row to move to, but already sits on one of its own.
        ([0, 1, 2], [0, 0, 0], [1, 2, 0], 0),
        # Row 0 is passed over while the second centre is on it, and is free for the third.
        ([0, 1, 2], [0, 0, 900], [1, 2, 0], 0),
    ],
)
def test_empty_clusters(backend, X, init, centers, inertia):
    result = fit(X, len(init), init, backend=backend)
    assert (result.centers.ravel().tolist(), result.inertia) == (centers, inertia)


@pytest.mark.filterwarnings("ignore:X has fewer")
def test_empty_centres_move_as_the_rule_is_worded():
    rng = np.random.default_rng(0)
    for _ in range(300):
        X, init = rng.integers(0, 4, (rng.integers(6, 40), 2)), rng.integers(0, 3, (6, 2)) * 1.0
        labels = reference.nearest(X, init)
        centers = reference.means(X, np.ones(len(X)), labels, init)
        farthest = X[np.argsort(-reference.squared_distances(X, centers[labels]), kind="stable")]
        for cluster in np.setdiff1d(range(6), labels):
            free = [row for row in farthest if not (row == centers).all(axis=1).any()]
            centers[cluster] = free[0] if free else centers[cluster]
        assert fit(X, 6, init, max_iter=1, backend="numpy").centers.tolist() == centers.tolist()


def test_an_empty_centre_passes_over_a_weightless_row(backend):
    result = fit([0, 2, 900], 2, [1, -1000], sample_weight=[1, 1, 0], backend=backend)
    assert result.centers.ravel().tolist() == [2, 0]


def test_too_few_distinct_rows(backend):
    with pytest.warns(UserWarning, match=r"fewer than k distinct rows \(2 .* for k = 3\)"):
        result = fit([0.1, 0.1, 0.1, 5, 5, 5], 3, [0.1, 5, 9], backend=backend)
    assert (result.inertia, result.n_iter, result.sizes.tolist()) == (0, 1, [3, 3, 0])


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_one_distinct_row(backend, init):
    with pytest.warns(UserWarning, match="fewer than k distinct rows"):
        assert fit([7] * 5, 3, init, backend=backend).centers.tolist() == [[7], [7], [7]]


def test_outputs_belong_to_the_returned_centres(backend):
    result = fit([0, 2, 3, 10], 2, [0, 2], max_iter=1, backend=backend)
    assert result.centers.tolist() == [[0], [5]]
    assert result.labels.tolist() == [0, 0, 1, 1]
    assert result.distances.tolist() == [0, 2, 2, 5]
    assert result.sizes.tolist() == [2, 2]
    assert (result.inertia, result.n_iter, result.converged) == (33, 1, False)


def test_the_round_that_changes_nothing_counts(backend):
    result = fit([0, 2, 3, 10], 2, [0, 2], backend=backend)
    assert result.centers.tolist() == [[5 / 3], [10]]
    assert result.inertia == pytest.approx(14 / 3, rel=1e-15)
    assert (result.n_iter, result.converged) == (4, True)


@pytest.mark.parametrize("init", ["k-means++", "random", [0, 1000], [1000, 2000], [10, 12]])
def test_a_weightless_row_has_no_effect(backend, init):
    for seed in range(3):
        options = {"sample_weight": [1, 1, 1, 1, 0], "random_state": seed, "backend": backend}
        result = fit([0, 2, 10, 12, 1000], 2, init, **options)
        assert (sorted(result.centers.ravel()), result.inertia) == ([1, 11], 4)
        assert result.labels[4] == result.labels[3]


def test_weights_act_as_copies(backend):
    result = fit([0, 4, 20, 24], 2, [0, 24], sample_weight=[3, 1, 1, 3], backend=backend)
    assert (result.centers.tolist(), result.inertia) == ([[1], [23]], 24)


@pytest.mark.parametrize("tol", [0, 0.01])
def test_weights_give_the_bits_of_copies(backend, tol):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(90, 3)), rng.integers(0, 4, 90)
    weighted = fit(X, 6, X[:6], sample_weight=counts, tol=tol, backend=backend)
    repeated = fit(np.repeat(X, counts, axis=0), 6, X[:6], tol=tol, backend=backend)
    assert weighted.centers.tolist() == repeated.centers.tolist()
    assert (weighted.inertia, weighted.n_iter) == (repeated.inertia, repeated.n_iter)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scale(backend, dtype):
    for scale in 10.0 ** np.arange(-30, 31, 10):
        X = (np.array([0, 2, 3, 10]) * scale).astype(dtype)
        assert fit(X, 2, X[:2], backend=backend).labels.tolist() == [0, 0, 0, 1]


def test_runs_do_not_differ(backend):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1.0]], (1000, 1))
    first, *others = (
        problems.trace(X, 2, "auto", backend, n_init=10, random_state=3, n_threads=threads)
        for threads in (1, 5)
    )
    assert others == [first]
    assert first["scalars"][0] == 1000


def unaligned(X, _):
    copy = np.ndarray(X.shape, X.dtype, np.zeros(X.nbytes + 1, np.uint8), offset=1)
    copy[:] = X
    return copy


def read_only(X, _):
    copy = X.copy()
    copy.flags.writeable = False
    return copy


def memory_mapped(X, folder):
    path = folder / f"{X.size}.npy"
    np.save(path, X)
    return np.load(path, mmap_mode="r")


LAYOUTS = {
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(np.repeat(X, 2, axis=0), 3, axis=-1)[::2][..., ::3],
    "row gaps": lambda X, _: np.repeat(X, 2, axis=0)[::2],
    "reversed": lambda X, _: np.flip(np.flip(X).copy()),
    "big-endian": lambda X, _: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": read_only,
    "memory-mapped": memory_mapped,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("d", [3, 12])
def test_layouts(backend, layout, d, tmp_path):
    rng = np.random.default_rng(0)
    X, weights = f32(rng.normal(size=(70, d))), rng.random(70)
    plain = (X, X[:4].copy(), weights)
    laid_out = [LAYOUTS[layout](array, tmp_path) for array in plain]
    expected = problems.trace(X, 4, plain[1], "numpy", sample_weight=weights)
    assert (
        problems.trace(laid_out[0], 4, laid_out[1], backend, sample_weight=laid_out[2]) == expected
    )
    for after, before in zip(laid_out, plain, strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("d", [1, 2, 3, 15, 17, 4097])
@pytest.mark.parametrize("k", [1, 2, 6])
def test_shapes(backend, d, k):
    """Six rows in k far groups, whose values and means are small whole numbers."""
    groups = np.arange(6) % k
    X = f32(np.random.default_rng(d).integers(0, 2, (6, d)) * 6 + groups[:, None] * 100)
    result = fit(X, k, X[:k], backend=backend)
    means = np.array([X[groups == group].mean(axis=0) for group in range(k)])
    assert result.labels.tolist() == groups.tolist()
    assert result.centers.tolist() == means.tolist()
    assert result.inertia == np.square(X - means[groups]).sum()


def with_value(value, row=2, column=1, dtype=float):
    X = np.arange(12).reshape(4, 3).astype(dtype)
    X[row, column] = value
    return X


GOOD = with_value(0)


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (GOOD, {"k": 5}, "k = 5 is more than the 4 rows"),
        (np.empty((0, 3)), {}, "no rows"),
        (np.empty((3, 0)), {}, "no columns"),
        (with_value(np.nan), {}, "NaN at row 2, column 1"),
        (with_value(np.nan, 3, 2, "f2"), {}, "NaN at row 3, column 2"),
        (with_value(-np.inf, 0, 0, "f4"), {}, "-inf at row 0, column 0"),
        (with_value(np.nan), {"sample_weight": [1, 1, 0, 1]}, "NaN at row 2"),
        (
            with_value(2e150),
            {},
            r"2e\+150 at row 2, column 1; values must be no larger than 1e\+150",
        ),
        (GOOD * 1e-170, {}, "vanish"),
        (GOOD * 1e-152 + [5, 0, 0], {}, "vanish"),
        (GOOD, {"init": GOOD[:2, :2]}, r"init must have shape \(k, d\) = \(2, 3\)"),
        (GOOD, {"init": GOOD[:3]}, "init must have shape"),
        (GOOD, {"init": with_value(np.nan)[1:3]}, "init holds NaN at row 1, column 1"),
        (f32(GOOD), {"init": with_value(1e39)[1:3]}, r"init holds 1e\+39"),
        (GOOD, {"sample_weight": [1, -1, 1, 1]}, "not negative, but is -1 at row 1"),
        (GOOD, {"sample_weight": [1, 1, np.nan, 1]}, "NaN at row 2"),
        (GOOD, {"sample_weight": [0, 0, 0, 0]}, "zero for every row"),
        (GOOD, {"sample_weight": [1, 1]}, r"sample_weight must have shape \(4,\)"),
        ([["a", "b"], ["c", "d"]], {}, "text"),
        (with_value("007", dtype=object), {}, "text '007' at row 2, column 1"),
        (with_value(None, dtype=object), {}, "None at row 2, column 1"),
        (with_value(np.datetime64("2000"), dtype=object), {}, "datetime64.* at row 2, column 1"),
        (np.array([np.zeros(2), np.zeros(3)], object), {}, r"at row 0; try np.stack\(X\)"),
        (GOOD + 1j, {}, "complex"),
        ([[1, 2], [3]], {}, "rectangular"),
        (np.zeros((4, 3, 2)), {}, r"shape \(rows, columns\)"),
        (np.ma.masked_equal(GOOD, 4), {}, "masked value at row 1, column 1"),
    ],
)
def test_bad_input(backend, X, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(X, **{"k": 2, "backend": backend, **options})
