"""A @ B.T on emulated tensor cores, for A of 64 x 64 and B of 128 x 64."""

import numpy as np
import pytest

from gpukmeans.kernels.cuda.runtime import ptx
from gpukmeans.kernels.cuda.runtime.compiler import cuda, device_function
from gpukmeans.kernels.cuda.runtime.intrinsics import global_address, shared_address, unrolled
from gpukmeans.kernels.cuda.runtime.kernel import kernel
from gpukmeans.kernels.cuda.runtime.signature import Int32, Pointer
from tests.support.cuda_resources import Resources
from tests.support.emulator import KernelFault

M, N, K, THREADS = 64, 128, 64, 128
ROW_BYTES = 2 * K
SUMS = M * N // THREADS
NONE, NO_PROXY_FENCE, NO_BARRIER, NO_FENCE, NO_WAIT, EARLY_READ, EARLY_WRITE = range(7)


@device_function
def swizzled(tile, row, chunk):
    return tile + row * ROW_BYTES + 16 * (chunk ^ (row & 7))


@device_function
def load_tile(rows):
    """Copy A and then B into shared memory, with the 128-byte swizzle."""
    tile = shared_address(cuda.shared.array(0, np.uint8, alignment=1024), 0)
    for chunk in range(cuda.threadIdx.x, (M + N) * 8, THREADS):
        ptx.cp_async(swizzled(tile, chunk >> 3, chunk & 7), global_address(rows, 8 * chunk))
    ptx.cp_async_commit()
    ptx.cp_async_wait(0)
    return tile


@device_function
def store_product(product, sums):
    warp, lane = cuda.threadIdx.x >> 5, cuda.laneid
    for i in unrolled(SUMS):
        row = 16 * warp + (lane >> 2) + 4 * (i & 2)
        product[row * N + 8 * (i >> 2) + 2 * (lane & 3) + (i & 1)] = sums[i]


@kernel(threads=THREADS)
def by_mma(rows: Pointer[np.uint16], product: Pointer[np.float32], fault: Int32) -> None:
    tile = load_tile(rows)
    if fault != NO_BARRIER:
        cuda.syncthreads()
    warp, lane = cuda.threadIdx.x >> 5, cuda.laneid
    sums = cuda.local.array(SUMS, np.float32)
    for i in unrolled(SUMS):
        sums[i] = 0
    for step in range(K // 16):
        a = ptx.ldmatrix_x4(swizzled(tile, 16 * warp + (lane & 15), 2 * step + (lane >> 4)))
        for pair in unrolled(N // 16):
            row = M + 16 * pair + (lane & 7) + 8 * (lane >> 4)
            b = ptx.ldmatrix_x4(swizzled(tile, row, 2 * step + (lane >> 3 & 1)))
            for half in unrolled(2):
                i = 8 * pair + 4 * half
                old = sums[i], sums[i + 1], sums[i + 2], sums[i + 3]
                new = ptx.mma_m16n8k16(*a, b[2 * half], b[2 * half + 1], *old)
                sums[i], sums[i + 1], sums[i + 2], sums[i + 3] = new
    store_product(product, sums)


@device_function
def descriptor(address):
    return (address & 0x3FFFF) >> 4 | 1 << 16 | (8 * ROW_BYTES >> 4) << 32 | 1 << 62


def by_wgmma(planted):
    fence, multiply_add, wait = ptx.wgmma(N)

    @kernel(threads=THREADS)
    def by_wgmma(rows: Pointer[np.uint16], product: Pointer[np.float32], fault: Int32) -> None:
        tile = load_tile(rows)
        if fault != NO_PROXY_FENCE:
            ptx.fence_proxy_async()
        if fault != NO_BARRIER:
            cuda.syncthreads()
        sums = cuda.local.array(SUMS, np.float32)
        for i in unrolled(SUMS):
            sums[i] = 0
        if planted != NO_FENCE:
            fence(sums)
        for step in unrolled(K // 16):
            a = tile + 32 * step
            multiply_add(sums, descriptor(a), descriptor(a + M * ROW_BYTES))
        ptx.wgmma_commit()
        if fault == EARLY_WRITE:
            ptx.shared_atomic_add_i32(tile + M * ROW_BYTES + 4 * cuda.threadIdx.x, 1)
        if planted == EARLY_READ:
            store_product(product, sums)
        if planted != NO_WAIT:
            wait(sums, 0)
        if planted != EARLY_READ:
            store_product(product, sums)

    return by_wgmma


SOUND_WGMMA = by_wgmma(NONE)
both_kernels = pytest.mark.parametrize("kernel", [by_mma, SOUND_WGMMA], ids=["mma", "wgmma"])


def multiply(device, kernel, rows, fault=NONE):
    product = device.empty((M, N), np.float32)
    bits = device.upload(rows.astype(np.float16).view(np.uint16))
    device.launch(kernel, 1, bits, product, fault, shared_bytes=(M + N) * ROW_BYTES)
    return device.download(product)


@both_kernels
def test_product(device, kernel):
    rows = np.random.default_rng(0).normal(size=(M + N, K)).astype(np.float16).astype(float)
    error = multiply(device, kernel, rows) - rows[:M] @ rows[M:].T
    assert (abs(error) <= K * 2.0**-23 * (abs(rows[:M]) @ abs(rows[M:]).T)).all()
    resources = Resources.of(kernel.compile(device.properties.architecture))
    assert (resources.stack_bytes, resources.notices) == (0, ())


@both_kernels
def test_accumulation_truncates(device, kernel):
    rows = np.zeros((M + N, K))
    rows[:, 0], rows[:M, 1], rows[M:, 1] = 1, 2.0**-12, 1.75 * 2.0**-12
    rows[1] *= -1
    rows[2, 0] = np.inf
    product = multiply(device, kernel, rows)
    assert np.float32(rows[0] @ rows[M]) > 1
    assert list(product[:3, 0]) == [1, -1, np.inf]


@pytest.mark.parametrize(
    ("kernel", "fault", "complaint"),
    [
        (by_mma, NO_BARRIER, "race"),
        (SOUND_WGMMA, NO_PROXY_FENCE, "no fence.proxy.async"),
        (SOUND_WGMMA, EARLY_WRITE, "being read by a wgmma in flight"),
        (by_wgmma(NO_FENCE), NONE, "no wgmma.fence"),
        (by_wgmma(NO_WAIT), NONE, "exit with a wgmma in flight"),
    ],
)
def test_missing_synchronisation(device, kernel, fault, complaint):
    with pytest.raises(KernelFault, match=complaint):
        multiply(device, kernel, np.ones((M + N, K)), fault)


def test_accumulators_read_before_the_wait_are_nan_and_the_assembler_objects(device):
    kernel = by_wgmma(EARLY_READ)
    assert np.isnan(multiply(device, kernel, np.ones((M + N, K)))).all()
    assert Resources.of(kernel.compile(device.properties.architecture)).notices
