"""The PTX instructions that kernels call by name, one a line.

Operand letters: h is uint16, r int32, l int64, f float32, d float64, n a constant. A global
address is an l, from `global_address`; a shared one is an r, from `shared_address`.
Warp-wide instructions need all 32 lanes.
"""

from functools import partial

from .intrinsics import instruction

_pure = partial(instruction, pure=True)

# Bit casts and conversions. A 16-bit float travels as its bits. A pair's first is its low half.
f32_bits = _pure("mov.b32 $0, $1;", "r", "f")
f32_from_bits = _pure("mov.b32 $0, $1;", "f", "r")
f64_bits = _pure("mov.b64 $0, $1;", "l", "d")
f64_from_bits = _pure("mov.b64 $0, $1;", "d", "l")
pack_pair = _pure("mov.b32 $0, {$1, $2};", "r", "hh")
unpack_pair = _pure("mov.b32 {$0, $1}, $2;", "hh", "r")
f16_to_f32 = _pure("cvt.f32.f16 $0, $1;", "f", "h")
f32_to_f16 = _pure("cvt.rn.f16.f32 $0, $1;", "h", "f")
f64_to_f16 = _pure("cvt.rn.f16.f64 $0, $1;", "h", "d")
bf16_to_f32 = _pure("mov.b32 $0, {0, $1};", "f", "h")
f64_to_f32_up = _pure("cvt.rp.f32.f64 $0, $1;", "f", "d")
f64_to_f32_down = _pure("cvt.rm.f32.f64 $0, $1;", "f", "d")

# Arithmetic. Plain +, - and * are never fused (see compiler.py), so fusing is asked for here.
fma_f32 = _pure("fma.rn.f32 $0, $1, $2, $3;", "f", "fff")
fma_f64 = _pure("fma.rn.f64 $0, $1, $2, $3;", "d", "ddd")
min_f32 = _pure("min.f32 $0, $1, $2;", "f", "ff")
max_f32 = _pure("max.f32 $0, $1, $2;", "f", "ff")
min_i32 = _pure("min.s32 $0, $1, $2;", "r", "rr")
max_i32 = _pure("max.s32 $0, $1, $2;", "r", "rr")

# Directed rounding of float32, for bounds that must err on one side.
add_up = _pure("add.rp.f32 $0, $1, $2;", "f", "ff")
add_down = _pure("add.rm.f32 $0, $1, $2;", "f", "ff")
sub_up = _pure("sub.rp.f32 $0, $1, $2;", "f", "ff")
sub_down = _pure("sub.rm.f32 $0, $1, $2;", "f", "ff")
mul_up = _pure("mul.rp.f32 $0, $1, $2;", "f", "ff")
mul_down = _pure("mul.rm.f32 $0, $1, $2;", "f", "ff")
fma_up = _pure("fma.rp.f32 $0, $1, $2, $3;", "f", "fff")
fma_down = _pure("fma.rm.f32 $0, $1, $2, $3;", "f", "fff")
sqrt_up = _pure("sqrt.rp.f32 $0, $1;", "f", "f")
sqrt_down = _pure("sqrt.rm.f32 $0, $1;", "f", "f")

# Vector access to global memory. Loads take the read-only path: the kernel must not write there.
load_f32x2 = instruction("ld.global.nc.v2.f32 {$0, $1}, [$2];", "ff", "l")
load_f32x4 = instruction("ld.global.nc.v4.f32 {$0, $1, $2, $3}, [$4];", "ffff", "l")
load_f64x2 = instruction("ld.global.nc.v2.f64 {$0, $1}, [$2];", "dd", "l")
load_i32x4 = instruction("ld.global.nc.v4.b32 {$0, $1, $2, $3}, [$4];", "rrrr", "l")
store_f32x4 = instruction("st.global.v4.f32 [$0], {$1, $2, $3, $4};", "", "lffff")
store_i32x4 = instruction("st.global.v4.b32 [$0], {$1, $2, $3, $4};", "", "lrrrr")

# Shared memory by byte address.
load_shared_i32 = instruction("ld.shared.b32 $0, [$1];", "r", "r")
load_shared_i64 = instruction("ld.shared.b64 $0, [$1];", "l", "r")
load_shared_f32 = instruction("ld.shared.f32 $0, [$1];", "f", "r")
load_shared_f32x4 = instruction("ld.shared.v4.f32 {$0, $1, $2, $3}, [$4];", "ffff", "r")
store_shared_i32 = instruction("st.shared.b32 [$0], $1;", "", "rr")
store_shared_i64 = instruction("st.shared.b64 [$0], $1;", "", "rl")
store_shared_f32 = instruction("st.shared.f32 [$0], $1;", "", "rf")
store_shared_f32x4 = instruction("st.shared.v4.f32 [$0], {$1, $2, $3, $4};", "", "rffff")

