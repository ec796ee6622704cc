"""Each term of each error bound is needed: without it, some input gets a wrong answer."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher

import gpukmeans
from gpukmeans._backends import reference
from gpukmeans._backends.common.centering import Centering
from gpukmeans._backends.cpu import projected_screen, screened, workers, yinyang_screen
from gpukmeans._backends.cpu.dataset import open_on_cpu
from gpukmeans._backends.cpu.elkan_screen import ElkanScreen
from gpukmeans._backends.cpu.prepared import QuantizedCenters
from gpukmeans._backends.cpu.screened import ScreenedAssigner
from gpukmeans._core.metric import EUCLIDEAN
from gpukmeans._core.problem import Problems
from gpukmeans.kernels.cpu.assign import (
    direct,
    elkan,
    few_rows,
    hamerly,
    projection,
    quantize,
    yinyang_bounds,
)
from gpukmeans.kernels.cpu.runtime import jit
from tests.support import ROOT
from tests.support.problems import noise, on_bisectors
from tests.support.routes import take_route


def wrong_labels(X, centers, rounds=1):
    """How many labels differ from the reference's, with the centres that the dataset itself has."""
    dataset = open_on_cpu(Problems(X, None, np.array([0, len(X)]), len(centers), X.dtype), 1, 25)
    updater = dataset.assigner.start(centers[None].astype(X.dtype))
    wrong, active = 0, np.ones(1, bool)
    for _ in range(rounds):
        dataset.assigner.assign(active)
        wrong += np.count_nonzero(
            dataset.assigner.labels() != reference.nearest(X, dataset.assigner.centers()[0])
        )
        updater.update(active)
    return wrong


def label_once(X, centers):
    dataset = open_on_cpu(Problems(X, None, np.array([0, len(X)]), len(centers), X.dtype), 1, 1)
    dataset.assigner.label(centers[None])
    return np.count_nonzero(dataset.assigner.labels() != reference.nearest(X, centers))


def close_calls(d, dtype, nudge, scale=1.0):
    rng = np.random.default_rng(0)
    centers = noise(rng, 2, d).astype(dtype) * scale
    return on_bisectors(rng, centers, 4000, nudge).astype(dtype), centers


def close_calls_far_out():
    X, centers = close_calls(3, "f8", 1e-3, scale=1e-5)
    return np.vstack([X + 1, X - 1]), centers + 1


def close_calls_that_underflow():
    X, centers = close_calls(8, "f4", 0.1, scale=2.0**-72)
    return np.vstack([X, noise(np.random.default_rng(1), 4000, 8).astype("f4")]), centers


def drifting():
    """Both centres move right by 2, and only the two moves together take 6.5 across."""
    return np.array([[0], [4], [6.5], [17.5]]), np.array([[0.0], [10]]), 2


def assert_needed(route, inputs, sabotage):
    with take_route(route), pytest.MonkeyPatch.context() as patch:
        assert wrong_labels(*inputs) == 0
        sabotage(patch)
        assert wrong_labels(*inputs) > 0


@pytest.mark.parametrize(
    ("term", "value", "inputs"),
    [
        ("factor", 1.0, lambda: close_calls(200, "f4", 1e-8)),
        ("per_norm", 0.0, close_calls_far_out),
        ("floor", 0.0, close_calls_that_underflow),
    ],
)
def test_direct_screen(term, value, inputs):
    bound = direct.error_bound

    def sabotage(patch):
        patch.setattr(direct, "error_bound", lambda *args: bound(*args)._replace(**{term: value}))

    assert_needed("cpu-direct", inputs(), sabotage)


def after(module, name, spoil):
    """A sabotage that lets a kernel run, and then spoils what it wrote."""
    kernel, run = getattr(module, name), workers.Call.run

    def spoiled(call, *args, **options):
        run(call, *args, **options)
        if call._kernel is kernel:
            spoil(next(arg for arg in reversed(call._given[0]) if isinstance(arg, tuple)))

    return lambda patch: patch.setattr(workers.Call, "run", spoiled)


def no_row_residuals(rows):
    rows.residuals[np.isfinite(rows.residuals)] = 0


def no_centre_residuals(centers):
    centers.residuals[:] = centers.max_residuals[:] = 0


def far_centres_taken_as_near(centers):
    centers.residuals[np.isinf(centers.residuals)] = 0


def many_columns(quantized):
    """Residuals add up over the columns, and here all push toward the wrong centre."""
    d, rng = 400, np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], d)
    X = rng.integers(-40, 41, (4000, d)) * 1.0
    centers = np.array([signs, -signs]) * 1300
    return (X, centers + 0.49 * signs) if quantized == "rows" else (X + 0.49 * signs, centers)


def set_unit_scale(patch):
    """Whole numbers are then quantised exactly, and leave no residual."""

    def centering(dataset):
        return Centering(np.zeros((1, dataset.problems.rows.shape[1])), np.array([quantize.RADIUS]))

    patch.setattr(ScreenedAssigner, "centering", property(centering))


