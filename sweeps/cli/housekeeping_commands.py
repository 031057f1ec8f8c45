"""The command lines of `list` and `clean`."""

import argparse

from ...trainables.store.results import Results
from .platform import require_posix
from .table_commands import add_results_option, positive

KINDS = {
    "unselected": "the weights of runs that no table shows, such as the settings that were not selected",
    "weights": "the weights of every finished run",
    "states": "the states from which later runs could continue",
    "superseded": "what no table reads of earlier launches' runs, and runs that are set aside",
    "cache": "decoded data and features, but no download",
}


def add_list_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_list)
    parser.add_argument("sweep_name", nargs="?", metavar="SWEEP_NAME", help="default: every sweep")
    add_results_option(parser)
    parser.add_argument("--format", choices=["text", "json"], default="text", help="default text")


def add_clean_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_clean)
    parser.description = "With no option for what to delete, it shows what each would free."
    add = parser.add_argument
    add("sweep_name", nargs="?", metavar="SWEEP_NAME", help="default: every sweep")
    add_results_option(parser)
    for kind, meaning in KINDS.items():
        add(f"--{kind}", action="store_true", help=meaning)
    add("--forget", action="append", default=[], metavar="ID", help="a launch, with its table and its own runs")
    add("--unused-days", type=positive, metavar="N", help="with --cache: only what has not been used for N days")
    add("--data-dir", metavar="DIR", help="as for `run`; a dataset's cache stays unless its raw files are there")
    asking = parser.add_mutually_exclusive_group()
    asking.add_argument("--yes", action="store_true", help="delete without asking")
    asking.add_argument("--dry-run", action="store_true", help="only show what would go")


def _list(options: argparse.Namespace) -> int:
    from ..housekeeping.listing import show_list

    show_list(Results(options.results), options.sweep_name, as_json=options.format == "json")
    return 0


def _clean(options: argparse.Namespace) -> int:
    require_posix()
    from ..housekeeping.cleaning import FORGET, CleanOptions, clean

    return clean(
        CleanOptions(
            results=Results(options.results),
            sweep_name=options.sweep_name,
            kinds=[kind for kind in [*KINDS, FORGET] if getattr(options, kind)],
            forget=options.forget,
            data_dir=options.data_dir,
            unused_days=options.unused_days,
            yes=options.yes,
            dry_run=options.dry_run,
        )
    )
