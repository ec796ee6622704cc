"""Each way of assigning rows, at sizes and on cards that reach all of its branches."""

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._backends.cuda import choice, plans
from gpukmeans._backends.cuda.cell_screen import CELLS
from gpukmeans._backends.cuda.direct_screen import DIRECT, RECHECK_ALONE
from gpukmeans._backends.cuda.gpu import Properties
from gpukmeans._backends.cuda.plans import NARROW, SQUARE, TALL, WIDE, Size
from gpukmeans._backends.reference import nearest
from tests.support import problems
from tests.support.cuda_datasets import label, open_batch, rows_passed_on
from tests.support.cuda_routes import emulated, forcing, require_tensor_cores, screen_of
from tests.support.emulator.cupy_stand_in import SHARED_KB

TILES = [NARROW, TALL, SQUARE, WIDE]


def assert_labels_right(method, Xs, centers):
    with forcing(method):
        dataset = open_batch(Xs, len(centers[0]))
        expected = np.concatenate([nearest(X, own) for X, own in zip(Xs, centers, strict=True)])
        # The second time shows that the first left its scratch in order.
        assert np.array_equal(label(dataset, *centers), expected)
        assert np.array_equal(label(dataset, *centers), expected)
    return rows_passed_on(dataset)


def unequal_problems(d, k):
    rng = np.random.default_rng([d, k])
    Xs = [problems.noise(rng, 270, d), problems.ties(rng, 3, d), problems.ties(rng, 40, d) * 1e-3]
    centers = [X[rng.integers(len(X), size=k)] + problems.ties(rng, k, d) * X.std() for X in Xs]
    return [X.astype("f4") for X in Xs], [own.astype("f4") for own in centers]


@pytest.mark.parametrize("tile", TILES, ids=str)
@pytest.mark.parametrize("d", [72, 520], ids=["resident", "streamed"])
def test_tiles_over_several_slabs_slices_and_problems(cupy, tile, d):
    require_tensor_cores(tile)
    undecided, _, _ = assert_labels_right(tile, *unequal_problems(d, 2 * tile.centers + 5))
    assert 0 < undecided < 100


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("capability", "method", "d"),
    [
        ((7, 5), DIRECT, 150),
        ((8, 9), TALL, 100),
        ((8, 9), TALL, 200),
        ((8, 9), plans.OLDER_NARROW, 200),
        ((9, 0), WIDE, 200),
    ],
    ids=str,
)
def test_other_cards_and_orders(capability, method, d, order):
    """A consumer card has room for only one slab on its way."""
    with emulated(capability, sm_count=5, order=order):
        assert_labels_right(method, *unequal_problems(d, 140))


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_a_far_group_goes_to_the_direct_screen_and_no_further(cupy, tile):
    require_tensor_cores(tile)
    rng = np.random.default_rng(0)
    X = problems.noise(rng, 300, 70).astype("f4")
    X[::20] += 1e5
    X[5::20] += 1e3
    undecided, crowded, close_calls = assert_labels_right(
        tile, [X], [np.vstack([X[:200], *(X[::5] + np.float32(i) for i in (1, 2))]) + 0.25]
    )
    assert 30 == crowded <= undecided < 40
    assert close_calls == 0


