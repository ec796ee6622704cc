"""The tables and charts, from the benchmarks' results.

`python -m benchmarks.report RESULTS PAGE` replaces each table of the Markdown page for which there
are results, and draws the charts beside it. Tables that the page lacks are printed.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

OURS = "gpukmeans"
TIME_TO_INERTIA = "Time to equal inertia"
DEFAULT_CALL = "the default call"
# How far above the inertia of our default call each target lies.
MARGINS = (0.002, 0.02, 0.05, 0.1, 0.2)
# What is replaced under a heading: a table, a caption that starts in italics, and any chart.
BODY = r"(\|.*\n)+\n\*.*\n(\n!\[.*\n)?"

Record = dict[str, Any]
Case = dict[str, Record]  # by library


def _runs_by_case(records: list[Record]) -> dict[str, list[Record]]:
    """The latest run of each method and effort, with its inertia over that of our default call."""
    latest: dict[str, dict[tuple[str, str], Record]] = defaultdict(dict)
    for record in records:
        if record["table"] == TIME_TO_INERTIA:
            latest[record["case"]][record["method"], record["effort"]] = record
    return {
        case: [run | {"relative": run["error"] / default["error"]} for run in runs.values()]
        for case, runs in latest.items()
        if (default := runs.get((OURS, DEFAULT_CALL)))
    }


def _quickest_to_each_target(case: str, runs: list[Record]) -> dict[str, Case]:
    """A library's time is that of its quickest run whose inertia meets the target."""
    targets: dict[str, Case] = {}
    for margin in MARGINS:
        quickest = targets[f"{case}, within {100 * margin:g}%"] = {}
        for run in runs:
            so_far = quickest.setdefault(run["library"], {"seconds": None})["seconds"]
            if run["relative"] <= 1 + margin and (so_far is None or run["seconds"] < so_far):
                quickest[run["library"]] = {"seconds": run["seconds"]}
    return targets


def _grouped(records: list[Record]) -> dict[str, dict[str, Case]]:
    tables: dict[str, dict[str, Case]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        if record["table"] != TIME_TO_INERTIA:
            tables[record["table"]][record["case"]][record["library"]] = record
    for case, runs in _runs_by_case(records).items():
        tables[TIME_TO_INERTIA].update(_quickest_to_each_target(case, runs))
    return tables


def _fastest_peer(case: Case) -> Record | None:
    peers = [record for library, record in case.items() if library != OURS and record["seconds"]]
    return min(peers, key=lambda record: record["seconds"]) if peers and OURS in case else None


def _ratios(cases: dict[str, Case]) -> dict[str, float]:
    return {
        name: peer["seconds"] / case[OURS]["seconds"]
        for name, case in cases.items()
        if (peer := _fastest_peer(case))
    }


# What is shown of us and of the fastest peer, where it was recorded.
DETAILS = {
    "error": ("Inertia / peer's", lambda ours, peer: f"{ours / peer:.4f}"),
    "gap": ("Gap to the best, ours / peer's", lambda ours, peer: f"{ours:.2%} / {peer:.2%}"),
    "rounds": ("Rounds, ours / peer's", lambda ours, peer: f"{ours} / {peer}"),
    "peak_mb": ("Peak MB, ours / peer's", lambda ours, peer: f"{ours:.0f} / {peer:.0f}"),
}


def _markdown(heads: list[str], rows: list[list[str]], align: str) -> str:
    lines = [heads, ["---"] + [align] * (len(heads) - 1), *rows]
    return "".join(
        f"| {' | '.join(cells + [''] * (len(heads) - len(cells)))} |\n" for cells in lines
    )


def _time(record: Record | None) -> str:
    if record is None:
        return ""
    if record["seconds"] is None:
        return "not reached"
    milliseconds = record["seconds"] * 1000
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def _speed_up(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 0.1 else 1}f}×"


