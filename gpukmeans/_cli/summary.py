"""Print what a command did, for a person or as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans import Description, Scores
from gpukmeans._core.text import aligned, counted, listed, printable
from gpukmeans._io.preparation.blocks import blocks_of
from gpukmeans._io.preparation.prepared import Prepared
from gpukmeans._io.preparation.record import one_hot_names, one_hot_spans
from gpukmeans._io.tables.features import Features

MOST_COLUMNS = 32
MOST_NOTES = 10


def features_of(prepared: Prepared) -> Features:
    assert prepared.raw.features is not None  # The command reads everything as tables.
    return prepared.raw.features


def account(prepared: Prepared) -> dict[str, Any]:
    """The part of a summary that says what was read."""
    features, rows = features_of(prepared), prepared.data.rows.shape[0]
    categories = prepared.preparation.categories or {}
    notes = [f"{table.name}: {note}" for table in features.tables for note in table.notes]
    return {
        "rows": rows,
        "incomplete_rows": len(features.complete) - len(features.X),
        "zero_rows": len(features.X) - rows,
        "missing": features.missing,
        "imputed": prepared.preparation.missing == "mean",
        "columns": [*features.reader.features, *one_hot_names(categories)],
        "categories": categories,
        "notes": [*notes, *_rare_values(prepared)],
    }


def _rare_values(prepared: Prepared) -> Iterator[str]:
    d, encode = prepared.data.rows.shape[1], prepared.encoder()
    spans = one_hot_spans(prepared.preparation.categories, d)
    counts = np.zeros(len(spans), np.int64)
    for _, block in blocks_of(prepared.raw.data.rows, d) if spans else ():
        encoded = encode(block)
        counts += [np.count_nonzero(~encoded[:, at].any(axis=1)) for at in spans.values()]
    for name, count in zip(spans, counts.tolist(), strict=True):
        if count:
            rows = counted(count, "row")
            yield f"{name} has a value that is rare or new, and so no category, in {rows}"


def show(
    facts: dict[str, Any],
    as_json: bool,
    written: Sequence[Path],
    description: Description | None = None,
    scores: Scores | None = None,
) -> None:
    if as_json:
        print(json.dumps(facts, default=str))
        return
    print(*lines(facts, description, scores), sep="\n")
    if written:
        print(printable(f"Wrote {', '.join(map(str, written))}"))


def lines(
    facts: dict[str, Any], description: Description | None = None, scores: Scores | None = None
) -> Iterator[str]:
    yield from map(printable, _input(facts))
    if "verdict" in facts:
        yield from ("", facts["verdict"])
    if "k" in facts:
        ending = "converged after" if facts["converged"] else "stopped, not yet converged, after"
        chosen = " chosen" * (scores is not None)
        yield (
            f"\n{counted(facts['k'], 'cluster')}{chosen} ({facts['metric']}, "
            f"on {facts['backend']}), {ending} {counted(facts['n_iter'], 'round')}: "
            f"inertia = {facts['inertia']:.7g}{' in scaled units' * facts['scaled']}"
        )
    if "ks" in facts:
        yield from _levels(facts)
    else:
        yield from _sizes(facts["sizes"]) if description is None else ("", str(description))
    if scores is not None:
        yield from ("", str(scores))
    yield ""
    notes = facts["notes"]
    if len(notes) > MOST_NOTES:
        notes = [*notes[: MOST_NOTES - 2], "--json lists the notes left out here", *notes[-2:]]
    yield from (printable(f"Note: {note}") for note in notes)


def _input(facts: dict[str, Any]) -> Iterator[str]:
    rows = f"Rows:     {facts['rows']:,}"
    gaps = listed([f"{name}: {count:,}" for name, count in facts["missing"].items()])
    if incomplete := facts["incomplete_rows"]:
        rows += f", and {incomplete:,} with a missing value and so no cluster ({gaps})"
    elif gaps:
        rows += f", with the mean in place of each missing value ({gaps})"
    if zeros := facts["zero_rows"]:
        rows += f", and {zeros:,} of zeros, with no direction and so no cluster"
    yield rows
    counts = {name: len(values) for name, values in facts["categories"].items()}
    names = facts["columns"][: len(facts["columns"]) - sum(counts.values())]
    names += [f"{name} ({counted(count, 'value')})" for name, count in counts.items()]
    yield f"Columns:  {listed(names, MOST_COLUMNS)}"
    by_reason = defaultdict(list)
    for name, reason in facts.get("left_out", {}).items():
        by_reason[reason].append(name)
    if by_reason:
        yield "Left out: " + "; ".join(f"{listed(of)} ({why})" for why, of in by_reason.items())


def _levels(facts: dict[str, Any]) -> Iterator[str]:
    sizes = facts["sizes"]
    columns = [
        ["level", *map(str, range(1, len(sizes) + 1))],
        ["clusters", *(f"{k:,}" for k in facts["ks"])],
        ["smallest", *(f"{min(own):,}" for own in sizes)],
        ["largest", *(f"{max(own):,}" for own in sizes)],
    ]
    if "inertia" in facts:
        kind = "A tree" if facts["kind"] == "tree" else "Residual codes"
        scaled = ", in scaled units" * facts["scaled"]
        yield f"\n{kind} ({facts['metric']}, on {facts['backend']}){scaled}"
        columns.append(["inertia", *(f"{value:.7g}" for value in facts["inertia"])])
    yield from aligned(columns)
    if facts["kind"] == "residual" and "collisions" in facts:
        yield f"Rows with the code of an earlier row: {facts['collisions']:,}"


def _sizes(sizes: list[int]) -> list[str]:
    return aligned(
        [["cluster", *map(str, range(len(sizes)))], ["size", *(f"{n:,}" for n in sizes)]]
    )
