"""From Python to cubin: declarations, the cache, and the assembler's report."""

import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from unittest import mock

import numba
import numpy as np
import pytest
from numba.extending import register_jitable

from gpukmeans.kernels.cuda.runtime import assembler, compiler, intrinsics, ptx
from gpukmeans.kernels.cuda.runtime.compiler import cuda, device_function
from gpukmeans.kernels.cuda.runtime.intrinsics import instruction, pointer_to, unrolled
from gpukmeans.kernels.cuda.runtime.kernel import kernel
from gpukmeans.kernels.cuda.runtime.signature import Int32, Pointer
from tests.support.cuda_resources import Resources
from tests.support.emulator.program import Program

Element = TypeVar("Element")


def scale(dtype, factor):
    @device_function
    def scaled(value):
        return value * factor

    @kernel(threads=32, Element=dtype)
    def scale(values: Pointer[Element]) -> None:
        tile = cuda.shared.array(32, np.float64)
        tile[cuda.threadIdx.x] = scaled(values[cuda.threadIdx.x])
        cuda.syncthreads()
        values[cuda.threadIdx.x] = tile[31 - cuda.threadIdx.x]

    return scale


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache, and a mock that counts the compiles."""
    monkeypatch.setenv("GPUKMEANS_CACHE_DIR", str(tmp_path / "cache"))
    with mock.patch.object(compiler, "compile_to_ptx", wraps=compiler.compile_to_ptx) as counter:
        yield counter


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"])
def test_every_architecture(architecture):
    binary = scale(np.float32, 2).compile(architecture)
    assert f".target {architecture}\n" in binary.ptx
    assert binary.cubin.startswith(b"\x7fELF")
    assert binary.entry.encode() in binary.cubin
    assert 0 < Resources.of(binary).registers <= 32
    assert Resources.of(binary)[1:] in [(0, 0, 32 * 8 + reserved, ()) for reserved in (0, 1024)]


def test_the_cache_tells_variants_architectures_and_tools_apart(compiles):
    first = scale(np.float32, 2).compile("sm_80")
    assert scale(np.float32, 2).compile("sm_80") == first
    assert compiles.call_count == 1
    scale(np.float32, 3).compile("sm_80")
    scale(np.float64, 2).compile("sm_80")
    scale(np.float32, 2).compile("sm_89")
    with mock.patch.object(assembler, "version", return_value="another"):
        scale(np.float32, 2).compile("sm_80")
    assert compiles.call_count == 5


def test_another_process_finds_the_entry(compiles):
    scale(np.float32, 2).compile("sm_80")
    script = (
        f"import sys; sys.path[:] = {sys.path}; from {__name__} import compiler, np, scale;"
        "del compiler.compile_to_ptx; scale(np.float32, 2).compile('sm_80')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_damaged_entry_is_replaced(compiles, tmp_path):
    first = scale(np.float32, 2).compile("sm_80")
    (path,) = tmp_path.rglob("*.zip")
    path.write_bytes(path.read_bytes().replace(b"ELF", b"ELK"))
    assert scale(np.float32, 2).compile("sm_80").cubin.startswith(first.cubin[:4])
    scale(np.float32, 2).compile("sm_80")
    assert compiles.call_count == 2


def test_a_cache_that_cannot_be_written(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert scale(np.float32, 2).compile("sm_80").cubin


def test_threads_share_one_compile(compiles):
    kernels = [scale(np.float32, 2), scale(np.float32, 3)] * 3
    with ThreadPoolExecutor(len(kernels)) as pool:
        binaries = set(pool.map(lambda kernel: kernel.compile("sm_80"), kernels))
    assert len(binaries) == compiles.call_count == 2


def test_numpy_is_left_as_it_was():
    script = (
        "import numpy; before = getattr(numpy, 'row_stack', None);"
        "import gpukmeans.kernels.cuda.runtime.compiler;"
        "assert getattr(numpy, 'row_stack', None) is before"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@register_jitable
def split(value):
    bits = np.float64(value).view(np.int64)
    return bits >> 32, bits & 0xFFFFFFFF


@register_jitable
def checksum(values, count):
    total = 0.0
    for i in range(count):
        total = total * values[i] + values[i]
    high, low = split(total)
    return high ^ low


def test_shared_functions_give_the_cpus_bits(device):
    @kernel(threads=32)
    def checksums(values: Pointer[np.float64], out: Pointer[np.int64]) -> None:
        out[cuda.threadIdx.x] = checksum(values, cuda.threadIdx.x)

    values, out = np.random.default_rng(0).normal(size=32), device.empty(32, np.int64)
    device.launch(checksums, 1, device.upload(values), out)
    on_cpu = numba.njit(lambda values, count: checksum(values, count))
    assert list(device.download(out)) == [on_cpu(values, count) for count in range(32)]


@pytest.mark.parametrize(("loop", "in_memory"), [(range, True), (unrolled, False)])
def test_unrolling_keeps_an_array_in_registers(loop, in_memory):
    @kernel(threads=32)
    def recur(values: Pointer[np.float32], steps: Int32) -> None:
        state = cuda.local.array(96, np.float32)
        for i in unrolled(96):
            state[i] = values[i]
        for step in range(steps):
            for i in loop(95):
                for j in unrolled(12):
                    state[i] = ptx.fma_f32(state[i], state[i + 1], values[step + j])
        values[0] = state[0]

    assert (Resources.of(recur.compile("sm_80")).stack_bytes > 0) == in_memory


def test_launch_bounds_limit_registers_and_spills_are_reported():
    @kernel(threads=1024, blocks_per_sm=2)
    def reverse(values: Pointer[np.float32]) -> None:
        held = cuda.local.array(64, np.float32)
        for i in unrolled(64):
            held[i] = values[i]
        cuda.syncthreads()
        for i in unrolled(64):
            values[i] = held[63 - i]

    resources = Resources.of(reverse.compile("sm_80"))
    assert resources.registers <= 32
    assert resources.spill_bytes > 0


def test_device_functions_keep_their_shared_arrays_apart(device):
    @device_function
    def first():
        return pointer_to(cuda.shared.array(32, np.int32), 0)

    @device_function
    def second():
        return pointer_to(cuda.shared.array(32, np.int32), 0)

    @kernel(threads=32)
    def difference(values: Pointer[np.int32]) -> None:
        lane, a, b = cuda.laneid, first(), second()
        a[lane], b[lane] = 3 * lane, lane
        cuda.syncthreads()
        pointer_to(values, 1)[lane] = a[31 - lane] - b[31 - lane]

    values = device.zeros(33, np.int32)
    device.launch(difference, 1, values)
    assert list(device.download(values)) == [0, *range(62, -1, -2)]


def test_the_assembler_and_the_emulator_know_every_primitive():
    lines = []

    def write_out(text, outputs, inputs, effect="any", accumulators=0):
        letters = "f" * accumulators + outputs + "f" * accumulators + inputs
        operands = ["0" if letter == "n" else f"%{letter}{i}" for i, letter in enumerate(letters)]
        lines.append(re.sub(r"\$(\d+)", lambda number: operands[int(number[1])], text))

    with mock.patch.object(intrinsics, "instruction", write_out):
        runpy.run_path(ptx.__file__, run_name=f"{ptx.__package__}.table")["wgmma"](128)
    kinds = {"h": "b16", "r": "b32", "l": "b64", "f": "f32", "d": "f64"}
    registers = [f".reg .{kind} %{letter}<256>;" for letter, kind in kinds.items()]
    head = ".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry every() .maxntid 128 {"
    source = "\n".join([head, *registers, *lines, "ret; }"])
    assert assembler.assemble(source, "sm_90a")[0]
    assert len(Program(source).entry.statements) > len(lines) > 0


def test_a_stray_float64_operand_is_refused():
    @kernel(threads=1)
    def clamp(values: Pointer[np.float32]) -> None:
        values[0] = ptx.min_f32(values[0], 2 * values[1])

    with pytest.raises(Exception, match=r"(?s)No implementation.*min\.f32.*float64"):
        clamp.compile("sm_80")


def test_the_assemblers_complaint_is_passed_on():
    wait = instruction("cp.async.wait_all;", "", "")

    @kernel(threads=1)
    def too_new() -> None:
        wait()

    with pytest.raises(RuntimeError, match=r"(?s)sm_75.*sm_80"):
        too_new.compile("sm_75")


def test_ptx_from_a_compiler_newer_than_the_assembler():
    source = scale(np.float32, 2).compile("sm_80").ptx
    from_the_future = re.sub(r"(?m)^\.version (\d+)\.\d+", r".version \1.99", source)
    assert from_the_future != source
    assert assembler.assemble(from_the_future, "sm_80")[0]


def test_a_debugging_build_serves_no_other_run(compiles, monkeypatch):
    scale(np.float32, 2).compile("sm_80")
    monkeypatch.setattr(numba.config, "OPT", 0)
    scale(np.float32, 2).compile("sm_80")
    assert compiles.call_count == 2


def test_a_parameter_needs_a_size():
    def vague(count: int) -> None: ...

    with pytest.raises(TypeError, match="count must be"):
        kernel(threads=1)(vague)