@pytest.fixture
def unit_scale(monkeypatch):
    set_unit_scale(monkeypatch)


@pytest.mark.parametrize("route", ["cpu-hamerly", "cpu-yinyang"])
def test_rows_residuals(route, unit_scale):
    assert_needed(
        route, many_columns("centres"), after(quantize, "quantize_rows", no_row_residuals)
    )


def test_residuals_that_were_found_in_float32(unit_scale):
    X, centers = (points[:, :397].astype("f4") for points in many_columns("centres"))
    sabotage = after(quantize, "quantize_rows", no_row_residuals)
    assert_needed("cpu-hamerly", (np.ascontiguousarray(X), centers), sabotage)


def test_tiles_residuals(unit_scale):
    def sabotage(patch):
        start = ElkanScreen.start
        patch.setattr(
            ElkanScreen, "start", lambda *args: (no_row_residuals(args[0]._tiles), start(*args))
        )

    assert_needed("cpu-elkan", many_columns("centres"), sabotage)


@pytest.mark.parametrize("route", ["cpu-elkan", "cpu-yinyang"])
def test_centres_residuals(route, unit_scale):
    sabotage = after(yinyang_bounds, "quantize_yinyang_centers", no_centre_residuals)
    assert_needed(route, many_columns("rows"), sabotage)


@pytest.mark.parametrize(
    ("part", "quantized"),
    [(hamerly.MAX_RESIDUAL, "rows"), (hamerly.DIAMETER, "centres")],
    ids=["residual", "diameter"],
)
def test_hamerly_state(part, quantized, unit_scale):
    X, centers = many_columns(quantized)
    # A centre outside the ball keeps the others' scale the same as the rows'.
    centers = np.vstack([centers, np.full(X.shape[1], 1e5)])
    sabotage = after(
        hamerly, "quantize_hamerly_centers", lambda centers: centers.state[:, part].fill(0)
    )
    assert_needed("cpu-hamerly", (X, centers), sabotage)


@pytest.mark.parametrize(
    ("route", "sabotage"),
    [
        *(
            (route, after(yinyang_bounds, "quantize_yinyang_centers", far_centres_taken_as_near))
            for route in ("cpu-elkan", "cpu-yinyang")
        ),
        (
            "cpu-hamerly",
            after(
                hamerly, "quantize_hamerly_centers", lambda centers: centers.indices.__iand__(127)
            ),
        ),
    ],
)
def test_centres_outside_the_ball(route, sabotage, unit_scale):
    X = np.array([[31_000.0, 0, 0, 0, 0]] * 20)
    assert_needed(route, (X, np.array([[1e6, 0, 0, 0, 0], [0, 0, 0, 0, 0]])), sabotage)


@pytest.mark.parametrize(
    ("route", "sabotage"),
    [
        (
            "cpu-yinyang",
            after(
                yinyang_bounds, "quantize_yinyang_centers", lambda centers: centers.drifts.fill(0)
            ),
        ),
        (
            "cpu-yinyang",
            after(
                yinyang_bounds,
                "quantize_yinyang_centers",
                lambda centers: centers.group_drifts.fill(0),
            ),
        ),
        (
            "cpu-hamerly",
            after(
                hamerly,
                "quantize_hamerly_centers",
                lambda centers: centers.state[:, hamerly.DRIFT].fill(1),
            ),
        ),
    ],
    ids=["own centre", "groups", "cumulative drift"],
)
def test_moves_of_the_centres(route, sabotage):
    assert_needed(route, drifting(), sabotage)


def test_drifts_in_the_elkan_screen():
    def no_drifts(centers):
        centers.group_drifts.fill(0)

    sabotage = after(yinyang_bounds, "quantize_yinyang_centers", no_drifts)
    assert_needed("cpu-elkan", drifting(), sabotage)


@pytest.mark.parametrize("column", [elkan.GROWTH, elkan.NEAR_DRIFT], ids=["growth", "near drift"])
def test_what_a_tile_carries_to_the_next_round(column):
    X = np.random.default_rng(0).standard_normal((6000, 2)) ** 3

    def sabotage(patch):
        run = workers.Call.run

        def forgetful(call, *args, **options):
            run(call, *args, **options)
            if call._kernel is elkan.assign_elkan:
                (bounds,) = (arg for arg in call._given[0] if isinstance(arg, elkan.TileBounds))
                bounds.state[:, column] = 0

        patch.setattr(workers.Call, "run", forgetful)

    assert_needed("cpu-elkan", (X, X[:12], 40), sabotage)


def along_the_axes(step):
    """Whole numbers within the axes' span. At a step of 1, rounding triples their distances."""
    rng, points = np.random.default_rng(0), np.zeros((264, 3072))
    points[:, :1023] = rng.integers(-300, 300, 1023) + step * (rng.random((264, 1023)) < 0.004)
    directions = np.pad(scipy.linalg.hadamard(1024)[1:] / 32, ((0, 0), (0, 2048)))
    return points[:200], points[200:], projection.quantize_axes(directions, 3072)


