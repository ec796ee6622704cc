"""What each instruction does, as C statements over machine.h. Anything unknown raises.

This file has the instructions that reach beyond a lane: memory, warp exchange, control flow and
tensor cores. arithmetic.py has the rest. Operands are numbered with their parts laid end to end.
"""

import enum
import functools
import re
from typing import NamedTuple

from tests.support.emulator import arithmetic
from tests.support.emulator.arithmetic import read, to_cell


class Flow(enum.IntEnum):
    """As in machine.h."""

    PLAIN = 0
    BRANCH = 1
    EXIT = 2
    BARRIER = 3
    COLLECTIVE = 4
    WAIT = 5


class Semantics(NamedTuple):
    body: str | None
    flow: Flow = Flow.PLAIN
    whole_warp: bool = False
    """Whether a collective takes all lanes, rather than those that its last operand names."""


_TRANSLATORS = []
_SPACE = r"(?:\.(global|shared|local)(?:::cta)?)?"
_KIND = r"\.([subf](?:8|16|32|64))"
_ORDERING = r"(?:\.(?:volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys))*"


@functools.cache
def translate(opcode, shape):
    """The Semantics of an instruction whose operands have `shape` parts each."""
    for pattern, translator in _TRANSLATORS:
        if match := re.fullmatch(pattern, opcode):
            return translator(shape, *match.groups())
    if body := arithmetic.translate(opcode, shape):
        return Semantics(body)
    raise NotImplementedError(f"the emulator does not know {opcode}")


def _translates(pattern):
    return lambda translator: _TRANSLATORS.append((pattern, translator))


def _always(pattern, semantics):
    _translates(pattern)(lambda shape: semantics)


def _each_lane(statements):
    return Semantics(f"FOR_LANES(lane, mask) {{ {statements} }}")


def _aligned(statements):
    check = 'if (mask != ALL_LANES) fault(warp, 0, "divergent warp: this needs all 32 lanes");'
    return Semantics(f"{check} {statements}", Flow.COLLECTIVE, whole_warp=True)


def _locate(space, operand, count, kind, access):
    """Declares `memory`, which points at the raw bits of `count` values."""
    bits = kind.replace("f", "b")
    return (
        f"{bits} *memory = locate(warp, lane, {(space or 'generic').upper()},"
        f" ADDRESS({operand}, lane), {count} * sizeof({bits}), {access});"
    )


# Control flow. Threads run one after another, so a memory fence has nothing to do.
_always(r"bra(?:\.uni)?", Semantics(None, Flow.BRANCH))
_always("ret|exit", Semantics(None, Flow.EXIT))
_always("trap", _each_lane('fault(warp, lane, "trap");'))
_always(r"membar\.\w+|fence\.(?:sc|acq_rel)\.\w+", Semantics(""))
_always(r"bar\.warp\.sync", Semantics("if (mask == warp->live) order_warp(warp);", Flow.COLLECTIVE))


@_translates(r"bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?")
def _barrier(shape):
    if len(shape) != 1:
        raise NotImplementedError("the emulator has no barriers for part of a block")
    return Semantics(None, Flow.BARRIER)


# Memory


@_translates(rf"ld\.param{_KIND}")
def _load_parameter(shape, kind):
    value = read(kind.replace("f", "b"), "(OPERAND(1)[lane] >> 8 * OPERAND(2)[lane])")
    return Semantics(f"LANEWISE(OPERAND(0)[lane] = {value};)")


@_translates(rf"ld{_ORDERING}{_SPACE}(?:\.(?:nc|ca|cg|cs|v2|v4))*{_KIND}")
def _load(shape, space, kind):
    loads = " ".join(f"OPERAND({i})[lane] = memory[{i}];" for i in range(shape[0]))
    return _each_lane(f"{_locate(space, shape[0], shape[0], kind, 'READ')} {loads}")


@_translates(rf"st{_ORDERING}{_SPACE}(?:\.(?:wb|cg|cs|v2|v4))*{_KIND}")
def _store(shape, space, kind):
    stores = " ".join(f"memory[{i}] = OPERAND({i + 2})[lane];" for i in range(shape[1]))
    return _each_lane(f"{_locate(space, 0, shape[1], kind, 'WRITE')} {stores}")


@_translates(r"cvta(\.to)?\.(global|shared|local)\.u64")
def _convert_address(shape, from_generic, space):
    shift = f"{'-' if from_generic else '+'} WINDOW({space.upper()})"
    return Semantics(f"LANEWISE(OPERAND(0)[lane] = OPERAND(1)[lane] {shift};)")


_COMBINATIONS = {
    **{"add": "a + b", "min": "a < b ? a : b", "max": "a > b ? a : b"},
    **{"and": "a & b", "or": "a | b", "xor": "a ^ b", "exch": "b", "cas": "a == b ? c : a"},
}
_COMBINATION = rf"\.({'|'.join(_COMBINATIONS)})"


