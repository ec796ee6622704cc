"""`gpukmeans fit`."""

import dataclasses
import math
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import gpukmeans
from gpukmeans import plot
from gpukmeans._api.types import StartName
from gpukmeans._core.problem import center_dtype
from gpukmeans._core.progress import Progress, tell
from gpukmeans._io.paths import expand
from gpukmeans._io.tables.features import Features, gather
from gpukmeans._io.tables.output import Output, kept_columns
from gpukmeans._io.tables.reader import Reader
from . import summary
from .advice import advice
from .rows import check_directions, choose_columns, open_files, reader_like
from .spread import standardizing
from .targets import check_picture, check_targets, save_picture
from .text import counted, listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STARTS = get_args(StartName)


def run(options: Namespace) -> None:
    files = expand(options.files)
    _check(options, files)
    with Progress("reading", quiet=True):
        tables = open_files(files, options, flat_is_a_row=len(files) > 1)
        columns, left_out = choose_columns(tables, options)
        reader = Reader(tables, columns)
        kept = kept_columns(reader, options.keep)
        features = gather(reader, skip_missing=True)
        _check_row_count(features, options.k)
        warnings = list(advice(features, options.scale))

        tell("checking the rows (the first fit also compiles)")
        model, choice = _cluster(features, options)

        tell("writing")
        if options.model:
            model.save(options.model, labels=False)
        if options.output:
            Output(features, model.labels, model.distances, kept).save(options.output)
        if options.plot:
            save_picture(_picture(features, model, choice), options.plot)

    facts = {**summary.account(features), "left_out": left_out, **_findings(model, choice)}
    facts["notes"] += warnings
    if choice and choice.k == 1 and (most := choice.scores.k[-1]) > 1:
        facts["notes"].append(f"no clear clusters were found; -k 2-{most} finds the best split")
    written = [path for path in (options.model, options.output, options.plot) if path]
    summary.show(facts, options.json, written, str(choice.scores) if choice else None)


def _check(options: Namespace, files: list[Path]) -> None:
    if options.init not in STARTS:
        if not Path(options.init).is_file():
            raise ValueError(f"--init {options.init} is not a file, nor {', '.join(STARTS)}")
        if not isinstance(options.k, int):
            raise ValueError("starting centres fix k, so give -k their number")
        files = [*files, Path(options.init)]
    targets = {"--output": options.output, "--model": options.model, "--plot": options.plot}
    if options.checkpoint and not isinstance(options.k, int):
        raise ValueError("--checkpoint needs one number for -k")
    check_targets({**targets, "--checkpoint": options.checkpoint}, files)
    if options.keep and not options.output:
        raise ValueError("--keep chooses the columns of --output, which is not given")
    if options.plot:
        check_picture(options.plot)


def _check_row_count(features: Features, k: int | range | None) -> None:
    most = k[-1] if isinstance(k, range) else k or 1
    if most > len(features.X):
        lacking = listed([*features.missing])
        gaps = f" with no value missing (see {lacking})" if lacking else ""
        raise ValueError(f"k = {most} is more than the {counted(len(features.X), 'row')}{gaps}")


def _cluster(
    features: Features, options: Namespace
) -> tuple[gpukmeans.Clustering, "gpukmeans.Choice | None"]:
    X, init = features.X, _start(features, options)
    scaling = standardizing(X) if options.scale else None
    if scaling:
        X = scaling.scaled_rows(X, center_dtype(X))
        init = init if isinstance(init, str) else scaling.apply(init)
    if options.metric == "cosine":
        check_directions(features, X)

    settings = {
        "init": init,
        "metric": options.metric,
        "random_state": options.seed,
        "max_iter": options.max_iter,
        "backend": options.backend,
        "memory_limit": options.memory_limit,
    }
    choice = None if isinstance(options.k, int) else gpukmeans.choose_k(X, options.k, **settings)
    if choice:
        result = choice.clustering
    else:
        result = gpukmeans.fit(X, options.k, checkpoint=options.checkpoint, **settings)
    names = tuple(features.names) if features.reader.has_names else None
    return dataclasses.replace(result, columns=names, scaling=scaling), choice


def _start(features: Features, options: Namespace) -> Any:
    """The name of a start, or the centres in the file that --init names."""
    if options.init in STARTS:
        return options.init
    tables = open_files([Path(options.init)], options, flat_is_a_row=False)
    reader = reader_like(tables, features.names, len(features.names))
    centers = gather(reader, skip_missing=True).X[:]
    if len(centers) != options.k:
        raise ValueError(f"{options.init} has {len(centers)} complete rows, but k = {options.k}")
    return centers


def _findings(model: gpukmeans.Clustering, choice: "gpukmeans.Choice | None") -> dict[str, Any]:
    centers = model.scaling.undo(model.centers) if model.scaling else model.centers
    findings = {
        "k": len(centers),
        "metric": model.metric,
        "scaled": model.scaling is not None,
        "backend": model.backend,
        "n_iter": model.n_iter,
        "converged": model.converged,
        "inertia": model.inertia,
        "sizes": model.sizes.tolist(),
        "centers": centers.tolist(),
    }
    if choice:
        findings |= {name: getattr(choice, name) for name in ("evidence", "runner_up", "verdict")}
        # JSON has no NaN or infinity.
        findings["scores"] = {
            name: [score if math.isfinite(score) else None for score in column.tolist()]
            for name, column in dataclasses.asdict(choice.scores).items()
        }
    return findings


def _picture(
    features: Features, model: gpukmeans.Clustering, choice: "gpukmeans.Choice | None"
) -> "Figure":
    if choice is None:
        return plot.clusters(features.X, model)
    figure = plot.new_figure(13, 5.5)
    axes = figure.subplot_mosaic("abbb;acde", width_ratios=(3, 1, 1, 1), height_ratios=(3, 2))
    plot.clusters(features.X, model, ax=axes.pop("a"))
    plot.scores(choice, axes=list(axes.values()))
    return figure
