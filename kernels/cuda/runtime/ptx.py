"""The PTX instructions that kernels call by name, one a line.

Operand letters: h is uint16, r int32, l int64, f float32, d float64, n a constant. A global
address is an l, from `global_address`; a shared one is an r, from `shared_address`.
Warp-wide instructions need all 32 lanes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from .intrinsics import instruction

_pure = partial(instruction, effect="none")
_load = partial(instruction, effect="load")

# Bit casts and conversions. A 16-bit float travels as its bits. A pair's first is its low half.
f32_bits = _pure("mov.b32 $0, $1;", "r", "f")
f32_from_bits = _pure("mov.b32 $0, $1;", "f", "r")
f64_from_bits = _pure("mov.b64 $0, $1;", "d", "l")
f64_bits = _pure("mov.b64 $0, $1;", "l", "d")
pack_pair = _pure("mov.b32 $0, {$1, $2};", "r", "hh")
pack_words = _pure("mov.b64 $0, {$1, $2};", "l", "rr")
f16_to_f32 = _pure("cvt.f32.f16 $0, $1;", "f", "h")
f32_to_f16 = _pure("cvt.rn.f16.f32 $0, $1;", "h", "f")

# Arithmetic. Plain +, - and * are never fused (see compiler.py), so fusing is asked for here.
# In a float minimum or maximum, a NaN loses to a number.
fma_f32 = _pure("fma.rn.f32 $0, $1, $2, $3;", "f", "fff")
sqrt_f32 = _pure("sqrt.rn.f32 $0, $1;", "f", "f")
divide_f32 = _pure("div.rn.f32 $0, $1, $2;", "f", "ff")
truncate_f32 = _pure("cvt.rzi.f32.f32 $0, $1;", "f", "f")
truncate_f64 = _pure("cvt.rzi.f64.f64 $0, $1;", "d", "d")
min_f32 = _pure("min.f32 $0, $1, $2;", "f", "ff")
max_f32 = _pure("max.f32 $0, $1, $2;", "f", "ff")
min_i32 = _pure("min.s32 $0, $1, $2;", "r", "rr")
min_u32 = _pure("min.u32 $0, $1, $2;", "r", "rr")
max_i32 = _pure("max.s32 $0, $1, $2;", "r", "rr")
multiply_add_wide = _pure("mad.wide.s32 $0, $1, $2, $3;", "l", "rrl")
count_bits = _pure("popc.b32 $0, $1;", "r", "r")
highest_bit = _pure("bfind.u32 $0, $1;", "r", "r")
highest_bit_i64 = _pure("bfind.u64 $0, $1;", "r", "l")

# Loads through the read-only path: the kernel must not write there.
load_i32 = _load("ld.global.nc.b32 $0, [$1];", "r", "l")
load_f32 = _load("ld.global.nc.f32 $0, [$1];", "f", "l")
load_f64 = _load("ld.global.nc.f64 $0, [$1];", "d", "l")
load_f32x2 = _load("ld.global.nc.v2.f32 {$0, $1}, [$2];", "ff", "l")
load_f64x2 = _load("ld.global.nc.v2.f64 {$0, $1}, [$2];", "dd", "l")
load_f32x4 = _load("ld.global.nc.v4.f32 {$0, $1, $2, $3}, [$4];", "ffff", "l")
# An address, and how many bytes lie there. With no branch, several can be in flight.
load_narrow = _load(
    "{.reg .pred p, q, r; setp.eq.s32 p, $2, 1; setp.eq.s32 q, $2, 2; setp.gt.s32 r, $2, 2;"
    " @p ld.global.nc.u8 $0, [$1]; @q ld.global.nc.u16 $0, [$1]; @r ld.global.nc.b32 $0, [$1];}",
    "r",
    "lr",
)
load_small = _load(
    "{.reg .pred p; setp.eq.s32 p, $2, 1;"
    " @p ld.global.nc.u8 $0, [$1]; @!p ld.global.nc.u16 $0, [$1];}",
    "r",
    "lr",
)
prefetch = _load("prefetch.global.L2 [$0];", "", "l")

store_f32x4 = instruction("st.global.v4.f32 [$0], {$1, $2, $3, $4};", "", "lffff")

# Shared memory by byte address.
load_shared_f32x4 = instruction("ld.shared.v4.f32 {$0, $1, $2, $3}, [$4];", "ffff", "r")
store_shared_f32x4 = instruction("st.shared.v4.f32 [$0], {$1, $2, $3, $4};", "", "rffff")

# Atomics return the old value. The assembler drops the reply when nothing reads it.
atomic_add_i32 = instruction("atom.global.add.s32 $0, [$1], $2;", "r", "lr")
atomic_max_i32 = instruction("atom.global.max.s32 $0, [$1], $2;", "r", "lr")
atomic_min_i32 = instruction("atom.global.min.s32 $0, [$1], $2;", "r", "lr")
atomic_min_i64 = instruction("atom.global.min.s64 $0, [$1], $2;", "l", "ll")
atomic_min_u32 = instruction("atom.global.min.u32 $0, [$1], $2;", "r", "lr")
atomic_swap_i32 = instruction("atom.global.exch.b32 $0, [$1], $2;", "r", "lr")
atomic_add_i64 = instruction("atom.global.add.u64 $0, [$1], $2;", "l", "ll")
atomic_max_i64 = instruction("atom.global.max.s64 $0, [$1], $2;", "l", "ll")
atomic_min_u64 = instruction("atom.global.min.u64 $0, [$1], $2;", "l", "ll")
atomic_swap_i64 = instruction("atom.global.exch.b64 $0, [$1], $2;", "l", "ll")
shared_atomic_add_i32 = instruction("atom.shared.add.s32 $0, [$1], $2;", "r", "rr")
add_unless_zero = instruction(
    "{.reg .pred p; setp.ne.b64 p, $1, 0; @p red.global.add.u64 [$0], $1;}", "", "ll"
)
trap_if = instruction("{.reg .pred p; setp.ne.b32 p, $0, 0; @p trap;}", "", "r")
fence_device = instruction("fence.acq_rel.gpu;", "", "")

# Exchange within a warp. Shuffles take a value, then a lane or a lane mask.
_SHUFFLE_32 = "shfl.sync.%s.b32 $0, $1, $2, 31, -1;"
_SHUFFLE_64 = (
    "{.reg .b32 low, high; mov.b64 {low, high}, $1; shfl.sync.%(mode)s.b32 low, low, $2, 31, -1;"
    " shfl.sync.%(mode)s.b32 high, high, $2, 31, -1; mov.b64 $0, {low, high};}"
)
shuffle_i32 = instruction(_SHUFFLE_32 % "idx", "r", "rr")
shuffle_i64 = instruction(_SHUFFLE_64 % {"mode": "idx"}, "l", "lr")
shuffle_f64 = instruction(_SHUFFLE_64 % {"mode": "idx"}, "d", "dr")
shuffle_xor_i32 = instruction(_SHUFFLE_32 % "bfly", "r", "rr")
shuffle_xor_f32 = instruction(_SHUFFLE_32 % "bfly", "f", "fr")
shuffle_xor_i64 = instruction(_SHUFFLE_64 % {"mode": "bfly"}, "l", "lr")
shuffle_xor_f64 = instruction(_SHUFFLE_64 % {"mode": "bfly"}, "d", "dr")
ballot = instruction(
    "{.reg .pred p; setp.ne.b32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1;}", "r", "r"
)

# Asynchronous copies of 16 bytes (sm_80), to a shared address from a global one. A thread's wait
# covers its own copies but the last n groups.
cp_async = instruction("cp.async.cg.shared.global [$0], [$1], 16;", "", "rl")
cp_async_commit = instruction("cp.async.commit_group;", "", "")
cp_async_wait = instruction("cp.async.wait_group $0;", "", "n")

# Warp-wide tensor-core product (sm_80): four registers of A, two of B, four accumulators.
ldmatrix_x4 = instruction(
    "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [$4];", "rrrr", "r"
)
mma_m16n8k16 = instruction(
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    " {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};",
    "ffff",
    "rrrrrrffff",
)

# Warpgroup-wide product (sm_90a).
wgmma_commit = instruction("wgmma.commit_group.sync.aligned;", "", "")
fence_proxy_async = instruction("fence.proxy.async.shared::cta;", "", "")

# Barriers in shared memory (sm_90). A phase ends when its count of arrivals, and any bytes that
# they said to expect, have come. A bulk copy takes a target, a source, a size and such a barrier.
barrier_start = instruction("mbarrier.init.shared::cta.b64 [$0], $1;", "", "rr")
barrier_arrive_if = instruction(
    "{.reg .pred p; setp.ne.b32 p, $1, 0; @p mbarrier.arrive.shared::cta.b64 _, [$0];}", "", "rr"
)
barrier_arrive_expecting = instruction(
    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "", "rr"
)
barrier_has_ended = instruction(
    "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [$1], $2; selp.b32 $0, 1, 0, p;}",
    "r",
    "rr",
)
cp_async_bulk = instruction(
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];",
    "",
    "rlrr",
)


def wgmma(width: int) -> tuple[Callable[..., Any], ...]:
    """The fence, the 64 × width × 16 product and the wait, which all take the accumulators first.

    That keeps any use of those from being moved across. The product then takes the descriptors
    of A and B, and adds to the accumulators. The wait takes how many groups may stay in flight.
    """
    count = width // 2
    on_accumulators = partial(instruction, outputs="", accumulators=count)
    accumulators = ", ".join(f"${i}" for i in range(count))
    product = (
        "{.reg .pred add; setp.eq.b32 add, 1, 1;"
        f" wgmma.mma_async.sync.aligned.m64n{width}k16.f32.f16.f16"
        f" {{{accumulators}}}, ${width}, ${width + 1}, add, 1, 1, 0, 0;}}"
    )
    return (
        on_accumulators("wgmma.fence.sync.aligned;", inputs=""),
        on_accumulators(product, inputs="ll"),
        on_accumulators(f"wgmma.wait_group.sync.aligned ${width};", inputs="n"),
    )
