"""`gpukmeans fit`."""

import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

import gpukmeans
from gpukmeans import plot
from gpukmeans._api.describing import describe
from gpukmeans._api.types import StartName
from gpukmeans._core.metric import as_metric
from gpukmeans._core.progress import Progress, tell
from gpukmeans._io.paths import expand
from gpukmeans._io.preparation.prepared import Prepared, prepare
from gpukmeans._io.preparation.record import Missing, RawRows, position_names
from gpukmeans._io.preparation.tables import read_raw, reader_of
from gpukmeans._io.tables.output import Output, kept_columns
from gpukmeans._io.tables.reader import Reader
from . import constraints, levels, summary
from .advice import advice
from .rows import choose_columns, open_files, reader_like
from .targets import check_picture, check_targets, save_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STARTS = get_args(StartName)


def run(options: Namespace) -> None:
    files = expand(options.files)
    _check(options, files)
    with Progress("reading", quiet=True):
        tables = open_files(files, options, flat_is_a_row=len(files) > 1)
        columns, left_out = choose_columns(tables, options)
        reader = reader_of(tables, columns)
        kept = kept_columns(reader, options.keep)
        prepared = _prepared(reader, options)
        features = summary.features_of(prepared)
        warnings = list(advice(prepared, options.scale))

        tell("checking the rows")
        model: Any
        choice = description = distances = None
        if isinstance(options.k, tuple):
            model = levels.cluster(prepared, options, _settings(prepared, options))
            findings = levels.findings(model, options.scale)
        else:
            model, choice = _cluster(prepared, options)
            findings, distances = _findings(model, options.scale, choice), model.distances
            tell("describing the clusters")
            try:
                description = _describe(model, prepared)
            except (OSError, ValueError) as error:
                # It reads the files again, and a change to one must not cost a finished fit.
                warnings.append(f"the clusters cannot be described: {error}")

        tell("writing")
        if options.model:
            # The command always skips an incomplete row. Python does so only when it is asked to.
            missing: Missing = "mean" if options.impute else "error"
            dataclasses.replace(model, missing=missing).save(options.model, labels=False)
        if options.output:
            Output(features, model.labels, distances, kept).save(options.output)
        if options.plot and description:
            save_picture(_picture(prepared, model, description, choice), options.plot)

    facts = {**summary.account(prepared), "left_out": left_out, **findings}
    if prepared.weights is not None and not isinstance(options.k, tuple):
        labels = model.labels if prepared.kept is None else model.labels[prepared.kept]
        facts["weights"] = np.bincount(labels, prepared.weights, len(model.centers)).tolist()
    facts["description"] = description and _description_facts(description)
    facts["notes"] += warnings
    if choice and choice.k == 1 and (most := choice.scores.k[-1]) > 1:
        facts["notes"].append(f"no clear clusters were found; -k 2-{most} finds the best split")
    written = [
        path for path in (options.model, options.output, description and options.plot) if path
    ]
    summary.show(facts, options.json, written, description, choice.scores if choice else None)


def _check(options: Namespace, files: list[Path]) -> None:
    levels.check(options)
    constraints.check(options)
    files = [*files, options.fixed] if options.fixed else files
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


def _prepared(reader: Reader, options: Namespace) -> Prepared:
    missing: Missing = "mean" if options.impute else "skip"
    raw = read_raw(reader, tuple(reader.features) if reader.has_names else None, missing)
    weights = constraints.read_weights(reader.tables, raw, options)
    return prepare(raw, None, options.scale, missing, as_metric(options.metric), weights)


def _cluster(
    X: Prepared, options: Namespace
) -> tuple[gpukmeans.Clustering, "gpukmeans.Choice | None"]:
    most = options.k[-1] if isinstance(options.k, range) else options.k or 1
    if most > X.data.rows.shape[0]:
        raise ValueError(f"k = {most} is more than {X.spell_rows()}")
    settings = _settings(X, options) | {"metric": options.metric}
    if isinstance(options.k, int):
        settings["fixed"] = options.fixed and _centers_in(options.fixed, X, options, "error")
        return gpukmeans.fit(X, options.k, checkpoint=options.checkpoint, **settings), None
    choice = gpukmeans.choose_k(X, options.k, **settings)
    return choice.clustering, choice


