"""Memory, control flow and exchange between threads: right results, and planted faults."""

import math

import numpy as np
import pytest

from gpukmeans._backends.cuda.gpu import open_gpu
from gpukmeans.kernels.cuda.runtime import ptx, warp
from gpukmeans.kernels.cuda.runtime.compiler import cuda
from gpukmeans.kernels.cuda.runtime.intrinsics import global_address, instruction, shared_address
from gpukmeans.kernels.cuda.runtime.kernel import kernel
from gpukmeans.kernels.cuda.runtime.signature import Int32, Pointer
from tests.support.emulator import KernelFault, emulated_gpus
from tests.support.emulator.program import Program

THREADS = 64
TILE_SIZE = 4 * THREADS
Ints = Pointer[np.int32]

# A kernel that takes `fault` is right unless it is given one of these.
NONE, NO_BARRIER, NO_SECOND_BARRIER, NO_WARP_SYNC, DIVERGENT, EARLY_EXIT, OVERRUN = range(7)
NO_WAIT, NO_COMMIT, SHORT_WAIT = range(7, 10)


def run(device, kernel, values, *arguments, grid=1, shared_bytes=0):
    array = device.upload(np.asarray(values, np.int32))
    device.launch(kernel, grid, array, *arguments, shared_bytes=shared_bytes)
    return device.download(array)


@kernel(threads=THREADS)
def sum_of_four(values: Ints, start: Int32) -> None:
    a, b, c, d = ptx.load_f32x4(global_address(values, start))
    values[0] = ptx.f32_bits(a) + ptx.f32_bits(b) + ptx.f32_bits(c) + ptx.f32_bits(d)


@pytest.mark.parametrize(
    ("start", "complaint"), [(8, "out of bounds"), (-4, "out of bounds"), (2, "misaligned")]
)
def test_bad_global_access(device, start, complaint):
    assert run(device, sum_of_four, range(11), 4)[0] == 4 + 5 + 6 + 7
    with pytest.raises(KernelFault, match=f"(?s){complaint}.*ld.global.nc.v4"):
        run(device, sum_of_four, range(11), start)


def test_freed_memory_is_out_of_bounds(device):
    kept, freed = device.zeros(4, np.int32), device.zeros(4, np.int32)
    distance = (freed.data.ptr - kept.data.ptr) // 4

    @kernel(threads=1)
    def poke(values: Ints, index: Pointer[np.int64]) -> None:
        values[index[0]] = 7

    index = device.upload(np.array([distance]))
    device.launch(poke, 1, kept, index)
    assert device.download(freed)[0] == 7
    del freed
    with pytest.raises(KernelFault, match="out of bounds"):
        device.launch(poke, 1, kept, index)


@kernel(threads=THREADS)
def reverse_and_swap(values: Ints, fault: Int32) -> None:
    tile = cuda.shared.array(THREADS, np.int32)
    thread = cuda.threadIdx.x
    tile[thread + (fault == OVERRUN)] = values[thread]
    if fault == EARLY_EXIT and thread == 40:
        return
    if fault == DIVERGENT and thread >= 32:
        cuda.syncthreads()
    if fault != NO_BARRIER:
        cuda.syncthreads()
    mirrored = tile[THREADS - 1 - thread]
    if fault != NO_SECOND_BARRIER:
        cuda.syncthreads()
    tile[thread] = mirrored
    if fault != NO_WARP_SYNC:
        cuda.syncwarp()
    values[thread] = tile[thread ^ 1]


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (NO_BARRIER, "race"),
        (NO_SECOND_BARRIER, "race"),
        (NO_WARP_SYNC, "race"),
        (DIVERGENT, "divergent barrier"),
        (EARLY_EXIT, "thread 40: divergent barrier"),
        (OVERRUN, "shared address .* out of bounds"),
    ],
)
def test_bad_use_of_shared_memory(order, fault, complaint):
    with emulated_gpus((9, 0), order=order):
        device, values = open_gpu(), np.arange(THREADS)
        with pytest.raises(KernelFault, match=complaint):
            run(device, reverse_and_swap, values, fault)
        assert (run(device, reverse_and_swap, values, NONE) == values[::-1][values ^ 1]).all()


@kernel(threads=THREADS)
def read_unwritten(values: Ints) -> None:
    tile = cuda.shared.array(0, np.int32)
    values[cuda.grid(1)] = tile[cuda.threadIdx.x]
    tile[cuda.threadIdx.x] = 5


def test_dynamic_shared_memory_is_poisoned_bounded_and_limited(device):
    values = np.zeros(2 * THREADS)
    assert (run(device, read_unwritten, values, grid=2, shared_bytes=4 * THREADS) == -1).all()
    with pytest.raises(KernelFault, match="out of bounds"):
        run(device, read_unwritten, values, shared_bytes=4 * THREADS - 1)
    with pytest.raises(KernelFault, match="shared memory exceed"):
        run(
            device,
            read_unwritten,
            values,
            shared_bytes=device.properties.shared_bytes_per_block + 1,
        )


