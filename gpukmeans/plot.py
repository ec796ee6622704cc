"""Pictures of clusterings. They need matplotlib: `pip install 'gpukmeans[plot]'`.

Each function returns its `Figure`, to save with `savefig`. To show one in a window, pass axes
from pyplot.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from . import datasets
from ._api import textbook_example
from ._api.projection import project

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

    from . import Choice, Clustering

__all__ = ["clusters", "scores", "watermelon"]

MOST_NUMBERED_CENTERS = 20
# matplotlib's own font has no Chinese, Japanese or Korean.
FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei", "SimHei"),
    *("Yu Gothic", "Malgun Gothic", "PingFang SC", "Hiragino Sans", "Arial Unicode MS"),
)


def new_figure(width: float, height: float) -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError(
            "pictures need matplotlib; run `pip install 'gpukmeans[plot]'`"
        ) from error
    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def clusters(
    X: object, result: "Clustering", *, most_rows: int = 10_000, ax: "Axes | None" = None
) -> "Figure":
    """Draw rows, coloured by their nearest centre, and the centres.

    Args:
        X: (n, d) rows in one dense array or table. With more than two columns, they are
            projected on their first two principal components.
        result: A fit, or a loaded model. Its `columns` name the axes.
        most_rows: About how many rows to draw at most. Small clusters keep some of theirs.
        ax: Where to draw. By default, on a new figure.
    """
    view = project(X, result, most_rows)
    ax = ax or new_figure(7, 5.5).subplots()
    k, shown = len(view.centers), len(view.points)
    colors = _colors(k)
    area = np.clip(8000 / max(shown, 1), 4, 28)
    (x, y), (center_x, center_y) = view.points.T, view.centers.T
    ax.scatter(x, y, area, colors[view.labels], alpha=0.75, linewidths=0)
    if k <= MOST_NUMBERED_CENTERS:
        rims = colors.tolist()
        ax.scatter(center_x, center_y, 220, "white", edgecolors=rims, linewidths=2.5, zorder=3)
        for cluster, (x, y) in enumerate(view.centers):
            ax.text(x, y, str(cluster), ha="center", va="center_baseline", size=9, weight="bold")
    else:
        ax.scatter(center_x, center_y, max(6, 2000 / k), "black", marker="+", linewidths=0.8)

    rows = f"{shown:,} of {view.n:,}" if shown < view.n else f"{shown:,}"
    ax.set_title(f"{rows} rows in {k:,} cluster{'s' * (k > 1)}")
    _label(ax.xaxis, view.axis_names[0], "first column clustered")
    _label(ax.yaxis, view.axis_names[1], "second column clustered")
    if view.axis_names[1] == "cluster":
        ax.locator_params(axis="y", integer=True)
    return _finished([ax])


def scores(choice: "Choice", *, axes: "Sequence[Axes] | None" = None) -> "Figure":
    """Draw the scores of `choose_k` against k, on four `axes`, and mark the chosen k.

    The first curve is the score that decides, under the verdict.
    """
    if axes is None:
        axes = list(new_figure(8, 5.5).subplot_mosaic("aaa;bcd", height_ratios=(3, 2)).values())
    table = choice.scores
    for ax, name in zip(axes, ("score", "inertia", "silhouette", "valley"), strict=True):
        ax.plot(table.k, getattr(table, name), marker="o", markersize=4 if ax is axes[0] else 2)
        ax.axvline(choice.k, color="C3", linestyle="--", label=f"chosen: k = {choice.k}")
        ax.set(xlabel="k", ylabel=name)
        ax.locator_params(axis="x", integer=True)

    first = axes[0]
    first.set_title(choice.verdict.replace(". ", ".\n", 1), size="medium")
    if other := choice.runner_up:
        first.axvline(other, color="grey", linestyle=":", label=f"runner-up: k = {other}")
    if (lowest := table.score.min()) < 0:
        first.axhspan(1.1 * lowest, 0, color="0.93", zorder=0, label="no evidence of clusters")
    first.legend(fontsize="small")
    return _finished(axes)


def watermelon() -> "Figure":
    """Draw the textbook's example after each round that moves a sample, as its figure 9.3 does."""
    X, rounds = datasets.watermelon(), [one for one in textbook_example.rounds() if one.step.moved]
    axes = new_figure(2.7 * len(rounds), 3).subplots(1, len(rounds), sharex=True, sharey=True)
    from matplotlib.tri import Triangulation

    colors = _colors(len(textbook_example.START))
    for ax, (step, labels, inertia) in zip(axes, rounds, strict=True):
        for cluster, color in enumerate(colors):
            members = X[labels == cluster]
            mesh = Triangulation(*members.T)
            # The sides with no triangle beyond them are the hull. Each starts at one corner.
            corners = members[mesh.triangles[mesh.neighbors < 0]]
            outward = corners - step.centers[cluster]
            hull = corners[np.arctan2(*outward.T).argsort()]
            ax.fill(*hull.T, facecolor=(color, 0.12), edgecolor=color, linestyle="--")
        ax.scatter(*X.T, s=18, c=colors[labels], zorder=2)
        ax.scatter(*step.centers.T, s=90, c="black", marker="+", zorder=3)
        ax.set(title=f"Round {step.number}: inertia {inertia:.3f}", xlabel="density")
    axes[0].set(ylabel="sugar content", xlim=(0.2, 0.82), ylim=(0, 0.55))
    return _finished(axes)


def _colors(k: int) -> np.ndarray:
    from matplotlib import colormaps

    if k <= 20:
        return colormaps["tab10" if k <= 10 else "tab20"](np.arange(k))
    # Steps of the golden ratio keep any few consecutive clusters far apart in hue.
    return colormaps["turbo"](np.arange(k) * 0.618034 % 1)


def _label(axis: "Axis", name: str, otherwise: str) -> None:
    """A column's name, as plain text in a font that has all of it. Else words rather than boxes."""
    from matplotlib import font_manager, rcParams

    installed = set(font_manager.get_font_names())
    for family in (rcParams["font.family"], *([f] for f in FALLBACK_FONTS if f in installed)):
        font = font_manager.get_font(
            font_manager.findfont(font_manager.FontProperties(family=family))
        )
        if all(font.get_char_index(ord(character)) for character in name):
            axis.set_label_text(name, family=family, parse_math=False)
            return
    axis.set_label_text(otherwise)


def _finished(axes: "Sequence[Axes]") -> "Figure":
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes[0].figure.figure
