"""The report: one table of every shape and contender, and the figures that follow from it."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from .contenders import OURS
from .shapes import Shape
from .worker import ROOFLINE, STARTS

Results = dict[tuple[str, str], dict[str, Any]]


def markdown(header: list[str], rows: list[list[object]]) -> str:
    lines: list[Sequence[object]] = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def roofline_seconds(shape: Shape, rounds: int, roofline: dict[str, Any]) -> float:
    """Each round reads X once at the copy's rate, or multiplies at the float16 product's."""
    values = shape.problems * shape.n * shape.d
    reading = values * np.dtype(shape.dtype).itemsize / roofline["bytes_a_second"]
    return rounds * max(reading, 2 * values * shape.k / roofline["flops"])


def _ratio(theirs: dict[str, Any] | None, ours: dict[str, Any] | None) -> float | None:
    """By the round, so that nobody gains from stopping early."""
    if not (theirs and ours):
        return None
    return (theirs["seconds"] / theirs["rounds"]) / (ours["seconds"] / ours["rounds"])


def _row(shape: Shape, peers: list[str], results: Results) -> list[object]:
    ours, roofline = results.get((OURS, str(shape))), results.get((ROOFLINE, ROOFLINE))
    cells: list[object] = [shape, *["failed"] * (4 + len(STARTS))]
    if ours:
        share = roofline and roofline_seconds(shape, ours["rounds"], roofline) / ours["seconds"]
        cells[1:] = [
            *(f"{1e3 * ours['seconds']:.2f}", ours["rounds"], f"{share:.0%}" if share else "-"),
            *(f"{1e3 * ours[start]:.1f}" for start in STARTS),
            f"{ours['wrong']} of {ours['checked']}",
        ]
    for peer in peers:
        theirs = results.get((peer, str(shape)))
        ratio = f"{ratio:.2f}x, " if (ratio := _ratio(theirs, ours)) else ""
        found = theirs and f"{ratio}{1e3 * theirs['seconds']:.2f} ms, {theirs['wrong']} wrong"
        cells.append(found or "-")
    return cells


def report(shapes: list[Shape], peers: list[str], results: Results, notes: list[str]) -> str:
    starts = [f"{start} ms" for start in STARTS]
    header = ["Shape", "ms", "Rounds", "Of roofline", *starts, "Wrong labels", *peers]
    lines = []
    if roofline := results.get((ROOFLINE, ROOFLINE)):
        lines.append(
            f"{roofline['card']}: copies {roofline['bytes_a_second'] / 1e9:.4g} GB/s, "
            f"multiplies float16 at {roofline['flops'] / 1e12:.4g} TFLOP/s."
        )
    for peer in peers:
        pairs = [(results.get((peer, str(s))), results.get((OURS, str(s)))) for s in shapes]
        if ratios := [ratio for pair in pairs if (ratio := _ratio(*pair))]:
            lines.append(
                f"Against {peer}, over {len(ratios)} shapes: a geometric mean of "
                f"{statistics.geometric_mean(ratios):.2f}x, and {min(ratios):.2f}x at worst."
            )
    for wide in (shape for shape in shapes if shape.dtype == "float64"):
        pair = (results.get((OURS, str(shape))) for shape in (wide, wide._replace(dtype="float32")))
        if ratio := _ratio(*pair):
            lines.append(f"{wide} takes {ratio:.2f}x the time of float32.")
    table = markdown(header, [_row(shape, peers, results) for shape in shapes])
    return "\n".join([table, "", *(f"- {line}" for line in lines + notes), ""])