def _table(cases: dict[str, Case]) -> str:
    libraries = list(dict.fromkeys(library for case in cases.values() for library in case))
    ratios, some = _ratios(cases), next(iter(next(iter(cases.values())).values()))
    # Memory is too small to measure in the calls that have no other details.
    details = {key: part for key, part in DETAILS.items() if key in some and "error" in some}
    heads = ["Speed-up", *(head for head, _ in details.values())] if ratios else ["Peak MB"]
    rows = []
    for name, case in cases.items():
        cells = [name, *(_time(case.get(library)) for library in libraries)]
        if peer := _fastest_peer(case):
            cells.append(f"**{_speed_up(ratios[name])}**")
            cells += [show(case[OURS][key], peer[key]) for key, (_, show) in details.items()]
        elif not ratios:
            cells.append(", ".join(f"{record.get('peak_mb', 0):.0f}" for record in case.values()))
        rows.append(cells)
    return _markdown(["Milliseconds", *libraries, *heads], rows, "--:")


def _caption(cases: dict[str, Case], records: list[Record]) -> str:
    """Where the table was measured, so that a page can hold tables from several machines."""
    machines = {f"{record['processor']} (threads: {record['threads']})" for record in records}
    kernels = {blas["kernel"] for record in records for blas in record["blas"].values()}
    where, kernel = (" and ".join(sorted(names)) or "unknown" for names in (machines, kernels))
    caption = f"*On {where}, with BLAS kernel {kernel}.*"
    if len(ratios := _ratios(cases).values()) > 2:
        mean, least, most = (_speed_up(of(ratios)) for of in (geometric_mean, min, max))
        caption += f" Over the fastest peer: geometric mean **{mean}**, from {least} to {most}."
    return caption


def _blas_table(records: list[Record]) -> str:
    found = {
        (package, blas["version"], blas["kernel"], record["processor"])
        for record in records
        for package, blas in record["blas"].items()
    }
    table = _markdown(["Package", "BLAS", "Kernel", "Processor"], sorted(map(list, found)), "---")
    return f"{table}\n*As threadpoolctl reported them during the run.*"


def tables(records: list[Record]) -> dict[str, str]:
    """Markdown by title: a heading, and what `BODY` matches."""
    bodies = {"BLAS kernels": _blas_table(records)}
    for title, cases in _grouped(records).items():
        own = [record for record in records if record["table"] == title]
        bodies[title] = f"{_table(cases)}\n{_caption(cases, own)}"
    if TIME_TO_INERTIA in bodies:
        bodies[TIME_TO_INERTIA] += "\n\n![Inertia against time, for each method](inertia.svg)"
    return {title: f"### {title}\n\n{body}\n" for title, body in bodies.items()}


def draw_charts(records: list[Record], folder: Path) -> None:
    from benchmarks import charts

    rounds = {t: _ratios(cases) for t, cases in _grouped(records).items() if t.startswith("Rounds")}
    if rounds:
        charts.draw_speed_ups(rounds, folder / "speed.svg")
    curves: charts.Curves = defaultdict(lambda: defaultdict(list))
    for case, runs in _runs_by_case(records).items():
        for run in runs:
            curves[case][run["method"]].append((run["seconds"], run["relative"]))
    if curves:
        charts.draw_inertia(curves, folder / "inertia.svg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file of `pytest benchmarks --results`")
    parser.add_argument("page", type=Path, help="such as docs/benchmarks.md")
    arguments = parser.parse_args()
    records = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    page = arguments.page.read_text("utf-8")
    for title, table in tables(records).items():
        if old := re.search(rf"^### {re.escape(title)}\n\n{BODY}", page, re.M):
            page = page.replace(old[0], table)
            before, after = (text.count("\n|") - 2 for text in (old[0], table))
            print(f"Replaced {before} rows by {after}: {title}")
        else:
            print(f"Not on the page:\n\n{table}")
    arguments.page.write_text(page, "utf-8")
    draw_charts(records, arguments.page.parent)


if __name__ == "__main__":
    main()
