"""Single instructions against Python's exact integers and fractions, and against NumPy."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.support.emulator.program import Program

COUNT = 250  # The last warp is partial, so both the vectorised and the masked loop run.
DTYPES = {"pred": np.uint8, "f16": np.float16, "f32": np.float32, "f64": np.float64}
DTYPES |= {f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
DTYPES |= {f"{sign}{bits}": f"uint{bits}" for sign in "ub" for bits in (8, 16, 32, 64)}


def execute(opcode, output, *inputs):
    """Run `opcode` with an element of each input a thread."""
    arrays = [np.zeros(COUNT, DTYPES[output]), *inputs]
    lines = ["mov.u32 %thread, %tid.x;"]
    for i, array in enumerate(arrays):
        lines.append(f"mad.wide.u32 %at{i}, %thread, {array.itemsize}, {array.ctypes.data};")
        lines.append(f"ld.global.b{8 * array.itemsize} %r{i}, [%at{i}];")
    lines.append(f"{opcode} {', '.join(f'%r{i}' for i in range(len(arrays)))};")
    lines.append(f"st.global.b{8 * arrays[0].itemsize} [%at0], %r0; ret;")
    head = ".target sm_80 .entry one() .maxntid 256 { .reg .b64 %thread, %at<5>, %r<5>;"
    regions = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays]
    Program(f"{head} {' '.join(lines)} }}").run((1,), COUNT, [], 0, regions, "forward")
    return arrays[0]


def samples(kind, seed):
    """Values of many magnitudes, with the edge cases among them."""
    rng, dtype = np.random.default_rng(seed), np.dtype(DTYPES[kind])
    if dtype.kind == "f":
        values = rng.normal(size=COUNT) * 2.0 ** rng.integers(-12, 12, COUNT)
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, COUNT, dtype, endpoint=True)
    values >>= rng.integers(0, limits.bits, COUNT, dtype)
    values[:50] = rng.choice(np.array([limits.min, limits.max, 0, 1, 31, 32, 64], dtype), 50)
    return values


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else -1


def signed_field(value, start, length):
    start, length = start & 255, length & 255
    half = 1 << length >> 1
    return ((value >> start) + half) % (1 << length) - half


def permuted(a, b, selectors):
    pool = (b << 32 | a).to_bytes(8, "little")
    pool += bytes(255 * (byte >> 7) for byte in pool)
    return int.from_bytes(bytes(pool[selectors >> 4 * i & 15] for i in range(4)), "little")


def inserted(field, into, start, length):
    place = ((1 << (length & 255)) - 1) << (start & 255)
    return into & ~place | field << (start & 255) & place


def looked_up(a, b, c, table):
    rows = [4 * (a >> i & 1) + 2 * (b >> i & 1) + (c >> i & 1) for i in range(32)]
    return sum((table >> row & 1) << i for i, row in enumerate(rows))


INTEGER_CASES = {
    "mul.hi.s64": ("s64 s64 s64", lambda a, b: a * b >> 64),
    "mul.hi.u32": ("u32 u32 u32", lambda a, b: a * b >> 32),
    "mad.wide.s32": ("s64 s32 s32 s64", lambda a, b, c: a * b + c),
    "div.s64": ("s64 s64 s64", quotient),
    "rem.s32": ("s32 s32 s32", lambda a, b: a - b * quotient(a, b) if b else -1),
    "min.u32": ("u32 u32 u32", min),
    "abs.s16": ("s16 s16", abs),
    "shl.b64": ("b64 b64 u32", lambda a, b: a << min(b, 64)),
    "shr.s32": ("s32 s32 u32", operator.rshift),
    "shr.u64": ("u64 u64 u32", operator.rshift),
    "shf.l.wrap.b32": ("b32 b32 b32 u32", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    "shf.r.clamp.b32": ("b32 b32 b32 u32", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    "bfe.s32": ("s32 s32 u32 u32", signed_field),
    "bfe.u64": ("u64 u64 u32 u32", lambda a, b, c: (a >> b % 256) % (1 << c % 256)),
    "bfi.b64": ("b64 b64 b64 u32 u32", inserted),
    "prmt.b32": ("b32 b32 b32 b32", permuted),
    "lop3.b32": ("b32 b32 b32 b32 u8", looked_up),
    "popc.b64": ("u32 b64", int.bit_count),
    "clz.b32": ("u32 b32", lambda a: 32 - a.bit_length()),
    "brev.b32": ("b32 b32", lambda a: int(f"{a:032b}"[::-1], 2)),
    "bfind.shiftamt.u32": ("u32 u32", lambda a: 32 - a.bit_length() if a else -1),
    "setp.lt.s32": ("pred s32 s32", operator.lt),
    "setp.ge.u64": ("pred u64 u64", operator.ge),
    "cvt.s64.s8": ("s64 s8", int),
}


@pytest.mark.parametrize("opcode", INTEGER_CASES)
def test_integers(opcode):
    kinds, function = INTEGER_CASES[opcode]
    output, *kinds = kinds.split()
    inputs = [samples(kind, seed) for seed, kind in enumerate(kinds)]
    exact = [function(*map(int, row)) % 2**64 for row in zip(*inputs, strict=True)]
    expected = np.array(exact, np.uint64).astype(DTYPES[output])
    np.testing.assert_array_equal(execute(opcode, output, *inputs), expected)


ROUNDED_CASES = {
    "add.rn.f32": ("f32 f32 f32", operator.add),
    "mul.rn.f64": ("f64 f64 f64", operator.mul),
    "div.rn.f32": ("f32 f32 f32", operator.truediv),
    "fma.rn.f32": ("f32 f32 f32 f32", lambda a, b, c: a * b + c),
    "cvt.rn.f32.f64": ("f32 f64", Fraction),
    "cvt.rn.f16.f32": ("f16 f32", Fraction),
    "cvt.rn.f16.f64": ("f16 f64", Fraction),
    "cvt.rn.f64.s64": ("f64 s64", Fraction),
    "cvt.rn.f32.u64": ("f32 u64", Fraction),
}
TO_INTEGER = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


def rounded(exact, dtype):
    limits = np.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    return float(round(exact / unit) * unit)


@pytest.mark.parametrize("opcode", ROUNDED_CASES)
def test_rounding_to_nearest(opcode):
    kinds, function = ROUNDED_CASES[opcode]
    output, *kinds = kinds.split()
    inputs = [samples(kind, seed) for seed, kind in enumerate(kinds)]
    exact = [function(*(Fraction(x.item()) for x in row)) for row in zip(*inputs, strict=True)]
    expected = [rounded(value, DTYPES[output]) for value in exact]
    assert execute(opcode, output, *inputs).tolist() == expected


@pytest.mark.parametrize("mode", TO_INTEGER)
def test_floats_to_integers_saturate(mode):
    values = samples("f32", 0)
    values[:7] = np.nan, np.inf, -np.inf, 2**31, 0.5, 1.5, -2.5
    expected = [0, 2**31 - 1, -(2**31), 2**31 - 1, *map(TO_INTEGER[mode], values[4:].tolist())]
    assert execute(f"cvt.{mode}i.s32.f32", "s32", values).tolist() == expected


@pytest.mark.parametrize(
    ("opcode", "output", "count", "function"),
    [
        ("min.f32", "f32", 2, np.fmin),
        ("max.f32", "f32", 2, np.fmax),
        ("copysign.f32", "f32", 2, lambda a, b: np.copysign(b, a)),
        ("sqrt.rn.f32", "f32", 1, np.sqrt),
        ("rcp.rn.f32", "f32", 1, np.reciprocal),
        ("cvt.rmi.f32.f32", "f32", 1, np.floor),
        ("setp.ne.f32", "pred", 2, lambda a, b: (a < b) | (a > b)),
        ("setp.geu.f32", "pred", 2, lambda a, b: ~(a < b)),
    ],
)
def test_floats_with_nan_and_infinity(opcode, output, count, function):
    inputs = [samples("f32", seed) for seed in range(count)]
    for seed, values in enumerate(inputs):
        values[:50] = np.random.default_rng(seed).choice([np.nan, np.inf, -np.inf, 1], 50)
    with np.errstate(invalid="ignore"):
        expected = function(*inputs).astype(float)
    np.testing.assert_array_equal(execute(opcode, output, *inputs).astype(float), expected)
