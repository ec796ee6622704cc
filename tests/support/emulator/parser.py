"""Reads the PTX text of one kernel into declarations and statements."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple


class Statement(NamedTuple):
    text: str
    guard: str | None
    guard_negated: bool
    opcode: str
    operands: tuple[tuple[str, ...], ...]
    """Each is its parts: one, the items of {a, b} or a|b, or the base and offset of [a+4]."""


class Variable(NamedTuple):
    name: str
    space: str
    alignment: int
    size: int | None
    """In bytes; None for dynamic shared memory."""


@dataclass
class Entry:
    name: str
    target: str
    max_threads: int
    parameter_sizes: dict[str, int]
    variables: list[Variable]
    registers: set[str] = field(default_factory=set)
    statements: list[Statement] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)


_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\((.*?)\)([^{]*)\{(.*)\}", re.DOTALL)
_PARAMETER = re.compile(r"\.param\s+\.[a-z](\d+)[^,]*?([\w$]+)\s*(?:,|$)")
_VARIABLE = re.compile(r"\.(shared|local)\s+\.align\s+(\d+)\s+\.[a-z](\d+)\s+([\w$]+)(\[\d*\])?;")
_LABEL = re.compile(r"([\w$]+):(?!:)[\s{}]*")
_STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)


def parse(ptx):
    ptx = re.sub(r"//.*", "", ptx)
    name, parameters, directives, body = _ENTRY.search(ptx).groups()
    entry = Entry(
        name=name,
        target=re.search(r"\.target\s+(\w+)", ptx)[1],
        max_threads=int(re.search(r"\.maxntid\s+(\d+)", directives)[1]),
        parameter_sizes={name: int(bits) // 8 for bits, name in _PARAMETER.findall(parameters)},
        variables=[_variable(*groups) for groups in _VARIABLE.findall(ptx)],
    )
    for text in _VARIABLE.sub("", body).split(";"):
        # Braces here only scope the registers of inline assembly, which never nests.
        text = text.lstrip("{} \t\n")
        while label := _LABEL.match(text):
            entry.labels[label[1]] = len(entry.statements)
            text = text[label.end() :]
        if text.startswith(".reg"):
            entry.registers.update(_register_names(text))
        elif text and not text.startswith(".pragma"):
            entry.statements.append(_statement(" ".join(text.split())))
    return entry


def _variable(space, alignment, bits, name, extent):
    size = None if extent == "[]" else int(bits) // 8 * int(extent.strip("[]") or 1)
    return Variable(name, space, int(alignment), size)


def _register_names(declaration):
    for name, count in re.findall(r"(?<=[\s,])([%\w$]+)(?:<(\d+)>)?", declaration):
        yield from (f"{name}{i}" for i in range(int(count))) if count else [name]


def _statement(text):
    match = _STATEMENT.fullmatch(text)
    negated, guard, opcode, rest = match.groups()
    operands = re.findall(r"\{[^}]*\}|[^,]+", rest.replace(" ", ""))
    return Statement(text, guard, bool(negated), opcode, tuple(map(_parts, operands)))


def _parts(operand):
    if operand.startswith("["):
        base, _, offset = operand.strip("[]").partition("+")
        return base, offset or "0"
    return tuple(re.split(r"[,|]", operand.strip("{}")))
