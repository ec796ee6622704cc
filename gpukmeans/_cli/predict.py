"""`gpukmeans predict`."""

import dataclasses
import sys
from argparse import Namespace

import numpy as np

import gpukmeans
from gpukmeans._core.progress import Progress, tell
from gpukmeans._io.paths import expand
from gpukmeans._io.preparation.record import Preparation
from gpukmeans._io.preparation.tables import read_raw
from gpukmeans._io.tables.output import Output, kept_columns
from . import levels, summary
from .rows import open_files, reader_like
from .targets import check_targets


def run(options: Namespace) -> None:
    files = expand(options.files)
    check_targets({"--output": options.output}, [options.model, *files])
    model = gpukmeans.load(
        options.model, backend=options.backend, memory_limit=options.memory_limit
    )
    if model.missing == "error":
        model = dataclasses.replace(model, missing="skip")
    d = model.centers[0].shape[-1]
    with Progress("reading", quiet=True):
        tables = open_files(files, options, flat_is_a_row=d > 1)
        reader = reader_like(tables, Preparation.of(model), d)
        kept = kept_columns(reader, options.keep)
        raw = read_raw(reader, None, model.missing, model.categories)
        tell("assigning")
        if isinstance(model, gpukmeans.Levels):
            prepared = model._prepared(raw)
            labels, distances = model.predict(prepared), None
            found = levels.assigned(model, labels)
        else:
            predictor, prepared = model._query(raw)
            labels, distances = predictor.labels_and_distances(prepared.data)
            labels, distances = prepared.spread(labels, -1), prepared.spread(distances, np.nan)
            found = {
                "sizes": np.bincount(labels + 1, minlength=len(model.centers) + 1)[1:].tolist()
            }
        output = Output(summary.features_of(prepared), labels, distances, kept)
        if options.output:
            tell("writing")
            output.save(options.output)

    facts = summary.account(prepared) | found
    if model.columns and tables[0].headings is None:
        facts["notes"].append("the file has no names to match, so its columns were taken in order")
    if options.json:
        facts["labels"] = np.where(labels < 0, np.array(None), labels).tolist()
    if options.json or options.output:
        summary.show(facts, options.json, [options.output] if options.output else [])
    else:
        dialect = output.dialect("")
        if sys.stdout.isatty():
            dialect = dialect._replace(encoding=sys.stdout.encoding, bom=False)
        output.write(sys.stdout.buffer, dialect)
        sys.stdout.flush()
        print(*summary.lines(facts), sep="\n", file=sys.stderr)
