"""What can be counted of the kernels with no card: `python -m benchmarks.gpu.counts`.

Registers come from the assembler, machine instructions from `nvdisasm` if it is on the PATH, and
memory traffic from the emulator. Launch shapes are those for an H100.
"""

import re
import shutil
import subprocess
import tempfile

import numpy as np

import gpukmeans
from gpukmeans.backends.cuda import plans
from gpukmeans.backends.cuda.device import Properties
from gpukmeans.backends.cuda.plans import Size
from gpukmeans.kernels.cuda.halves import SLAB_COLUMNS
from gpukmeans.kernels.cuda.products import COPY_ROWS, ROW_BYTES
from gpukmeans.kernels.cuda.rows import Kind
from tests.cuda.engines import open_batch, rows_passed_on
from tests.cuda.routes import emulated, forcing

from .catalogue import Entry, every_kernel
from .shapes import ROUNDS, SHAPES, Shape, mixture
from .table import markdown

H100 = Properties("H100", (9, 0), 132, 227 << 10, 228 << 10, 50 << 20)
SCHEDULERS, REGISTERS_A_LANE, WARPS_PER_SM, BLOCKS_PER_SM = 4, 512, 64, 32
# A problem for which each tile, or else the direct screen, is the first choice.
SERVES = {
    plans.NARROW: Size(4 << 20, 128, 16),
    plans.TALL: Size(1 << 20, 128, 1024),
    plans.SQUARE: Size(1 << 20, 128, 1024),
    plans.WIDE: Size(1 << 20, 768, 4096),
    None: Size(4 << 20, 3, 256),
}
SECTOR_BYTES = 32
SAMPLE_ROWS = 1021


