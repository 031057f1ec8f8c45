"""The `shiftsweep` command. Each subcommand imports what it needs, so the quick ones stay quick."""

import argparse
import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import get_args

from ...datasets.core.errors import InputError
from ...datasets.core.process import without_collecting
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from ..config.launch_options import ChangedCode, LaunchOptions
from ..process.collector import collecting_rarely
from ..process.interrupts import Signalled, raise_on_signals
from ..process.terminal import start_logging
from . import table_commands
from .estimate_command import add_estimate_options
from .housekeeping_commands import add_clean_options, add_list_options
from .import_command import add_import_options
from .platform import require_posix
from .predict_command import add_export_options, add_predict_options

log = logging.getLogger("shiftsweep")


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    trains = options.command is _run
    with nullcontext() if trains else collecting_rarely():
        return exit_status(lambda: options.command(options), resumable=trains)


def exit_status(command: Callable[[], int], resumable: bool) -> int:
    """Run a command, and turn each error that a user can mend into a message."""
    start_logging()
    # Python would spend up to a second on searching for garbage as it exits.
    atexit.register(gc.freeze)
    try:
        with raise_on_signals():
            return command()
    except (InputError, ResultsError) as error:
        log.error("error: %s", error)
        return 2
    except Signalled as interruption:
        log.info("Interrupted. The same command continues." if resumable else "Stopped.")
        return 128 + interruption.number
    except BrokenPipeError:
        # After `| head`, Python would complain again while it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except OSError as error:
        log.error("error: %s", error)
        return 1


def run_sweep(options: LaunchOptions) -> int:
    if options.stop and not options.cluster:
        raise InputError("--stop needs --cluster. Stop a sweep on this machine with Ctrl-C.")
    require_posix()
    with without_collecting():
        from ..launch import launch

    return launch(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shiftsweep", description="Accuracy and calibration under data shift.")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = subcommands.add_parser("run", help="train what a sweep file asks for and is not finished")
    run.set_defaults(command=_run)
    run.add_argument("sweep", metavar="SWEEP.yaml", help="a sweep file, or a preset such as quickstart")
    table_commands.add_results_option(run)
    run.add_argument("--data-dir", metavar="DIR", help="raw data; default $SHIFTSWEEP_DATA, else the cache folder")
    run.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change the file (datasets.PACS.lr=1e-4), or a setting of every run (max_steps=100)",
    )
    run.add_argument("--dry-run", action="store_true", help="list the runs, and the disk space that they need")
    run.add_argument(
        "--changed-code",
        choices=get_args(ChangedCode),
        help="what to do with stored runs whose helper modules, or shiftsweep's own source, have been edited since",
    )
    run.add_argument(
        "--no-mlflow",
        dest="mlflow",
        action="store_false",
        help="do not mirror to MLflow; `shiftsweep ui` can do it later",
    )
    place = run.add_mutually_exclusive_group()
    place.add_argument(
        "--cluster", type=Path, metavar="cluster.yaml", help="run on the cluster that `ray up` made from this"
    )
    place.add_argument("--address", help="a running Ray cluster that this machine is part of: auto or HOST:PORT")
    place.add_argument("--debug", action="store_true", help="train in this process, without Ray")
    run.add_argument(
        "--wait",
        type=table_commands.positive,
        default=LaunchOptions.wait,
        metavar="SECONDS",
        help="how long to wait for a cluster's nodes (default %(default)s)",
    )
    run.add_argument("--stop", action="store_true", help="with --cluster: stop the sweep there, keeping checkpoints")
    run.add_argument("--uploaded-paths", type=Path, help=argparse.SUPPRESS)

    table_commands.add_table_options(subcommands.add_parser("table", help="print a sweep's table"))
    table_commands.add_report_options(subcommands.add_parser("report", help="write a sweep's HTML report and figures"))

    add_predict_options(subcommands.add_parser("predict", help="apply a run's trained model to new examples"))
    add_estimate_options(subcommands.add_parser("estimate", help="estimate a model's accuracy on unlabelled examples"))
    add_export_options(subcommands.add_parser("export", help="write a run's model as ONNX, to use without shiftsweep"))

    add_import_options(subcommands.add_parser("import", help="bring in the results of another program"))

    status = subcommands.add_parser("status", help="show each run's state, step and error")
    status.set_defaults(command=_status)
    table_commands.add_sweep_options(status)
    status.add_argument("--format", choices=["text", "json"], default="text", help="default text")

    add_list_options(subcommands.add_parser("list", help="show the sweeps and launches, with their disk use"))
    add_clean_options(subcommands.add_parser("clean", help="free the space of weights, superseded runs and the cache"))

    ui = subcommands.add_parser("ui", help="bring the MLflow mirror up to date and serve its UI")
    ui.set_defaults(command=_ui)
    ui.add_argument("sweep_name", nargs="?", metavar="SWEEP_NAME", help="default: the sweep launched last")
    table_commands.add_results_option(ui)
    ui.add_argument("--port", type=table_commands.positive, help="default: the first free one from 5000")
    ui.add_argument("--no-browser", action="store_true", help="only print the address")

    schema = subcommands.add_parser("schema", help="print the sweep file's JSON Schema, for editors")
    schema.set_defaults(command=_schema)
    return parser


def _run(options: argparse.Namespace) -> int:
    given = {field.name: getattr(options, field.name) for field in fields(LaunchOptions) if field.name in options}
    given["results"] = Path(options.results)
    return run_sweep(LaunchOptions(**given))


def _status(options: argparse.Namespace) -> int:
    from ..display.status import show_status

    show_status(Results(options.results), options.sweep_name, options.launch, as_json=options.format == "json")
    return 0


def _ui(options: argparse.Namespace) -> int:
    require_posix()
    from ..tracking.ui import serve

    return serve(Results(options.results), options.port, not options.no_browser, options.sweep_name)


def _schema(options: argparse.Namespace) -> int:
    from ..config.schema import sweep_schema

    json.dump(sweep_schema(), sys.stdout, indent=1)
    print()
    return 0