@pytest.mark.parametrize("wrong", [wrong_labels, label_once], ids=["rounds", "single pass"])
@pytest.mark.parametrize(("term", "factor", "step"), [("error", 0, 1), ("unit", 2, 200)])
def test_principal_axes(term, factor, step, wrong, unit_scale, monkeypatch):
    """With no error, rounding lengthens some distances. With a larger unit, the axes do."""
    X, centers, axes = along_the_axes(step)
    for module in (screened, yinyang_screen):
        monkeypatch.setattr(module, "find_axes", lambda *_: axes)
    with take_route("cpu-yinyang"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(projected_screen, "most_pairs", lambda *_: np.inf)
        patch.setattr(yinyang_screen, "NARROW_PANELS_FROM", 0)
        assert wrong(X, centers) == 0
        axes = axes._replace(**{term: factor * getattr(axes, term)})
        assert wrong(X, centers) > 0


@pytest.mark.parametrize(
    ("term", "offset"),
    [(few_rows.DOT_ERROR, 0), (few_rows.ROUNDING_ERROR, 1e19)],
    ids=["dot", "rounding"],
)
def test_prepared_centres(term, offset, monkeypatch):
    """Far from the centres, the reference's own rounding decides."""
    X, centers = close_calls(8, "f8", 1e-9)
    X, bound = X[:300] + offset * np.sign(X[:300]), few_rows.error_bound(8)

    def wrong():
        labels = QuantizedCenters(centers, EUCLIDEAN).nearest(X, 1)[0][:, 0]
        return np.count_nonzero(labels != reference.nearest(X, centers))

    assert wrong() == 0
    monkeypatch.setattr(
        few_rows, "error_bound", lambda _: [e * (at != term) for at, e in enumerate(bound)]
    )
    assert wrong() > 0


# Constants that are compiled into a kernel can be broken only in a new process.


def wrong_by_order_of_additions():
    """Every centre has the same squares in another order, so only rounding tells them apart."""
    rng = np.random.default_rng(0)
    values, wrong = rng.random(40), 0
    for _ in range(20):
        centers = rng.permuted(np.tile(values, (8, 1)), axis=1)
        wrong += label_once(np.zeros((1, 40)), centers)
    return wrong


def wrong_in_cells(X, centers):
    """The second centre is truly nearer to the whole box, but some rows see a tie."""
    with take_route("cpu-cells"):
        return label_once(np.array(X), np.array(centers))


def wrong_by_keys():
    """Whole numbers, so near each other that their scores differ only in a key's low bits."""
    X = np.random.default_rng(0).integers(-30, 31, (2000, 5)) * 1.0
    centers = np.vstack([X[:30], [quantize.RADIUS, 0, 0, 0, 0]])
    with take_route("cpu-hamerly"), pytest.MonkeyPatch.context() as patch:
        set_unit_scale(patch)
        return label_once(X, centers)


def wrong_means(dtype):
    """Means a hair from a tie, on either side."""
    tie, wrong = np.finfo(dtype).eps, 0
    for hair in (2.0**-120, -(2.0**-120)):
        X = np.array([[2.0, 2], [2, 2 + 4 * tie], [2 * tie, 2 * tie], [hair, hair]], dtype)
        ours, true = (gpukmeans.fit(X, 1, X[:1], backend=b).centers for b in ("cpu", "numpy"))
        wrong += np.count_nonzero(ours != true)
    return wrong


COMPILED_IN = {
    "assign.distances.ORDER_ERROR": wrong_by_order_of_additions,
    "assign.cells.TIE_SHARE": lambda: wrong_in_cells(
        [[1e-9, 0], [1e-9, 1e6], [9, 0]], [[-1.0, 0], [1, 0]]
    ),
    "assign.cells.TIE_FLOOR": lambda: wrong_in_cells(
        np.c_[[0.7, 1, 1.72]] * 2.0**-537, np.c_[[-0.05, 0.05]] * 2.0**-537
    ),
    "assign.hamerly.KEY_ERROR": wrong_by_keys,
    "update.means.QUICK_ERROR": lambda: wrong_means(np.float64),
    "update.means.DOUBLE_ROUNDING": lambda: wrong_means(np.float32),
}


@pytest.mark.parametrize("constant", COMPILED_IN)
def test_compiled_margins(constant):
    assert COMPILED_IN[constant]() == 0
    wrong = subprocess.check_output([sys.executable, "-m", __name__, constant], cwd=ROOT)
    assert int(wrong) > 0


def set_to_zero(constant):
    """Only its own module's kernels are compiled again, and nothing broken reaches the cache."""
    path, name = constant.rsplit(".", 1)
    module = importlib.import_module(f"gpukmeans.kernels.cpu.{path}")
    assert getattr(module, name) > 0
    setattr(module, name, 0.0)
    jit._DiskCache.save_overload = lambda *_: None
    for kernel in vars(module).values():
        if isinstance(kernel, Dispatcher):
            kernel._cache = NullCache()


if __name__ == "__main__":
    set_to_zero(sys.argv[1])
    print(COMPILED_IN[sys.argv[1]]())
