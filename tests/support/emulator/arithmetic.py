"""What the instructions that work lane by lane, on registers alone, compute: as C.

An expression calls its inputs a, b, c and d. In it, T is the instruction's type, BITS its width,
and WIDE the type of twice that width.
"""

import re
from typing import NamedTuple

INTEGER = "[sub](?:8|16|32|64)"
FLOAT = "f32|f64"


class Rule(NamedTuple):
    pattern: str
    """Matches the opcode without its last part, the type."""
    expression: str
    inputs: str = "T T T"
    output: str = "T"


_SHIFT = "T u32"
_JOINED = "((u64)b << 32 | a)"
INTEGER_RULES = [
    Rule("add", "a + b"),
    Rule("sub", "a - b"),
    Rule("neg", "-a"),
    Rule("abs", "a < 0 ? -a : a"),
    Rule("min", "a < b ? a : b"),
    Rule("max", "a > b ? a : b"),
    Rule("mul.lo", "a * b"),
    Rule("mul.hi", "(WIDE)a * b >> BITS"),
    Rule("mul.wide", "(WIDE)a * b", output="WIDE"),
    Rule("mad.lo", "a * b + c"),
    Rule("mad.hi", "((WIDE)a * b >> BITS) + c"),
    Rule("mad.wide", "(WIDE)a * b + c", "T T WIDE", "WIDE"),
    # A GPU does not trap on division, so neither may the host: WIDE keeps MIN / -1 in range.
    Rule("div", "b ? (WIDE)a / b : -1"),
    Rule("rem", "b ? (WIDE)a % b : -1"),
    Rule("and", "a & b"),
    Rule("or", "a | b"),
    Rule("xor", "a ^ b"),
    Rule("not", "~a"),
    Rule("shl", "b < BITS ? a << b : 0", _SHIFT),
    Rule("shr", "b < BITS ? a >> b : a < 0 ? -1 : 0", _SHIFT),
    Rule("shf.l.wrap", f"{_JOINED} << (c & 31) >> 32"),
    Rule("shf.r.wrap", f"{_JOINED} >> (c & 31)"),
    Rule("shf.l.clamp", f"{_JOINED} << (c < 32 ? c : 32) >> 32"),
    Rule("shf.r.clamp", f"{_JOINED} >> (c < 32 ? c : 32)"),
    Rule("bfe", "extract_field(a, b, c, BITS, (T)-1 < 0)", "T u32 u32"),
    Rule("bfi", "insert_field(a, b, c, d)", "T T u32 u32"),
    Rule("prmt", "permute_bytes(a, b, c)"),
    Rule("lop3", "look_up_logic(a, b, c, d)", "T T T T"),
    Rule("popc", "__builtin_popcountll(a)", output="u32"),
    Rule("clz", "BITS - bit_length(a)", output="u32"),
    Rule("brev", "reverse_bits(a, BITS)"),
    Rule("bfind", "bit_length(a < 0 ? ~a : a) - 1", output="u32"),
    Rule("bfind.shiftamt", "a ? BITS - bit_length(a) : -1", output="u32"),
    Rule("selp", "c ? a : b", "T T pred"),
]

# A mul without a rounding mode is left out on purpose: the assembler may fuse it with an add, so
# no emulator can know its result. FN(name) is the C function of that name for the type.
FLOAT_RULES = [
    Rule("add(.rn)?", "a + b"),
    Rule("sub(.rn)?", "a - b"),
    Rule("mul.rn", "a * b"),
    Rule("div.rn", "a / b"),
    Rule("rcp.rn", "1 / a"),
    Rule("sqrt.rn", "FN(sqrt)(a)"),
    Rule("fma.rn", "FN(fma)(a, b, c)"),
    Rule("neg", "-a"),
    Rule("abs", "FN(fabs)(a)"),
    Rule("copysign", "FN(copysign)(b, a)"),
    # A NaN loses to a number, and -0 is less than +0.
    Rule("min", "a == b ? as_T(bits_T(a) | bits_T(b)) : a < b || b != b ? a : b"),
    Rule("max", "a == b ? as_T(bits_T(a) & bits_T(b)) : a > b || b != b ? a : b"),
    Rule("selp", "c ? a : b", "T T pred"),
    Rule("testp.finite", "__builtin_isfinite(a)", output="pred"),
    Rule("testp.infinite", "__builtin_isinf(a) != 0", output="pred"),
]

PREDICATE_RULES = [rule for rule in INTEGER_RULES if rule.pattern in ("and", "or", "xor", "not")]