def resources(entry: Entry) -> list[object]:
    found = entry.kernel.compile(H100.architecture).resources
    threads, dynamic, size = entry.kernel.threads, 0, SERVES[entry.tile]
    if entry.tile:
        dynamic = plans.choose_ring(entry.tile, size, H100).shared_bytes(entry.tile)
    elif entry.name in ("screen_directly", "estimate_gains"):
        plan = plans.plan_direct(size, H100)
        threads, dynamic = plan.threads, plan.shared_bytes
    shared = max(found.static_shared_bytes, plans.RESERVED_BYTES) + dynamic
    blocks = min(
        SCHEDULERS * (REGISTERS_A_LANE // plans.round_up(found.registers, 8)) * 32 // threads,
        H100.shared_bytes_per_sm // shared,
        WARPS_PER_SM * 32 // threads,
        BLOCKS_PER_SM,
    )
    occupancy = f"{blocks * threads / 32 / WARPS_PER_SM:.0%}"
    return [entry.title, threads, found.registers, f"{shared / 1024:.0f}", blocks, occupancy]


def disassemble(cubin: bytes) -> tuple[list[list[str]], list[list[str]]]:
    """The opcodes of each loop, and of each stretch that a branch skips. Shortest first."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.check_output(["nvdisasm", "-c", file.name], text=True)
    opcodes, labels, branches = list[str](), dict[str, int](), []
    for line in listing.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s*/\*\w+\*/\s*(?:@\S+\s+)?(\w+)", line):
            opcodes.append(instruction[1])
            if branch := re.search(r"BRA.*\((\.L\w+)\)", line):
                branches.append((len(opcodes), branch[1]))
    loops = [opcodes[labels[label] : after] for after, label in branches]
    skips = [opcodes[after : labels[label]] for after, label in branches]
    return sorted(filter(None, loops), key=len), sorted(filter(None, skips), key=len)


def instructions(entry: Entry) -> list[object]:
    """For `wgmma` on an H100, and for `mma.sync` on an A100."""
    tile = entry.tile
    assert tile is not None
    by_warpgroup = tile.instruction == "wgmma"
    product = "HGMMA" if by_warpgroup else "HMMA"
    loops, skips = disassemble(entry.kernel.compile("sm_90a" if by_warpgroup else "sm_80").cubin)
    slab, whole_tile, *_ = (loop for loop in loops if product in loop)
    # Resident rows skip the branch that copies theirs and no others.
    *_, streaming = (
        skip
        for skip in skips
        if skip.count("LDGSTS") == tile.rows // COPY_ROWS and "|".join(skip) in "|".join(slab)
    )
    resident, rest = len(slab) - len(streaming), len(whole_tile) - len(slab)
    each = [
        (length + rest / (d // SLAB_COLUMNS)) / slab.count(product)
        for length, d in ((resident, 128), (len(slab), 768))
    ]
    # A scheduler issues one instruction a cycle. Its tensor core does 512 multiply-adds a cycle
    # on an H100 and 256 on an A100, and a warp's share of a product is 16 × width × 16.
    cycles = tile.centers // 2 if by_warpgroup else 8
    return [entry.title, *(f"{count:.1f}" for count in each), cycles]


def _centers_in_mid_fit(rows: np.ndarray, k: int) -> list[np.ndarray]:
    """The centres before and after the first round that moves under a twentieth of the rows."""
    path = [rows[-k:]]

    def follow(step: gpukmeans.Step) -> bool:
        path.append(step.centers)
        return step.moved < len(rows) / 20

    gpukmeans.fit(rows, k, path[0], backend="cpu", callback=follow)
    return path[-2:]


def traffic(shape: Shape) -> list[object]:
    """A round is emulated on a sample, and what it moves of the per-row arrays is scaled to n."""
    item_bytes = np.dtype(shape.dtype).itemsize
    method = plans.choose_methods(Size(*shape[:3]), item_bytes, ROUNDS, H100)[0]
    X = mixture(shape._replace(n=SAMPLE_ROWS + max(20_000, 8 * shape.k)))
    before, now = _centers_in_mid_fit(X[SAMPLE_ROWS:], shape.k)
    with emulated(memory_bytes=2**32) as cupy, forcing(method):
        engine, active = open_batch([X[:SAMPLE_ROWS]], shape.k), np.ones(1, bool)
        engine.start(before[None])
        engine.assign(active)
        engine.update(active)
        engine.move_centers(0, np.arange(shape.k), now)
        cupy.traffic = []
        engine.assign(active)
        moved, (undecided, _, close_calls) = engine.update(active).moved[0], rows_passed_on(engine)

    launches = [counted for _, counted in cupy.traffic]
    # The sample's length is prime, so it divides the sizes of the per-row arrays alone, but for
    # the slab row of zeros that ends the float16 copy.
    moved_bytes = sum(
        SECTOR_BYTES
        * count
        * (shape.n / SAMPLE_ROWS if size % SAMPLE_ROWS in (0, ROW_BYTES) else 1)
        for launch in launches
        for size, count in launch.sectors
    )
    passes = np.sum([(each.shared_passes, each.ideal_shared_passes) for each in launches], axis=0)
    return [
        *(
            shape,
            method,
            *(f"{rows / SAMPLE_ROWS:.1%}" for rows in (moved, undecided, close_calls)),
        ),
        f"{moved_bytes / 2**20:.0f}",
        f"{moved_bytes / (shape.n * shape.d * item_bytes):.2f}",
        f"{passes[0] / passes[1] - 1:.1%}",
    ]


def main() -> None:
    entries = [entry for entry in every_kernel() if entry.kind in (None, Kind.FLOAT32)]
    header = ["Kernel", "Threads", "Registers", "Shared KB", "Blocks an SM", "Occupancy"]
    print(markdown(header, [resources(entry) for entry in entries]), end="\n\n")
    if shutil.which("nvdisasm"):
        header = ["Kernel", "d = 128, rows resident", "d = 768, streamed", "Cycles of a product"]
        ranks = [instructions(entry) for entry in entries if entry.name == "rank"]
        print(markdown(header, ranks), end="\n\n")
    else:
        print("Instructions are not counted, since nvdisasm is not on the PATH.", end="\n\n")
    header = ["Shape", "Method", "Moved", "Undecided", "To the referee", "MiB a round"]
    header += ["Of X's size", "Passes lost to bank conflicts"]
    print(markdown(header, [traffic(shape) for shape in SHAPES]))


if __name__ == "__main__":
    main()
