"""Print what a command did, for a person or as JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpukmeans._io.tables.features import Features
from .text import aligned, counted, listed, printable

# Wider centres are embeddings, of which nobody reads every value, so only a preview is shown.
MOST_COLUMNS, COLUMNS_IN_A_PREVIEW = 32, 6
MOST_NOTES = 10


def account(features: Features) -> dict[str, Any]:
    """The part of a summary that says what was read."""
    return {
        "rows": len(features.X),
        "incomplete_rows": len(features.complete) - len(features.X),
        "missing": features.missing,
        "columns": features.names,
        "notes": [f"{table.name}: {note}" for table in features.tables for note in table.notes],
    }


def show(
    facts: dict[str, Any], as_json: bool, written: Sequence[Path], scores: str | None = None
) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    print(*lines(facts, scores), sep="\n")
    if written:
        print(printable(f"Wrote {', '.join(map(str, written))}"))


def lines(facts: dict[str, Any], scores: str | None = None) -> Iterator[str]:
    yield from map(printable, _input(facts))
    if "verdict" in facts:
        yield from ("", facts["verdict"])
    if "k" in facts:
        ending = "converged after" if facts["converged"] else "stopped, not yet converged, after"
        yield (
            f"\n{counted(facts['k'], 'cluster')}{' chosen' * bool(scores)} ({facts['metric']}, "
            f"on {facts['backend']}), {ending} {counted(facts['n_iter'], 'round')}: "
            f"inertia = {facts['inertia']:.7g}{' in scaled units' * facts['scaled']}"
        )
    yield from _clusters(facts)
    if scores:
        yield from ("", scores)
    yield ""
    notes = facts["notes"]
    if len(notes) > MOST_NOTES:
        notes = [*notes[: MOST_NOTES - 2], "--json lists the notes left out here", *notes[-2:]]
    yield from (printable(f"Note: {note}") for note in notes)


def _input(facts: dict[str, Any]) -> Iterator[str]:
    rows = f"Rows:     {facts['rows']:,}"
    if incomplete := facts["incomplete_rows"]:
        gaps = listed([f"{name}: {count:,}" for name, count in facts["missing"].items()])
        rows += f", and {incomplete:,} with a missing value and so no cluster ({gaps})"
    yield rows
    yield f"Columns:  {listed(facts['columns'], MOST_COLUMNS)}"
    by_reason = defaultdict(list)
    for name, reason in facts.get("left_out", {}).items():
        by_reason[reason].append(name)
    if by_reason:
        yield "Left out: " + "; ".join(f"{listed(of)} ({why})" for why, of in by_reason.items())


def _clusters(facts: dict[str, Any]) -> Iterator[str]:
    sizes, names = facts["sizes"], facts["columns"] if "centers" in facts else []
    columns = [["cluster", *map(str, range(len(sizes)))], ["size", *(f"{n:,}" for n in sizes)]]
    shown = names if len(names) <= MOST_COLUMNS else names[:COLUMNS_IN_A_PREVIEW]
    for at, name in enumerate(shown):
        columns.append([name, *_spelt([center[at] for center in facts["centers"]])])
    yield from aligned(columns)
    if len(shown) < len(names):
        yield f"and {len(names) - len(shown):,} more columns, which --json gives"


def _spelt(values: list[float]) -> list[str]:
    """With the same decimals: enough for four digits of the range, and two of each value."""
    largest = max(map(abs, values))
    if not 1e-4 <= largest < 1e15:
        return [f"{value:.6g}" for value in values]
    scale = max(min(max(values) - min(values), largest) or largest, largest * 1e-9)
    smallest = max(min(map(abs, values)), scale * 1e-6) if min(values) > 0 else scale
    places = max(0, 3 - math.floor(math.log10(scale)), 1 - math.floor(math.log10(smallest)))
    return [f"{value:z.{places}f}" for value in values]
