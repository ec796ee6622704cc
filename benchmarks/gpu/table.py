"""The report: a table for each kind of measurement, in milliseconds."""

import statistics
from collections.abc import Iterator, Sequence

from .contenders import OURS
from .measurements import (
    CALLS,
    DEFAULT_CALL,
    E_MEANS,
    PROFILE,
    ROOFLINE,
    ROUTES,
    STEPS,
    THREADS,
    Figures,
)
from .shapes import Shape

Results = dict[tuple[str, Shape], Figures]

# A profile names the kernels that take at least this share of the card's time.
NOTABLE_SHARE = 0.04


def _markdown(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) if rows else ""


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:,.{0 if seconds >= 0.1 else 1}f}"


def _found(results: Results, wanted: str) -> dict[Shape, Figures]:
    return {shape: figures for (name, shape), figures in results.items() if name == wanted}


def _speed_up(results: Results, peer: str, shape: Shape) -> float | None:
    """By the round, so that nobody gains from stopping early."""
    theirs, ours = results.get((peer, shape)), results.get((OURS, shape))
    if not (theirs and ours):
        return None
    return (theirs["seconds"] / theirs["rounds"]) / (ours["seconds"] / ours["rounds"])


def _fits(peers: list[str], results: Results) -> str:
    header = ["Shape", "Rounds", OURS, "Wrong labels"]
    header += [cell for peer in peers for cell in (peer, "Its wrong labels", "Speed-up")]
    rows = []
    for shape, ours in _found(results, OURS).items():
        row = [shape, ours["rounds"], _ms(ours["seconds"]), f"{ours['wrong']} of {ours['checked']}"]
        for peer in peers:
            theirs, ratio = results.get((peer, shape)), _speed_up(results, peer, shape)
            row += [_ms(theirs["seconds"]), theirs["wrong"], f"{ratio:.2f}×"] if theirs else "---"
        rows.append(row)
    return _markdown(header, rows)


def _profiles(results: Results) -> str:
    rows = []
    for shape, found in _found(results, PROFILE).items():
        kernels = sorted(found["kernels"].items(), key=lambda pair: -pair[1])
        total = sum(seconds for _, seconds in kernels)
        notable = [f"`{name}` {_ms(s)}" for name, s in kernels if s >= NOTABLE_SHARE * total]
        listed = [f"{name} {passes:.2f}" for name, passes in found["rows"].items()]
        rows.append([shape, _ms(total), ", ".join(notable), ", ".join(listed)])
    return _markdown(["Shape", "In kernels", "Most of it", "Rows, in multiples of n"], rows)


def _searches(results: Results) -> str:
    rows, sources = [], ("on the card", "from NumPy")
    for shape, ours in _found(results, DEFAULT_CALL).items():
        row = [shape, *(_ms(ours[source]) for source in sources)]
        if theirs := results.get((E_MEANS, shape)):
            row += [_ms(theirs[source]) for source in sources]
            row.append(f"{ours['inertia'] / theirs['inertia']:.4f}")
        rows.append(row if theirs else [*row, *"---"])
    header = [f"{name} {source}" for name in (OURS, E_MEANS) for source in sources]
    return _markdown(["`fit(X, k, max_iter=1)`", *header, "Our inertia over its"], rows)


def _calls_and_threads(results: Results) -> Iterator[str]:
    for shape, found in [*_found(results, CALLS).items(), *_found(results, STEPS).items()]:
        yield _markdown([shape, "ms"], [[title, _ms(seconds)] for title, seconds in found.items()])
    lines = [
        [shape, ", ".join(f"{title} {_ms(seconds)}" for title, seconds in found.items())]
        for shape, found in _found(results, ROUTES).items()
    ]
    yield _markdown(["Shape", "Down each route, ms"], lines)
    if threaded := _found(results, THREADS):
        rows = [[shape, *map(_ms, found.values())] for shape, found in threaded.items()]
        yield _markdown(["CPU threads", *next(iter(threaded.values()))], rows)


def _findings(families: dict[str, list[Shape]], peers: list[str], results: Results) -> list[str]:
    lines = [
        f"{found['card']}: copies {found['bytes_a_second'] / 1e9:.4g} GB/s, "
        f"multiplies float16 at {found['flops'] / 1e12:.4g} TFLOP/s."
        for found in _found(results, ROOFLINE).values()
    ]
    for peer in peers:
        for family, shapes in families.items():
            if ratios := [ratio for s in shapes if (ratio := _speed_up(results, peer, s))]:
                lines.append(
                    f"Against {peer} on {family}, over {len(ratios)} shapes: a geometric mean of "
                    f"{statistics.geometric_mean(ratios):.2f}×, and {min(ratios):.2f}× at worst."
                )
    return lines


def report(
    families: dict[str, list[Shape]], names: list[str], results: Results, notes: list[str]
) -> str:
    peers = [name for name in names if name != OURS]
    tables = [_fits(peers, results), _profiles(results), _searches(results)]
    remarks = "\n".join(f"- {line}" for line in _findings(families, peers, results) + notes)
    return "\n\n".join(filter(None, [*tables, *_calls_and_threads(results), remarks])) + "\n"
