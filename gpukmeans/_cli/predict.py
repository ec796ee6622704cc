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
from . import summary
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
    k, d = model.centers.shape
    with Progress("reading", quiet=True):
        tables = open_files(files, options, flat_is_a_row=d > 1)
        reader = reader_like(tables, Preparation.of(model), d)
        kept = kept_columns(reader, options.keep)
        _, prepared = model._query(read_raw(reader, None, model.missing, model.categories))
        tell("assigning")
        labels, distances = (found[:, 0] for found in model.nearest(prepared, 1))
        output = Output(summary.features_of(prepared), labels, distances, kept)
        if options.output:
            tell("writing")
            output.save(options.output)

    facts = summary.account(prepared)
    facts["sizes"] = np.bincount(labels + 1, minlength=k + 1)[1:].tolist()
    if model.columns and tables[0].headings is None:
        facts["notes"].append("the file has no names to match, so its columns were taken in order")
    if options.json:
        facts["labels"] = [None if label < 0 else label for label in labels.tolist()]
    if options.json or options.output:
        summary.show(facts, options.json, [options.output] if options.output else [])
    else:
        dialect = output.dialect("")
        if sys.stdout.isatty():
            dialect = dialect._replace(encoding=sys.stdout.encoding, bom=False)
        output.write(sys.stdout.buffer, dialect)
        sys.stdout.flush()
        print(*summary.lines(facts), sep="\n", file=sys.stderr)
