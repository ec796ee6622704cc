"""`gpukmeans predict`."""

import sys
from argparse import Namespace

import numpy as np

import gpukmeans
from gpukmeans._core.progress import Progress, tell
from gpukmeans._io.paths import expand
from gpukmeans._io.tables.features import gather
from gpukmeans._io.tables.output import Output, kept_columns
from . import summary
from .rows import check_directions, open_files, reader_like
from .targets import check_targets


def run(options: Namespace) -> None:
    files = expand(options.files)
    check_targets({"--output": options.output}, [options.model, *files])
    model = gpukmeans.load(
        options.model, backend=options.backend, memory_limit=options.memory_limit
    )
    k, d = model.centers.shape
    with Progress("reading", quiet=True):
        reader = reader_like(open_files(files, options, flat_is_a_row=d > 1), model.columns, d)
        kept = kept_columns(reader, options.keep)
        features = gather(reader, skip_missing=True)
        if model.metric == "cosine":
            X, dtype = features.X, model.centers.dtype
            check_directions(features, model.scaling.scaled_rows(X, dtype) if model.scaling else X)
        tell("assigning")
        labels, distances = (found[:, 0] for found in model.nearest(features.X, 1))
        output = Output(features, labels, distances, kept)
        if options.output:
            tell("writing")
            output.save(options.output)

    facts = summary.account(features)
    facts["sizes"] = np.bincount(labels, minlength=k).tolist()
    if model.columns and features.tables[0].headings is None:
        facts["notes"].append("the file has no names to match, so its columns were taken in order")
    if options.json:
        facts["labels"] = [None if label < 0 else label for label in output.all_labels().tolist()]
    if options.json or options.output:
        summary.show(facts, options.json, [options.output] if options.output else [])
    else:
        dialect = output.dialect("")
        if sys.stdout.isatty():
            dialect = dialect._replace(encoding=sys.stdout.encoding, bom=False)
        output.write(sys.stdout.buffer, dialect)
        sys.stdout.flush()
        print(*summary.lines(facts), sep="\n", file=sys.stderr)