def _settings(X: Prepared, options: Namespace) -> dict[str, Any]:
    """Those that every kind of fit takes."""
    settings = {
        "init": _start(X, options),
        "random_state": options.seed,
        "backend": options.backend,
        "memory_limit": options.memory_limit,
        **constraints.limits(X, options),
    }
    return settings | ({"max_iter": options.max_iter} if options.max_iter else {})


def _start(prepared: Prepared, options: Namespace) -> Any:
    """The name of a start, or the centres in the file that --init names."""
    if options.init in STARTS:
        return options.init
    centers = _centers_in(Path(options.init), prepared, options)
    if (count := centers.data.rows.shape[0]) != options.k:
        raise ValueError(f"{options.init} has {count} complete rows, but k = {options.k}")
    return centers


def _centers_in(
    path: Path, prepared: Prepared, options: Namespace, missing: Missing = "skip"
) -> RawRows:
    preparation, d = prepared.preparation, prepared.data.rows.shape[1]
    tables = open_files([path], options, flat_is_a_row=d > 1)
    if preparation.columns is None:
        preparation = preparation._replace(columns=position_names(range(d)))
    return read_raw(reader_like(tables, preparation, d), None, missing, preparation.categories)


def _describe(model: gpukmeans.Clustering, prepared: Prepared) -> gpukmeans.Description:
    """As `model.describe` does, but with the labels that the fit has found already."""
    kept = slice(None) if prepared.kept is None else prepared.kept
    predictor, _ = model._query(prepared)
    return describe(None, prepared, predictor, model.labels[kept], model.distances[kept])


def _findings(
    model: gpukmeans.Clustering, scaled: bool, choice: "gpukmeans.Choice | None"
) -> dict[str, Any]:
    centers = model.scaling.undo(model.centers) if model.scaling else model.centers
    findings = {
        "k": len(centers),
        "metric": model.metric,
        "scaled": scaled,
        "backend": model.backend,
        "n_iter": model.n_iter,
        "converged": model.converged,
        "inertia": model.inertia,
        "sizes": model.sizes.tolist(),
        "centers": centers.tolist(),
    }
    if choice:
        findings |= {name: getattr(choice, name) for name in ("evidence", "runner_up", "verdict")}
        scores = dataclasses.asdict(choice.scores)
        findings["scores"] = {name: _as_json(column) for name, column in scores.items()}
    return findings


def _description_facts(description: gpukmeans.Description) -> dict[str, Any]:
    arrays = "shares", "means", "overall_means", "differences", "silhouettes"
    others = "silhouette_rows", "distinctive", "typical_rows", "id_column", "typical_ids"
    facts = {name: _as_json(getattr(description, name)) for name in arrays}
    return facts | {name: getattr(description, name) for name in others}


def _as_json(values: np.ndarray) -> list[Any]:
    """JSON has no NaN or infinity."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _picture(
    prepared: Prepared,
    model: gpukmeans.Clustering,
    description: gpukmeans.Description,
    choice: "gpukmeans.Choice | None",
) -> "Figure":
    """The rows beside the profile, above the scores if k was chosen."""
    widths = 7, 6 + 0.5 * min(len(model.centers), plot.MOST_ANNOTATED_CLUSTERS)
    figure = plot.new_figure(sum(widths), 12 if choice else 6)
    parts = figure.subfigures(
        2 if choice else 1, 2, squeeze=False, width_ratios=widths, wspace=0.04, hspace=0.04
    )
    plot.clusters(prepared, model, ax=parts[0, 0].subplots())
    plot.profile(description, ax=parts[0, 1].subplots())
    if choice:
        plot.scores(choice, axes=[parts[1, 0].subplots(), *parts[1, 1].subplots(3, 1)])
    return figure