# Atomics return the old value. The assembler drops the reply when nothing reads it.
atomic_add_i32 = instruction("atom.global.add.s32 $0, [$1], $2;", "r", "lr")
atomic_min_i32 = instruction("atom.global.min.s32 $0, [$1], $2;", "r", "lr")
atomic_max_i32 = instruction("atom.global.max.s32 $0, [$1], $2;", "r", "lr")
atomic_add_i64 = instruction("atom.global.add.u64 $0, [$1], $2;", "l", "ll")
atomic_min_i64 = instruction("atom.global.min.s64 $0, [$1], $2;", "l", "ll")
atomic_max_i64 = instruction("atom.global.max.s64 $0, [$1], $2;", "l", "ll")
shared_atomic_add_i32 = instruction("atom.shared.add.s32 $0, [$1], $2;", "r", "rr")
shared_atomic_min_i32 = instruction("atom.shared.min.s32 $0, [$1], $2;", "r", "rr")
shared_atomic_max_i32 = instruction("atom.shared.max.s32 $0, [$1], $2;", "r", "rr")
shared_atomic_add_i64 = instruction("atom.shared.add.u64 $0, [$1], $2;", "l", "rl")
shared_atomic_min_i64 = instruction("atom.shared.min.s64 $0, [$1], $2;", "l", "rl")
shared_atomic_max_i64 = instruction("atom.shared.max.s64 $0, [$1], $2;", "l", "rl")

# Exchange within a warp. Shuffles take a value, then a lane, a lane mask or a distance.
_SHUFFLE_32 = "shfl.sync.%s.b32 $0, $1, $2, %d, -1;"
_SHUFFLE_64 = (
    "{.reg .b32 low, high; mov.b64 {low, high}, $1; shfl.sync.%(mode)s.b32 low, low, $2, 31, -1;"
    " shfl.sync.%(mode)s.b32 high, high, $2, 31, -1; mov.b64 $0, {low, high};}"
)
shuffle_i32 = instruction(_SHUFFLE_32 % ("idx", 31), "r", "rr")
shuffle_f32 = instruction(_SHUFFLE_32 % ("idx", 31), "f", "fr")
shuffle_i64 = instruction(_SHUFFLE_64 % {"mode": "idx"}, "l", "lr")
shuffle_f64 = instruction(_SHUFFLE_64 % {"mode": "idx"}, "d", "dr")
shuffle_xor_i32 = instruction(_SHUFFLE_32 % ("bfly", 31), "r", "rr")
shuffle_xor_f32 = instruction(_SHUFFLE_32 % ("bfly", 31), "f", "fr")
shuffle_xor_i64 = instruction(_SHUFFLE_64 % {"mode": "bfly"}, "l", "lr")
shuffle_xor_f64 = instruction(_SHUFFLE_64 % {"mode": "bfly"}, "d", "dr")
shuffle_up_i32 = instruction(_SHUFFLE_32 % ("up", 0), "r", "rr")
ballot = instruction(
    "{.reg .pred p; setp.ne.b32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1;}", "r", "r"
)
match_any = instruction("match.any.sync.b32 $0, $1, -1;", "r", "r")

# Asynchronous copies (sm_80): shared address, global address, and for the zero-filling form how
# many of the 16 bytes to read. A thread's wait covers its own copies but the last n groups.
cp_async = instruction("cp.async.cg.shared.global [$0], [$1], 16;", "", "rl")
cp_async_zero_fill = instruction("cp.async.cg.shared.global [$0], [$1], 16, $2;", "", "rlr")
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

# Warpgroup-wide product (sm_90a): accumulators, descriptors of A and B, and whether to add to the
# accumulators. The fence and the wait take them too, so that no use of them is moved across.
WGMMA_N = 128
_on_accumulators = partial(instruction, outputs="", accumulators=WGMMA_N // 2)
_ACCUMULATORS = ", ".join(f"${i}" for i in range(WGMMA_N // 2))
wgmma = _on_accumulators(
    f"{{.reg .pred p; setp.ne.b32 p, ${WGMMA_N + 2}, 0;"
    f" wgmma.mma_async.sync.aligned.m64n{WGMMA_N}k16.f32.f16.f16"
    f" {{{_ACCUMULATORS}}}, ${WGMMA_N}, ${WGMMA_N + 1}, p, 1, 1, 0, 0;}}",
    inputs="llr",
)
wgmma_fence = _on_accumulators("wgmma.fence.sync.aligned;", inputs="")
wgmma_commit = instruction("wgmma.commit_group.sync.aligned;", "", "")
wgmma_wait = _on_accumulators(f"wgmma.wait_group.sync.aligned ${WGMMA_N};", inputs="n")
fence_proxy_async = instruction("fence.proxy.async.shared::cta;", "", "")
