"""Lay out text for a terminal."""

import os
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

GAP = "  "


def printable(text: str) -> str:
    """With control characters spelt out, so that a file's text cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str], most: int = 20) -> str:
    if len(items) <= most:
        return ", ".join(items)
    return f"{', '.join(items[:3])}, ... {items[-1]} ({len(items):,} in all)"


def shortened(text: str, most: int) -> str:
    """Both ends are kept, since long names often differ only at the end."""
    end = (most - 3) // 2
    return text if len(text) <= most else f"{text[: most - 3 - end]}...{text[-end:]}"


def short_names(names: Sequence[str], most: int) -> list[str]:
    """`shortened`, but still apart. Those that would look alike show where they start to differ."""
    short = [shortened(name, most) for name in names]
    groups = defaultdict(list)
    for at, name in enumerate(short):
        groups[name].append(at)
    for group in groups.values():
        shared = os.path.commonprefix([names[at] for at in group])  # noqa: RUF071  Not paths.
        start = len(shared) - most // 3
        parts = [f"...{names[at][max(0, start) :][: most - 6]}..." for at in group]
        for at, part in zip(group, parts, strict=True) if len(group) > 1 else ():
            short[at] = part if parts.count(part) == 1 and len(names[at]) > most else names[at]
    return short


def aligned(columns: Sequence[Sequence[str]], left: bool = False) -> list[str]:
    """Columns that are aligned to the right, or else all but the first to the `left`.

    Those past the terminal's edge go below, after the first again.
    """
    first, *others = (
        _padded([printable(cell) for cell in column], left and at > 0)
        for at, column in enumerate(columns)
    )
    blocks, room = [first], shutil.get_terminal_size((100, 24)).columns
    for column in others:
        if blocks[-1] is not first and _width(blocks[-1][0] + GAP + column[0]) > room:
            blocks.append(first)
        blocks[-1] = [line + GAP + cell for line, cell in zip(blocks[-1], column, strict=True)]
    return [line.rstrip() for block in blocks for line in ("", *block)]


def _padded(cells: list[str], left: bool) -> list[str]:
    widest = max(map(_width, cells))
    gaps = [" " * (widest - _width(cell)) for cell in cells]
    return [cell + gap if left else gap + cell for cell, gap in zip(cells, gaps, strict=True)]


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(unicodedata.combining(character) > 0 for character in text)