_ORDERED = {"eq": "a == b", "ne": "a < b || a > b", "lt": "a < b", "le": "a <= b"}
_ORDERED |= {"gt": "a > b", "ge": "a >= b"}
_COMPARISONS = {
    **_ORDERED,
    **{f"{name}u": f"{test} || a != a || b != b" for name, test in _ORDERED.items()},
    **{"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"},
    **{"num": "a == a && b == b", "nan": "a != a || b != b"},
}
COMPARISON_RULES = [
    Rule(f"setp.{name}{suffix}", f"({test}){combination}", "T T pred", "pred")
    for name, test in _COMPARISONS.items()
    for suffix, combination in {"": "", ".and": " & c", ".or": " | c", ".xor": " ^ c"}.items()
]

_TO_INTEGRAL = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def translate(opcode, shape):
    """The C for an instruction whose operands have `shape` parts each, or None if unknown."""
    stem, _, kind = opcode.rpartition(".")
    if stem == "mov":
        return _move(kind, shape)
    if set(shape) != {1}:
        return None
    if stem.startswith("cvt."):
        return _convert(opcode, len(shape))
    if re.fullmatch(INTEGER, kind):
        rules = INTEGER_RULES + COMPARISON_RULES
    elif re.fullmatch(FLOAT, kind):
        rules = FLOAT_RULES + COMPARISON_RULES
    else:
        rules = PREDICATE_RULES if kind == "pred" else []
    for rule in rules:
        if re.fullmatch(rule.pattern, stem):
            inputs = _specialise(rule.inputs, kind).split()[: len(shape) - 1]
            expression = _specialise(rule.expression, kind)
            return _lanewise(_specialise(rule.output, kind), inputs, expression)
    return None


def read(kind, cell):
    """The C value of a register cell."""
    if kind == "pred":
        return f"({cell} & 1)"
    return f"as_{kind}({cell})" if kind[0] == "f" else f"({kind}){cell}"


def to_cell(kind, value):
    return f"bits_{kind}({value})" if kind[0] == "f" else read(kind, f"({value})")


def _specialise(text, kind):
    if kind != "pred":
        bits = int(kind[1:])
        text = text.replace("BITS", str(bits))
        text = text.replace("WIDE", f"{'s' if kind[0] == 's' else 'u'}{2 * bits}")
        text = re.sub(r"FN\((\w+)\)", r"__builtin_\1" + "f" * (bits == 32), text)
    return re.sub(r"(?<![A-Z])T\b", kind, text)


def _lanewise(output, inputs, expression):
    loads = "".join(
        f"__auto_type {name} = {read(kind, f'OPERAND({i + 1})[lane]')}; "
        for i, (name, kind) in enumerate(zip("abcd", inputs, strict=False))
    )
    return f"LANEWISE({loads}OPERAND(0)[lane] = {to_cell(output, expression)};)"


def _move(kind, shape):
    if shape == (1, 1):  # The whole cell, which may hide a wgmma's result.
        return "LANEWISE(OPERAND(0)[lane] = OPERAND(1)[lane];)"
    count = max(shape)
    width = int(kind[1:]) // count
    if shape[0] == 1:
        parts = (f"(u64)(u{width})OPERAND({i + 1})[lane] << {i * width}" for i in range(count))
        return f"LANEWISE(OPERAND(0)[lane] = {' | '.join(parts)};)"
    parts = (f"OPERAND({i})[lane] = (u{width})(whole >> {i * width});" for i in range(count))
    return f"LANEWISE(u64 whole = OPERAND({count})[lane]; {' '.join(parts)})"


def _convert(opcode, operand_count):
    kinds = f"{INTEGER}|f16|{FLOAT}"
    match = re.fullmatch(rf"cvt(?:\.(rn|r[nzmp]i))?\.({kinds})\.({kinds})", opcode)
    if not match or operand_count != 2:
        return None
    rounding, output, source = match.groups()
    value = f"__builtin_{_TO_INTEGRAL[rounding]}(a)" if rounding in _TO_INTEGRAL else "a"
    if "f" in source and "f" not in output:
        value = _saturated(value, output, source)
    return _lanewise(output, [source], value)


def _saturated(value, output, source):
    bits = int(output[1:])
    high = f"(((s128)1 << {bits - (output[0] == 's')}) - 1)"
    low = f"(-{high} - 1)" if output[0] == "s" else "0"
    nan = f"1ull << {bits - 1}" if source == "f64" or bits == 64 else "0"
    inside = f"{value} <= {low} ? {low} : {value} >= {high} ? {high} : ({output})({value})"
    return f"a != a ? {nan} : {inside}"
