"""The two charts of the benchmarks page."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

# For each case and each method: the seconds and the relative inertia of its runs.
Curves = dict[str, dict[str, list[tuple[float, float]]]]
MARKERS = "os^vD<>PX*"


def _save(figure: Figure, path: Path) -> None:
    # Text stays text, which is far smaller than its outlines, and the same figures give one file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": path.name}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_speed_ups(groups: dict[str, dict[str, float]], path: Path) -> None:
    """The speed-up of the rounds over the fastest peer, a bar for each shape."""
    figure = Figure(figsize=(8, 1.2 + 0.24 * sum(map(len, groups.values()))), layout="constrained")
    axes = figure.subplots()
    for title, ratios in groups.items():
        bars = axes.barh(list(ratios), [r - 1 for r in ratios.values()], left=1, label=title)
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios.values()], padding=3)
    axes.set(xscale="log", xlabel="25 rounds on the CPU: times as fast as the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1×", "2×", "5×", "10×", "20×", "50×"])
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    _save(figure, path)


def draw_inertia(curves: Curves, path: Path) -> None:
    """Inertia against time: a panel for each case, and a line for each method."""
    methods = list(dict.fromkeys(method for case in curves.values() for method in case))
    figure = Figure(figsize=(max(8, 3.8 * len(curves)), 4.8), layout="constrained")
    panels, lines = figure.subplots(ncols=len(curves), squeeze=False)[0], {}
    for axes, (title, case) in zip(panels, curves.items(), strict=True):
        for method, points in case.items():
            at = methods.index(method)
            seconds, excess = zip(*((s, inertia - 1) for s, inertia in points), strict=True)
            style = {"color": f"C{at}", "marker": MARKERS[at % len(MARKERS)], "markersize": 5}
            (lines[method],) = axes.plot(seconds, excess, **style)
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set(xscale="log", xlabel="Seconds, with the final labels")
        axes.set_title(title, fontsize="medium")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.locator_params(axis="y", steps=(1, 2, 5, 10))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Inertia above that of our default call")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    _save(figure, path)
