"""The command lines that use a trained model: `predict` and `export`."""

import argparse
import csv
import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...analysis.render.table import escape_formula
from ...datasets.core.process import without_collecting
from ...trainables.metrics.calibrators import CALIBRATORS
from .table_commands import add_results_option

if TYPE_CHECKING:
    from ...trainables.adaptation import Adapter
    from ...trainables.trained.model import TrainedModel

log = logging.getLogger("shiftsweep")


def add_predict_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_predict)
    add_model_options(parser)
    add_input_options(parser)
    parser.add_argument("--probabilities", action="store_true", help="add a column p:CLASS for each class")
    parser.add_argument(
        "--adapt", metavar="METHOD", help="adapt to these examples: a name, ./file.py:Class or '{use: tent, lr: 1e-3}'"
    )


def add_export_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_export)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the folder to write")
    add_model_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("key", metavar="KEY", help="a run's key or its start, or SWEEP/LABEL for a column's best on validation data")
    add_results_option(parser)
    add(
        "--calibrate", choices=list(CALIBRATORS), metavar="METHOD", help=f"fitted on id_valid: {', '.join(CALIBRATORS)}"
    )
    add(
        "--file", action="append", default=[], metavar="PATH", help="a file that your model's options name, if it moved"
    )
    code = parser.add_mutually_exclusive_group().add_argument
    code("--trust-code", action="store_true", help="run the model's stored code, even if you never launched it")
    code("--no-own-code", action="store_true", help="run no stored Python file, not even one that you launched")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="images or their folders, npy, npz, CSV, parquet or JSON lines",
    )
    add("--array", metavar="NAME", help="the array of an npz file that holds the inputs")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark of a CSV file, if it is not the run's")


@contextmanager
def running_own_code() -> Iterator[None]:
    """What a user's model prints must not get into the command's output."""
    with without_collecting():
        from ..config.registry import user_errors

    with user_errors(None), redirect_stdout(sys.stderr):
        yield


def _load(key: str, options: argparse.Namespace, **more: Any) -> "TrainedModel":
    from ...trainables.trained.loading import load_model

    return load_model(
        key,
        options.results,
        calibrate=options.calibrate,
        trust_code=options.trust_code,
        own_code=not options.no_own_code,
        files=options.file,
        **more,
    )


def load_for_paths(key: str, options: argparse.Namespace, **more: Any) -> "TrainedModel":
    """On a GPU if there is one."""
    from ...datasets.new_examples import ARRAY_SUFFIXES, load_array
    from ...trainables.backend.devices import take_device
    from ...trainables.migration import UnknownShape

    try:
        model = _load(key, options, **more)
    except UnknownShape:
        if (first := options.paths[0].expanduser()).suffix.lower() not in ARRAY_SUFFIXES:
            raise
        model = _load(key, options, like=load_array(first, options.array), **more)
    model.reader = replace(model.reader, array=options.array, decimal=options.decimal)
    return model.to(take_device(1))


def _adapter(typed: str | None) -> "Adapter | None":
    from ...datasets.core.options import Paths
    from ...trainables.adaptation import Adapter
    from ..config.registry import component
    from ..config.yaml_input import parse

    base: Any = Adapter
    return None if typed is None else component(base, parse(typed, "--adapt", lines=False), "--adapt", Paths())


def _export(options: argparse.Namespace) -> int:
    with running_own_code():
        from ...trainables.trained.export.folder import export_model, require_onnx

        require_onnx()
        out = export_model(_load(options.key, options), options.out)
    print(out, flush=True)
    uncalibrated = " It is not calibrated; for that, add --calibrate temperature." * (not options.calibrate)
    log.info("Its README.md says how to use it.%s", uncalibrated)
    return 0


def _predict(options: argparse.Namespace) -> int:
    with running_own_code():
        model = load_for_paths(options.key, options, adapt=_adapter(options.adapt))
        rows = model.predict(options.paths, options.probabilities)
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