@_translates(rf"(atom|red){_ORDERING}{_SPACE}{_ORDERING}{_COMBINATION}{_KIND}")
def _atomic(shape, name, space, combination, kind):
    address = int(name == "atom")
    inputs = ["*memory", *(f"OPERAND({i})[lane]" for i in range(address + 2, sum(shape)))]
    values = ", ".join(f"{n} = {read(kind, cell)}" for n, cell in zip("abc", inputs, strict=False))
    return Semantics(f"""
        for (int turn = 0; turn < LANES; turn++) {{
            int lane = turn ^ launch->lane_flip;
            if (!(mask >> lane & 1)) continue;
            {_locate(space, address, 1, kind, "ATOMIC")}
            {kind} {values};
            {"OPERAND(0)[lane] = *memory;" if name == "atom" else ""}
            *memory = {to_cell(kind, _COMBINATIONS[combination])};
        }}""")


@_translates(r"cp\.async\.cg\.shared\.global")
def _copy_async(shape):
    if len(shape) != 3:
        raise NotImplementedError("the emulator's cp.async does not fill with zeros")
    return _each_lane("start_copy(warp, lane, ADDRESS(0, lane), ADDRESS(2, lane));")


_always(r"cp\.async\.commit_group", _each_lane("warp->copy_group[lane]++;"))
_always(r"cp\.async\.wait_group", _each_lane("finish_copies(warp, lane, OPERAND(0)[lane]);"))
_always(
    r"prefetch\.global\.L2", _each_lane("locate(warp, lane, GLOBAL, ADDRESS(0, lane), 1, READ);")
)

# Barriers in shared memory

_CTA = r"\.shared::cta\.b64"
_always(
    rf"mbarrier\.init{_CTA}",
    _each_lane("start_mbarrier(warp, lane, ADDRESS(0, lane), OPERAND(2)[lane]);"),
)
_always(rf"mbarrier\.arrive{_CTA}", _each_lane("arrive(warp, lane, ADDRESS(1, lane), 0);"))
_always(
    rf"mbarrier\.arrive\.expect_tx{_CTA}",
    _each_lane("arrive(warp, lane, ADDRESS(1, lane), OPERAND(3)[lane]);"),
)
_always(
    rf"mbarrier\.try_wait\.parity{_CTA}",
    _each_lane(
        "OPERAND(0)[lane] = phase_has_ended(warp, lane, ADDRESS(1, lane), OPERAND(3)[lane]);"
    )._replace(flow=Flow.WAIT),
)
_always(
    r"cp\.async\.bulk\.shared::cluster\.global\.mbarrier::complete_tx::bytes",
    _each_lane(
        "queue_bulk_copy(warp, lane, ADDRESS(0, lane), ADDRESS(2, lane), OPERAND(4)[lane],"
        " ADDRESS(5, lane));"
    ),
)

# Exchange within a warp


def _exchange(shape, statements):
    """`statements` set `result` from `values`, a copy of operand 1, and the lane's `members`."""
    return Semantics(
        f"""
        Register values;
        __builtin_memcpy(values, OPERAND({shape[0]}), sizeof values);
        FOR_LANES(lane, mask) {{
            u32 members = OPERAND({sum(shape) - 1})[lane] & mask;
            u64 result = 0;
            {statements}
            OPERAND(0)[lane] = result;
        }}""",
        Flow.COLLECTIVE,
    )


@_translates(r"shfl\.sync\.(bfly|idx)\.b32")
def _shuffle(shape, mode):
    source = "lane ^ OPERAND(2)[lane]" if mode == "bfly" else "OPERAND(2)[lane]"
    return _exchange(
        shape,
        f"""
        int source = ({source}) & 31;
        if (OPERAND(3)[lane] != 31) fault(warp, lane, "shuffles in segments are not emulated");
        if (!(members >> source & 1))
            fault(warp, lane, "divergent warp: lane %d takes no part in the shuffle", source);
        result = values[source];""",
    )


@_translates(r"vote\.sync\.ballot\.b32")
def _ballot(shape):
    return _exchange(shape, "FOR_LANES(other, members) result |= (values[other] & 1) << other;")


# Tensor cores


@_translates(r"ldmatrix\.sync\.aligned\.m8n8\.x([124])\.shared\.b16")
def _load_matrices(shape, count):
    return _aligned(f"ldmatrix(warp, operands, {count});")


@_translates(r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k16\.f32\.f16\.f16")
def _warpgroup_product(shape, columns):
    if shape[1:] != (1,) * 7:
        raise NotImplementedError("the emulator's wgmma takes A from shared memory only")
    scale_a, scale_b, transpose_a, transpose_b = (
        f"OPERAND({shape[0] + i})[0]" for i in range(3, 7)
    )
    return _aligned(f"""
        if ({scale_a} != 1 || {scale_b} != 1 || {transpose_a} || {transpose_b})
            fault(warp, 0, "negated or transposed wgmma operands are not emulated");
        start_wgmma(warp, operands, {columns});""")


_always(
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.f16\.f16\.f32",
    _aligned("mma_m16n8k16(warp, operands);"),
)
_always(r"wgmma\.fence\.sync\.aligned", _aligned("warp->wgmma_fenced = 1;"))
_always(r"wgmma\.commit_group\.sync\.aligned", _aligned("warp->product_group++;"))
_always(r"wgmma\.wait_group\.sync\.aligned", _aligned("finish_wgmmas(warp, OPERAND(0)[0]);"))
_always(r"fence\.proxy\.async(?:\.shared::cta)?", Semantics("fence_proxy(warp);"))
