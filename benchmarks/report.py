"""The tables and the chart, from the benchmarks' records."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

OURS = "gpukmeans"
Record = dict[str, Any]
Case = dict[str, Record]  # by library


def _grouped(records: list[Record]) -> dict[str, dict[str, Case]]:
    tables: dict[str, dict[str, Case]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        tables[record["table"]][record["case"]][record["library"]] = record
    return tables


def _fastest_peer(case: Case) -> Record | None:
    peers = [record for library, record in case.items() if library != OURS]
    return min(peers, key=lambda record: record["seconds"]) if peers and OURS in case else None


def _ratios(cases: dict[str, Case]) -> dict[str, float]:
    return {
        name: peer["seconds"] / case[OURS]["seconds"]
        for name, case in cases.items()
        if (peer := _fastest_peer(case))
    }


# What is shown of us and of the fastest peer, where it was recorded.
DETAILS = {
    "error": ("E / peer's", lambda ours, peer: f"{ours / peer:.4f}"),
    "gap": ("Gap to the best, ours / peer's", lambda ours, peer: f"{ours:.2%} / {peer:.2%}"),
    "rounds": ("Rounds, ours / peer's", lambda ours, peer: f"{ours} / {peer}"),
    "peak_mb": ("Peak MB, ours / peer's", lambda ours, peer: f"{ours:.0f} / {peer:.0f}"),
}


def _table(title: str, cases: dict[str, Case]) -> str:
    libraries = list(dict.fromkeys(library for case in cases.values() for library in case))
    ratios, some = _ratios(cases), next(iter(next(iter(cases.values())).values()))
    # Memory is too small to measure in the calls that have no other details.
    details = {key: part for key, part in DETAILS.items() if key in some and "error" in some}
    heads = ["Speed-up", *(head for head, _ in details.values())] if ratios else ["Peak MB"]
    lines = [["Milliseconds", *libraries, *heads]]
    lines.append(["---"] + ["--:"] * (len(lines[0]) - 1))
    for name, case in cases.items():
        cells = [name, *(_time(case.get(library)) for library in libraries)]
        if peer := _fastest_peer(case):
            cells.append(f"**{ratios[name]:.1f}×**")
            cells += [show(case[OURS][key], peer[key]) for key, (_, show) in details.items()]
        elif not ratios:
            cells.append(", ".join(f"{record.get('peak_mb', 0):.0f}" for record in case.values()))
        lines.append(cells)
    text = f"### {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    if ratios:
        mean, least = geometric_mean(ratios.values()), min(ratios.values())
        text += f"\nOver the fastest peer: geometric mean **{mean:.1f}×**, least {least:.1f}×.\n"
    return text


def _time(record: Record | None) -> str:
    if record is None:
        return ""
    milliseconds = record["seconds"] * 1000
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def tables(records: list[Record]) -> str:
    return "\n".join(_table(title, cases) for title, cases in _grouped(records).items())


def draw_chart(records: list[Record], path: Path) -> None:
    """The speed-up of the rounds over the fastest peer, a bar for each shape."""
    from matplotlib.figure import Figure

    groups = [
        (t, _ratios(cases)) for t, cases in _grouped(records).items() if t.startswith("Rounds")
    ]
    figure = Figure(figsize=(8, 1.2 + 0.24 * sum(len(r) for _, r in groups)), layout="constrained")
    axes = figure.subplots()
    for title, ratios in groups:
        bars = axes.barh(list(ratios), [r - 1 for r in ratios.values()], left=1, label=title)
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios.values()], padding=3)
    axes.set(xscale="log", xlabel="25 rounds on the CPU: times as fast as the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1×", "2×", "5×", "10×", "20×", "50×"])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