@kernel(threads=THREADS)
def copy_through_shared(values: Ints, fault: Int32) -> None:
    tile = cuda.shared.array(TILE_SIZE, np.int32, alignment=16)
    first = 4 * cuda.threadIdx.x
    ptx.cp_async(shared_address(tile, first), global_address(values, first))
    if fault != NO_COMMIT:
        ptx.cp_async_commit()
    if fault == SHORT_WAIT:
        ptx.cp_async_wait(1)
    elif fault != NO_WAIT:
        ptx.cp_async_wait(0)
    if fault != NO_BARRIER:
        cuda.syncthreads()
    values[cuda.threadIdx.x] = tile[cuda.threadIdx.x + THREADS]


def test_cp_async(device):
    result = run(device, copy_through_shared, range(TILE_SIZE), NONE)
    assert list(result[:THREADS]) == list(range(THREADS, 2 * THREADS))


@pytest.mark.parametrize("fault", [NO_WAIT, NO_COMMIT, SHORT_WAIT, NO_BARRIER])
def test_cp_async_needs_its_wait_and_a_barrier(device, fault):
    with pytest.raises(KernelFault, match="race" if fault == NO_BARRIER else "cp.async in flight"):
        run(device, copy_through_shared, range(TILE_SIZE), fault)


@kernel(threads=THREADS)
def exchange(table: Ints, fault: Int32) -> None:
    thread = cuda.threadIdx.x
    a, b = table[thread], 360
    while b != 0:  # Lanes leave this loop at different times.
        a, b = b, a % b
    if fault == DIVERGENT and thread == 3:
        cuda.syncthreads()
    table[thread] = a
    table[thread + THREADS] = ptx.shuffle_i32(a, 31 - (thread & 31))
    table[thread + 2 * THREADS] = ptx.shuffle_xor_i64(a << 40, 5) >> 40
    table[thread + 3 * THREADS] = warp.running_sum_i64(a)
    table[thread + 4 * THREADS] = ptx.ballot(a > 2)
    table[thread + 5 * THREADS] = warp.min_i32(-a, 32)


def test_exchange_after_a_divergent_loop(device):
    table = np.random.default_rng(0).integers(1, 10**6, (6, 2, 32))
    a, lanes = np.gcd(table[0], 360), np.arange(32)
    expected = np.broadcast_arrays(
        a,
        a[:, ::-1],
        a[:, lanes ^ 5],
        a.cumsum(1),
        ((a > 2) << lanes).sum(1, keepdims=True),
        -a.max(1, keepdims=True),
    )
    np.testing.assert_array_equal(
        run(device, exchange, table, NONE), np.array(expected).astype("i4")
    )
    with pytest.raises(KernelFault, match="divergent warp"):
        run(device, exchange, table, DIVERGENT)


@kernel(threads=50)
def accumulator(values: Pointer[np.int64], totals: Pointer[np.int64], ranks: Ints) -> None:
    subtotal = cuda.shared.array(1, np.int32)
    i = cuda.blockIdx.y * cuda.gridDim.x * 50 + cuda.grid(1)
    if cuda.threadIdx.x == 0:
        subtotal[0] = 0
    cuda.syncthreads()
    ptx.shared_atomic_add_i32(shared_address(subtotal, 0), values[i])
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        ptx.atomic_add_i64(global_address(totals, 0), subtotal[0])
    ptx.atomic_min_u64(global_address(totals, 1), values[i])
    ptx.atomic_max_i64(global_address(totals, 2), values[i])
    ranks[i] = ptx.atomic_add_i32(global_address(ranks, 300), 1)


def test_atomics_on_a_2d_grid_in_every_order():
    values = np.random.default_rng(0).integers(1, 2**20, 300)
    arrivals = set()
    for order in ("forward", "reverse", "shuffled"):
        with emulated_gpus((9, 0), order=order):
            device = open_gpu()
            totals, ranks = device.upload(np.array([0, -1, 0])), device.zeros(301, np.int32)
            device.launch(accumulator, (3, 2), device.upload(values), totals, ranks)
            assert list(device.download(totals)) == [values.sum(), values.min(), values.max()]
            arrivals.add(tuple(device.download(ranks)[:300]))
    assert len(arrivals) == 3
    assert {tuple(range(300)), tuple(range(299, -1, -1))} < arrivals


def test_local_memory_and_generic_addresses(device):
    @kernel(threads=THREADS)
    def pick(values: Ints) -> None:
        thread = cuda.threadIdx.x
        shared, local = cuda.shared.array(THREADS, np.int32), cuda.local.array(THREADS, np.int32)
        shared[thread], local[thread] = thread, -thread
        either = shared if values[thread] else local
        values[thread] = either[cuda.laneid + (thread & 32)]

    threads = np.arange(THREADS)
    assert (run(device, pick, threads % 3) == np.where(threads % 3, threads, -threads)).all()
    assert "cvta.local" in pick.compile(device.properties.architecture).ptx


def test_wrong_argument_size():
    program = Program(sum_of_four.compile("sm_90a").ptx)
    with pytest.raises(KernelFault, match="argument sizes"):
        program.run((1,), THREADS, [np.uint64(0), np.int64(0)], 0, [], "forward")


@pytest.mark.parametrize("text", ["mul.f32 $0, $1, $1;", "ex2.approx.f32 $0, $1;"])
def test_instructions_with_no_certain_result_are_refused(device, text):
    uncertain = instruction(text, "f", "f")

    @kernel(threads=1)
    def apply(values: Ints) -> None:
        values[0] = math.floor(uncertain(np.float32(values[0])))

    with pytest.raises(NotImplementedError, match=text.split()[0]):
        run(device, apply, [1])