def test_an_outlying_centre_does_not_unsettle_the_other_rows(cupy):
    require_tensor_cores(TALL)
    X = problems.noise(np.random.default_rng(0), 600, 32).astype("f4")
    X[:3, 0] = 300, 1e9, -3.4e38
    undecided, crowded, close_calls = assert_labels_right(TALL, [X[:2], X[2:]], [X[:100]] * 2)
    assert undecided < 30
    assert (crowded, close_calls) == (2, 0)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_few_columns_stay_in_registers(cupy, d, monkeypatch):
    plan = plans.plan_direct
    assert plan(Size(10**6, d, 50), card((9, 0))).few_columns == d

    def as_for_many_rows(size, gpu):
        return plan(size, gpu)._replace(few_columns=d * (size.d == d))

    monkeypatch.setattr(plans, "plan_direct", as_for_many_rows)
    assert_labels_right(DIRECT, *unequal_problems(d, 45))


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_cells_over_several_problems_and_blocks_of_cells(cupy, d, monkeypatch):
    monkeypatch.setattr("gpukmeans._backends.cuda.plans.cell_bits", lambda size: 15 // size.d + 1)
    assert_labels_right(CELLS, *unequal_problems(d, 45))


def test_a_box_of_sorted_rows_is_small(cupy):
    X = np.random.default_rng(0).normal(size=(8192, 2)).astype("f4")
    with forcing(CELLS):
        dataset = open_batch([X], 9)
        label(dataset, X[:9])
    boxes = X[dataset.assigner._copies[type(CELLS)].arrays.rows.get()].reshape(-1, 128, 2)
    assert np.median(np.ptp(boxes, axis=1)) < 1, "unsorted, it would be about 5"


def test_the_recheck_alone_with_several_warps_a_row(cupy):
    assert plans.recheck_threads(Size(30, 70, 130)) > 32
    X = problems.ties(np.random.default_rng(0), 160, 70).astype("f4")
    assert_labels_right(RECHECK_ALONE, [X[:30]], [np.vstack([X[95:], X[95:]])])


def test_offsets_past_32_bits():
    """The rows lie 2 GiB apart in an array whose other pages are never touched."""
    with emulated(memory_bytes=2**34) as cupy:
        X = problems.noise(np.random.default_rng(0), 4, 9).astype("f4")
        spread = cupy.gpus[0].memory.allocate((4, 2**29), "f4", poison=False)[:, :9]
        for row in range(4):
            spread[row].set(X[row])
        with forcing(NARROW):
            result = fit(spread, 2, X[:2])
        expected = fit(X, 2, X[:2], backend="numpy")
        assert result.centers.get().tolist() == expected.centers.tolist()
        assert result.distances.get().tolist() == expected.distances.tolist()


def card(capability, sm_count=132):
    shared = SHARED_KB[capability] * 1024
    return Properties("", capability, sm_count, shared, shared + 1024)


@pytest.mark.parametrize(
    ("capability", "size", "first"),
    [
        ((9, 0), Size(20_000, 32, 50), DIRECT),
        ((9, 0), Size(4 << 20, 3, 256), CELLS),
        ((9, 0), Size(100_000, 3, 256), DIRECT),
        ((9, 0), Size(4 << 20, 128, 16), NARROW),
        ((9, 0), Size(1 << 20, 128, 1024), WIDE),
        ((9, 0), Size(1 << 20, 768, 4096), WIDE),
        ((8, 9), Size(1 << 20, 768, 4096), TALL),
        ((12, 0), Size(1 << 20, 128, 1024), TALL),
        ((7, 5), Size(1 << 20, 768, 4096), DIRECT),
    ],
)
def test_the_first_choice(capability, size, first):
    assert choice.choose_screens(size, 4, 25, card(capability))[0] == screen_of(first)


@pytest.mark.parametrize("capability", [(8, 0), (8, 9), (9, 0), (12, 0)])
def test_every_plan_fits_in_shared_memory(capability):
    gpu = card(capability)
    for size in (Size(10**6, d, k) for d in (8, 65, 256, 257, 5000) for k in (2, 64, 65, 5000)):
        needs = [plans.plan_direct(size, gpu).shared_bytes]
        for tile in plans.tensor_tiles(size, gpu):
            for bounded in (False, True):
                bits = plans.choose_group_bits(tile, size, gpu, bounded)
                needs.append(plans.choose_ring(tile, size, bits, gpu).shared_bytes(tile))
        assert max(needs) + plans.RESERVED_BYTES <= gpu.shared_bytes_per_block


@pytest.mark.parametrize("d", [16, 768])
def test_few_rows_and_many_centres_fill_the_card(d):
    size, gpu = Size(2000, d, 65536), card((9, 0))
    for bounded in (False, True):
        groups = size.k >> plans.choose_group_bits(WIDE, size, gpu, bounded)
        assert size.tiles(WIDE.rows) * groups >= gpu.sm_count
    assert size.tiles(128) * plans.plan_direct(size, gpu).most_slices >= gpu.sm_count
