"""The command line of `import`."""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from ...analysis.render.table import default_table
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from .table_commands import add_results_option


def add_import_options(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(required=True, metavar="SOURCE")
    domainbed = sources.add_parser("domainbed", help="a sweep that DomainBed trained")
    domainbed.set_defaults(command=_import_domainbed)
    domainbed.add_argument("folder", type=Path, metavar="FOLDER", help="the --output_dir of DomainBed's sweep")
    predictions = sources.add_parser("predictions", help="any model's probabilities or logits")
    predictions.set_defaults(command=_import_predictions)
    predictions.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="CSV, parquet or JSON lines: dataset, algorithm, seed, split, environment, label, id, "
        "and p:CLASS or logit:CLASS",
    )
    for source in (domainbed, predictions):
        source.add_argument("--name", required=True, help="what `table` and the other commands will call it")
        add_results_option(source)


def _import_domainbed(options: argparse.Namespace) -> int:
    from ..importing.domainbed import import_domainbed

    return _import(import_domainbed, options.folder, options)


def _import_predictions(options: argparse.Namespace) -> int:
    from ..importing.predictions import import_predictions

    return _import(import_predictions, options.file, options)


def _import(importer: Callable[[Path, str, Results], Launch], source: Path, options: argparse.Namespace) -> int:
    from ...datasets.storage.locks import shared_use

    results = Results(options.results)
    # Until their launch is stored, `clean` would take the new runs for those of none.
    with shared_use(results.use_lock) if results.root.is_dir() else nullcontext():
        launch = importer(source.expanduser(), options.name, results)
    print(default_table(results, launch), flush=True)
    return 0
