"""The command line of `predict`."""

import argparse
import csv
import io
import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...analysis.render.table import escape_formula
from ...datasets.core.process import without_collecting
from ...trainables.metrics.calibrators import CALIBRATORS
from .table_commands import add_results_option


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_predict)
    add = parser.add_argument
    add("key", metavar="KEY", help="a run's key, or its start; `shiftsweep status` lists them")
    add("paths", nargs="+", type=Path, metavar="PATH", help="images, folders of images, npy, npz, CSV or parquet")
    add_results_option(parser)
    add(
        "--calibrate", choices=list(CALIBRATORS), metavar="METHOD", help=f"fitted on id_valid: {', '.join(CALIBRATORS)}"
    )
    add("--probabilities", action="store_true", help="add a column p:CLASS for each class")
    add("--array", metavar="NAME", help="the array of an npz file that holds the inputs")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark of a CSV file, if it is not the run's")
    add(
        "--file", action="append", default=[], metavar="PATH", help="a file that your model's options name, if it moved"
    )
    code = parser.add_mutually_exclusive_group().add_argument
    code("--trust-code", action="store_true", help="run the model's stored code, even if you never launched it")
    code("--no-own-code", action="store_true", help="run no stored Python file, not even one that you launched")


def _predict(options: argparse.Namespace) -> int:
    with without_collecting():
        from ...datasets.new_examples import ARRAY_SUFFIXES, load_array
        from ...trainables.backend.devices import take_device
        from ...trainables.migration import UnknownShape
        from ...trainables.trained.loading import load_model
        from ..config.registry import user_errors

    first = options.paths[0].expanduser()
    load = partial(
        load_model,
        options.key,
        options.results,
        calibrate=options.calibrate,
        trust_code=options.trust_code,
        own_code=not options.no_own_code,
        files=options.file,
    )
    # What a user's model prints must not get into the CSV.
    with user_errors(None), redirect_stdout(sys.stderr):
        try:
            model = load()
        except UnknownShape:
            if first.suffix.lower() not in ARRAY_SUFFIXES:
                raise
            model = load(like=load_array(first, options.array))
        model.reader = replace(model.reader, array=options.array, decimal=options.decimal)
        rows = model.to(take_device(1)).predict(options.paths, options.probabilities)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file's name need not be UTF-8.
        sys.stdout.reconfigure(errors="surrogateescape")
    # The csv module would leave a carriage return unquoted, and the rest of that name would start a row.
    has_return = any("\r" in str(cell) for cell in [*rows.id, *model.classes])
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL)
    writer.writerow(rows.columns)
    for example, prediction, *numbers in rows.itertuples(index=False, name=None):
        writer.writerow([_as_text(example), _as_text(prediction), *numbers])
    sys.stdout.flush()
    return 0


def _as_text(cell: object) -> object:
    """A class such as -1 is no formula, and must still equal its label."""
    return cell if re.fullmatch(r"[-+]?[\d.]+", str(cell)) else escape_formula(cell)
