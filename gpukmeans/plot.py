"""Pictures of clusterings. They need matplotlib: `pip install 'gpukmeans[plot]'`.

Each function returns its `Figure`, to save with `savefig`. To show one in a window, pass axes
from pyplot.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from . import datasets
from ._api import textbook_example
from ._api.description import LONGEST_NAME, percent
from ._api.projection import project
from ._core.text import short_names
from ._io.preparation.record import position_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from . import Choice, Clustering, Description

__all__ = ["clusters", "profile", "scores", "watermelon"]

MOST_NUMBERED_CENTERS = 20
LONGEST_LINE = 44  # in characters, along an axis
# A profile's limits: for its cells, and for the means written in them.
MOST_PROFILE_CLUSTERS, MOST_PROFILE_COLUMNS, MOST_ANNOTATED_CLUSTERS = 40, 24, 12
LONGEST_MEAN = 9  # in characters
# In standard deviations.
DEEPEST_COLOR = 2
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
    """Draw rows, coloured by their cluster, and the centres.

    Args:
        X: Dense rows, as for `predict`. More than two columns are projected on their first two
            principal components, whose axes name the columns that weigh most.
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
    names = short_names(
        result.columns or position_names(range(result.centers.shape[1])), LONGEST_NAME
    )
    for place, axis in enumerate((ax.xaxis, ax.yaxis)):
        terms = [f"{by:+.2f} {_legible(names[at], at)}" for at, by in view.heaviest[place].items()]
        weights = ("   " if len("".join(terms)) <= LONGEST_LINE else "\n").join(terms)
        text = f"{_legible(view.axis_names[place], place)}\n{weights}".rstrip()
        axis.set_label_text(text, family=_font_for(text), parse_math=False)
    if view.axis_names[1] == "cluster":
        ax.locator_params(axis="y", integer=True)
    return _finished([ax])


def profile(description: "Description", *, ax: "Axes | None" = None) -> "Figure":
    """Draw each cluster's means, coloured by how far they lie from those of all the rows.

    Of many clusters it draws the largest, and of many columns those in which they differ most.

    Args:
        description: From `Clustering.describe`.
        ax: Where to draw. By default, on a new figure.
    """
    k, d = description.means.shape
    shown = description._largest(MOST_PROFILE_CLUSTERS)
    columns = description._most_telling(d, MOST_PROFILE_COLUMNS)
    annotated = len(shown) <= MOST_ANNOTATED_CLUSTERS
    width = 4.5 + len(shown) * (0.75 if annotated else 0.22)
    ax = ax or new_figure(width, max(3, 1.5 + 0.32 * len(columns))).subplots()
    differences = description.differences[shown][:, columns].T
    # The last column is for all the rows.
    cells = np.c_[differences, np.zeros(len(columns))] if annotated else differences
    image = ax.imshow(cells, "RdBu_r", aspect="auto", vmin=-DEEPEST_COLOR, vmax=DEEPEST_COLOR)
    bar = ax.figure.colorbar(image, ax=ax, extend="both", aspect=30, pad=0.02)
    bar.set_label("standard deviations from all rows")

    if annotated:
        ticks = [f"{cluster}\n{percent(description.shares[cluster])}" for cluster in shown]
        ax.set_xticks(range(len(shown) + 1), [*ticks, "all"])
        ax.set_xlabel("cluster, and its share of the rows")
        for y, at in enumerate(columns):
            means = description._spelt_means(shown, at)
            if max(map(len, means)) > LONGEST_MEAN:
                means = [mean if mean == "-" else f"{float(mean):.3g}" for mean in means]
            for x, mean in enumerate(means):
                color = "white" if abs(cells[y, x]) > 0.6 * DEEPEST_COLOR else "black"
                ax.text(x, y, mean, ha="center", va="center", size="small", color=color)
    else:
        ax.set_xticks(range(len(shown)), list(map(str, shown)), size="small", rotation=90)
        ax.set_xlabel("cluster")
    names = [_legible(description._short_names[at], at) for at in columns]
    ax.set_yticks(range(len(names)), names, family=_font_for("".join(names)), parse_math=False)
    of_clusters = f"the {len(shown)} largest of {k:,}" if len(shown) < k else f"{k:,}"
    of_columns = f", in {len(columns)} of {d:,} columns" * (len(columns) < d)
    ax.set_title(f"Means of {of_clusters} cluster{'s' * (k > 1)}{of_columns}")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax.figure.figure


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


def _legible(name: str, at: int) -> str:
    """A column's name, or its place if no font has its letters: words are better than boxes."""
    return name if _font_for(name) else f"clustered column {at + 1}"


def _font_for(text: str) -> list[str] | None:
    """A family that has all of a user's text."""
    from matplotlib import font_manager, rcParams

    installed = set(font_manager.get_font_names())
    for family in (rcParams["font.family"], *([f] for f in FALLBACK_FONTS if f in installed)):
        font = font_manager.get_font(
            font_manager.findfont(font_manager.FontProperties(family=family))
        )
        if all(font.get_char_index(ord(character)) for character in text.replace("\n", "")):
            return family
    return None


def _finished(axes: "Sequence[Axes]") -> "Figure":
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes[0].figure.figure
