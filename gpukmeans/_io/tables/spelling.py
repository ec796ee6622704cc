"""How people spell numbers and missing values. The patterns suit both `re` and Arrow's RE2."""

import re
from collections.abc import Sequence

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "nil", r"\n"}
    | {"?", ".", "..", "...", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
)

SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
# Between thousands, whichever the decimal mark.
GROUPERS = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
UNIT = r"R\$|[$€£¥￥₹₩₽%]"
OTHER_MARK = {".": ",", ",": "."}


def number_pattern(marks: str) -> str:
    """Matches a whole cell that holds a number, written with any of the decimal `marks`."""
    digits = "|".join(_digits(mark) for mark in marks)
    unit = f"(?:[{SPACES}]?(?:{UNIT})[{SPACES}]?)?"
    amount = f"{unit}(?:{digits})(?:[eE][+-]?[0-9]+)?{unit}"
    return rf"^(?:{unit}[+−-]?{amount}|{unit}\({amount}\)|{amount}-)$"


def _digits(mark: str) -> str:
    between = f"[{OTHER_MARK[mark]}{GROUPERS}]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:{between}[0-9]{{2}})+{between}[0-9]{{3}}"
    whole = f"[0-9]+|{grouped}" + (f"|{lakhs}" if mark == "." else "")
    return f"(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"


# Two numbers at its start mark a vector. The rest is checked when its column is read.
_ENTRY = r"[+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?"
VECTOR = rf"^[\[{{]\s*{_ENTRY}[\s,]+{_ENTRY}(?:[\s,][^\[\]{{}}]*)?[\]}}]$"

_NUMBER, _VECTOR = re.compile(number_pattern(".,")), re.compile(VECTOR)


def is_vector(cell: str) -> bool:
    return _VECTOR.match(cell.strip()) is not None


def is_numeric(cell: str) -> bool:
    """Whether it holds a number, or a vector of them."""
    return _NUMBER.match(cell.strip()) is not None or is_vector(cell)


def is_word(cell: str, missing: frozenset[str]) -> bool:
    return cell.strip().lower() not in missing and not is_numeric(cell)


def missing_words(extra: Sequence[str]) -> frozenset[str]:
    return MISSING | {word.strip().lower() for word in extra}
